/* Encodes messages, and wraps the delayed ones as schedules. */
#include "scheduler/message.h"

#include "scheduler/schedule.h"
#include "scheduler/schedule_writer.h"

void message_scratch_free(struct message_scratch *scratch)
{
    buffer_free(&scratch->value);
    buffer_free(&scratch->headers);
    buffer_free(&scratch->schedule_headers);
}

static bool message_check_schedule_id(struct slice id, struct error *err)
{
    return (id.size > 0 && id.size <= SCHEDULE_ID_BYTES_MAX) ||
           FAIL(err, ERROR_INVALID, "a schedule id must have 1 to %d bytes, not %zu",
                SCHEDULE_ID_BYTES_MAX, id.size);
}

static bool message_encode(const struct message *message, const struct settings *settings,
                           struct message_scratch *scratch, struct record *record,
                           struct error *err)
{
    if (strcmp(message->topic, settings->schedules_topic) == 0) {
        return FAIL(err, ERROR_INVALID,
                    "%s is the schedules topic; publish to the event's own, with a delay",
                    message->topic);
    }
    scratch->value.size = 0;
    scratch->headers.size = 0;
    const struct cloudevent *event = &message->event;
    if (!message->writing.codec->write(event, &message->writing, &scratch->value, &scratch->headers,
                                       err)) {
        return false;
    }
    buffer_append(&scratch->headers, message->headers);
    bool has_value = event->data_kind != DATA_NONE || scratch->value.size > 0;
    *record = (struct record){
        .topic = message->topic,
        .partition = message->partition,
        .key = message->key,
        .value = has_value ? buffer_slice(&scratch->value) : SLICE_NULL,
        .headers = buffer_slice(&scratch->headers),
    };
    size_t bytes = record_size(record);
    return bytes <= RECORD_BYTES_MAX ||
           FAIL(err, ERROR_TOO_LARGE,
                "the record is too large: %zu bytes, where the limit is %d MiB; store the payload "
                "elsewhere and send a reference",
                bytes, RECORD_BYTES_MAX >> 20);
}

struct write *message_write_new(const struct message *message, const struct settings *settings,
                                struct message_scratch *scratch, struct error *err)
{
    struct record record;
    if (!message_encode(message, settings, scratch, &record, err)) {
        return NULL;
    }
    if (message->schedule_id.data) {
        if (!message_check_schedule_id(message->schedule_id, err)) {
            return NULL;
        }
        struct schedule schedule = {
            .id = message->schedule_id,
            .kind = SCHEDULE_DELAYED,
            .due_ms = message->due_ms,
            .attempt = 1,
            .record = record,
            .sink = message->sink,
            .lead_ms = message->lead_ms,
        };
        if (message->schedule_id_origin != SCHEDULE_ID_CHOSEN) {
            schedule.default_id_source = message->event.source;
        }
        schedule_write(&schedule, settings->schedules_topic, &scratch->schedule_headers, &record);
        unsigned flags = (message->schedule_id_origin == SCHEDULE_ID_UNIQUE ? WRITE_IS_UNIQUE : 0) |
                         (message->may_be_native ? WRITE_MAY_BE_NATIVE : 0);
        return write_new_schedule(&record, message->topic, message->sink, flags);
    }
    return write_new(&record);
}

struct write *message_cancel_new(struct slice schedule_id, const struct settings *settings,
                                 struct message_scratch *scratch, struct error *err)
{
    if (!message_check_schedule_id(schedule_id, err)) {
        return NULL;
    }
    struct record record;
    schedule_write_cancel(schedule_id, settings->schedules_topic, &scratch->schedule_headers,
                          &record);
    return write_new(&record);
}

void message_notify(struct notifier *notifier, struct notice notice, const struct record *put)
{
    notice.id = notice.schedule_id;
    notice.topic = slice_of(put->topic);

    struct buffer schedule_scratch = {0};
    struct buffer event_scratch = {0};
    struct schedule schedule;
    struct cloudevent event;
    struct error err;
    if (schedule_read(&schedule, put, &schedule_scratch, &err)) {
        notice.topic = slice_of(schedule.record.topic);
        notice.attempt = schedule.attempt;
        if (cloudevent_read(&event, &schedule.record, &event_scratch, &err)) {
            notice.id = event.id;
            notice.type = event.type;
        }
    }
    notifier->notify(notifier, &notice);
    buffer_free(&schedule_scratch);
    buffer_free(&event_scratch);
}

void message_on_written(const struct write *write, const struct settings *settings,
                        struct notifier *notifier)
{
    const struct record *record = &write->send.record;
    if (record->value.data && record->deliver_at_ms == 0 &&
        notifier_wants(notifier, NOTICE_SCHEDULED) &&
        strcmp(record->topic, settings->schedules_topic) == 0) {
        message_notify(notifier,
                       (struct notice){.kind = NOTICE_SCHEDULED, .schedule_id = record->key},
                       record);
    }
}
