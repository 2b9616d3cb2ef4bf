/* Reads and writes the wire form itself, for librdkafka would allocate each header. */
#include "transport/kafka/wire_headers.h"

#include "format/protobuf/wire.h"

/* A size in a record is a zigzag varint, and -1 stands for null. */
WIRE_INLINE bool take_bytes(struct slice *rest, struct slice *bytes)
{
    uint64_t zigzag = 0;
    if (!wire_take_varint(rest, WIRE_PREFIX_BYTES_MAX, &zigzag)) {
        return false;
    }
    *bytes = SLICE_NULL;
    return zigzag % 2 == 0 ? wire_take_bytes(rest, zigzag / 2, bytes) : zigzag == 1;
}

static bool append_from_wire(struct buffer *packed, struct slice rest)
{
    uint64_t zigzag = 0;
    if (!wire_take_varint(&rest, WIRE_PREFIX_BYTES_MAX, &zigzag) || zigzag % 2 == 1) {
        return false;
    }
    for (uint64_t left = zigzag / 2; left > 0; left--) {
        struct header header;
        if (!take_bytes(&rest, &header.name) || header.name.data == NULL ||
            !take_bytes(&rest, &header.value)) {
            return false;
        }
        headers_append(packed, header.name, header.value);
    }
    return true;
}

struct slice wire_headers_read(struct buffer *packed, const rd_kafka_message_t *message)
{
    struct slice wire;
    wire.data = rd_kafka_message_raw_headers(message, &wire.size);
    packed->size = 0;
    if (!append_from_wire(packed, wire)) {
        packed->size = 0;
    }
    return buffer_slice(packed);
}

static void append_bytes(struct buffer *wire, struct slice bytes)
{
    char *at = buffer_extend(wire, WIRE_VARINT_BYTES_MAX + bytes.size);
    at += wire_put_varint(at, bytes.data ? 2 * bytes.size : 1);
    slice_copy(bytes, &at);
    wire->size = (size_t)(at - wire->data);
}

rd_kafka_headers_t *wire_headers_new(struct slice packed)
{
    struct buffer wire = {0};
    buffer_grow(&wire, packed.size);
    int count = 0;
    for (struct header header; headers_next(&packed, &header); count++) {
        append_bytes(&wire, header.name);
        append_bytes(&wire, header.value);
    }
    rd_kafka_headers_t *headers = rd_kafka_headers_new_raw(count, wire.data, wire.size);
    buffer_free(&wire);
    return headers;
}
