/* Integers are big-endian, so that keys sort by number. An entry begins with a checksum of the
 * rest, since LMDB keeps none. */
#include "store/queue_format.h"

#include <xxhash.h>

enum { CHECKSUM_BYTES = 8, PARTITION_BYTES = 4, TIMESTAMP_BYTES = 8, SIZE_BYTES = 4 };

#define SIZE_OF_NULL UINT32_MAX

/* ---- Writing ---- */

static char *put_integer(char *at, uint64_t value, size_t bytes)
{
    for (size_t i = bytes; i-- > 0; value >>= 8) {
        at[i] = (char)(value & 0xff);
    }
    return at + bytes;
}

static char *put_slice(char *at, struct slice slice)
{
    CHECK(slice.size <= INT32_MAX);
    at = put_integer(at, slice.data ? slice.size : SIZE_OF_NULL, SIZE_BYTES);
    slice_copy(slice, &at);
    return at;
}

static void put_checksum(char *entry, const char *end)
{
    const char *body = entry + CHECKSUM_BYTES;
    put_integer(entry, XXH3_64bits(body, (size_t)(end - body)), CHECKSUM_BYTES);
}

void queue_format_put_key(char key[QUEUE_KEY_BYTES], uint64_t number)
{
    put_integer(key, number, QUEUE_KEY_BYTES);
}

void queue_format_put_state(char entry[QUEUE_STATE_BYTES], const struct queue_state *state)
{
    char *at = entry + CHECKSUM_BYTES;
    at = put_integer(at, state->last_number, sizeof(uint64_t));
    at = put_integer(at, state->count, sizeof(uint64_t));
    at = put_integer(at, state->bytes, sizeof(uint64_t));
    put_checksum(entry, at);
}

size_t queue_format_record_bytes(const struct record *record)
{
    size_t bytes = CHECKSUM_BYTES + PARTITION_BYTES + TIMESTAMP_BYTES + 3 * SIZE_BYTES +
                   strlen(record->topic) + record->key.size + record->value.size;
    struct slice rest = record->headers;
    for (struct header header; headers_next(&rest, &header);) {
        bytes += SIZE_BYTES + header.name.size + SIZE_BYTES + header.value.size;
    }
    return bytes;
}

void queue_format_put_record(char *entry, const struct record *record)
{
    char *at = entry + CHECKSUM_BYTES;
    at = put_integer(at, (uint32_t)record->partition, PARTITION_BYTES);
    at = put_integer(at, (uint64_t)record->timestamp_ms, TIMESTAMP_BYTES);
    at = put_slice(at, slice_of(record->topic));
    at = put_slice(at, record->key);
    at = put_slice(at, record->value);
    struct slice rest = record->headers;
    for (struct header header; headers_next(&rest, &header);) {
        at = put_slice(at, header.name);
        at = put_slice(at, header.value);
    }
    CHECK(at == entry + queue_format_record_bytes(record));
    put_checksum(entry, at);
}

/* ---- Reading ---- */

/* Once it is damaged, it yields only nulls and zeros. */
struct entry_scan {
    struct slice rest;
    bool is_damaged;
};

static struct slice scan_bytes(struct entry_scan *scan, size_t bytes)
{
    if (scan->is_damaged || bytes > scan->rest.size) {
        scan->is_damaged = true;
        return SLICE_NULL;
    }
    struct slice taken = {scan->rest.data, bytes};
    scan->rest = (struct slice){taken.data + bytes, scan->rest.size - bytes};
    return taken;
}

static uint64_t scan_integer(struct entry_scan *scan, size_t bytes)
{
    struct slice digits = scan_bytes(scan, bytes);
    uint64_t value = 0;
    for (size_t i = 0; i < digits.size; i++) {
        value = value << 8 | (unsigned char)digits.data[i];
    }
    return value;
}

static struct slice scan_slice(struct entry_scan *scan)
{
    uint64_t size = scan_integer(scan, SIZE_BYTES);
    return size == SIZE_OF_NULL ? SLICE_NULL : scan_bytes(scan, size);
}

static struct entry_scan scan_entry(struct slice entry)
{
    struct entry_scan scan = {.rest = entry};
    uint64_t checksum = scan_integer(&scan, CHECKSUM_BYTES);
    scan.is_damaged |= checksum != XXH3_64bits(scan.rest.data, scan.rest.size);
    return scan;
}

uint64_t queue_format_get_key(const char key[QUEUE_KEY_BYTES])
{
    return scan_integer(&(struct entry_scan){.rest = {key, QUEUE_KEY_BYTES}}, QUEUE_KEY_BYTES);
}

bool queue_format_get_state(struct slice entry, struct queue_state *state)
{
    struct entry_scan scan = scan_entry(entry);
    state->last_number = scan_integer(&scan, sizeof(uint64_t));
    state->count = scan_integer(&scan, sizeof(uint64_t));
    state->bytes = scan_integer(&scan, sizeof(uint64_t));
    return !scan.is_damaged;
}

bool queue_format_get_record(struct slice entry, struct record *record, struct buffer *memory)
{
    struct entry_scan scan = scan_entry(entry);
    *record = (struct record){.offset = POSITION_NONE};
    record->partition = (int32_t)scan_integer(&scan, PARTITION_BYTES);
    record->timestamp_ms = (int64_t)scan_integer(&scan, TIMESTAMP_BYTES);
    struct slice topic = scan_slice(&scan);
    struct slice key = scan_slice(&scan);
    struct slice value = scan_slice(&scan);

    memory->size = 0;
    while (!scan.is_damaged && scan.rest.size > 0) {
        struct slice name = scan_slice(&scan);
        headers_append(memory, name, scan_slice(&scan));
    }
    if (scan.is_damaged || !topic.data) {
        return false;
    }

    size_t headers_bytes = memory->size;
    char *at = buffer_extend(memory, key.size + value.size + topic.size + 1);
    record->headers = (struct slice){memory->data, headers_bytes};
    record->key = slice_copy(key, &at);
    record->value = slice_copy(value, &at);
    record->topic = slice_copy(topic, &at).data;
    *at = '\0';
    return true;
}
