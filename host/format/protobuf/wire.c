/* Writes protobuf fields. */
#include "format/protobuf/wire.h"

size_t wire_put_varint(char *at, uint64_t value)
{
    size_t size = 0;
    for (; value >= 0x80; value >>= 7) {
        at[size++] = (char)(value | 0x80);
    }
    at[size] = (char)value;
    return size + 1;
}

static void wire_append_long_head(struct buffer *out, uint64_t tag, uint64_t value)
{
    char *at = buffer_extend(out, WIRE_PREFIX_BYTES_MAX + WIRE_VARINT_BYTES_MAX);
    at += wire_put_varint(at, tag);
    at += wire_put_varint(at, value);
    out->size = (size_t)(at - out->data);
}

/* Appends a tag, then a varint: the value, or the length of what follows. Most take a byte each. */
WIRE_INLINE void wire_append_head(struct buffer *out, uint32_t number, enum wire_type type,
                                  uint64_t value)
{
    uint64_t tag = (uint64_t)number << WIRE_TYPE_BITS | type;
    if ((tag | value) < 0x80) {
        char *head = buffer_extend(out, 2);
        head[0] = (char)tag;
        head[1] = (char)value;
    } else {
        wire_append_long_head(out, tag, value);
    }
}

void wire_append_varint(struct buffer *out, uint32_t number, uint64_t value)
{
    wire_append_head(out, number, WIRE_VARINT, value);
}

void wire_append_bytes(struct buffer *out, uint32_t number, struct slice bytes)
{
    wire_append_head(out, number, WIRE_BYTES, bytes.size);
    buffer_append(out, bytes);
}

/* Leaves one byte for the length. A message that needs more is moved along when it ends. */
size_t wire_begin(struct buffer *out, uint32_t number)
{
    wire_append_head(out, number, WIRE_BYTES, 0);
    return out->size;
}

void wire_end(struct buffer *out, size_t begun)
{
    CHECK(begun > 0 && begun <= out->size);
    size_t size = out->size - begun;
    if (size < 0x80) {
        out->data[begun - 1] = (char)size;
        return;
    }
    char length[WIRE_VARINT_BYTES_MAX];
    size_t extra = wire_put_varint(length, size) - 1;
    buffer_extend(out, extra);
    memmove(out->data + begun + extra, out->data + begun, size);
    memcpy(out->data + begun - 1, length, extra + 1);
}
