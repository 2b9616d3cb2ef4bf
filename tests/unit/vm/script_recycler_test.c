/* The recycler, in front of a real VM's allocator. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <lauxlib.h>

#include "vm/recycler.h"

enum { BLOCK_BYTES = 1000, BLOCK_COUNT = 20000 };

/* Counts what passes between the recycler and the VM's allocator. */
struct meter {
    lua_Alloc allocate;
    void *data;
    int64_t bytes;
};

static void *meter_allocate(void *data, void *memory, size_t old_size, size_t size)
{
    struct meter *meter = data;
    meter->bytes += (int64_t)size - (int64_t)old_size;
    return meter->allocate(meter->data, memory, old_size, size);
}

static void test_freed_blocks_are_reused_and_few_are_held(void **state)
{
    (void)state;
    lua_State *L = luaL_newstate();
    struct meter meter = {0};
    meter.allocate = lua_getallocf(L, &meter.data);
    lua_setallocf(L, meter_allocate, &meter);
    struct recycler *recycler = recycler_new(L);
    void *data = NULL;
    lua_Alloc allocate = lua_getallocf(L, &data);

    static void *blocks[BLOCK_COUNT];
    for (size_t i = 0; i < BLOCK_COUNT; i++) {
        blocks[i] = allocate(data, NULL, 0, BLOCK_BYTES);
    }
    allocate(data, blocks[0], BLOCK_BYTES, 0);
    assert_int_equal(meter.bytes, BLOCK_COUNT * BLOCK_BYTES);
    assert_ptr_equal(allocate(data, NULL, 0, BLOCK_BYTES), blocks[0]);

    for (size_t i = 0; i < BLOCK_COUNT; i++) {
        allocate(data, blocks[i], BLOCK_BYTES, 0);
    }
    assert_in_range(meter.bytes, 1, 4 * 1024 * 1024);
    recycler_free(recycler, L);
    assert_int_equal(meter.bytes, 0);

    lua_setallocf(L, meter.allocate, meter.data);
    lua_close(L);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_freed_blocks_are_reused_and_few_are_held),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
