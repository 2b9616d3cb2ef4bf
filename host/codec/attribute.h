/* An event's optional attributes and extensions. In memory they are kept as the protobuf envelope
 * has them, as entries of its map, so that reading that form copies nothing. */
#pragma once

#include "base/buffer.h"
#include "base/timestamp.h"

/* Numbered as the envelope's fields are. */
enum attribute_kind {
    ATTRIBUTE_BOOLEAN = 1,
    ATTRIBUTE_INTEGER,
    ATTRIBUTE_STRING,
    ATTRIBUTE_BYTES,
    ATTRIBUTE_URI,
    ATTRIBUTE_URI_REF,
    ATTRIBUTE_TIMESTAMP,
};

struct attribute {
    struct slice name;
    enum attribute_kind kind;
    int32_t integer;       /* Or 0 and 1 for a boolean. */
    struct slice bytes;    /* For strings, bytes and URIs. */
    struct timestamp time; /* Valid. */
};

void attributes_append(struct buffer *attributes, const struct attribute *attribute);

/* Takes the first attribute off `*rest`, which attributes_append() or cloudevent_read() made.
 * Returns false at the end. A name may come again, and then the later value holds. */
bool attributes_next(struct slice *rest, struct attribute *attribute);

bool attributes_find(struct slice attributes, struct slice name, struct attribute *attribute);

/* Appends the value's canonical string. */
void attribute_append_text(struct buffer *out, const struct attribute *attribute);
