/* What the fuzz targets share. Each aborts, through CHECK or a sanitizer, on what it finds. */
#pragma once

#include <stdint.h>

#include "runtime/record.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline struct slice input_of(const uint8_t *data, size_t size)
{
    return (struct slice){size > 0 ? (const char *)data : "", size};
}

/* Takes what comes before the next `separator` off `*rest`, and the separator too. */
static inline struct slice take_until(struct slice *rest, char separator)
{
    const char *end = memchr(rest->data, separator, rest->size);
    struct slice taken = {rest->data, end ? (size_t)(end - rest->data) : rest->size};
    size_t skipped = taken.size + (end != NULL);
    *rest = (struct slice){rest->data + skipped, rest->size - skipped};
    return taken;
}

/* Reads lines of NAME=VALUE up to an empty one, and then the value, which so ends where the input
 * does and a sanitizer sees any read beyond it. A header with no "=" is null. */
static inline struct record record_of(struct slice input, struct buffer *headers)
{
    for (struct slice line; (line = take_until(&input, '\n')).size > 0;) {
        bool has_value = memchr(line.data, '=', line.size) != NULL;
        struct slice name = take_until(&line, '=');
        headers_append(headers, name, has_value ? line : SLICE_NULL);
    }
    return (struct record){
        .topic = "topic",
        .offset = {.index = 100},
        .key = SLICE("key"),
        .value = input,
        .headers = buffer_slice(headers),
    };
}
