/* A record in a topic: what transports carry, and codecs read and write. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"
#include "runtime/position.h"

enum {
    RECORD_BYTES_MAX = 16 * 1024 * 1024,
    /* What our own topics accept, so that the largest record still fits with its diagnostics. */
    RECORD_WRAPPED_BYTES_MAX = RECORD_BYTES_MAX + 64 * 1024,
    TOPIC_NAME_BYTES_MAX = 249,
    PARTITION_ANY = -1, /* Placed by key; a null key spreads evenly. */
};

/* Borrows all that it points to. */
struct record {
    const char *topic;
    int32_t partition;
    struct position offset;
    int64_t timestamp_ms; /* In a record to be written, 0 means now. */
    struct slice key;
    struct slice value;
    struct slice headers; /* Packed by headers_append(), in order, repeats and all. */
};

/* The bytes of key, value and headers: what record_copy() needs, and what limits count. */
static inline size_t record_size(const struct record *record)
{
    return record->key.size + record->value.size + record->headers.size;
}

/* Copies key, value and headers into `memory`. The topic stays borrowed. */
void record_copy(struct record *copy, const struct record *record, char *memory);

/* Fails with ERROR_INVALID, giving the rule, unless Kafka would accept the name. */
bool topic_name_check(struct slice name, struct error *err);

struct header {
    struct slice name;
    struct slice value; /* May be null. */
};

/* Packed headers are in this machine's byte order, and may be joined end to end. */
void headers_append(struct buffer *headers, struct slice name, struct slice value);
void headers_append_position(struct buffer *headers, struct slice name, struct position value);
void headers_append_integer(struct buffer *headers, struct slice name, int64_t value);

/* Takes the first header off `*rest`. Returns false at the end. */
static inline bool headers_next(struct slice *rest, struct header *header)
{
    if (rest->size == 0) {
        return false;
    }
    int32_t sizes[2];
    memcpy(sizes, rest->data, sizeof sizes);
    const char *name = rest->data + sizeof sizes;
    header->name = (struct slice){name, (size_t)sizes[0]};
    header->value = sizes[1] < 0 ? SLICE_NULL : (struct slice){name + sizes[0], (size_t)sizes[1]};
    size_t size = sizeof sizes + header->name.size + header->value.size;
    rest->data += size;
    rest->size -= size;
    return true;
}

/* The last value under `name`. Null when there is none. */
struct slice headers_find(struct slice headers, struct slice name);

/* What tells a topic from an earlier one of the same name. Empty when the broker has no ids. */
struct topic_id {
    char text[24];
};

static inline bool topic_id_is_known(const struct topic_id *id)
{
    return id->text[0] != '\0';
}

/* An id that is not known conflicts with none. */
static inline bool topic_ids_conflict(const struct topic_id *a, const struct topic_id *b)
{
    return topic_id_is_known(a) && topic_id_is_known(b) && strcmp(a->text, b->text) != 0;
}
