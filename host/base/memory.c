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

/* A thread's arena gives back the free memory at its end only once that exceeds the trim threshold,
 * and malloc_trim() does not reach it. Left alone, glibc raises that threshold to 64 MiB as large
 * blocks are freed. Blocks up to a fetch response are still reused, which is faster. */
enum {
    MEMORY_LARGE_BYTES = 9 * 1024 * 1024,
    MEMORY_SPARE_BYTES = 2 * MEMORY_LARGE_BYTES,
    MEMORY_SPARE_BYTES_BEFORE_TRIM = 6 * 1024 * 1024,
};

void memory_prepare_trim(void)
{
#ifdef __GLIBC__
    mallopt(M_TRIM_THRESHOLD, MEMORY_SPARE_BYTES_BEFORE_TRIM);
#endif
}

void memory_trim(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
    mallopt(M_TRIM_THRESHOLD, MEMORY_SPARE_BYTES);
#endif
}

void memory_tune(void)
{
#ifdef __GLIBC__
    mallopt(M_MMAP_THRESHOLD, MEMORY_LARGE_BYTES);
    mallopt(M_TRIM_THRESHOLD, MEMORY_SPARE_BYTES);
    /* Fast bins only put off the merging of small blocks until they have left the cache. */
    mallopt(M_MXFAST, 0);
#endif
}
