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
    int64_t timestamp_ms;  /* In a record to be written, 0 means now. */
    int64_t deliver_at_ms; /* Unless 0, the broker is asked to hold it back until then. */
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

/* Fails with ERROR_INVALID, giving the rule, unless every driver would accept the name. */
bool topic_name_check(struct slice name, struct error *err);

/* Likewise, but it may follow a namespace, as in "tenant/namespace/" or the same after
 * "persistent://". This is for names whose cluster is not known: some driver would accept it. */
bool topic_path_check(struct slice name, struct error *err);

/* The shortest name of that topic, where short names are in `namespace`. NULL is the default one.
 */
struct slice topic_path_shorten(struct slice name, const char *namespace);

struct header {
    struct slice name;
    struct slice value; /* May be null. */
};

/* Packed headers may be joined end to end. They are as Kafka has them on the wire, without their
 * count: each is a name and a value, and each of those is its size as a zigzag varint, negative for
 * null, and then its bytes. */
void headers_append(struct buffer *headers, struct slice name, struct slice value);
void headers_append_position(struct buffer *headers, struct slice name, struct position value);
void headers_append_integer(struct buffer *headers, struct slice name, int64_t value);

static inline struct slice headers_take_part(const char **at)
{
    uint8_t byte = (uint8_t)*(*at)++;
    if (__builtin_expect((byte & 0x81) == 0, 1)) { /* It is not null, and its size takes a byte. */
        *at += byte / 2;
        return (struct slice){*at - byte / 2, byte / 2};
    }
    uint64_t zigzag = byte & 0x7f;
    for (unsigned bits = 7; byte >= 0x80; bits += 7) {
        byte = (uint8_t)*(*at)++;
        zigzag |= (uint64_t)(byte & 0x7f) << bits;
    }
    struct slice part = zigzag % 2 == 0 ? (struct slice){*at, zigzag / 2} : SLICE_NULL;
    *at += part.size;
    return part;
}

/* Takes the first header off `*rest`. Returns false at the end. */
static inline bool headers_next(struct slice *rest, struct header *header)
{
    if (rest->size == 0) {
        return false;
    }
    const char *at = rest->data;
    header->name = headers_take_part(&at);
    header->value = headers_take_part(&at);
    *rest = (struct slice){at, rest->size - (size_t)(at - rest->data)};
    return true;
}

size_t headers_count(struct slice headers);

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
