/* Allocation that cannot fail. Every queue is bounded, so running out of memory is not an outcome
 * to handle: the process aborts, and its uncommitted work is delivered again. Release with free().
 */
#pragma once

#include <stdlib.h>

#include "base/check.h"

#define ALLOCATES __attribute__((returns_nonnull, warn_unused_result))

ALLOCATES void *memory_alloc(size_t bytes);
ALLOCATES void *memory_zeroed(size_t count, size_t bytes_each);
ALLOCATES void *memory_resize(void *memory, size_t bytes);
ALLOCATES char *memory_strdup(const char *text);
ALLOCATES char *memory_printf(const char *format, ...) PRINTF_LIKE(1, 2);

/* Gives freed memory back to the system, which takes some milliseconds. */
void memory_trim(void);

/* Call it before a burst that memory_trim() will follow. Other threads then keep little of it. */
void memory_prepare_trim(void);

/* Sets the allocator up for a worker. A very large block then goes back to the system at once. */
void memory_tune(void);

/* Starts to load what is about to be written. It cannot fault. Unless inlined, GCC drops it. */
static inline __attribute__((always_inline)) void memory_prefetch(const void *memory, size_t bytes)
{
    enum { LINE_BYTES = 64 };
    for (size_t at = 0; at < bytes; at += LINE_BYTES) {
        __builtin_prefetch((const char *)memory + at, 1);
    }
}
