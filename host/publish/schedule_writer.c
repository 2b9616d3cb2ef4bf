/* Writes wait in one queue for a count of the partitions that was asked for after they came, which
 * takes in every partition that an earlier put can be in. One request serves all that wait. */
#include "publish/schedule_writer.h"

#include "base/memory.h"
#include "codec/schedule.h"
#include "publish/identities.h"

/* Beyond this many unacknowledged records, further writes wait whole. */
enum { PARTS_MAX = 65536 };

struct schedule_writer {
    struct carrier carrier;
    struct transport *transport;
    const struct settings *settings;
    struct publisher *publisher;
    struct identities identities;
    struct timer step;
    struct list waiting;
    size_t part_count;
    bool is_held;
    struct buffer headers;

    char *former_topic;
    int64_t *former_ends;
    size_t former_count;
};

/* A write, and the records that it becomes. */
struct schedule_write {
    struct schedule_writer *writer;
    struct write *whole;
    struct list link;          /* Among the waiting. */
    uint64_t questions_before; /* What had been asked when it came. */
    struct list parts;
    struct write *main_part; /* The one whose position is reported. */
};

static void schedule_write_free(struct schedule_write *pending)
{
    for (struct list *link; (link = list_shift(&pending->parts));) {
        pending->writer->part_count--;
        write_abandon(CONTAINER_OF(link, struct write, link));
    }
    timer_soon(&pending->writer->step);
    pending->whole->carried = NULL;
    pending->whole->carrier = NULL;
    list_remove(&pending->link);
    free(pending);
}

static void schedule_write_on_part(struct write *part, const struct error *err)
{
    struct schedule_write *pending = part->data;
    struct write *whole = pending->whole;
    list_remove(&part->link);
    pending->writer->part_count--;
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
    pending->writer->part_count++;
    publisher_send_direct(pending->writer->publisher, part, schedule_write_on_part);
}

static struct record schedule_write_tombstone_of(const struct schedule_write *pending)
{
    const struct record *record = &pending->whole->send.record;
    struct record tombstone;
    if (record->value.data) {
        schedule_write_superseding(record, &pending->writer->headers, &tombstone);
    } else {
        schedule_write_cancel(record->key, record->topic, &pending->writer->headers, &tombstone);
    }
    return tombstone;
}

/* `partitions` is 0 if the topic is yet to be created, and so holds nothing. */
static void schedule_write_spread(struct schedule_write *pending, int32_t partitions)
{
    struct schedule_writer *writer = pending->writer;
    const struct write *whole = pending->whole;
    const struct record *record = &whole->send.record;
    int32_t home = partitions > 0 ? transport_place(writer->transport, record->key, partitions)
                                  : PARTITION_ANY;
    pending->main_part = whole->unstamped_target
                             ? write_new_schedule(record, whole->unstamped_target)
                             : write_new(record);
    schedule_write_send_part(pending, pending->main_part, home);

    struct record tombstone = schedule_write_tombstone_of(pending);
    for (int32_t partition = 0; partition < partitions; partition++) {
        if (partition != home) {
            schedule_write_send_part(pending, write_new(&tombstone), partition);
        }
    }
    for (size_t partition = 0; partition < writer->former_count; partition++) {
        if (writer->former_ends[partition] > 0) {
            tombstone = schedule_write_tombstone_of(pending);
            tombstone.topic = writer->former_topic;
            schedule_limit_tombstone(&tombstone, &writer->headers, writer->settings->app,
                                     writer->former_ends[partition] - 1);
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
    return !write->replaces_nothing && !is_retry;
}

static void schedule_writer_on_step(void *data)
{
    struct schedule_writer *writer = data;
    while (!list_is_empty(&writer->waiting) && !writer->is_held && writer->part_count < PARTS_MAX) {
        struct schedule_write *pending =
            CONTAINER_OF(writer->waiting.next, struct schedule_write, link);
        struct write *whole = pending->whole;
        if (!write_may_end_another(whole)) {
            schedule_write_free(pending);
            publisher_send_direct(writer->publisher, whole, whole->done);
            continue;
        }
        const struct identity *topic = identities_find(
            &writer->identities, writer->settings->schedules_topic, pending->questions_before);
        if (topic == NULL) {
            return;
        }
        list_remove(&pending->link);
        schedule_write_spread(pending, topic->partitions);
    }
}

static void schedule_writer_send(struct carrier *carrier, struct write *write)
{
    struct schedule_writer *writer = CONTAINER_OF(carrier, struct schedule_writer, carrier);
    struct schedule_write *pending = memory_alloc(sizeof *pending);
    *pending = (struct schedule_write){
        .writer = writer, .whole = write, .questions_before = writer->identities.questions};
    write->carried = pending;
    list_init(&pending->parts);
    list_append(&writer->waiting, &pending->link);
    timer_soon(&writer->step);
}

static void schedule_writer_abandon(struct carrier *carrier, struct write *write)
{
    (void)carrier;
    schedule_write_free(write->carried);
}

static const char *schedule_writer_obstacle(const struct carrier *carrier,
                                            const struct write *write)
{
    (void)carrier;
    const struct schedule_write *pending = write->carried;
    const struct list *parts = &pending->parts;
    return list_is_empty(parts) ? transport_outage(pending->writer->transport)
                                : write_obstacle(CONTAINER_OF(parts->next, struct write, link));
}

struct carrier *schedule_writer_carrier(struct schedule_writer *writer, const struct record *record)
{
    bool is_clients = strcmp(record->topic, writer->settings->schedules_topic) == 0 &&
                      record->partition == PARTITION_ANY && record->key.data;
    return is_clients ? &writer->carrier : NULL;
}

void schedule_writer_hold(struct schedule_writer *writer, bool is_held)
{
    writer->is_held = is_held;
    timer_soon(&writer->step);
}

void schedule_writer_inherit(struct schedule_writer *writer, const char *topic, const int64_t *ends,
                             size_t count)
{
    free(writer->former_topic);
    free(writer->former_ends);
    writer->former_topic = NULL;
    writer->former_ends = NULL;
    writer->former_count = count;
    if (count > 0) {
        writer->former_topic = memory_strdup(topic);
        writer->former_ends =
            memcpy(memory_alloc(count * sizeof *ends), ends, count * sizeof *ends);
        publisher_expect(writer->publisher, topic);
    }
}

struct schedule_writer *schedule_writer_new(struct loop *loop, struct transport *transport,
                                            const struct settings *settings,
                                            struct publisher *publisher)
{
    struct schedule_writer *writer = memory_alloc(sizeof *writer);
    *writer = (struct schedule_writer){
        .carrier = {schedule_writer_send, schedule_writer_abandon, schedule_writer_obstacle},
        .transport = transport,
        .settings = settings,
        .publisher = publisher,
    };
    list_init(&writer->waiting);
    timer_init(&writer->step, loop, schedule_writer_on_step, writer);
    identities_init(&writer->identities, transport, &writer->step);
    return writer;
}

void schedule_writer_free(struct schedule_writer *writer)
{
    CHECK(list_is_empty(&writer->waiting) && writer->part_count == 0);
    schedule_writer_inherit(writer, NULL, NULL, 0);
    identities_free(&writer->identities);
    timer_stop(&writer->step);
    buffer_free(&writer->headers);
    free(writer);
}
