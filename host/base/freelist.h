/* Memory for what is allocated for each record, such as its job and its writes. Thousands of those
 * are freed at once when a broker answers, which malloc() is slow at. Only the loop's thread may
 * use it. */
#pragma once

#include <stddef.h>

/* As memory_alloc(), but only freelist_free() takes it back. */
void *freelist_alloc(size_t bytes);

/* `bytes` is what was asked for. */
void freelist_free(void *memory, size_t bytes);

/* Gives the blocks that wait to be used again back to malloc(). */
void freelist_empty(void);
