/* Allocation that aborts instead of failing. */
#include "base/memory.h"

#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void *memory_checked(void *memory)
{
    if (memory == NULL) {
        (void)fputs("neap: out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *memory_alloc(size_t bytes)
{
    return memory_checked(malloc(bytes > 0 ? bytes : 1));
}

void *memory_zeroed(size_t count, size_t bytes_each)
{
    return memory_checked(calloc(count > 0 ? count : 1, bytes_each));
}

void *memory_resize(void *memory, size_t bytes)
{
    return memory_checked(realloc(memory, bytes > 0 ? bytes : 1));
}

char *memory_strdup(const char *text)
{
    return memory_checked(strdup(text));
}

char *memory_printf(const char *format, ...)
{
    char *text = NULL;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&text, format, args);
    va_end(args);
    return memory_checked(length < 0 ? NULL : text);
}

void memory_trim(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

/* Left alone, glibc raises these to 32 and 64 MiB as large blocks are freed, and each thread's
 * arena then keeps what it has once held. Blocks up to a fetch response are still reused, which is
 * faster.
 */
void memory_tune(void)
{
#ifdef __GLIBC__
    enum { LARGE_BYTES = 9 * 1024 * 1024 };
    mallopt(M_MMAP_THRESHOLD, LARGE_BYTES);
    mallopt(M_TRIM_THRESHOLD, 2 * LARGE_BYTES);
    /* Fast bins only put off the merging of small blocks until they have left the cache. */
    mallopt(M_MXFAST, 0);
#endif
}
