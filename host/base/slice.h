/* A borrowed run of bytes. Kafka tells null from empty, and so does a slice: null has no `data`. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

struct slice {
    const char *data;
    size_t size;
};

#define SLICE_NULL ((struct slice){NULL, 0})
#define SLICE(literal) ((struct slice){"" literal, sizeof(literal) - 1})

/* For printf's "%.*s". */
#define SLICE_ARGS(slice) (int)(slice).size, (slice).data ? (slice).data : ""

/* `text` may be NULL. */
static inline struct slice slice_of(const char *text)
{
    return (struct slice){text, text ? strlen(text) : 0};
}

/* Compares bytes alone: null equals empty. */
static inline bool slice_equal(struct slice a, struct slice b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

/* Orders by bytes, as memcmp() does. */
static inline int slice_compare(struct slice a, struct slice b)
{
    size_t shared = a.size < b.size ? a.size : b.size;
    int order = shared > 0 ? memcmp(a.data, b.data, shared) : 0;
    return order != 0 ? order : (a.size > b.size) - (a.size < b.size);
}

static inline bool slice_starts_with(struct slice slice, struct slice prefix)
{
    return slice.size >= prefix.size &&
           slice_equal((struct slice){slice.data, prefix.size}, prefix);
}

/* Takes what comes before the first `separator` off `*rest`. With none, it takes all, and `*rest`
 * becomes null. */
static inline struct slice slice_take(struct slice *rest, char separator)
{
    const char *found = rest->size > 0 ? memchr(rest->data, separator, rest->size) : NULL;
    struct slice taken = {rest->data, found ? (size_t)(found - rest->data) : rest->size};
    *rest = found ? (struct slice){found + 1, rest->size - taken.size - 1} : SLICE_NULL;
    return taken;
}

/* Copies `slice` to `*memory` and moves that pointer past the copy. Null stays null. */
static inline struct slice slice_copy(struct slice slice, char **memory)
{
    if (slice.data == NULL) {
        return SLICE_NULL;
    }
    struct slice copy = {memcpy(*memory, slice.data, slice.size), slice.size};
    *memory += slice.size;
    return copy;
}
