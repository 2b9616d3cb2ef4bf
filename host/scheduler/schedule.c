/* A schedule is the record to deliver, keyed by schedule id, under headers that say when and where.
 * Those of the record's own headers that have one of the same names travel under a prefix, so that
 * no reader can take one for the other. */
#include "scheduler/schedule.h"

#include <strings.h>

#include "base/text.h"
#include "base/timestamp.h"
#include "base/units.h"
#include "format/codec.h"
#include "format/header_names.h"

#define CARRIED_PREFIX HEADER_OWN("carried-")

/* The first and last milliseconds that RFC 3339 can spell. */
#define DUE_MS_MIN INT64_C(-62135596800000)
#define DUE_MS_MAX INT64_C(253402300799999)

enum { SHOWN_BYTES_MAX = 64, CAUSE_BYTES_MAX = 1024 };

enum field {
    FIELD_KIND,
    FIELD_FORMAT,
    FIELD_NOT_BEFORE,
    FIELD_TARGET_TOPIC,
    FIELD_TARGET_ID,
    FIELD_TARGET_SINK,
    FIELD_LEAD,
    FIELD_TARGET_KEY,
    FIELD_TARGET_PARTITION,
    FIELD_ATTEMPT,
    FIELD_NULL_VALUE,
    FIELD_DEFAULT_ID,
    FIELD_FROM_APP,
    FIELD_VERSION,
    FIELD_PENDING_AT,
    FIELD_DELIVERED_AT,
    FIELD_OUTCOME,
    FIELD_NONE,
};

#define NAME(text) {text, sizeof(text) - 1}

static const struct slice field_names[FIELD_NONE] = {
    [FIELD_KIND] = NAME(HEADER_PREFIX_SHARED "kind"),
    [FIELD_FORMAT] = NAME(HEADER_PREFIX_SHARED "schedule-version"),
    [FIELD_NOT_BEFORE] = NAME(HEADER_PREFIX_SHARED "not-before"),
    [FIELD_TARGET_TOPIC] = NAME(HEADER_PREFIX_SHARED "target-topic"),
    [FIELD_TARGET_ID] = NAME(HEADER_TARGET_ID_NAME),
    [FIELD_TARGET_SINK] = NAME(HEADER_PREFIX_OWN "target-sink"),
    [FIELD_LEAD] = NAME(HEADER_PREFIX_OWN "lead-ms"),
    [FIELD_TARGET_KEY] = NAME(HEADER_PREFIX_SHARED "target-key"),
    [FIELD_TARGET_PARTITION] = NAME(HEADER_PREFIX_OWN "target-partition"),
    [FIELD_ATTEMPT] = NAME(HEADER_PREFIX_SHARED "attempt"),
    [FIELD_NULL_VALUE] = NAME(HEADER_PREFIX_OWN "null-value"),
    [FIELD_DEFAULT_ID] = NAME(HEADER_PREFIX_OWN "default-id"),
    [FIELD_FROM_APP] = NAME(HEADER_PREFIX_OWN "from-app"),
    [FIELD_VERSION] = NAME(HEADER_PREFIX_OWN "version"),
    [FIELD_PENDING_AT] = NAME(HEADER_PREFIX_OWN "pending-at"),
    [FIELD_DELIVERED_AT] = NAME(HEADER_PREFIX_SHARED "delivered-at"),
    [FIELD_OUTCOME] = NAME(HEADER_PREFIX_OWN "outcome"),
};

static enum field field_named(struct slice name)
{
    enum field field = FIELD_KIND;
    while (field < FIELD_NONE && !slice_equal(name, field_names[field])) {
        field++;
    }
    return field;
}

static void field_append(struct buffer *headers, enum field field, struct slice value)
{
    headers_append(headers, field_names[field], value);
}

static struct slice field_find(const struct record *record, enum field field)
{
    return headers_find(record->headers, field_names[field]);
}

static void field_append_time(struct buffer *headers, enum field field, int64_t time_ms)
{
    char text[TIMESTAMP_TEXT_BYTES];
    time_ms = time_ms < DUE_MS_MIN ? DUE_MS_MIN : time_ms;
    time_ms = time_ms > DUE_MS_MAX ? DUE_MS_MAX : time_ms;
    field_append(headers, field, timestamp_format(timestamp_from_ms(time_ms), text));
}

/* ---- What clients write ---- */

/* True when `value` opens as a serialized envelope does: with field 1, holding `id`. */
static bool value_opens_with_id(struct slice value, struct slice id)
{
    char tag[1 + 10] = {'\n'};
    size_t tag_size = 1;
    size_t length = id.size;
    for (; length >= 0x80; length >>= 7) {
        tag[tag_size++] = (char)(length | 0x80);
    }
    tag[tag_size++] = (char)length;
    return slice_starts_with(value, (struct slice){tag, tag_size}) &&
           slice_starts_with((struct slice){value.data + tag_size, value.size - tag_size}, id);
}

/* True when the headers declare a bare protobuf envelope, in our way or @protoutil/pubsub's. */
static bool record_is_envelope(const struct record *record)
{
    if (record->value.size == 0 || record->value.data[0] == '\0') {
        return false; /* A zero opens a Schema Registry frame. */
    }
    struct slice structured = SLICE("application/cloudevents+protobuf");
    struct slice type = headers_find(record->headers, SLICE("content-type"));
    if (type.size >= structured.size &&
        strncasecmp(type.data, structured.data, structured.size) == 0) {
        return true;
    }
    struct slice id = headers_find(record->headers, SLICE("ce-id"));
    return id.size > 0 && value_opens_with_id(record->value, id);
}

static void headers_append_carried(struct buffer *headers, struct slice own)
{
    struct buffer name = {0};
    for (struct header header; headers_next(&own, &header);) {
        if (field_named(header.name) != FIELD_NONE ||
            slice_starts_with(header.name, CARRIED_PREFIX)) {
            name.size = 0;
            buffer_append(&name, CARRIED_PREFIX);
            buffer_append(&name, header.name);
            header.name = buffer_slice(&name);
        }
        headers_append(headers, header.name, header.value);
    }
    buffer_free(&name);
}

void schedule_write(const struct schedule *schedule, const char *topic, struct buffer *headers,
                    struct record *out)
{
    const struct record *carried = &schedule->record;
    headers->size = 0;
    field_append(headers, FIELD_KIND,
                 schedule->kind == SCHEDULE_RETRY ? SLICE("retry") : SLICE("schedule"));
    /* A scheduler that knows nothing of sinks must park it, and not deliver it to its own cluster.
     */
    const char *format = schedule->sink.data ? "3" : record_is_envelope(carried) ? "1" : "2";
    field_append(headers, FIELD_FORMAT, slice_of(format));
    field_append_time(headers, FIELD_NOT_BEFORE, schedule->due_ms);
    field_append(headers, FIELD_TARGET_TOPIC, slice_of(carried->topic));
    if (schedule->sink.data) {
        field_append(headers, FIELD_TARGET_SINK, schedule->sink);
    }
    if (schedule->lead_ms > 0) {
        headers_append_integer(headers, field_names[FIELD_LEAD], schedule->lead_ms);
    }
    if (carried->key.data) {
        field_append(headers, FIELD_TARGET_KEY, carried->key);
    }
    headers_append_integer(headers, field_names[FIELD_ATTEMPT],
                           schedule->attempt > 0 ? schedule->attempt : 1);
    if (carried->partition != PARTITION_ANY) {
        headers_append_integer(headers, field_names[FIELD_TARGET_PARTITION], carried->partition);
    }
    if (carried->value.data == NULL) {
        field_append(headers, FIELD_NULL_VALUE, SLICE("1"));
    }
    if (schedule->default_id_source.data) {
        field_append(headers, FIELD_DEFAULT_ID, schedule->default_id_source);
    }
    headers_append_carried(headers, carried->headers);
    *out = (struct record){
        .topic = topic,
        .partition = PARTITION_ANY,
        .key = schedule->id,
        .value = carried->value.data ? carried->value : SLICE(""),
        .headers = buffer_slice(headers),
    };
}

size_t schedule_write_stamp(const struct topic_id *target_id, char out[SCHEDULE_STAMP_BYTES_MAX])
{
    if (!topic_id_is_known(target_id)) {
        return 0;
    }
    struct buffer header = {0};
    field_append(&header, FIELD_TARGET_ID, slice_of(target_id->text));
    size_t size = header.size;
    CHECK(size <= SCHEDULE_STAMP_BYTES_MAX);
    memcpy(out, header.data, size);
    buffer_free(&header);
    return size;
}

void schedule_write_cancel(struct slice id, const char *topic, struct buffer *headers,
                           struct record *out)
{
    headers->size = 0;
    *out = (struct record){
        .topic = topic, .partition = PARTITION_ANY, .key = id, .headers = buffer_slice(headers)};
}

void schedule_write_superseding(const struct record *put, struct buffer *headers,
                                struct record *out)
{
    schedule_write_cancel(put->key, put->topic, headers, out);
    field_append(headers, FIELD_TARGET_TOPIC, field_find(put, FIELD_TARGET_TOPIC));
    if (field_find(put, FIELD_TARGET_SINK).data) {
        field_append(headers, FIELD_TARGET_SINK, field_find(put, FIELD_TARGET_SINK));
    }
    if (schedule_has_default_id(put)) {
        field_append(headers, FIELD_DEFAULT_ID, field_find(put, FIELD_DEFAULT_ID));
    }
    out->headers = buffer_slice(headers);
}

void schedule_limit_tombstone(struct record *record, struct buffer *headers, const char *app,
                              struct position version)
{
    field_append(headers, FIELD_FROM_APP, slice_of(app));
    headers_append_position(headers, field_names[FIELD_VERSION], version);
    record->headers = buffer_slice(headers);
}

/* ---- Reading ---- */

static bool field_refuse(const struct slice *fields, enum field field, const char *expected,
                         struct error *err)
{
    if (fields[field].data == NULL) {
        return FAIL(err, ERROR_INVALID, "not a schedule: the header %s is missing; it must be %s",
                    field_names[field].data, expected);
    }
    struct slice shown = text_prefix(fields[field], SHOWN_BYTES_MAX);
    return FAIL(err, ERROR_INVALID, "not a schedule: the header %s is \"%.*s\"; it must be %s",
                field_names[field].data, SLICE_ARGS(shown), expected);
}

/* Leaves `*value` alone when the field is absent. */
static bool field_read_integer(struct slice text, int32_t min, int32_t *value)
{
    int64_t number = *value;
    if (text.data && (!text_to_integer(text, &number) || number < min || number > INT32_MAX)) {
        return false;
    }
    *value = (int32_t)number;
    return true;
}

/* 0 unless it is a duration. */
static int64_t lead_read(struct slice text)
{
    int64_t lead_ms = 0;
    return text_to_integer(text, &lead_ms) && lead_ms > 0 && lead_ms <= DURATION_MS_MAX ? lead_ms
                                                                                        : 0;
}

static bool schedule_read_fields(struct schedule *schedule, const struct slice *fields,
                                 struct error *err)
{
    if (slice_equal(fields[FIELD_KIND], SLICE("retry"))) {
        schedule->kind = SCHEDULE_RETRY;
    } else if (!slice_equal(fields[FIELD_KIND], SLICE("schedule"))) {
        return field_refuse(fields, FIELD_KIND, "schedule or retry", err);
    }
    schedule->is_envelope = slice_equal(fields[FIELD_FORMAT], SLICE("1"));
    if (slice_equal(fields[FIELD_FORMAT], SLICE("3"))) {
        schedule->sink = fields[FIELD_TARGET_SINK];
        schedule->lead_ms = lead_read(fields[FIELD_LEAD]);
        if (schedule->sink.size == 0) {
            return field_refuse(fields, FIELD_TARGET_SINK, "a sink's name", err);
        }
    } else if (!schedule->is_envelope && !slice_equal(fields[FIELD_FORMAT], SLICE("2"))) {
        return field_refuse(fields, FIELD_FORMAT, "1, 2 or 3", err);
    }
    struct timestamp due;
    if (fields[FIELD_NOT_BEFORE].size == 0 ||
        !timestamp_parse(fields[FIELD_NOT_BEFORE], &due, err)) {
        return field_refuse(fields, FIELD_NOT_BEFORE, "an RFC 3339 time", err);
    }
    schedule->due_ms = timestamp_ceil_ms(due);
    if (!topic_path_check(fields[FIELD_TARGET_TOPIC], err)) {
        return field_refuse(fields, FIELD_TARGET_TOPIC, "a topic name", err);
    }
    struct slice id = fields[FIELD_TARGET_ID];
    if (id.size >= sizeof schedule->target_id.text) {
        return field_refuse(fields, FIELD_TARGET_ID, "a topic's id", err);
    }
    if (id.size > 0) {
        memcpy(schedule->target_id.text, id.data, id.size);
    }
    if (!field_read_integer(fields[FIELD_ATTEMPT], 1, &schedule->attempt)) {
        return field_refuse(fields, FIELD_ATTEMPT, "a whole number from 1", err);
    }
    if (!field_read_integer(fields[FIELD_TARGET_PARTITION], 0, &schedule->record.partition)) {
        return field_refuse(fields, FIELD_TARGET_PARTITION, "a whole number from 0", err);
    }
    return true;
}

bool schedule_read(struct schedule *schedule, const struct record *record, struct buffer *scratch,
                   struct error *err)
{
    if (record->key.data == NULL) {
        return FAIL(err, ERROR_INVALID, "not a schedule: it has no key; the key must be its id");
    }
    struct slice fields[FIELD_NONE] = {{0}};
    struct slice rest = record->headers;
    scratch->size = 0;
    for (struct header header; headers_next(&rest, &header);) {
        enum field field = field_named(header.name);
        if (field != FIELD_NONE) {
            fields[field] = header.value;
            continue;
        }
        if (slice_starts_with(header.name, CARRIED_PREFIX)) {
            header.name.data += CARRIED_PREFIX.size;
            header.name.size -= CARRIED_PREFIX.size;
        }
        headers_append(scratch, header.name, header.value);
    }

    *schedule = (struct schedule){
        .id = record->key,
        .attempt = 1,
        .record = {.partition = PARTITION_ANY,
                   .key = fields[FIELD_TARGET_KEY],
                   .value = fields[FIELD_NULL_VALUE].data ? SLICE_NULL : record->value},
    };
    if (!schedule_read_fields(schedule, fields, err)) {
        return false;
    }
    size_t headers_size = scratch->size;
    buffer_append(scratch, fields[FIELD_TARGET_TOPIC]);
    const char *text = buffer_string(scratch);
    schedule->record.headers = (struct slice){text, headers_size};
    schedule->record.topic = text + headers_size;
    return true;
}

int64_t schedule_wake_ms(const struct record *record)
{
    struct slice text = SLICE_NULL;
    struct slice lead = SLICE_NULL;
    struct slice rest = record->headers;
    for (struct header header; headers_next(&rest, &header);) {
        text = slice_equal(header.name, field_names[FIELD_NOT_BEFORE]) ? header.value : text;
        lead = slice_equal(header.name, field_names[FIELD_LEAD]) ? header.value : lead;
    }
    struct timestamp due;
    struct error err;
    bool has_time = record->key.data && text.size > 0 && timestamp_parse(text, &due, &err);
    bool has_lead = lead.data && slice_equal(field_find(record, FIELD_FORMAT), SLICE("3"));
    return has_time ? timestamp_ceil_ms(due) - (has_lead ? lead_read(lead) : 0) : 0;
}

struct position schedule_pending_at(const struct record *record, struct position version)
{
    struct position seen = version;
    (void)position_parse(field_find(record, FIELD_PENDING_AT), &seen);
    return position_max(seen, version);
}

struct position schedule_version(const struct record *record)
{
    /* No owner can name a version that it has not read, so anything else is a client's header. */
    struct position version = POSITION_NONE;
    bool named = position_parse(field_find(record, FIELD_VERSION), &version);
    return named && position_less(version, record->offset) ? version : record->offset;
}

bool schedule_is_superseding(const struct record *record)
{
    return record->value.data == NULL && field_find(record, FIELD_TARGET_TOPIC).data != NULL;
}

bool schedule_is_limited(const struct record *record)
{
    return record->value.data == NULL && field_find(record, FIELD_FROM_APP).data != NULL;
}

bool schedule_has_default_id(const struct record *record)
{
    return field_find(record, FIELD_DEFAULT_ID).data != NULL;
}

bool schedule_may_collide(const struct record *record)
{
    return schedule_has_default_id(record) ||
           (schedule_is_limited(record) && schedule_is_superseding(record));
}

static bool fields_differ(const struct record *a, const struct record *b, enum field field)
{
    return !slice_equal(field_find(a, field), field_find(b, field));
}

bool schedules_collide(const struct record *put, const struct record *later)
{
    if (schedule_has_default_id(put) && schedule_has_default_id(later)) {
        return fields_differ(put, later, FIELD_DEFAULT_ID) ||
               fields_differ(put, later, FIELD_TARGET_TOPIC) ||
               fields_differ(put, later, FIELD_TARGET_SINK);
    }
    return schedule_is_limited(later) && fields_differ(put, later, FIELD_TARGET_TOPIC);
}

/* ---- What the owner writes ---- */

static void headers_append_of_envelope(struct buffer *headers, const struct record *record)
{
    struct buffer scratch = {0};
    struct buffer value = {0};
    struct cloudevent event;
    struct error err;
    if (!cloudevent_read(&event, record, &scratch, &err) ||
        !cloudevent_write(&event, &codec_ce_protobuf, &value, headers, &err)) {
        headers->size = 0; /* It goes as it came, and its consumers say what is wrong with it. */
    }
    buffer_free(&scratch);
    buffer_free(&value);
}

void schedule_write_delivery(const struct schedule *schedule, struct buffer *headers,
                             struct record *out)
{
    headers->size = 0;
    if (schedule->is_envelope && schedule->record.headers.size == 0) {
        headers_append_of_envelope(headers, &schedule->record);
    }
    buffer_append(headers, schedule->record.headers);
    headers_append_integer(headers, HEADER_ATTEMPT, schedule->attempt);
    *out = schedule->record;
    out->headers = buffer_slice(headers);
}

/* Appends the headers of `put` without its version, and for a history without its kind and attempt,
 * as @protoutil/pubsub has it. */
static void headers_append_of_put(struct buffer *headers, const struct record *put, bool is_history)
{
    struct slice rest = put->headers;
    for (struct header header; headers_next(&rest, &header);) {
        enum field field = field_named(header.name);
        if (field != FIELD_VERSION && field != FIELD_PENDING_AT &&
            !(is_history && (field == FIELD_KIND || field == FIELD_ATTEMPT))) {
            headers_append(headers, header.name, header.value);
        }
    }
}

static struct record record_like(const struct record *put, const char *topic, int32_t partition,
                                 const struct buffer *headers)
{
    return (struct record){.topic = topic,
                           .partition = partition,
                           .key = put->key,
                           .value = put->value,
                           .headers = buffer_slice(headers)};
}

void schedule_write_history(const struct record *put, enum schedule_outcome outcome, int64_t at_ms,
                            const char *topic, struct buffer *headers, struct record *out)
{
    static const char *const outcomes[] = {
        [SCHEDULE_DELIVERED] = "delivered", [SCHEDULE_HANDED_OFF] = "handed_off",
        [SCHEDULE_CANCELLED] = "cancelled", [SCHEDULE_REPLACED] = "replaced",
        [SCHEDULE_PARKED] = "parked",
    };
    headers->size = 0;
    field_append(headers, FIELD_KIND, SLICE("history"));
    headers_append_of_put(headers, put, true);
    field_append_time(headers, FIELD_DELIVERED_AT, at_ms);
    field_append(headers, FIELD_OUTCOME, slice_of(outcomes[outcome]));
    *out = record_like(put, topic, PARTITION_ANY, headers);
}

void schedule_write_parked(const struct record *put, const char *cause, const char *topic,
                           struct buffer *headers, struct record *out)
{
    headers->size = 0;
    headers_append_of_put(headers, put, false);
    headers_append(headers, HEADER_SHARED("disposition"), SLICE("dead_letter"));
    headers_append(headers, HEADER_SHARED("original-topic"), slice_of(put->topic));
    headers_append_integer(headers, HEADER_SHARED("original-partition"), put->partition);
    headers_append_position(headers, HEADER_SHARED("original-offset"), put->offset);

    struct buffer clean = {0};
    text_append_clean(&clean, slice_of(cause));
    headers_append(headers, HEADER_OWN("error"),
                   text_prefix(buffer_slice(&clean), CAUSE_BYTES_MAX));
    buffer_free(&clean);
    *out = record_like(put, topic, PARTITION_ANY, headers);
}

void schedule_write_tombstone(const struct record *put, struct buffer *headers, struct record *out)
{
    headers->size = 0;
    headers_append_position(headers, field_names[FIELD_VERSION], put->offset);
    *out = record_like(put, put->topic, put->partition, headers);
    out->value = SLICE_NULL;
}

void schedule_write_repair(const struct record *put, struct buffer *headers, struct record *out)
{
    headers->size = 0;
    headers_append_of_put(headers, put, false);
    headers_append_position(headers, field_names[FIELD_VERSION], put->offset);
    *out = record_like(put, put->topic, put->partition, headers);
}

void schedule_write_copy(const struct record *put, struct position pending_at,
                         struct buffer *headers, struct record *out)
{
    schedule_write_repair(put, headers, out);
    headers_append_position(headers, field_names[FIELD_PENDING_AT], pending_at);
    out->headers = buffer_slice(headers);
}
