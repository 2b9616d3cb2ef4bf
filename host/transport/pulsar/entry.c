/* Reads and writes the protobuf of a message's metadata by hand, as that is done for each record.
 */
#include "transport/pulsar/entry.h"

#include <stdio.h>

#include "base/ascii.h"
#include "base/base64.h"
#include "base/memory.h"
#include "base/table.h"
#include "base/text.h"
#include "format/header_names.h"
#include "format/protobuf/wire.h"
#include "transport/pulsar/frame.h"

#define ESCAPED_PREFIX HEADER_PREFIX_OWN "escaped-"

enum { SHOWN_BYTES_MAX = 64, FEW_HEADERS = 16 };

/* Of MessageMetadata, in Pulsar's PulsarApi.proto. */
enum head_field {
    HEAD_PRODUCER = 1,
    HEAD_SEQUENCE = 2,
    HEAD_PUBLISHED = 3,
    HEAD_CODEC = 8,
    HEAD_PLAIN_BYTES = 9,
    HEAD_RECORD_COUNT = 11,
    HEAD_ENCRYPTION_KEYS = 13,
    HEAD_ORDERING_KEY = 18,
    HEAD_DELIVER_AT = 19,
    HEAD_CHUNK_UUID = 26,
    HEAD_CHUNK_COUNT = 27,
    HEAD_CHUNKED_BYTES = 28,
    HEAD_CHUNK_INDEX = 29,
};

enum { PROPERTY_NAME = 1, PROPERTY_VALUE = 2, BATCHED_VALUE_BYTES = 3 };

/* A record has the same fields under other numbers in MessageMetadata and SingleMessageMetadata. */
struct record_fields {
    uint32_t property, key, key_is_base64, key_is_null, event_time, value_is_null;
};

static const struct record_fields alone_fields = {4, 6, 17, 30, 12, 25};
static const struct record_fields batched_fields = {1, 2, 6, 10, 5, 9};

/* ---- Reading ---- */

static void head_take_field(struct entry_head *head, const struct wire_field *field)
{
    switch (field->number) {
    case HEAD_PUBLISHED:
        head->published_ms = (int64_t)field->integer;
        break;
    case HEAD_DELIVER_AT:
        head->deliver_at_ms = (int64_t)field->integer;
        break;
    case HEAD_CODEC:
        head->codec = field->integer;
        break;
    case HEAD_PLAIN_BYTES:
        head->plain_bytes = field->integer;
        break;
    case HEAD_RECORD_COUNT:
        head->is_batch = true;
        head->record_count = field->integer;
        break;
    case HEAD_CHUNK_UUID:
        head->chunk_uuid = field->bytes;
        break;
    case HEAD_CHUNK_COUNT:
        head->chunk_count = field->integer;
        break;
    case HEAD_CHUNKED_BYTES:
        head->chunked_bytes = field->integer;
        break;
    case HEAD_CHUNK_INDEX:
        head->chunk_index = field->integer;
        break;
    default:
        break;
    }
}

bool entry_read_head(struct entry_head *head, struct slice metadata, struct error *err)
{
    *head = (struct entry_head){.record_count = 1};
    for (struct wire_field field; wire_next(&metadata, &field);) {
        if (field.number == HEAD_ENCRYPTION_KEYS) {
            return FAIL(err, ERROR_INVALID, "it is encrypted, and neap does not decrypt messages");
        }
        head_take_field(head, &field);
    }
    if (head->chunk_count <= 1) {
        head->chunk_uuid = SLICE_NULL;
    }
    if (metadata.size > 0 || head->record_count == 0 || head->record_count >= POSITION_BATCH_MAX) {
        return FAIL(err, ERROR_INVALID, "its metadata is malformed");
    }
    return (head->plain_bytes <= ENTRY_BYTES_MAX && head->chunked_bytes <= ENTRY_BYTES_MAX) ||
           FAIL(err, ERROR_INVALID, "it has over %d MiB", ENTRY_BYTES_MAX >> 20);
}

void entry_reader_free(struct entry_reader *reader)
{
    buffer_free(&reader->plain);
    buffer_free(&reader->headers);
    buffer_free(&reader->key);
    *reader = (struct entry_reader){0};
}

bool entry_reader_start(struct entry_reader *reader, struct slice metadata, struct slice payload,
                        struct error *err)
{
    if (!entry_read_head(&reader->head, metadata, err)) {
        return false;
    }
    if (reader->head.codec != PULSAR_NONE) {
        if (!pulsar_decompress(reader->head.codec, payload, reader->head.plain_bytes,
                               &reader->plain)) {
            return FAIL(err, ERROR_INVALID, "it cannot be decompressed");
        }
        payload = buffer_slice(&reader->plain);
    }
    reader->metadata = metadata;
    reader->rest = payload;
    reader->taken_count = 0;
    return true;
}

/* Takes a part of a packed header, which may have come from anywhere. */
static bool packed_take_part(struct slice *rest, struct slice *part)
{
    uint64_t zigzag = 0;
    *part = SLICE_NULL;
    return wire_take_varint(rest, WIRE_PREFIX_BYTES_MAX, &zigzag) &&
           (zigzag == 1 || (zigzag % 2 == 0 && wire_take_bytes(rest, zigzag / 2, part)));
}

static bool headers_append_escaped(struct buffer *headers, struct slice text)
{
    struct buffer packed = {0};
    struct header header;
    bool ok = base64_decode(&packed, text);
    struct slice rest = buffer_slice(&packed);
    ok = ok && packed_take_part(&rest, &header.name) && header.name.data &&
         packed_take_part(&rest, &header.value) && rest.size == 0;
    if (ok) {
        headers_append(headers, header.name, header.value);
    }
    buffer_free(&packed);
    return ok;
}

static bool headers_append_property(struct buffer *headers, struct slice property)
{
    struct header header = {SLICE(""), SLICE("")};
    for (struct wire_field field; wire_next(&property, &field);) {
        if (field.type == WIRE_BYTES && field.number <= PROPERTY_VALUE) {
            *(field.number == PROPERTY_NAME ? &header.name : &header.value) = field.bytes;
        }
    }
    if (!slice_starts_with(header.name, SLICE(ESCAPED_PREFIX)) ||
        !headers_append_escaped(headers, header.value)) {
        headers_append(headers, header.name, header.value);
    }
    return property.size == 0;
}

static bool entry_reader_fill(struct entry_reader *reader, struct slice metadata,
                              const struct record_fields *fields, struct record *record)
{
    uint64_t value_bytes = reader->head.is_batch ? 0 : reader->rest.size;
    bool key_is_base64 = false;
    bool key_is_null = false;
    bool value_is_null = false;
    bool ok = true;
    reader->headers.size = 0;
    record->key = SLICE_NULL;
    record->timestamp_ms = reader->head.published_ms;
    record->deliver_at_ms = reader->head.deliver_at_ms;
    for (struct wire_field field; ok && wire_next(&metadata, &field);) {
        if (field.number == fields->property) {
            ok = headers_append_property(&reader->headers, field.bytes);
        } else if (field.number == fields->key) {
            record->key = field.bytes;
        } else if (field.number == BATCHED_VALUE_BYTES && reader->head.is_batch) {
            value_bytes = field.integer;
        } else if (field.number == fields->event_time && (int64_t)field.integer > 0) {
            record->timestamp_ms = (int64_t)field.integer;
        } else if (field.integer != 0) {
            key_is_base64 |= field.number == fields->key_is_base64;
            key_is_null |= field.number == fields->key_is_null;
            value_is_null |= field.number == fields->value_is_null;
        }
    }
    ok = ok && metadata.size == 0 && wire_take_bytes(&reader->rest, value_bytes, &record->value);
    reader->key.size = 0;
    if (key_is_base64 && record->key.data && base64_decode(&reader->key, record->key)) {
        record->key = buffer_slice(&reader->key);
    }
    record->key = key_is_null ? SLICE_NULL : record->key;
    record->value = value_is_null ? SLICE_NULL : record->value;
    record->headers = buffer_slice(&reader->headers);
    return ok;
}

bool entry_reader_next(struct entry_reader *reader, struct record *record, struct error *err)
{
    struct slice metadata = reader->metadata;
    bool is_batch = reader->head.is_batch;
    reader->taken_count++;
    return ((!is_batch || frame_take_sized(&reader->rest, &metadata)) &&
            entry_reader_fill(reader, metadata, is_batch ? &batched_fields : &alone_fields,
                              record)) ||
           FAIL(err, ERROR_INVALID, "one of its records is malformed");
}

/* ---- Writing ---- */

void entry_append_head(struct buffer *metadata, const struct entry_head *head)
{
    wire_append_bytes(metadata, HEAD_PRODUCER, head->producer);
    wire_append_varint(metadata, HEAD_SEQUENCE, head->sequence);
    wire_append_varint(metadata, HEAD_PUBLISHED, (uint64_t)head->published_ms);
    wire_append_varint(metadata, HEAD_PLAIN_BYTES, head->plain_bytes);
    if (head->codec != PULSAR_NONE) {
        wire_append_varint(metadata, HEAD_CODEC, head->codec);
    }
    if (head->is_batch) {
        wire_append_varint(metadata, HEAD_RECORD_COUNT, head->record_count);
    }
    if (head->ordering_key.data) {
        wire_append_bytes(metadata, HEAD_ORDERING_KEY, head->ordering_key);
    }
    if (head->deliver_at_ms != 0) {
        wire_append_varint(metadata, HEAD_DELIVER_AT, (uint64_t)head->deliver_at_ms);
    }
    if (head->chunk_uuid.data) {
        wire_append_bytes(metadata, HEAD_CHUNK_UUID, head->chunk_uuid);
        wire_append_varint(metadata, HEAD_CHUNK_COUNT, head->chunk_count);
        wire_append_varint(metadata, HEAD_CHUNKED_BYTES, head->chunked_bytes);
        wire_append_varint(metadata, HEAD_CHUNK_INDEX, head->chunk_index);
    }
}

/* The names of a record's headers so far. Most records have few, and need no table. */
struct header_names {
    struct slice few[FEW_HEADERS];
    size_t count;
    struct table many;
    struct table_node *nodes;
};

/* False if the name is there already. `rest` has the headers after this one. */
static bool header_names_add(struct header_names *names, struct slice name, struct slice rest)
{
    for (size_t i = 0; i < names->count && i < FEW_HEADERS; i++) {
        if (slice_equal(names->few[i], name)) {
            return false;
        }
    }
    if (names->count < FEW_HEADERS) {
        names->few[names->count++] = name;
        return true;
    }
    if (table_find(&names->many, name)) {
        return false;
    }
    if (names->nodes == NULL) {
        names->nodes = memory_zeroed(headers_count(rest) + 1, sizeof *names->nodes);
    }
    table_insert(&names->many, &names->nodes[names->many.count], name);
    return true;
}

/* Why a property cannot hold the header, or NULL. */
static const char *header_fault(struct header header, struct header_names *names, struct slice rest)
{
    if (header.value.data == NULL) {
        return "is null";
    }
    if (!ascii_or_utf8(header.name) || !ascii_or_utf8(header.value)) {
        return "is not UTF-8";
    }
    if (slice_starts_with(header.name, SLICE(ESCAPED_PREFIX))) {
        return "has a name that neap reserves";
    }
    return header_names_add(names, header.name, rest) ? NULL : "is repeated";
}

static void property_append(struct buffer *out, uint32_t number, struct header header)
{
    size_t begun = wire_begin(out, number);
    wire_append_bytes(out, PROPERTY_NAME, header.name);
    wire_append_bytes(out, PROPERTY_VALUE, header.value);
    wire_end(out, begun);
}

static void property_append_escaped(struct buffer *out, uint32_t number, struct slice packed,
                                    size_t escaped_count)
{
    char name[sizeof ESCAPED_PREFIX + 20];
    struct buffer text = {0};
    (void)snprintf(name, sizeof name, ESCAPED_PREFIX "%zu", escaped_count);
    base64_encode(&text, packed);
    property_append(out, number, (struct header){slice_of(name), buffer_slice(&text)});
    buffer_free(&text);
}

static bool properties_append(struct buffer *out, uint32_t number, struct slice rest,
                              bool may_escape, struct error *err)
{
    struct header_names names;
    names.count = 0;
    names.many = (struct table){0};
    names.nodes = NULL;
    size_t escaped_count = 0;
    bool ok = true;
    const char *start = rest.data;
    for (struct header header; ok && headers_next(&rest, &header); start = rest.data) {
        const char *fault = header_fault(header, &names, rest);
        if (fault == NULL) {
            property_append(out, number, header);
        } else if (may_escape) {
            struct slice packed = {start, (size_t)(rest.data - start)};
            property_append_escaped(out, number, packed, escaped_count++);
        } else {
            struct slice shown = text_prefix(header.name, SHOWN_BYTES_MAX);
            ok = FAIL(err, ERROR_INVALID,
                      "the header \"%.*s\" %s, which Pulsar cannot carry; remove it, or give it "
                      "one value in text",
                      SLICE_ARGS(shown), fault);
        }
    }
    if (names.nodes) {
        table_free(&names.many);
        free(names.nodes);
    }
    return ok;
}

static bool record_append(struct buffer *out, const struct record *record,
                          const struct record_fields *fields, bool may_escape, struct error *err)
{
    if (!properties_append(out, fields->property, record->headers, may_escape, err)) {
        return false;
    }
    if (record->key.data && ascii_or_utf8(record->key)) {
        wire_append_bytes(out, fields->key, record->key);
    } else if (record->key.data) {
        size_t begun = wire_begin(out, fields->key);
        base64_encode(out, record->key);
        wire_end(out, begun);
        wire_append_varint(out, fields->key_is_base64, true);
    }
    if (record->timestamp_ms > 0) {
        wire_append_varint(out, fields->event_time, (uint64_t)record->timestamp_ms);
    }
    if (record->value.data == NULL) {
        wire_append_varint(out, fields->value_is_null, true);
    }
    return true;
}

bool entry_append_record(struct buffer *metadata, const struct record *record, bool may_escape,
                         struct error *err)
{
    size_t start = metadata->size;
    bool ok = record_append(metadata, record, &alone_fields, may_escape, err);
    metadata->size = ok ? metadata->size : start;
    return ok;
}

bool entry_append_batched(struct buffer *payload, const struct record *record, bool may_escape,
                          struct error *err)
{
    size_t start = payload->size;
    buffer_extend(payload, sizeof(uint32_t));
    if (!record_append(payload, record, &batched_fields, may_escape, err)) {
        payload->size = start;
        return false;
    }
    wire_append_varint(payload, BATCHED_VALUE_BYTES, record->value.size);
    frame_put_size(payload->data + start, payload->size - start - sizeof(uint32_t));
    buffer_append(payload, record->value);
    return true;
}

/* Java's String.hashCode(), which goes over UTF-16. `text` is UTF-8. */
static uint32_t java_hash(struct slice text)
{
    uint32_t hash = 0;
    for (size_t at = 0; at < text.size;) {
        uint32_t point = (uint8_t)text.data[at++];
        int more = (point >= 0xc0) + (point >= 0xe0) + (point >= 0xf0);
        for (point &= more > 0 ? 0x3fU >> more : 0x7f; more > 0; more--) {
            point = point << 6 | ((uint8_t)text.data[at++] & 0x3f);
        }
        if (point >= 0x10000) {
            hash = hash * 31 + 0xd800 + ((point - 0x10000) >> 10);
            point = 0xdc00 + (point & 0x3ff);
        }
        hash = hash * 31 + point;
    }
    return hash;
}

int32_t entry_place_key(struct slice key, int32_t partitions)
{
    struct buffer text = {0};
    if (!ascii_or_utf8(key)) {
        base64_encode(&text, key);
        key = buffer_slice(&text);
    }
    int32_t hash = (int32_t)(java_hash(key) & INT32_MAX);
    buffer_free(&text);
    return hash % partitions;
}
