/* The records of a Kafka batch. They must be accepted exactly when a plain decoder accepts them,
 * and then be read as it reads them. An input is the fields of `struct head`, and the records. */
#include "fuzz.h"
#include "transport/kafka/record_batch.h"

/* In the machine's byte order. */
struct head {
    int64_t base_offset;
    int64_t last_offset;
    int64_t next_offset;
    int64_t timestamp; /* An odd one is the time of the append. */
};

/* After a failure it reads nothing more. */
struct cursor {
    const char *at;
    const char *end;
    bool has_failed;
};

static int64_t plain_number(struct cursor *cursor, int bytes_max)
{
    uint64_t zigzag = 0;
    for (int i = 0; i < bytes_max && cursor->at < cursor->end && !cursor->has_failed; i++) {
        uint8_t byte = (uint8_t)*cursor->at++;
        zigzag += (uint64_t)(byte % 128) << (7 * i);
        if (byte < 128) {
            return zigzag % 2 == 0 ? (int64_t)(zigzag / 2) : -(int64_t)(zigzag / 2) - 1;
        }
    }
    cursor->has_failed = true;
    return 0;
}

static struct slice plain_take(struct cursor *cursor, int64_t size)
{
    cursor->has_failed = cursor->has_failed || size > cursor->end - cursor->at;
    if (cursor->has_failed || size < 0) {
        return SLICE_NULL;
    }
    cursor->at += size;
    return (struct slice){cursor->at - size, (size_t)size};
}

static struct slice plain_bytes(struct cursor *cursor)
{
    return plain_take(cursor, plain_number(cursor, 5));
}

struct plain_record {
    int64_t timestamp_delta;
    int64_t offset_delta;
    struct slice key;
    struct slice value;
    struct cursor headers;
};

static bool plain_record(struct cursor *records, struct plain_record *record)
{
    struct slice whole = plain_bytes(records);
    if (whole.data == NULL) {
        return false;
    }
    struct cursor cursor = {whole.data, whole.data + whole.size, false};
    plain_take(&cursor, 1);
    record->timestamp_delta = plain_number(&cursor, 10);
    record->offset_delta = plain_number(&cursor, 5);
    record->key = plain_bytes(&cursor);
    record->value = plain_bytes(&cursor);
    int64_t count = plain_number(&cursor, 5);
    record->headers = cursor;
    for (int64_t i = 0; i < count; i++) {
        if (plain_bytes(&cursor).data == NULL) {
            return false;
        }
        plain_bytes(&cursor);
    }
    return count >= 0 && !cursor.has_failed && cursor.at == cursor.end;
}

/* The offset after the last must exist too. */
static bool plain_is_valid(struct head head, struct cursor records)
{
    bool is_valid = 0 <= head.base_offset && head.base_offset <= head.last_offset &&
                    head.last_offset < INT64_MAX;
    struct plain_record record = {.offset_delta = -1};
    while (is_valid && records.at < records.end) {
        int64_t before = record.offset_delta;
        is_valid = plain_record(&records, &record) && record.offset_delta > before &&
                   record.offset_delta <= head.last_offset - head.base_offset;
    }
    return is_valid;
}

/* The plain decoder stays within the input, and so does whatever is the same as its results. */
static bool is_same(struct slice a, struct slice b)
{
    return a.data == b.data && a.size == b.size;
}

static void check_headers(struct slice packed, struct cursor plain)
{
    struct header header;
    while (plain.at < plain.end) {
        CHECK(headers_next(&packed, &header));
        CHECK(is_same(header.name, plain_bytes(&plain)));
        CHECK(is_same(header.value, plain_bytes(&plain)));
    }
    CHECK(!headers_next(&packed, &header));
}

static void check_records(rd_kafka_batch_t batch, struct head head, struct cursor records)
{
    struct record record;
    for (int64_t least = head.next_offset; records.at < records.end;) {
        struct plain_record plain;
        CHECK(plain_record(&records, &plain));
        int64_t offset = head.base_offset + plain.offset_delta;
        if (offset < head.next_offset) {
            continue;
        }
        CHECK(record_batch_next(&batch, &record));
        CHECK(position_number(record.offset) == offset);
        CHECK(least <= offset && offset <= head.last_offset);
        least = offset + 1;
        uint64_t delta_ms = (uint64_t)record.timestamp_ms - (uint64_t)head.timestamp;
        CHECK(delta_ms == (batch.is_append_time ? 0 : (uint64_t)plain.timestamp_delta));
        CHECK(is_same(record.key, plain.key) && is_same(record.value, plain.value));
        check_headers(record.headers, plain.headers);

        /* The library resumes from these, if reading stops here. */
        CHECK(batch.next_offset == least && batch.records == records.at);
        CHECK(batch.size == (size_t)(records.end - records.at));
    }
    CHECK(!record_batch_next(&batch, &record) && batch.size == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct head head;
    if (size < sizeof head) {
        return 0;
    }
    memcpy(&head, data, sizeof head);
    struct cursor records = {(const char *)data + sizeof head, (const char *)data + size, false};
    rd_kafka_batch_t batch = {
        .records = records.at,
        .size = size - sizeof head,
        .base_offset = head.base_offset,
        .last_offset = head.last_offset,
        .next_offset = head.next_offset,
        .timestamp = head.timestamp,
        .is_append_time = head.timestamp % 2 != 0,
    };
    bool is_valid = record_batch_is_valid(&batch);
    CHECK(is_valid == plain_is_valid(head, records));
    if (is_valid) {
        check_records(batch, head, records);
    }
    return 0;
}
