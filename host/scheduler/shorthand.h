/* A short form for the headers of stored schedules. They are most of a small record, and differ
 * little from one record to the next. */
#pragma once

#include "runtime/record.h"

enum { SHORTHAND_MODELS_MAX = 63 };

/* The first header that was seen under each name. A zeroed struct has seen none. */
struct shorthand {
    struct header models[SHORTHAND_MODELS_MAX];
    struct slice packed[SHORTHAND_MODELS_MAX]; /* Each model's bytes. */
    size_t count;
};

void shorthand_free(struct shorthand *shorthand);

/* Appends to `out` the short form of the record's headers. */
void shorthand_write(struct shorthand *shorthand, const struct record *record, struct buffer *out);

/* Appends to `headers` what `text` stands for, given the key of the record that it was made from.
 */
void shorthand_read(const struct shorthand *shorthand, struct slice text, struct slice key,
                    struct buffer *headers);
