/* Protobuf's wire format, with no schema. Reading copies nothing, and is inline because it runs
 * some twenty times for each event.
 *
 *     for (struct wire_field field; wire_next(&rest, &field);) { ... }
 *     bool well_formed = rest.size == 0;
 */
#pragma once

#include <endian.h>
#include <stdint.h>

#include "base/buffer.h"

enum wire_type {
    WIRE_VARINT = 0,
    WIRE_FIXED64 = 1,
    WIRE_BYTES = 2,
    WIRE_GROUP_START = 3, /* Groups are obsolete. wire_next() stops at one, as if malformed. */
    WIRE_GROUP_END = 4,
    WIRE_FIXED32 = 5,
};

enum {
    WIRE_TYPE_BITS = 3,
    WIRE_VARINT_BYTES_MAX = 10,
    WIRE_PREFIX_BYTES_MAX = 5, /* For a tag or a length. */
};

struct wire_field {
    uint32_t number;
    enum wire_type type;
    uint64_t integer;   /* For all types but WIRE_BYTES. */
    struct slice bytes; /* For WIRE_BYTES, and then never null. */
};

#define WIRE_INLINE static inline __attribute__((always_inline))

/* The take functions move `*rest` past what they read. After a failure it is of no further use. */
WIRE_INLINE bool wire_take_bytes(struct slice *rest, uint64_t size, struct slice *bytes)
{
    if (size > rest->size) {
        return false;
    }
    *bytes = (struct slice){rest->data, size};
    *rest = (struct slice){rest->data + size, rest->size - size};
    return true;
}

WIRE_INLINE bool wire_take_varint(struct slice *rest, size_t bytes_max, uint64_t *value)
{
    if (__builtin_expect(rest->size > 0 && (uint8_t)rest->data[0] < 0x80, 1)) {
        *value = (uint8_t)rest->data[0];
        *rest = (struct slice){rest->data + 1, rest->size - 1};
        return true;
    }
    *value = 0;
#pragma GCC unroll 10
    for (size_t i = 0; i < bytes_max; i++) {
        if (i == rest->size) {
            break;
        }
        uint8_t byte = (uint8_t)rest->data[i];
        *value |= (uint64_t)(byte & 0x7f) << (7 * i);
        if (byte < 0x80) {
            *rest = (struct slice){rest->data + i + 1, rest->size - i - 1};
            return true;
        }
    }
    return false;
}

WIRE_INLINE bool wire_take_fixed(struct slice *rest, size_t size, uint64_t *value)
{
    struct slice bytes;
    if (!wire_take_bytes(rest, size, &bytes)) {
        return false;
    }
    uint64_t little_endian = 0;
    memcpy(&little_endian, bytes.data, size);
    *value = le64toh(little_endian);
    return true;
}

/* Takes the first field off `*rest`. Returns false and leaves `*rest` alone at the end, and at a
 * field that is malformed or cut short. */
WIRE_INLINE bool wire_next(struct slice *rest, struct wire_field *field)
{
    struct slice after = *rest;
    uint64_t tag = 0;
    if (after.size == 0 || (uint8_t)after.data[0] >> WIRE_TYPE_BITS == 0 ||
        !wire_take_varint(&after, WIRE_PREFIX_BYTES_MAX, &tag)) {
        return false;
    }
    *field = (struct wire_field){
        .number = (uint32_t)(tag >> WIRE_TYPE_BITS),
        .type = (enum wire_type)(tag & ((1U << WIRE_TYPE_BITS) - 1)),
    };
    bool valid = false;
    if (__builtin_expect(field->type == WIRE_BYTES, 1)) {
        uint64_t size = 0;
        valid = wire_take_varint(&after, WIRE_PREFIX_BYTES_MAX, &size) &&
                wire_take_bytes(&after, size, &field->bytes);
    } else if (field->type == WIRE_VARINT) {
        valid = wire_take_varint(&after, WIRE_VARINT_BYTES_MAX, &field->integer);
    } else if (field->type == WIRE_FIXED64) {
        valid = wire_take_fixed(&after, 8, &field->integer);
    } else if (field->type == WIRE_FIXED32) {
        valid = wire_take_fixed(&after, 4, &field->integer);
    }
    if (valid) {
        *rest = after;
    }
    return valid;
}

/* A quicker wire_next() for a caller that can guess what comes next: bytes numbered `number`, which
 * is below 16, with a length of one byte. At anything else, returns false and changes nothing. */
WIRE_INLINE bool wire_next_short(struct slice *rest, uint32_t number, struct slice *bytes)
{
    enum { HEAD_BYTES = 2 };
    if (rest->size < HEAD_BYTES ||
        (uint8_t)rest->data[0] != (number << WIRE_TYPE_BITS | WIRE_BYTES)) {
        return false;
    }
    size_t size = (uint8_t)rest->data[1];
    if (size >= 0x80 || HEAD_BYTES + size > rest->size) {
        return false;
    }
    *bytes = (struct slice){rest->data + HEAD_BYTES, size};
    *rest = (struct slice){bytes->data + size, rest->size - HEAD_BYTES - size};
    return true;
}

/* The same for a varint, of any size. */
WIRE_INLINE bool wire_next_varint(struct slice *rest, uint32_t number, uint64_t *value)
{
    if (rest->size == 0 || (uint8_t)rest->data[0] != (number << WIRE_TYPE_BITS | WIRE_VARINT)) {
        return false;
    }
    struct slice after = {rest->data + 1, rest->size - 1};
    uint64_t taken = 0;
    if (!wire_take_varint(&after, WIRE_VARINT_BYTES_MAX, &taken)) {
        return false;
    }
    *value = taken;
    *rest = after;
    return true;
}

/* Writes a varint with no tag, where there is room for the longest. Returns the bytes written. */
size_t wire_put_varint(char *at, uint64_t value);

static inline void wire_append_bare_varint(struct buffer *out, uint64_t value)
{
    char bytes[WIRE_VARINT_BYTES_MAX];
    buffer_append(out, (struct slice){bytes, wire_put_varint(bytes, value)});
}

/* A negative int32 or int64 is given sign-extended. */
void wire_append_varint(struct buffer *out, uint32_t number, uint64_t value);
void wire_append_bytes(struct buffer *out, uint32_t number, struct slice bytes);

/* Bracket the fields of a nested message, whose size need not be known beforehand. */
size_t wire_begin(struct buffer *out, uint32_t number);
void wire_end(struct buffer *out, size_t begun);
