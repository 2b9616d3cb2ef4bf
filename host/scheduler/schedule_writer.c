/* Writes wait in one queue for a count of the partitions that was asked for after they came, which
 * takes in every partition that an earlier put can be in. One request serves all that wait. */
#include "scheduler/schedule_writer.h"

#include "base/memory.h"
#include "scheduler/schedule.h"
#include "sink/target.h"
#include "transport/metadata.h"

/* Beyond this many unacknowledged records, further writes wait whole. */
enum { PARTS_MAX = 65536 };

/* One more of a write's `writer_flags`. Its room then holds a stamp's bytes, the target's name and
 * the sink's, which may be empty. */
enum { WRITE_NEEDS_STAMP = 4 };

struct schedule_writer {
    struct writer writer;
    struct transport *transport;
    const struct settings *settings;
    struct publisher *publisher;
    struct metadata_reader metadata;
    struct timer step;
    struct list waiting;
    size_t part_count;
    bool is_held;
    struct buffer headers;
    struct buffer scratch;
    struct sinks *sinks;

    char *former_topic;
    struct position *former_ends;
    size_t former_count;
};

/* A write, and the records that it becomes. */
struct schedule_write {
    struct schedule_writer *schedules;
    struct write *whole;
    struct list link; /* Among the waiting. */
    uint64_t mark;    /* The metadata_mark() of when it came. */
    struct list parts;
    struct write *main_part; /* The one whose position is reported. */

    struct sink_target *sink; /* These two are for one that is native. */
    struct topic_id target_id;
};

static char *write_target(struct write *write)
{
    return write_room(write) + SCHEDULE_STAMP_BYTES_MAX;
}

static const char *write_sink(struct write *write)
{
    return write_target(write) + strlen(write_target(write)) + 1;
}

struct write *write_new_schedule(const struct record *put, const char *target, struct slice sink,
                                 unsigned flags)
{
    size_t target_bytes = strlen(target) + 1;
    struct write *write =
        write_new_with_room(put, SCHEDULE_STAMP_BYTES_MAX + target_bytes + sink.size + 1);
    write->writer_flags = (uint8_t)(WRITE_NEEDS_STAMP | flags);
    char *at = mempcpy(write_target(write), target, target_bytes);
    slice_copy(sink, &at);
    *at = '\0';
    return write;
}

static void schedule_write_free(struct schedule_write *pending)
{
    for (struct list *link; (link = list_shift(&pending->parts));) {
        pending->schedules->part_count--;
        write_abandon(CONTAINER_OF(link, struct write, link));
    }
    timer_soon(&pending->schedules->step);
    pending->whole->writer_data = NULL;
    pending->whole->writer = NULL;
    list_remove(&pending->link);
    free(pending);
}

static void schedule_write_on_part(struct write *part, const struct error *err)
{
    struct schedule_write *pending = part->data;
    struct write *whole = pending->whole;
    list_remove(&part->link);
    pending->schedules->part_count--;
    if (part == pending->main_part) {
        whole->send.record.partition = part->send.record.partition;
        whole->send.record.offset = part->send.record.offset;
    }
    /* A former topic that is gone or forbidden must not stop the present one. */
    bool has_failed = err && (part == pending->main_part ||
                              strcmp(part->send.record.topic, whole->send.record.topic) == 0);
    if (err == NULL && part->send.record.deliver_at_ms != 0) {
        sink_target_count(pending->sink);
    }
    if (has_failed || list_is_empty(&pending->parts)) {
        schedule_write_free(pending);
        write_finish(whole, has_failed ? err : NULL);
    }
}

static void schedule_write_send_part(struct schedule_write *pending, struct write *part,
                                     int32_t partition)
{
    part->send.record.partition = partition;
    part->data = pending;
    part->impatient |= pending->whole->impatient;
    list_append(&pending->parts, &part->link);
    pending->schedules->part_count++;
    (part->writer ? publisher_send : publisher_send_direct)(pending->whole->publisher, part,
                                                            schedule_write_on_part);
}

static struct record schedule_write_tombstone_of(const struct schedule_write *pending)
{
    const struct record *record = &pending->whole->send.record;
    struct record tombstone;
    if (record->value.data) {
        schedule_write_superseding(record, &pending->schedules->headers, &tombstone);
    } else {
        schedule_write_cancel(record->key, record->topic, &pending->schedules->headers, &tombstone);
    }
    return tombstone;
}

/* `partitions` is 0 if the topic is yet to be created, and so holds nothing. */
static void schedule_write_spread(struct schedule_write *pending, int32_t partitions)
{
    struct schedule_writer *schedules = pending->schedules;
    const struct write *whole = pending->whole;
    const struct record *record = &whole->send.record;
    int32_t home = partitions > 0 ? transport_place(schedules->transport, record->key, partitions)
                                  : PARTITION_ANY;
    pending->main_part = write_new(record);
    schedule_write_send_part(pending, pending->main_part, home);

    struct record tombstone = schedule_write_tombstone_of(pending);
    for (int32_t partition = 0; partition < partitions; partition++) {
        if (partition != home) {
            schedule_write_send_part(pending, write_new(&tombstone), partition);
        }
    }
    for (size_t partition = 0; partition < schedules->former_count; partition++) {
        struct position end = schedules->former_ends[partition];
        if (position_less(POSITION_FIRST, end)) {
            tombstone = schedule_write_tombstone_of(pending);
            tombstone.topic = schedules->former_topic;
            schedule_limit_tombstone(&tombstone, &schedules->headers, schedules->settings->app,
                                     position_previous(end));
            struct write *part = write_new(&tombstone);
            part->impatient = true;
            schedule_write_send_part(pending, part, (int32_t)partition);
        }
    }
}

/* The same retry or forward may be written twice, but missing its twin costs only a repeat. */
static bool write_may_end_another(const struct write *write)
{
    const struct record *record = &write->send.record;
    bool is_retry =
        record->value.data && slice_starts_with(record->key, SLICE(SCHEDULE_RETRY_ID_PREFIX));
    return !(write->writer_flags & WRITE_IS_UNIQUE) && !is_retry;
}

/* NULL unless the write is for a sink. */
static struct sink_target *schedule_writer_sink(const struct schedule_writer *schedules,
                                                struct write *write)
{
    return *write_sink(write) ? sinks_target(schedules->sinks, slice_of(write_sink(write))) : NULL;
}

/* Returns false while the target's id is being looked up. */
static bool schedule_writer_stamp(struct schedule_writer *schedules, struct write *write)
{
    struct sink_target *sink = schedule_writer_sink(schedules, write);
    const struct topic_metadata *target =
        sink ? NULL : metadata_find(&schedules->metadata, write_target(write), 0);
    struct topic_id id = target ? target->id : (struct topic_id){0};
    if (sink ? !sink_target_find_id(sink, write_target(write), &schedules->step, &id) : !target) {
        return false;
    }
    write->send.record.headers.size += schedule_write_stamp(&id, write_room(write));
    write->writer_flags &= (uint8_t)~WRITE_NEEDS_STAMP;
    return true;
}

/* Returns false, having done nothing, unless its sink is certified for it. */
static bool schedule_write_send_native(struct schedule_write *pending)
{
    struct schedule_writer *schedules = pending->schedules;
    struct write *whole = pending->whole;
    struct schedule schedule;
    struct error err;
    pending->sink = schedule_writer_sink(schedules, whole);
    CHECK(schedule_read(&schedule, &whole->send.record, &schedules->scratch, &err));
    schedule.record.deliver_at_ms =
        pending->sink ? sink_target_certify(pending->sink, DELAY_AUTO_FAST, schedule.record.topic,
                                            schedule.due_ms, &pending->target_id)
                      : 0;
    if (schedule.record.deliver_at_ms == 0) {
        whole->writer_flags &= (uint8_t)~WRITE_MAY_BE_NATIVE;
        return false;
    }
    struct record record;
    schedule_write_delivery(&schedule, &schedules->headers, &record);
    whole->send.record.deliver_at_ms = record.deliver_at_ms;
    pending->main_part = write_new(&record);
    pending->main_part->writer = sink_target_writer(pending->sink);
    pending->main_part->needs_ack = true;
    pending->main_part->send.topic_id = &pending->target_id;
    list_remove(&pending->link);
    schedule_write_send_part(pending, pending->main_part, record.partition);
    return true;
}

static void schedule_writer_on_step(void *data)
{
    struct schedule_writer *schedules = data;
    while (!list_is_empty(&schedules->waiting) && !schedules->is_held &&
           schedules->part_count < PARTS_MAX) {
        struct schedule_write *pending =
            CONTAINER_OF(schedules->waiting.next, struct schedule_write, link);
        struct write *whole = pending->whole;
        if ((whole->writer_flags & WRITE_MAY_BE_NATIVE) && schedule_write_send_native(pending)) {
            continue;
        }
        if ((whole->writer_flags & WRITE_NEEDS_STAMP) && !schedule_writer_stamp(schedules, whole)) {
            return;
        }
        if (!write_may_end_another(whole)) {
            schedule_write_free(pending);
            publisher_send_direct(whole->publisher, whole, whole->done);
            continue;
        }
        const struct topic_metadata *topic = metadata_find(
            &schedules->metadata, schedules->settings->schedules_topic, pending->mark);
        if (topic == NULL) {
            return;
        }
        list_remove(&pending->link);
        schedule_write_spread(pending, topic->partitions);
    }
}

static void schedule_writer_send(struct writer *writer, struct write *write)
{
    struct schedule_writer *schedules = CONTAINER_OF(writer, struct schedule_writer, writer);
    if (write->send.record.partition != PARTITION_ANY || write->send.record.key.data == NULL) {
        write->writer = NULL; /* It is the scheduler's own, or names no schedule. */
        publisher_send_direct(write->publisher, write, write->done);
        return;
    }
    if ((write->writer_flags & WRITE_NEEDS_STAMP) && *write_sink(write) == '\0') {
        metadata_prefetch(&schedules->metadata, write_target(write));
    }
    struct schedule_write *pending = memory_alloc(sizeof *pending);
    *pending = (struct schedule_write){
        .schedules = schedules, .whole = write, .mark = metadata_mark(schedules->transport)};
    write->writer_data = pending;
    list_init(&pending->parts);
    list_append(&schedules->waiting, &pending->link);
    timer_soon(&schedules->step);
}

static void schedule_writer_abandon(struct writer *writer, struct write *write)
{
    (void)writer;
    schedule_write_free(write->writer_data);
}

static const char *schedule_writer_blocked_reason(const struct writer *writer,
                                                  const struct write *write)
{
    (void)writer;
    const struct schedule_write *pending = write->writer_data;
    const struct list *parts = &pending->parts;
    return list_is_empty(parts)
               ? transport_outage(pending->schedules->transport)
               : write_blocked_reason(CONTAINER_OF(parts->next, struct write, link));
}

void schedule_writer_use_sinks(struct schedule_writer *schedules, struct sinks *sinks)
{
    schedules->sinks = sinks;
}

void schedule_writer_hold(struct schedule_writer *schedules, bool is_held)
{
    schedules->is_held = is_held;
    timer_soon(&schedules->step);
}

void schedule_writer_inherit(struct schedule_writer *schedules, const char *topic,
                             const struct position *ends, size_t count)
{
    free(schedules->former_topic);
    free(schedules->former_ends);
    schedules->former_topic = NULL;
    schedules->former_ends = NULL;
    schedules->former_count = count;
    if (count > 0) {
        schedules->former_topic = memory_strdup(topic);
        schedules->former_ends =
            memcpy(memory_alloc(count * sizeof *ends), ends, count * sizeof *ends);
        publisher_expect(schedules->publisher, topic);
    }
}

struct schedule_writer *schedule_writer_new(struct loop *loop, struct transport *transport,
                                            const struct settings *settings,
                                            struct publisher *publisher)
{
    struct schedule_writer *schedules = memory_alloc(sizeof *schedules);
    *schedules = (struct schedule_writer){
        .writer = {schedule_writer_send, schedule_writer_abandon, schedule_writer_blocked_reason},
        .transport = transport,
        .settings = settings,
        .publisher = publisher,
    };
    list_init(&schedules->waiting);
    timer_init(&schedules->step, loop, schedule_writer_on_step, schedules);
    metadata_reader_init(&schedules->metadata, transport, &schedules->step);
    publisher_route(publisher, settings->schedules_topic, &schedules->writer);
    return schedules;
}

void schedule_writer_free(struct schedule_writer *schedules)
{
    CHECK(list_is_empty(&schedules->waiting) && schedules->part_count == 0);
    schedule_writer_inherit(schedules, NULL, NULL, 0);
    metadata_reader_close(&schedules->metadata);
    timer_stop(&schedules->step);
    buffer_free(&schedules->headers);
    buffer_free(&schedules->scratch);
    free(schedules);
}
