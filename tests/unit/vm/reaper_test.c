/* Which thread does what when a Lua VM is closed. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <lauxlib.h>
#include <pthread.h>
#include <stdlib.h>

#include "vm/reaper.h"

static pthread_t finalizing_thread;
static pthread_t freeing_thread;
static size_t held_bytes;

static void *allocate(void *data, void *memory, size_t old_size, size_t size)
{
    (void)data;
    held_bytes += size - old_size;
    if (size > 0) {
        return realloc(memory, size);
    }
    freeing_thread = pthread_self();
    free(memory);
    return NULL;
}

static int on_finalize(lua_State *L)
{
    (void)L;
    finalizing_thread = pthread_self();
    return 0;
}

static void test_finalizers_run_at_once_and_another_thread_frees_everything(void **state)
{
    (void)state;
    struct loop *loop = loop_new();
    reaper_start(loop);
    lua_State *L = lua_newstate(allocate, NULL);
    lua_newuserdata(L, 1);
    lua_newtable(L);
    lua_pushcfunction(L, on_finalize);
    lua_setfield(L, -2, "__gc");
    lua_setmetatable(L, -2);

    lua_close(L);
    assert_true(pthread_equal(finalizing_thread, pthread_self()));
    reaper_stop();
    loop_free(loop);
    assert_int_equal(held_bytes, 0);
    assert_false(pthread_equal(freeing_thread, pthread_self()));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_finalizers_run_at_once_and_another_thread_frees_everything),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
