/* Writes and reads the state log's records. Reading trusts nothing. */
#include "state/state_record.h"

#include <inttypes.h>
#include <stddef.h>

#include "base/memory.h"
#include "base/text.h"
#include "format/protobuf/wire.h"

enum { STATE_FORMAT = 1, FIELD_FORMAT = 1 };

#define NUMBER(name) {offsetof(struct state_record, name), WIRE_VARINT}
#define BYTES(name) {offsetof(struct state_record, name), WIRE_BYTES}

/* By field number. A number that is 0 and bytes that are null are left out. */
static const struct field {
    size_t offset;
    enum wire_type type;
} fields[] = {
    [2] = NUMBER(time_ms),          [3] = BYTES(data),
    [4] = NUMBER(ttl_ms),           [5] = NUMBER(attempt),
    [6] = NUMBER(offset),           [7] = NUMBER(rank),
    [8] = NUMBER(is_alone),         [9] = NUMBER(is_forwarded),
    [10] = NUMBER(timestamp_ms),    [11] = BYTES(key),
    [12] = BYTES(headers),          [13] = BYTES(topic_id),
    [14] = NUMBER(partition_count), [15] = NUMBER(end),
};

/* ---- Keys ---- */

void state_key_of(struct buffer *out, enum state_kind kind, struct slice name)
{
    out->size = 0;
    buffer_append(out, (struct slice){(const char[]){(char)kind, '/'}, 2});
    buffer_append(out, name);
}

void state_key_of_timer(struct buffer *out, struct slice key, struct slice name)
{
    out->size = 0;
    buffer_printf(out, "%c/%zu/", STATE_TIMER, key.size);
    buffer_append(out, key);
    buffer_append_byte(out, '/');
    buffer_append(out, name);
}

/* The id and the timestamp tell it from a record that had its offset before a replacement or a
 * truncation. */
void state_key_of_waiting(struct buffer *out, struct slice topic, const struct record *read,
                          const struct topic_id *read_id)
{
    state_key_of(out, STATE_WAITING, topic);
    if (!slice_equal(topic, slice_of(read->topic))) {
        buffer_printf(out, "/%s/%" PRId32, read->topic, read->partition);
    }
    buffer_printf(out, "/%s/%s/%" PRId64, read_id->text, POSITION_TEXT(read->offset),
                  read->timestamp_ms);
}

void state_queue_of_key(struct buffer *out, struct slice key)
{
    state_key_of(out, STATE_VALUE, key);
}

void state_queue_of(struct buffer *out, const struct state_record *waiting, struct slice log_key)
{
    if (waiting->is_alone) {
        out->size = 0;
        buffer_append(out, log_key);
    } else {
        state_queue_of_key(out, waiting->key);
    }
}

static bool state_key_read(struct state_record *record, struct slice key)
{
    if (key.size < 3 || key.data[1] != '/') {
        return false;
    }
    struct slice rest = {key.data + 2, key.size - 2};
    int64_t size = 0;
    record->kind = (enum state_kind)key.data[0];
    switch (record->kind) {
    case STATE_VALUE:
        record->key = rest;
        return true;
    case STATE_TIMER:
        return text_to_integer(slice_take(&rest, '/'), &size) && size > 0 &&
               wire_take_bytes(&rest, (uint64_t)size, &record->key) &&
               wire_take_bytes(&rest, 1, &record->name) &&
               wire_take_bytes(&rest, rest.size, &record->name);
    case STATE_WAITING:
    case STATE_RECEIPT:
    case STATE_CHECKPOINT:
        record->name = slice_take(&rest, '/');
        return topic_name_check(record->name, &(struct error){0});
    }
    return false;
}

/* ---- Values ---- */

void state_record_write(const struct state_record *record, struct buffer *out)
{
    out->size = 0;
    wire_append_varint(out, FIELD_FORMAT, STATE_FORMAT);
    for (uint32_t number = FIELD_FORMAT + 1; number < COUNT_OF(fields); number++) {
        const void *field = (const char *)record + fields[number].offset;
        const int64_t *integer = field;
        const struct slice *bytes = field;
        if (fields[number].type == WIRE_VARINT && *integer != 0) {
            wire_append_varint(out, number, (uint64_t)*integer);
        } else if (fields[number].type == WIRE_BYTES && bytes->data) {
            wire_append_bytes(out, number, *bytes);
        }
    }
}

static bool headers_are_whole(struct slice rest)
{
    size_t part_count = 0;
    for (uint64_t zigzag = 0; rest.size > 0; part_count++) {
        if (!wire_take_varint(&rest, WIRE_PREFIX_BYTES_MAX, &zigzag) ||
            !wire_take_bytes(&rest, zigzag % 2 == 0 ? zigzag / 2 : 0, &(struct slice){0})) {
            return false;
        }
    }
    return part_count % 2 == 0;
}

/* Counts a checkpoint's open records, and lists them if `open` is not NULL. Each is written as how
 * many offsets lie between it and the one before. Returns SIZE_MAX if they lead past the end. */
static size_t gaps_read(const struct state_record *checkpoint, struct position *open)
{
    size_t count = 0;
    int64_t next = checkpoint->offset;
    struct slice rest = checkpoint->data;
    for (uint64_t gap = 0; rest.size > 0; count++) {
        if (!wire_take_varint(&rest, WIRE_VARINT_BYTES_MAX, &gap) || next >= checkpoint->end ||
            gap >= (uint64_t)(checkpoint->end - next)) {
            return SIZE_MAX;
        }
        next += (int64_t)gap + 1;
        if (open) {
            open[count] = position_of_number(next - 1);
        }
    }
    return count;
}

static bool state_value_read(struct state_record *record, struct slice rest)
{
    for (struct wire_field found; rest.size > 0;) {
        if (!wire_next(&rest, &found) || found.number <= FIELD_FORMAT ||
            found.number >= COUNT_OF(fields) || found.type != fields[found.number].type) {
            return false;
        }
        void *field = (char *)record + fields[found.number].offset;
        if (found.type == WIRE_VARINT) {
            *(int64_t *)field = (int64_t)found.integer;
        } else {
            *(struct slice *)field = found.bytes;
        }
    }
    return true;
}

static bool state_record_is_sound(const struct state_record *record)
{
    const int64_t time_ms_max = INT64_MAX / 4; /* So that sums of times cannot overflow. */
    bool has_json = record->kind == STATE_VALUE || record->kind == STATE_TIMER;
    return record->time_ms >= 0 && record->time_ms < time_ms_max && record->ttl_ms >= 0 &&
           record->ttl_ms < time_ms_max && record->offset >= 0 && record->offset < INT64_MAX &&
           record->rank >= 0 && record->rank < INT64_MAX && record->attempt >= 0 &&
           record->attempt <= INT32_MAX && (!has_json || record->data.data) &&
           headers_are_whole(record->headers) &&
           (record->kind != STATE_CHECKPOINT || gaps_read(record, NULL) != SIZE_MAX);
}

bool state_record_read(struct state_record *record, struct slice key, struct slice value,
                       struct error *err)
{
    *record = (struct state_record){0};
    struct slice rest = value;
    struct wire_field format = {.number = FIELD_FORMAT, .integer = STATE_FORMAT};
    bool has_format =
        value.data == NULL || (wire_next(&rest, &format) && format.type == WIRE_VARINT);
    if (has_format && format.number == FIELD_FORMAT && format.integer > STATE_FORMAT) {
        return FAIL(err, ERROR_INVALID,
                    "it is in format %" PRIu64 ", which a later release wrote; upgrade neap",
                    format.integer);
    }
    return (has_format && format.number == FIELD_FORMAT && format.integer == STATE_FORMAT &&
            state_key_read(record, key) &&
            (value.data == NULL ||
             (state_value_read(record, rest) && state_record_is_sound(record)))) ||
           FAIL(err, ERROR_INVALID,
                "neap did not write it; keep other producers off the topic, and write a "
                "tombstone for that record's key");
}

struct state_record state_record_of(struct slice key, struct slice value)
{
    struct state_record record;
    struct error err;
    CHECK(state_record_read(&record, key, value, &err));
    return record;
}

/* ---- Checkpoints ---- */

void state_record_set_finished(struct state_record *checkpoint, const struct finished *finished,
                               struct buffer *scratch)
{
    int64_t next = checkpoint->offset;
    scratch->size = 0;
    for (size_t i = finished_count_below(finished, position_of_number(next)); i < finished->count;
         i++) {
        int64_t offset = position_number(finished->open[i]);
        wire_append_bare_varint(scratch, (uint64_t)(offset - next));
        next = offset + 1;
    }
    checkpoint->end = position_number(position_max(finished->end, position_of_number(next)));
    checkpoint->data = buffer_slice(scratch);
}

void state_record_get_finished(const struct state_record *checkpoint, struct finished *finished)
{
    finished_free(finished);
    finished->end = position_of_number(checkpoint->end);
    finished->open = memory_zeroed(checkpoint->data.size + 1, sizeof *finished->open);
    finished->count = gaps_read(checkpoint, finished->open);
}
