/* Parses a record's headers in place, for librdkafka's own parser allocates each one. */
#include "transport/kafka/header_reader.h"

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

struct slice header_reader_read(struct buffer *packed, const rd_kafka_message_t *message)
{
    struct slice wire;
    wire.data = rd_kafka_message_raw_headers(message, &wire.size);
    packed->size = 0;
    if (!append_from_wire(packed, wire)) {
        packed->size = 0;
    }
    return buffer_slice(packed);
}
