/* An event is edited where it lies: encoding it afresh would drop what we do not know of it. */
#include "scheduler/schedule_admin.h"

#include "base/ascii.h"
#include "format/cloudevents/cloudevent.h"
#include "format/header_names.h"
#include "format/protobuf/wire.h"

#define NOT_BEFORE "notbefore"

bool history_read(struct history *history, const struct record *record, struct buffer *headers)
{
    if (record->value.data == NULL ||
        !slice_equal(headers_find(record->headers, HEADER_SHARED("kind")), SLICE("history"))) {
        return false;
    }
    struct slice text = headers_find(record->headers, HEADER_SHARED("delivered-at"));
    struct timestamp at;
    struct error err;
    bool has_time = text.size > 0 && timestamp_parse(text, &at, &err);

    headers->size = 0;
    buffer_append(headers, record->headers);
    headers_append(headers, HEADER_SHARED("kind"), SLICE("schedule")); /* The last one holds. */
    *history = (struct history){
        .outcome = headers_find(record->headers, HEADER_OWN("outcome")),
        .at_ms = has_time ? timestamp_ceil_ms(at) : record->timestamp_ms,
        .put = *record,
    };
    history->put.headers = buffer_slice(headers);
    return true;
}

static bool slice_holds(struct slice whole, struct slice part)
{
    return (uintptr_t)part.data - (uintptr_t)whole.data < whole.size;
}

/* Overwrites `out` with what `whole` has before `part`. Returns what it has after. */
static struct slice splice_begin(struct buffer *out, struct slice whole, struct slice part)
{
    size_t before = (size_t)(part.data - whole.data);
    out->size = 0;
    buffer_append(out, (struct slice){whole.data, before});
    return (struct slice){part.data + part.size, whole.size - before - part.size};
}

static void move_in_envelope(struct slice envelope, struct slice attributes, struct timestamp due,
                             struct buffer *out)
{
    struct slice after = splice_begin(out, envelope, attributes);
    const char *start = attributes.data;
    for (struct wire_field field; wire_next(&attributes, &field); start = attributes.data) {
        struct slice whole = {start, (size_t)(attributes.data - start)};
        struct attribute old;
        if (attributes_find(whole, SLICE(NOT_BEFORE), &old)) {
            attributes_append(out, &(struct attribute){.name = SLICE(NOT_BEFORE),
                                                       .kind = ATTRIBUTE_TIMESTAMP,
                                                       .time = due});
        } else {
            buffer_append(out, whole);
        }
    }
    buffer_append(out, after);
}

static bool record_is_due_at(const struct record *record, struct slice due)
{
    struct buffer scratch = {0};
    struct cloudevent event;
    struct attribute found;
    struct error err;
    bool is_due = cloudevent_read(&event, record, &scratch, &err) &&
                  attributes_find(event.attributes, SLICE(NOT_BEFORE), &found) &&
                  slice_equal(found.bytes, due);
    buffer_free(&scratch);
    return is_due;
}

/* The payload may hold the same time, so the reader says which of them is the attribute. */
static bool move_in_json(struct record record, struct slice old, struct slice due,
                         struct buffer *out)
{
    struct slice json = record.value;
    struct slice rest = json;
    for (const char *at; old.size > 0 && (at = memmem(rest.data, rest.size, old.data, old.size));) {
        rest = splice_begin(out, json, (struct slice){at, old.size});
        buffer_append(out, due);
        buffer_append(out, rest);
        record.value = buffer_slice(out);
        if (record_is_due_at(&record, due)) {
            return true;
        }
    }
    return false;
}

static bool header_is_not_before(struct slice name)
{
    return ascii_equal(name, SLICE("ce_" NOT_BEFORE)) || ascii_equal(name, SLICE("ce-" NOT_BEFORE));
}

static bool headers_have_not_before(struct slice headers)
{
    for (struct header header; headers_next(&headers, &header);) {
        if (header_is_not_before(header.name)) {
            return true;
        }
    }
    return false;
}

/* Writes the value with its event's `notbefore` moved. False if the value has none. */
static bool move_in_value(const struct record *carried, struct timestamp due, struct buffer *out)
{
    struct buffer scratch = {0};
    struct cloudevent event;
    struct attribute old;
    struct error err;
    char text[TIMESTAMP_TEXT_BYTES];
    bool moved = cloudevent_read(&event, carried, &scratch, &err) &&
                 attributes_find(event.attributes, SLICE(NOT_BEFORE), &old);
    if (moved && slice_holds(carried->value, event.attributes)) {
        move_in_envelope(carried->value, event.attributes, due, out);
    } else if (moved) {
        moved = !headers_have_not_before(carried->headers) && old.kind == ATTRIBUTE_STRING &&
                move_in_json(*carried, old.bytes, timestamp_format(due, text), out);
    }
    buffer_free(&scratch);
    return moved;
}

void schedule_write_again(const struct record *put, const struct timestamp *due,
                          struct buffer *value, struct buffer *headers, struct record *out)
{
    *out = (struct record){
        .topic = put->topic, .partition = put->partition, .key = put->key, .value = put->value};
    bool moves_event = false;
    if (due) {
        struct schedule schedule;
        struct error err;
        CHECK(schedule_read(&schedule, put, headers, &err));
        moves_event = schedule.kind == SCHEDULE_DELAYED; /* A retry's event stays as it came. */
        if (moves_event && move_in_value(&schedule.record, *due, value)) {
            out->value = buffer_slice(value);
        }
    }

    char text[TIMESTAMP_TEXT_BYTES];
    struct slice rest = put->headers;
    headers->size = 0;
    for (struct header header; headers_next(&rest, &header);) {
        if (due && (slice_equal(header.name, HEADER_SHARED("not-before")) ||
                    (moves_event && header_is_not_before(header.name)))) {
            header.value = timestamp_format(*due, text);
        }
        if (!slice_equal(header.name, HEADER_OWN("version")) &&
            !slice_equal(header.name, HEADER_OWN("pending-at"))) {
            headers_append(headers, header.name, header.value);
        }
    }
    out->headers = buffer_slice(headers);
}
