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

/* The attribute must not point into `attributes`. Runs of attributes may be joined end to end. */
void attributes_append(struct buffer *attributes, const struct attribute *attribute);

/* Takes the first attribute off `*rest`, which attributes_append() or cloudevent_read() made.
 * Returns false at the end. A name may come again, and then the later value holds. A `time` that
 * was stored as RFC 3339 text comes out as a timestamp. */
bool attributes_next(struct slice *rest, struct attribute *attribute);

/* Fails unless each passes attribute_check(). */
bool attributes_check(struct slice attributes, struct error *err);

/* Appends what attributes_next() would give, without the other fields that may lie among them. */
void attributes_copy(struct buffer *out, struct slice attributes);

bool attributes_find(struct slice attributes, struct slice name, struct attribute *attribute);

/* Appends the value's canonical string. */
void attribute_append_text(struct buffer *out, const struct attribute *attribute);

/* The attributes that hold, each name once, in an array for the caller to free(). */
struct attribute *attributes_distinct(struct slice attributes, size_t *count);

/* Fails with ERROR_INVALID, naming the attribute, if its name or text is not UTF-8, its timestamp
 * is out of range, or it is `time` and no timestamp. */
bool attribute_check(const struct attribute *attribute, struct error *err);

/* The envelope's field that holds the map. A run of attributes may have other fields among these.
 */
enum { ATTRIBUTES_FIELD = 5 };

/* Fails with ERROR_INVALID unless the entry of that map is well formed and passes
 * attribute_check(), or has no value: attributes_next() skips those. */
bool attribute_entry_check(struct slice entry, struct error *err);
