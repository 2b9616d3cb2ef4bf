/* Feeds one topic's writes to the transport, and decides what each failure means. */
#include "produce/topic_queue.h"

#include "base/memory.h"
#include "produce/topics.h"

enum {
    TOPIC_QUEUE_REFUSED_PAUSE_MS = 250,
    TOPIC_QUEUE_FULL_PAUSE_MS = 5,
    TOPIC_QUEUE_WATCH_MS = 2000,
    USUAL_RETENTION_MS = 7 * 24 * 60 * 60 * 1000,
    RECORD_OVERHEAD_BYTES = 32, /* At least what framing adds to a record in a batch. */
};

static struct write *write_of(struct list *link)
{
    return CONTAINER_OF(link, struct write, queue_link);
}

static size_t write_bytes(const struct write *write)
{
    return record_size(&write->send.record) + RECORD_OVERHEAD_BYTES;
}

void topic_queue_withdraw(struct topic_queue *queue, struct write *write)
{
    CHECK(!write->in_flight);
    if (queue->unsent == &write->queue_link) {
        queue->unsent = write->queue_link.next;
    }
    list_remove(&write->queue_link);
    write->queue = NULL;
    queue->write_count--;
}

static void topic_queue_finish(struct topic_queue *queue, struct write *write,
                               const struct error *err)
{
    topic_queue_withdraw(queue, write);
    write_finish(write, err);
}

/* A callback may abandon any other write, so each search starts afresh. Impatient writes seldom
 * wait behind patient ones, which keeps that cheap. */
static void topic_queue_fail_impatient(struct topic_queue *queue)
{
    size_t left = queue->write_count; /* Callbacks may also send more. */
    for (struct list *link = queue->writes.next; link != &queue->writes && left > 0;) {
        struct write *write = write_of(link);
        if (write->impatient && !write->in_flight) {
            topic_queue_finish(queue, write, &queue->blocked_reason);
            link = queue->writes.next;
            left--;
        } else {
            link = link->next;
        }
    }
}

static void topic_queue_block(struct topic_queue *queue, const struct error *err)
{
    int64_t now_ms = loop_now_ms(queue->loop);
    if (!queue->is_blocked || queue->blocked_reason.code != err->code) {
        queue->blocked_since_ms = now_ms;
    }
    queue->is_blocked = true;
    queue->blocked_reason = *err;
    if (err->code != ERROR_UNAVAILABLE && now_ms - queue->blocked_since_ms >= TOPIC_GRACE_MS) {
        topic_queue_fail_impatient(queue);
    }
}

static void topic_queue_on_refused(struct topic_queue *queue, struct write *write,
                                   const struct error *cause)
{
    if (cause->code == ERROR_TOO_LARGE && write->alone && write->done &&
        write->send.compression != COMPRESSION_ZSTD) {
        write->send.compression++;
        queue->unsent = queue->writes.next;
        return;
    }
    struct error err = *cause;
    error_wrap(&err, "cannot write %zu bytes to %s", record_size(&write->send.record), queue->name);
    if (error_is_permanent(&err) && write->alone) {
        topic_queue_finish(queue, write, &err);
        return;
    }
    bool is_first = queue->state == TOPIC_QUEUE_OPEN;
    if (is_first) {
        queue->state = TOPIC_QUEUE_UNSURE;
    }
    if (write->done == NULL) {
        topic_queue_finish(queue, write, &err);
    } else if (error_is_permanent(&err)) {
        write->alone = true; /* Brokers refuse whole batches: the fault may be a neighbour's. */
    } else if (is_first) {
        if (!queue->is_blocked) {
            LOG(LOG_ERROR, "writes are held until the topic accepts them",
                log_text("topic", queue->name), log_text("cause", cause->message));
        }
        queue->resume_ms = loop_now_ms(queue->loop) + TOPIC_QUEUE_REFUSED_PAUSE_MS;
        topic_queue_block(queue, &err);
    }
}

static void topic_queue_on_written(struct transport_write *send, const struct error *err)
{
    struct write *write = CONTAINER_OF(send, struct write, send);
    struct topic_queue *queue = write->queue;
    if (queue == NULL) {
        write_free(write);
        return;
    }
    write->in_flight = false;
    queue->in_flight_count--;
    queue->in_flight_bytes -= write_bytes(write);
    queue->is_sending_alone = false;
    queue->has_heard = true;
    if (err) {
        topic_queue_on_refused(queue, write, err);
    } else {
        queue->is_blocked = queue->is_blocked && queue->state != TOPIC_QUEUE_OPEN;
        topic_queue_finish(queue, write, NULL);
    }
    if (queue->state != TOPIC_QUEUE_OPEN || queue->unsent != &queue->writes) {
        timer_soon(&queue->step);
    }
}

/* Such a write goes alone, so that none can overtake it if it must be sent again, compressed. */
static bool topic_queue_is_too_small_for(const struct topic_queue *queue, const struct write *write)
{
    return queue->info.record_bytes_max > 0 && write_bytes(write) > queue->info.record_bytes_max;
}

static bool topic_queue_has_room_for(const struct topic_queue *queue, const struct write *write)
{
    size_t bytes_max = queue->info.in_flight_bytes_max;
    return queue->in_flight_count == 0 ||
           (!write->alone && !queue->is_sending_alone &&
            !topic_queue_is_too_small_for(queue, write) &&
            (bytes_max == 0 || queue->in_flight_bytes + write_bytes(write) <= bytes_max));
}

/* The broker would refuse the record's whole batch, and later batches would overtake the rest. */
static bool topic_queue_admits(const struct topic_queue *queue, const struct record *record,
                               struct error *err)
{
    if (record->partition >= queue->info.partitions) {
        return FAIL(err, ERROR_INVALID, "there is no partition %d; the topic has %d",
                    record->partition, queue->info.partitions);
    }
    if (queue->info.needs_keys && record->key.data == NULL) {
        return FAIL(err, ERROR_INVALID, "the topic is compacted, so each record needs a key");
    }
    return true;
}

/* Returns true when the topic is the one that `write` is meant for. Otherwise the write has failed,
 * or must wait, and the topic queue will step again. */
static bool topic_queue_confirm_identity(struct topic_queue *queue, struct write *write)
{
    const struct topic_metadata *topic = metadata_find(&queue->metadata, queue->name, 0);
    if (topic && topic_ids_conflict(&topic->id, write->send.topic_id)) {
        /* The stale id may be ours. */
        topic = metadata_find(&queue->metadata, queue->name, write->mark);
    }
    if (topic == NULL) {
        return false;
    }
    if (!topic->exists) {
        /* The transport would keep the write, and give it to the next topic of that name. */
        metadata_forget(queue->transport, queue->name);
        queue->state = TOPIC_QUEUE_UNSURE;
        return false;
    }
    if (!topic_ids_conflict(&topic->id, write->send.topic_id)) {
        return true;
    }
    struct error err;
    error_set(&err, ERROR_INVALID,
              "the topic %s was replaced: this was meant for the one with the id %s, not %s",
              queue->name, write->send.topic_id->text, topic->id.text);
    topic_queue_finish(queue, write, &err);
    timer_soon(&queue->step);
    return false;
}

static bool topic_queue_write(struct topic_queue *queue, struct write *write, struct error *err)
{
    if (!write->alone && topic_queue_is_too_small_for(queue, write)) {
        write->alone = true;
        write->send.compression =
            queue->info.needs_compression ? COMPRESSION_GZIP : COMPRESSION_USUAL;
    }
    if (queue->spec.mode != TOPIC_FIND && !topic_watch_is_running(&queue->watch)) {
        topic_watch_start(&queue->watch, TOPIC_QUEUE_WATCH_MS);
        queue->has_heard = false;
    }
    if (!transport_write(queue->transport, &write->send, err)) {
        return false;
    }
    write->in_flight = true;
    queue->in_flight_count++;
    queue->in_flight_bytes += write_bytes(write);
    queue->is_sending_alone = write->alone;
    queue->unsent = write->queue_link.next;
    return true;
}

/* Retention counts from a record's timestamp. Readers are left at least half of it. */
static void topic_queue_review_date(struct topic_queue *queue, struct write *write)
{
    int64_t now_ms = loop_wall_ms(queue->loop);
    int64_t kept_ms = queue->info.kept_ms > 0 ? queue->info.kept_ms : USUAL_RETENTION_MS;
    if (now_ms - write->send.record.timestamp_ms <= kept_ms / 2) {
        return;
    }
    write_redate(write, now_ms);
    if (!queue->has_redated) {
        queue->has_redated = true;
        LOG(LOG_WARN,
            "records that are too old for their topic get a new timestamp, and keep the old one in "
            "the header neap-published-at",
            log_text("topic", queue->name));
    }
}

static void topic_queue_send(struct topic_queue *queue)
{
    while (queue->state == TOPIC_QUEUE_OPEN && queue->unsent != &queue->writes) {
        struct write *write = write_of(queue->unsent);
        if (write->is_dated) {
            topic_queue_review_date(queue, write);
        }
        /* Whatever the first write waits for, those behind it wait too, and so keep their order. */
        if (!topic_queue_has_room_for(queue, write) ||
            (write->send.topic_id && !topic_queue_confirm_identity(queue, write))) {
            return;
        }
        struct error err;
        if (!topic_queue_admits(queue, &write->send.record, &err)) {
            /* Like any permanent failure, it counts only after a fresh look at the topic. */
            topic_queue_on_refused(queue, write, &err);
        } else if (!topic_queue_write(queue, write, &err)) {
            if (err.code == ERROR_UNAVAILABLE) {
                timer_start(&queue->step, TOPIC_QUEUE_FULL_PAUSE_MS);
                return;
            }
            topic_queue_on_refused(queue, write, &err);
        }
    }
}

static bool topic_queue_is_stalled(void *data)
{
    struct topic_queue *queue = data;
    bool is_stalled = queue->in_flight_count > 0 && !queue->has_heard;
    queue->has_heard = false;
    queue->watch.spec = queue->spec;
    queue->watch.spec.skips_config = true;
    if (queue->in_flight_count == 0) {
        topic_watch_stop(&queue->watch);
    }
    return is_stalled;
}

void topic_queue_review_retention(struct topic_queue *queue, const struct topic_info *info)
{
    if (queue->spec.purpose == TOPIC_FOR_FAILURES && queue->retention == NULL) {
        queue->retention = retention_review_new(queue->loop, queue->transport, &queue->spec, info);
    }
}

static void topic_queue_stop_looking(struct topic_queue *queue)
{
    lookup_free(queue->lookup);
    queue->lookup = NULL;
    queue->state = TOPIC_QUEUE_UNSURE;
}

static void topic_queue_on_lookup(void *data, const struct topic_info *info,
                                  const struct error *err)
{
    struct topic_queue *queue = data;
    const struct error *refusal =
        info && queue->gate ? queue->gate->review(queue->gate, queue->name, info) : NULL;
    if (refusal) {
        topic_queue_block(queue, refusal); /* For good: its lookup has ended. */
        return;
    }
    if (info) {
        if (queue->is_declared) {
            topic_queue_review_retention(queue, info);
        }
        topic_queue_stop_looking(queue);
        queue->info = *info;
        queue->info.config = queue->info.overrides = NULL;
        queue->state = TOPIC_QUEUE_OPEN;
        queue->unsent = queue->writes.next;
        /* A topic that can be seen may still be one that we may not write to. */
        queue->is_blocked = queue->is_blocked && queue->blocked_reason.code == ERROR_DENIED;
        timer_soon(&queue->step);
        return;
    }
    if (queue->write_count == 0 && !queue->is_declared) {
        topic_queue_stop_looking(queue);
    }
    topic_queue_block(queue, err);
}

static void topic_queue_on_step(void *data)
{
    struct topic_queue *queue = data;
    topic_queue_send(queue);
    if (queue->state != TOPIC_QUEUE_UNSURE || queue->in_flight_count > 0) {
        return;
    }
    int64_t wait_ms = queue->resume_ms - loop_now_ms(queue->loop);
    if (wait_ms > 0) {
        timer_start(&queue->step, wait_ms);
        return;
    }
    queue->state = TOPIC_QUEUE_LOOKING;
    queue->lookup =
        lookup_new(queue->loop, queue->transport, &queue->spec, topic_queue_on_lookup, queue);
}

/* A write that has nothing to wait for goes while it is still in the cache. Any failure is left for
 * the next step to meet again, since no write may finish inside the call that sends it. */
static bool topic_queue_send_at_once(struct topic_queue *queue, struct write *write)
{
    struct error ignored;
    return queue->state == TOPIC_QUEUE_OPEN && queue->unsent == &write->queue_link &&
           !write->is_dated && !write->send.topic_id && topic_queue_has_room_for(queue, write) &&
           topic_queue_admits(queue, &write->send.record, &ignored) &&
           topic_queue_write(queue, write, &ignored);
}

void topic_queue_push(struct topic_queue *queue, struct write *write)
{
    write->queue = queue;
    write->send.done = topic_queue_on_written;
    write->send.is_internal = queue->spec.purpose != TOPIC_FOR_EVENTS;
    write->mark = metadata_mark(queue->transport);
    list_append(&queue->writes, &write->queue_link);
    queue->write_count++;
    if (queue->unsent == &queue->writes) {
        queue->unsent = &write->queue_link;
    }
    if (!topic_queue_send_at_once(queue, write)) {
        timer_soon(&queue->step);
    }
}

void topic_queue_declare(struct topic_queue *queue, const struct topic_spec *spec)
{
    properties_free(&queue->spec.config);
    topic_spec_copy(&queue->spec, spec, queue->name);
    queue->is_declared = true;
    if (queue->state == TOPIC_QUEUE_LOOKING) {
        topic_queue_stop_looking(queue);
    }
    timer_soon(&queue->step);
}

struct topic_queue *topic_queue_new(struct loop *loop, struct transport *transport,
                                    const struct topic_spec *spec)
{
    size_t name_bytes = strlen(spec->name) + 1;
    struct topic_queue *queue = memory_zeroed(1, sizeof *queue + name_bytes);
    topic_spec_copy(&queue->spec, spec, memcpy(queue->name, spec->name, name_bytes));
    queue->loop = loop;
    queue->transport = transport;
    list_init(&queue->writes);
    queue->unsent = &queue->writes;
    timer_init(&queue->step, loop, topic_queue_on_step, queue);
    queue->watch = (struct topic_watch){.should_ask = topic_queue_is_stalled, .data = queue};
    topic_watch_init(&queue->watch, loop, transport);
    metadata_reader_init(&queue->metadata, transport, &queue->step);
    return queue;
}

void topic_queue_free(struct topic_queue *queue)
{
    LIST_EACH (link, &queue->writes) {
        struct write *write = write_of(link);
        CHECK(write->in_flight && write->done == NULL);
        write->queue = NULL;
    }
    lookup_free(queue->lookup);
    retention_review_free(queue->retention);
    topic_watch_stop(&queue->watch);
    metadata_reader_close(&queue->metadata);
    timer_stop(&queue->step);
    properties_free(&queue->spec.config);
    free(queue);
}
