/* Writes wait in one queue for a count of the partitions that was asked for after they came, which
 * takes in every partition that an earlier put can be in. One request serves all that wait. */
#include "scheduler/schedule_writer.h"

#include "base/memory.h"
#include "scheduler/schedule.h"
#include "transport/metadata.h"

/* Beyond this many unacknowledged records, further writes wait whole. */
enum { PARTS_MAX = 65536 };

/* A write's `writer_flags`. With the first, its room holds a stamp's bytes and the target's name.
 */
enum { WRITE_NEEDS_STAMP = 1, WRITE_IS_UNIQUE = 2 };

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
};

static char *write_target(struct write *write)
{
    return write_room(write) + SCHEDULE_STAMP_BYTES_MAX;
}

struct write *write_new_schedule(const struct record *put, const char *target, bool is_unique)
{
    size_t target_bytes = strlen(target) + 1;
    struct write *write = write_new_with_room(put, SCHEDULE_STAMP_BYTES_MAX + target_bytes);
    write->writer_flags = WRITE_NEEDS_STAMP | (is_unique ? WRITE_IS_UNIQUE : 0);
    memcpy(write_target(write), target, target_bytes);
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
    bool has_failed = err && strcmp(part->send.record.topic, whole->send.record.topic) == 0;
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
    publisher_send_direct(pending->schedules->publisher, part, schedule_write_on_part);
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

/* Returns false while the target's id is being looked up. */
static bool schedule_writer_stamp(struct schedule_writer *schedules, struct write *write)
{
    const struct topic_metadata *target =
        metadata_find(&schedules->metadata, write_target(write), 0);
    if (target) {
        size_t stamp_bytes = schedule_write_stamp(&target->id, write_room(write));
        write->send.record.headers.size += stamp_bytes;
        write->writer_flags &= (uint8_t)~WRITE_NEEDS_STAMP;
    }
    return target != NULL;
}

static void schedule_writer_on_step(void *data)
{
    struct schedule_writer *schedules = data;
    while (!list_is_empty(&schedules->waiting) && !schedules->is_held &&
           schedules->part_count < PARTS_MAX) {
        struct schedule_write *pending =
            CONTAINER_OF(schedules->waiting.next, struct schedule_write, link);
        struct write *whole = pending->whole;
        if ((whole->writer_flags & WRITE_NEEDS_STAMP) && !schedule_writer_stamp(schedules, whole)) {
            return;
        }
        if (!write_may_end_another(whole)) {
            schedule_write_free(pending);
            publisher_send_direct(schedules->publisher, whole, whole->done);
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
        publisher_send_direct(schedules->publisher, write, write->done);
        return;
    }
    if (write->writer_flags & WRITE_NEEDS_STAMP) {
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
    free(schedules);
}
