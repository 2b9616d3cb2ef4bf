/* Keeps a list of freed blocks for each whole number of cache lines. */
#include "base/freelist.h"

#include "base/memory.h"

enum {
    FREELIST_LINE_BYTES = 64,
#ifdef __SANITIZE_ADDRESS__
    FREELIST_LINES_MAX = 0, /* Reuse would hide each use after free from the sanitizer. */
#else
    FREELIST_LINES_MAX = 64,
#endif
    FREELIST_HELD_BYTES_MAX = 8 * 1024 * 1024,
};

struct freelist_block {
    struct freelist_block *next;
};

static struct freelist_block *freed[FREELIST_LINES_MAX + 1];
static size_t held_bytes;

static size_t freelist_lines(size_t bytes)
{
    return bytes / FREELIST_LINE_BYTES + 1;
}

void *freelist_alloc(size_t bytes)
{
    size_t lines = freelist_lines(bytes);
    struct freelist_block *block = lines <= FREELIST_LINES_MAX ? freed[lines] : NULL;
    if (block == NULL) {
        block = memory_alloc(lines <= FREELIST_LINES_MAX ? lines * FREELIST_LINE_BYTES : bytes);
    } else {
        freed[lines] = block->next;
        held_bytes -= lines * FREELIST_LINE_BYTES;
        if (block->next) { /* It has mostly left the cache while it waited for the broker. */
            memory_prefetch(block->next, bytes);
        }
    }
    return block;
}

void freelist_free(void *memory, size_t bytes)
{
    size_t lines = freelist_lines(bytes);
    if (lines > FREELIST_LINES_MAX) {
        free(memory);
        return;
    }
    struct freelist_block *block = memory;
    block->next = freed[lines];
    freed[lines] = block;
    held_bytes += lines * FREELIST_LINE_BYTES;
    if (held_bytes > FREELIST_HELD_BYTES_MAX) {
        freelist_empty(); /* Much of it may be in sizes that are no longer asked for. */
    }
}

void freelist_empty(void)
{
    for (size_t lines = 1; lines <= FREELIST_LINES_MAX; lines++) {
        for (struct freelist_block *block; (block = freed[lines]);) {
            freed[lines] = block->next;
            free(block);
        }
    }
    held_bytes = 0;
}
