/* Feeds one topic's writes to the transport, and decides what each failure means. */
#include "publish/outlet.h"

#include "base/memory.h"
#include "base/text.h"
#include "codec/schedule.h"
#include "publish/topics.h"

enum {
    OUTLET_REFUSED_PAUSE_MS = 250,
    OUTLET_FULL_PAUSE_MS = 5,
    OUTLET_WATCH_MS = 2000,
    KAFKA_DEFAULT_RETENTION_MS = 7 * 24 * 60 * 60 * 1000,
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

void outlet_withdraw(struct outlet *outlet, struct write *write)
{
    CHECK(!write->in_flight);
    if (outlet->unsent == &write->queue_link) {
        outlet->unsent = write->queue_link.next;
    }
    list_remove(&write->queue_link);
    write->outlet = NULL;
    outlet->write_count--;
}

static void outlet_finish(struct outlet *outlet, struct write *write, const struct error *err)
{
    outlet_withdraw(outlet, write);
    write_finish(write, err);
}

/* A callback may abandon any other write, so each search starts afresh. Impatient writes seldom
 * wait behind patient ones, which keeps that cheap. */
static void outlet_fail_impatient(struct outlet *outlet)
{
    size_t left = outlet->write_count; /* Callbacks may also send more. */
    for (struct list *link = outlet->queue.next; link != &outlet->queue && left > 0;) {
        struct write *write = write_of(link);
        if (write->impatient && !write->in_flight) {
            outlet_finish(outlet, write, &outlet->obstacle);
            link = outlet->queue.next;
            left--;
        } else {
            link = link->next;
        }
    }
}

static void outlet_obstruct(struct outlet *outlet, const struct error *err)
{
    int64_t now_ms = loop_now_ms(outlet->loop);
    if (!outlet->is_obstructed || outlet->obstacle.code != err->code) {
        outlet->obstructed_since_ms = now_ms;
    }
    outlet->is_obstructed = true;
    outlet->obstacle = *err;
    if (err->code != ERROR_UNAVAILABLE && now_ms - outlet->obstructed_since_ms >= TOPIC_GRACE_MS) {
        outlet_fail_impatient(outlet);
    }
}

static void outlet_on_refused(struct outlet *outlet, struct write *write, const struct error *cause)
{
    if (cause->code == ERROR_TOO_LARGE && write->alone && write->done &&
        write->send.compression != COMPRESSION_ZSTD) {
        write->send.compression++;
        outlet->unsent = outlet->queue.next;
        return;
    }
    struct error err = *cause;
    error_wrap(&err, "cannot write %zu bytes to %s", record_size(&write->send.record),
               outlet->name);
    if (error_is_permanent(&err) && write->alone) {
        outlet_finish(outlet, write, &err);
        return;
    }
    bool is_first = outlet->state == OUTLET_OPEN;
    if (is_first) {
        outlet->state = OUTLET_UNSURE;
    }
    if (write->done == NULL) {
        outlet_finish(outlet, write, &err);
    } else if (error_is_permanent(&err)) {
        write->alone = true; /* Brokers refuse whole batches: the fault may be a neighbour's. */
    } else if (is_first) {
        if (!outlet->is_obstructed) {
            LOG(LOG_ERROR, "writes are held until the topic accepts them",
                log_text("topic", outlet->name), log_text("cause", cause->message));
        }
        outlet->resume_ms = loop_now_ms(outlet->loop) + OUTLET_REFUSED_PAUSE_MS;
        outlet_obstruct(outlet, &err);
    }
}

static void outlet_on_written(struct transport_write *send, const struct error *err)
{
    struct write *write = CONTAINER_OF(send, struct write, send);
    struct outlet *outlet = write->outlet;
    if (outlet == NULL) {
        free(write);
        return;
    }
    write->in_flight = false;
    outlet->in_flight_count--;
    outlet->in_flight_bytes -= write_bytes(write);
    outlet->is_sending_alone = false;
    outlet->has_heard = true;
    if (err) {
        outlet_on_refused(outlet, write, err);
    } else {
        outlet->is_obstructed = outlet->is_obstructed && outlet->state != OUTLET_OPEN;
        outlet_finish(outlet, write, NULL);
    }
    if (outlet->state != OUTLET_OPEN || outlet->unsent != &outlet->queue) {
        timer_soon(&outlet->step);
    }
}

/* Such a write goes alone, so that none can overtake it if it must be sent again, compressed. */
static bool outlet_is_too_small_for(const struct outlet *outlet, const struct write *write)
{
    return outlet->info.record_bytes_max > 0 && write_bytes(write) > outlet->info.record_bytes_max;
}

static bool outlet_has_room_for(const struct outlet *outlet, const struct write *write)
{
    size_t bytes_max = outlet->info.in_flight_bytes_max;
    return outlet->in_flight_count == 0 ||
           (!write->alone && !outlet->is_sending_alone && !outlet_is_too_small_for(outlet, write) &&
            (bytes_max == 0 || outlet->in_flight_bytes + write_bytes(write) <= bytes_max));
}

/* The broker would refuse the record's whole batch, and later batches would overtake the rest. */
static bool outlet_admits(const struct outlet *outlet, const struct record *record,
                          struct error *err)
{
    if (record->partition >= outlet->info.partitions) {
        return FAIL(err, ERROR_INVALID, "there is no partition %d; the topic has %d",
                    record->partition, outlet->info.partitions);
    }
    if (outlet->info.needs_keys && record->key.data == NULL) {
        return FAIL(err, ERROR_INVALID, "the topic is compacted, so each record needs a key");
    }
    return true;
}

/* Returns false while the target's id is being looked up. */
static bool outlet_stamp(struct outlet *outlet, struct write *write)
{
    const struct identity *target =
        identities_find(&outlet->identities, write->unstamped_target, 0);
    if (target == NULL) {
        return false;
    }
    struct slice *headers = &write->send.record.headers;
    headers->size += schedule_write_stamp(&target->id, (char *)headers->data + headers->size);
    write->unstamped_target = NULL;
    return true;
}

/* Returns true when the topic is the one that `write` is meant for. Otherwise the write has failed,
 * or must wait, and the outlet will step again. */
static bool outlet_confirm_identity(struct outlet *outlet, struct write *write)
{
    const struct identity *topic = identities_find(&outlet->identities, outlet->name, 0);
    if (topic && topic_ids_conflict(&topic->id, write->topic_id)) {
        /* The stale id may be ours. */
        topic = identities_find(&outlet->identities, outlet->name, write->questions_before);
    }
    if (topic == NULL) {
        return false;
    }
    if (!topic->exists) {
        /* The transport would keep the write, and give it to the next topic of that name. */
        identities_forget(&outlet->identities, outlet->name);
        outlet->state = OUTLET_UNSURE;
        return false;
    }
    if (!topic_ids_conflict(&topic->id, write->topic_id)) {
        return true;
    }
    struct error err;
    error_set(&err, ERROR_INVALID,
              "the topic %s was replaced: this was meant for the one with the id %s, not %s",
              outlet->name, write->topic_id->text, topic->id.text);
    outlet_finish(outlet, write, &err);
    timer_soon(&outlet->step);
    return false;
}

static bool outlet_write(struct outlet *outlet, struct write *write, struct error *err)
{
    if (!write->alone && outlet_is_too_small_for(outlet, write)) {
        write->alone = true;
        write->send.compression =
            outlet->info.needs_compression ? COMPRESSION_GZIP : COMPRESSION_USUAL;
    }
    if (!timer_is_running(&outlet->watch)) {
        timer_start(&outlet->watch, OUTLET_WATCH_MS);
        outlet->has_heard = false;
    }
    return transport_write(outlet->transport, &write->send, err);
}

/* Retention counts from a record's timestamp. Readers are left at least half of it. */
static int64_t outlet_find_age_max(const struct properties *config)
{
    int64_t retention_ms = KAFKA_DEFAULT_RETENTION_MS;
    int64_t accepted_ms = INT64_MAX;
    if (config) {
        const char *policy = properties_get(config, "cleanup.policy");
        (void)text_to_integer(slice_of(properties_get(config, "retention.ms")), &retention_ms);
        (void)text_to_integer(slice_of(properties_get(config, "message.timestamp.before.max.ms")),
                              &accepted_ms);
        if (retention_ms < 0 || (policy && !strstr(policy, "delete"))) {
            retention_ms = INT64_MAX;
        }
    }
    return (retention_ms < accepted_ms ? retention_ms : accepted_ms) / 2;
}

static void outlet_review_date(struct outlet *outlet, struct write *write)
{
    int64_t now_ms = loop_wall_ms(outlet->loop);
    if (now_ms - write->send.record.timestamp_ms <= outlet->age_max_ms) {
        return;
    }
    write_redate(write, now_ms);
    if (!outlet->has_redated) {
        outlet->has_redated = true;
        LOG(LOG_WARN,
            "records that are too old for their topic get a new timestamp, and keep the old one in "
            "the header neap-published-at",
            log_text("topic", outlet->name));
    }
}

static void outlet_send(struct outlet *outlet)
{
    while (outlet->state == OUTLET_OPEN && outlet->unsent != &outlet->queue) {
        struct write *write = write_of(outlet->unsent);
        if (write->is_dated) {
            outlet_review_date(outlet, write);
        }
        /* Whatever the first write waits for, those behind it wait too, and so keep their order. */
        if (!outlet_has_room_for(outlet, write) ||
            (write->unstamped_target && !outlet_stamp(outlet, write)) ||
            (write->topic_id && !outlet_confirm_identity(outlet, write))) {
            return;
        }
        struct error err;
        if (!outlet_admits(outlet, &write->send.record, &err)) {
            /* Like any permanent failure, it counts only after a fresh look at the topic. */
            outlet_on_refused(outlet, write, &err);
        } else if (outlet_write(outlet, write, &err)) {
            write->in_flight = true;
            outlet->in_flight_count++;
            outlet->in_flight_bytes += write_bytes(write);
            outlet->is_sending_alone = write->alone;
            outlet->unsent = write->queue_link.next;
        } else if (err.code == ERROR_UNAVAILABLE) {
            timer_start(&outlet->step, OUTLET_FULL_PAUSE_MS);
            return;
        } else {
            outlet_on_refused(outlet, write, &err);
        }
    }
}

static void outlet_on_watched(void *data, const struct topic_info *info, const struct error *err)
{
    (void)info, (void)err; /* Asking has created the topic, if it was missing. */
    struct outlet *outlet = data;
    outlet->watch_request = NULL;
}

static void outlet_on_watch(void *data)
{
    struct outlet *outlet = data;
    if (outlet->in_flight_count == 0) {
        return;
    }
    if (!outlet->has_heard && outlet->watch_request == NULL && outlet->spec.mode != TOPIC_FIND) {
        struct topic_spec spec = outlet->spec;
        spec.skips_config = true;
        outlet->watch_request =
            transport_find_topic(outlet->transport, &spec, outlet_on_watched, outlet);
    }
    outlet->has_heard = false;
    timer_start(&outlet->watch, OUTLET_WATCH_MS);
}

void outlet_review_retention(struct outlet *outlet, const struct topic_info *info)
{
    if (outlet->spec.holds_failures && outlet->retention == NULL) {
        outlet->retention = retention_review_new(outlet->loop, outlet->transport, outlet->settings,
                                                 &outlet->spec, info);
    }
}

static void outlet_stop_looking(struct outlet *outlet)
{
    lookup_free(outlet->lookup);
    outlet->lookup = NULL;
    outlet->state = OUTLET_UNSURE;
}

static void outlet_on_lookup(void *data, const struct topic_info *info, const struct error *err)
{
    struct outlet *outlet = data;
    const struct error *refusal =
        info ? topology_review(outlet->topology, outlet->name, info) : NULL;
    if (refusal) {
        outlet_obstruct(outlet, refusal); /* For good: its lookup has ended. */
        return;
    }
    if (info) {
        if (outlet->is_declared) {
            outlet_review_retention(outlet, info);
        }
        outlet_stop_looking(outlet);
        outlet->info = *info;
        outlet->age_max_ms = outlet_find_age_max(info->config);
        outlet->info.config = outlet->info.overrides = NULL;
        outlet->state = OUTLET_OPEN;
        outlet->unsent = outlet->queue.next;
        /* A topic that can be seen may still be one that we may not write to. */
        outlet->is_obstructed = outlet->is_obstructed && outlet->obstacle.code == ERROR_DENIED;
        timer_soon(&outlet->step);
        return;
    }
    if (outlet->write_count == 0 && !outlet->is_declared) {
        outlet_stop_looking(outlet);
    }
    outlet_obstruct(outlet, err);
}

static void outlet_on_step(void *data)
{
    struct outlet *outlet = data;
    outlet_send(outlet);
    if (outlet->state != OUTLET_UNSURE || outlet->in_flight_count > 0) {
        return;
    }
    int64_t wait_ms = outlet->resume_ms - loop_now_ms(outlet->loop);
    if (wait_ms > 0) {
        timer_start(&outlet->step, wait_ms);
        return;
    }
    outlet->state = OUTLET_LOOKING;
    outlet->lookup =
        lookup_new(outlet->loop, outlet->transport, &outlet->spec, outlet_on_lookup, outlet);
}

void outlet_push(struct outlet *outlet, struct write *write)
{
    write->outlet = outlet;
    write->send.done = outlet_on_written;
    write->questions_before = outlet->identities.questions;
    if (write->unstamped_target) {
        /* Asked now, the questions about several targets overlap. */
        identities_find(&outlet->identities, write->unstamped_target, 0);
    }
    list_append(&outlet->queue, &write->queue_link);
    outlet->write_count++;
    if (outlet->unsent == &outlet->queue) {
        outlet->unsent = &write->queue_link;
    }
    timer_soon(&outlet->step);
}

void outlet_declare(struct outlet *outlet, const struct topic_spec *spec)
{
    properties_free(&outlet->spec.config);
    topic_spec_copy(&outlet->spec, spec, outlet->name);
    outlet->is_declared = true;
    if (outlet->state == OUTLET_LOOKING) {
        outlet_stop_looking(outlet);
    }
    timer_soon(&outlet->step);
}

struct outlet *outlet_new(struct loop *loop, struct transport *transport,
                          const struct settings *settings, struct topology *topology,
                          const struct topic_spec *spec)
{
    size_t name_bytes = strlen(spec->name) + 1;
    struct outlet *outlet = memory_zeroed(1, sizeof *outlet + name_bytes);
    topic_spec_copy(&outlet->spec, spec, memcpy(outlet->name, spec->name, name_bytes));
    outlet->loop = loop;
    outlet->transport = transport;
    outlet->settings = settings;
    outlet->topology = topology;
    list_init(&outlet->queue);
    outlet->unsent = &outlet->queue;
    timer_init(&outlet->step, loop, outlet_on_step, outlet);
    timer_init(&outlet->watch, loop, outlet_on_watch, outlet);
    identities_init(&outlet->identities, transport, &outlet->step);
    return outlet;
}

void outlet_free(struct outlet *outlet)
{
    LIST_EACH (link, &outlet->queue) {
        struct write *write = write_of(link);
        CHECK(write->in_flight && write->done == NULL);
        write->outlet = NULL;
    }
    lookup_free(outlet->lookup);
    retention_review_free(outlet->retention);
    transport_abandon(outlet->transport, outlet->watch_request);
    timer_stop(&outlet->watch);
    identities_free(&outlet->identities);
    timer_stop(&outlet->step);
    properties_free(&outlet->spec.config);
    free(outlet);
}
