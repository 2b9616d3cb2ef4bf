/* A record is its size, a byte of attributes that has no use, its timestamp and offset as distances
 * from the batch's, its key, its value, a count of headers, and the headers. All numbers are zigzag
 * varints, and a negative size stands for null. */
#include "transport/kafka/record_batch.h"

#include "format/protobuf/wire.h"

/* A record's fields as they are on the wire. */
struct wire_record {
    int64_t timestamp_delta;
    int64_t offset_delta;
    struct slice key;
    struct slice value;
    int64_t header_count;
    struct slice headers;
};

WIRE_INLINE bool take_number(struct slice *rest, size_t bytes_max, int64_t *number)
{
    uint64_t zigzag = 0;
    bool is_taken = wire_take_varint(rest, bytes_max, &zigzag);
    *number = (int64_t)((zigzag >> 1) ^ -(zigzag & 1));
    return is_taken;
}

WIRE_INLINE bool take_bytes(struct slice *rest, struct slice *bytes)
{
    int64_t size = 0;
    *bytes = SLICE_NULL;
    return take_number(rest, WIRE_PREFIX_BYTES_MAX, &size) &&
           (size < 0 || wire_take_bytes(rest, (uint64_t)size, bytes));
}

/* Each record's place depends on the one before, so the processor would wait for each in turn. A
 * prefetch cannot fault, and so may go past the batch. Unless this is inlined, GCC drops it. */
WIRE_INLINE void prefetch_after(struct slice record)
{
    enum { LINE_BYTES = 64, AHEAD_BYTES = 2048, SPAN_BYTES_MAX = 1024 };
    for (size_t at = 0; at < record.size && at < SPAN_BYTES_MAX; at += LINE_BYTES) {
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): the address may be outside the batch. */
        __builtin_prefetch((const void *)((uintptr_t)record.data + AHEAD_BYTES + at), 0, 0);
    }
}

/* It does not look inside the headers. */
WIRE_INLINE bool take_record(struct slice *records, struct wire_record *record)
{
    struct slice *rest = &record->headers;
    struct slice attributes;
    if (!take_bytes(records, rest)) {
        return false;
    }
    prefetch_after(*rest);
    return wire_take_bytes(rest, 1, &attributes) &&
           take_number(rest, WIRE_VARINT_BYTES_MAX, &record->timestamp_delta) &&
           take_number(rest, WIRE_PREFIX_BYTES_MAX, &record->offset_delta) &&
           take_bytes(rest, &record->key) && take_bytes(rest, &record->value) &&
           take_number(rest, WIRE_PREFIX_BYTES_MAX, &record->header_count);
}

WIRE_INLINE bool headers_are_valid(struct slice rest, int64_t count)
{
    for (struct header header; rest.size > 0; count--) {
        if (!take_bytes(&rest, &header.name) || header.name.data == NULL ||
            !take_bytes(&rest, &header.value)) {
            return false;
        }
    }
    return count == 0;
}

int record_batch_is_valid(const rd_kafka_batch_t *batch)
{
    if (batch->base_offset < 0 || batch->last_offset < batch->base_offset ||
        batch->last_offset == INT64_MAX) {
        return false;
    }
    struct slice rest = {batch->records, batch->size};
    struct wire_record record;
    for (int64_t least_delta = 0; rest.size > 0; least_delta = record.offset_delta + 1) {
        if (!take_record(&rest, &record) || record.offset_delta < least_delta ||
            record.offset_delta > batch->last_offset - batch->base_offset ||
            !headers_are_valid(record.headers, record.header_count)) {
            return false;
        }
    }
    return true;
}

bool record_batch_next(rd_kafka_batch_t *batch, struct record *record)
{
    for (struct slice rest = {batch->records, batch->size}; rest.size > 0;) {
        struct wire_record wire;
        CHECK(take_record(&rest, &wire));
        batch->records = rest.data;
        batch->size = rest.size;
        int64_t offset = batch->base_offset + wire.offset_delta;
        if (offset >= batch->next_offset) {
            uint64_t delta_ms = batch->is_append_time ? 0 : (uint64_t)wire.timestamp_delta;
            batch->next_offset = offset + 1;
            record->offset = position_of_number(offset);
            record->timestamp_ms = (int64_t)((uint64_t)batch->timestamp + delta_ms);
            record->key = wire.key;
            record->value = wire.value;
            record->headers = wire.headers;
            return true;
        }
    }
    return false;
}
