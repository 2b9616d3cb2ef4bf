/* Keeps a list of freed blocks for each size. */
#include "vm/recycler.h"

#include <stdbool.h>

#include "base/memory.h"

enum {
    RECYCLER_BLOCK_BYTES_MAX = 1024,
    RECYCLER_HELD_BYTES_MAX = 16 * 1024 * 1024,
};

struct block {
    struct block *next;
};

struct recycler {
    lua_Alloc allocate; /* The VM's own. Every block came from it. */
    void *allocate_data;
    size_t held_bytes;
    struct block *blocks[RECYCLER_BLOCK_BYTES_MAX + 1];
};

static bool recycler_takes(size_t size)
{
    return size >= sizeof(struct block) && size <= RECYCLER_BLOCK_BYTES_MAX;
}

static void recycler_empty(struct recycler *recycler)
{
    for (size_t size = 0; size <= RECYCLER_BLOCK_BYTES_MAX; size++) {
        for (struct block *block; (block = recycler->blocks[size]);) {
            recycler->blocks[size] = block->next;
            recycler->allocate(recycler->allocate_data, block, size, 0);
        }
    }
    recycler->held_bytes = 0;
}

static void recycler_hold(struct recycler *recycler, struct block *block, size_t size)
{
    block->next = recycler->blocks[size];
    recycler->blocks[size] = block;
    recycler->held_bytes += size;
}

static void *recycler_allocate(void *data, void *memory, size_t old_size, size_t size)
{
    struct recycler *recycler = data;
    if (memory == NULL && recycler_takes(size) && recycler->blocks[size]) {
        struct block *block = recycler->blocks[size];
        recycler->blocks[size] = block->next;
        recycler->held_bytes -= size;
        __builtin_prefetch(block->next, 1);
        return block;
    }
    if (memory != NULL && size == 0 && recycler_takes(old_size)) {
        recycler_hold(recycler, memory, old_size);
        if (recycler->held_bytes > RECYCLER_HELD_BYTES_MAX) {
            recycler_empty(recycler); /* Much of it is in sizes that are no longer asked for. */
        }
        return NULL;
    }
    return recycler->allocate(recycler->allocate_data, memory, old_size, size);
}

struct recycler *recycler_new(lua_State *L)
{
    struct recycler *recycler = memory_zeroed(1, sizeof *recycler);
    recycler->allocate = lua_getallocf(L, &recycler->allocate_data);
    lua_setallocf(L, recycler_allocate, recycler);
    return recycler;
}

void recycler_free(struct recycler *recycler, lua_State *L)
{
    recycler_empty(recycler);
    lua_setallocf(L, recycler->allocate, recycler->allocate_data);
    free(recycler);
}
