/* Writes to targets are impatient: one that fails gives up its slot, and its entry waits with the
 * target, in the index, holding no payload. Writes to our own topics wait for as long as it takes.
 */
#include "scheduler/delivery_queue.h"

#include "base/log.h"
#include "base/memory.h"
#include "produce/topics.h"
#include "scheduler/notices.h"
#include "scheduler/schedule.h"
#include "scheduler/skew.h"
#include "scheduler/slots.h"
#include "sink/target.h"

enum { DELIVERY_BYTES_MAX = 128 * 1024 * 1024, LOGGED_ID_BYTES_MAX = 256 };

static const double lateness_buckets[] = {0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1,
                                          2.5,  5,     10,   30,  60,   300, 3600};

static const struct metric_spec delivered_metric = {
    .name = "neap_schedules_delivered_total",
    .help = "Delayed events and retries that reached their topics.",
};

static const struct metric_spec parked_metric = {
    .name = "neap_schedules_parked_total",
    .help = "Schedules that could never be delivered or read.",
};

static const struct metric_spec lateness_metric = {
    .name = "neap_schedule_lateness_seconds",
    .help = "From a schedule's due time until the broker acknowledged its delivery.",
    .kind = METRIC_HISTOGRAM,
    .buckets = lateness_buckets,
    .bucket_count = COUNT_OF(lateness_buckets),
};

struct attachment {
    struct schedule_table *table;
    const struct barrier *barrier;
};

struct delivery_queue {
    const struct runtime *runtime;
    struct timer *wake;
    char *parking_topic;
    struct slots slots;
    struct list deliveries;
    struct attachment *attached; /* By partition. */
    size_t attached_count;
    struct buffer scratch;
    struct buffer headers;
    struct series *delivered;
    struct series *parked;
    struct series *lateness;
    struct skew skew;
    uint64_t refusal_count;
};

/* A delivery, or a housekeeping write, which is its last steps alone. In one allocation with the
 * bytes of `put`. */
struct delivery {
    struct delivery_queue *deliveries;
    struct schedule_table *table;
    struct list link;
    struct write *write;
    struct target *target;    /* Whose share it counts against, until it reaches the history. */
    struct sink_target *sink; /* While it is being written through one. */
    bool is_correction;       /* A log that is trimmed meanwhile could lose what it is for. */
    struct topic_id target_id;
    int64_t due_ms;
    int64_t recorded_ms; /* When its history was sent. Monotonic. */
    bool is_probe;       /* The one delivery that a failing target gets. */
    bool is_abridged;    /* Its history is being written without the value. */
    bool is_displaced;   /* It is being parked because another has replaced it by accident. */
    enum schedule_outcome outcome;
    struct record put;
};

static struct schedule_table *delivery_queue_table(const struct delivery_queue *deliveries,
                                                   int32_t partition)
{
    return (size_t)partition < deliveries->attached_count ? deliveries->attached[partition].table
                                                          : NULL;
}

/* ---- One delivery ---- */

/* Its own copy, and the one in its write. */
static size_t delivery_bytes(const struct delivery *delivery)
{
    return 2 * record_size(&delivery->put);
}

static struct delivery *delivery_new(struct delivery_queue *deliveries,
                                     struct schedule_table *table, const struct record *put)
{
    struct delivery *delivery = memory_alloc(sizeof *delivery + record_size(put));
    *delivery = (struct delivery){.deliveries = deliveries, .table = table};
    record_copy(&delivery->put, put, (char *)(delivery + 1));
    list_append(&deliveries->deliveries, &delivery->link);
    usage_add(&deliveries->slots.used, delivery_bytes(delivery));
    return delivery;
}

static void delivery_leave_target(struct delivery *delivery)
{
    if (delivery->target) {
        usage_remove(&delivery->target->used, delivery_bytes(delivery));
        delivery->target = NULL;
        timer_soon(delivery->deliveries->wake);
    }
}

static void delivery_free(struct delivery *delivery)
{
    delivery_leave_target(delivery);
    usage_remove(&delivery->deliveries->slots.used, delivery_bytes(delivery));
    timer_soon(delivery->deliveries->wake);
    list_remove(&delivery->link);
    free(delivery);
}

static void delivery_send_to(struct delivery *delivery, const struct record *record,
                             const struct topic_id *id, write_callback *done)
{
    delivery->write = write_new(record);
    delivery->write->data = delivery;
    delivery->write->impatient = delivery->target != NULL;
    delivery->write->send.topic_id = id && topic_id_is_known(id) ? id : NULL;
    if (id && delivery->sink) {
        delivery->write->writer = sink_target_writer(delivery->sink);
        delivery->write->needs_ack = true;
    }
    publisher_send(delivery->deliveries->runtime->publisher, delivery->write, done);
}

static void delivery_send(struct delivery *delivery, const struct record *record,
                          write_callback *done)
{
    delivery_send_to(delivery, record, NULL, done);
}

static void delivery_notify(const struct delivery *delivery, struct notice notice)
{
    notices_send(delivery->deliveries->runtime->notifier, notice, &delivery->put);
}

static void delivery_log(const struct delivery *delivery, enum log_level level, const char *message,
                         const char *topic, const struct error *err)
{
    struct slice id = delivery->put.key;
    id.size = id.size < LOGGED_ID_BYTES_MAX ? id.size : LOGGED_ID_BYTES_MAX;
    LOG(level, message, log_slice("schedule_id", id),
        log_integer("partition", delivery->put.partition),
        LOG_POSITION("offset", delivery->put.offset), log_text("topic", topic),
        log_text("error", err->message));
}

/* Its put, under the key that the schedule table knows it by. */
static struct record delivery_keyed_put(const struct delivery *delivery,
                                        char text[SCHEDULE_TABLE_ID_BYTES])
{
    struct record put = delivery->put;
    put.key = schedule_table_id(&put, text);
    return put;
}

/* ---- Last step: the schedules topic ---- */

static void delivery_on_corrected(struct write *write, const struct error *err)
{
    struct delivery *delivery = write->data;
    if (err) {
        delivery->deliveries->refusal_count++;
        delivery_log(delivery, LOG_ERROR, "the schedules topic refused a tombstone or a repair",
                     write->send.record.topic, err);
    }
    delivery_free(delivery);
}

static void delivery_on_tombstoned(struct write *write, const struct error *err)
{
    if (err == NULL) {
        delivery_notify(write->data, (struct notice){.kind = NOTICE_TOMBSTONED});
    }
    delivery_on_corrected(write, err);
}

static void delivery_tombstone(struct delivery *delivery, write_callback *done)
{
    char text[SCHEDULE_TABLE_ID_BYTES];
    struct record put = delivery_keyed_put(delivery, text);
    struct record record;
    schedule_write_tombstone(&put, &delivery->deliveries->headers, &record);
    delivery_send(delivery, &record, done);
}

static void delivery_repair(struct delivery *delivery)
{
    struct record record;
    schedule_write_repair(&delivery->put, &delivery->deliveries->headers, &record);
    delivery_send(delivery, &record, delivery_on_corrected);
}

/* ---- Second step: the history ---- */

static void delivery_record(struct delivery *delivery, enum schedule_outcome outcome);

static void delivery_on_recorded(struct write *write, const struct error *err)
{
    struct delivery *delivery = write->data;
    if (err && err->code == ERROR_TOO_LARGE && !delivery->is_abridged) {
        delivery->is_abridged = true;
        delivery_record(delivery, delivery->outcome);
        return;
    }
    if (err) {
        /* Holding the tombstone back would only deliver it again. */
        delivery_log(delivery, LOG_ERROR, "the history of a schedule was refused",
                     write->send.record.topic, err);
    } else {
        skew_observe(&delivery->deliveries->skew, &write->send, delivery->recorded_ms);
    }
    bool ended_by_client =
        delivery->outcome == SCHEDULE_CANCELLED || delivery->outcome == SCHEDULE_REPLACED;
    if (ended_by_client && !delivery->is_displaced) {
        delivery_free(delivery);
    } else {
        delivery_tombstone(delivery, delivery_on_tombstoned);
    }
}

static void delivery_record(struct delivery *delivery, enum schedule_outcome outcome)
{
    const struct runtime *runtime = delivery->deliveries->runtime;
    char text[SCHEDULE_TABLE_ID_BYTES];
    struct record put = delivery_keyed_put(delivery, text);
    if (delivery->is_abridged) {
        put.value = SLICE("");
    }
    struct record record;
    schedule_write_history(&put, outcome, loop_wall_ms(runtime->loop),
                           runtime->settings->history_topic, &delivery->deliveries->headers,
                           &record);
    delivery->outcome = outcome;
    delivery->recorded_ms = loop_now_ms(runtime->loop);
    delivery_leave_target(delivery);
    delivery_send(delivery, &record, delivery_on_recorded);
}

/* ---- First step: the target, or the parking topic ---- */

static void delivery_do_housekeeping(struct delivery *delivery, enum housekeeping housekeeping);

/* Returns the entry that is still pending. If a client has ended it, this ends the delivery. */
static struct entry *delivery_find_pending(struct delivery *delivery)
{
    struct entry *entry = schedule_table_find(delivery->table, &delivery->put);
    if (entry == NULL) {
        delivery_leave_target(delivery);
        delivery_do_housekeeping(
            delivery, schedule_table_take_missed_housekeeping(delivery->table, &delivery->put));
    }
    return entry;
}

/* Backs `target` off, and leaves the schedule pending there. */
static void delivery_put_off(struct delivery *delivery, struct target *target, const char *topic,
                             const struct error *err)
{
    struct delivery_queue *deliveries = delivery->deliveries;
    const struct runtime *runtime = deliveries->runtime;
    if (!target->failing) {
        delivery_log(delivery, LOG_WARN, "schedules are waiting for a topic", topic, err);
    }
    target->failing = true;
    target->retry_at_ms = loop_now_ms(runtime->loop) + runtime->settings->delivery_retry_delay_ms;

    struct entry *entry = delivery_find_pending(delivery);
    if (entry == NULL) {
        return;
    }
    if (delivery_queue_table(deliveries, entry->partition)) {
        struct list *position = delivery->is_probe ? target->returned.next : &target->returned;
        if (error_is_permanent(err)) {
            position = &target->waiting; /* At the front, it would hold up the rest for ever. */
        }
        index_queue(schedule_table_index(delivery->table), entry, position);
    }
    delivery_free(delivery);
}

static void delivery_on_parked(struct write *write, const struct error *err)
{
    struct delivery *delivery = write->data;
    if (err && delivery->is_displaced) {
        delivery->deliveries->refusal_count++;
        delivery_log(
            delivery, LOG_ERROR,
            "cannot park a displaced schedule; mend the topic, and restart within six hours",
            write->send.record.topic, err);
        delivery_free(delivery);
        return;
    }
    if (err) {
        struct delivery_queue *deliveries = delivery->deliveries;
        const char *topic = deliveries->parking_topic;
        delivery_put_off(delivery, slots_target(&deliveries->slots, topic, PARTITION_ANY), topic,
                         err);
        return;
    }
    if (delivery->target) {
        delivery->target->failing = false;
    }
    series_add(delivery->deliveries->parked, 1);
    delivery_record(delivery, delivery->is_displaced ? SCHEDULE_REPLACED : SCHEDULE_PARKED);
}

static void delivery_park(struct delivery *delivery, const struct error *cause)
{
    struct delivery_queue *deliveries = delivery->deliveries;
    if (!delivery->is_probe || delivery->is_displaced) {
        delivery_log(delivery, LOG_ERROR, "parking a schedule", deliveries->parking_topic, cause);
    }
    delivery_notify(delivery, (struct notice){.kind = NOTICE_DELIVERY_FAILED,
                                              .error = slice_of(cause->message)});
    struct record record;
    schedule_write_parked(&delivery->put, cause->message, deliveries->parking_topic,
                          &deliveries->headers, &record);
    delivery_send(delivery, &record, delivery_on_parked);
}

static void delivery_on_delivered(struct write *write, const struct error *err)
{
    struct delivery *delivery = write->data;
    bool is_handoff = write->send.record.deliver_at_ms != 0;
    if (err == NULL) {
        struct delivery_queue *deliveries = delivery->deliveries;
        double late_ms = (double)loop_wall_ms(deliveries->runtime->loop) - (double)delivery->due_ms;
        series_add(deliveries->delivered, 1);
        if (is_handoff) {
            sink_target_count(delivery->sink);
        } else {
            series_observe(deliveries->lateness, late_ms > 0 ? late_ms / 1000 : 0);
        }
        delivery->target->failing = false;
        delivery_notify(delivery, (struct notice){.kind = NOTICE_DELIVERED,
                                                  .has_position = true,
                                                  .partition = write->send.record.partition,
                                                  .offset = write->send.record.offset});
        delivery_record(delivery, is_handoff ? SCHEDULE_HANDED_OFF : SCHEDULE_DELIVERED);
    } else if (is_handoff && error_is_permanent(err)) {
        struct entry *entry = delivery_find_pending(delivery);
        if (entry) { /* It goes the ordinary way, and any fault that is its own shows then. */
            index_time(schedule_table_index(delivery->table), entry, delivery->due_ms);
            delivery_free(delivery);
        }
    } else if (error_is_permanent(err)) {
        delivery_park(delivery, err);
    } else {
        delivery_notify(delivery, (struct notice){.kind = NOTICE_DELIVERY_FAILED,
                                                  .error = slice_of(err->message)});
        delivery_put_off(delivery, delivery->target, write->send.record.topic, err);
    }
}

static void delivery_do_housekeeping(struct delivery *delivery, enum housekeeping housekeeping)
{
    static const struct error collision = {
        ERROR_INVALID,
        "displaced by an event with the same id but another source or target; give each its own "
        "schedule_id, and replay this one once the other has been delivered"};
    delivery->is_correction =
        housekeeping != HOUSEKEEPING_CANCELLED && housekeeping != HOUSEKEEPING_REPLACED;
    switch (housekeeping) {
    case HOUSEKEEPING_NONE:
        delivery_free(delivery);
        break;
    case HOUSEKEEPING_REPAIR:
        delivery_repair(delivery);
        break;
    case HOUSEKEEPING_TOMBSTONE:
        delivery_tombstone(delivery, delivery_on_corrected);
        break;
    case HOUSEKEEPING_CANCELLED:
        delivery_record(delivery, SCHEDULE_CANCELLED);
        break;
    case HOUSEKEEPING_REPLACED:
        delivery_record(delivery, SCHEDULE_REPLACED);
        break;
    case HOUSEKEEPING_DISPLACED:
        delivery->is_displaced = true;
        delivery_park(delivery, &collision);
        break;
    }
}

/* ---- Starting ---- */

/* Returns whether the barrier lets it go now, and sets what a handoff needs. Otherwise its entry
 * waits. */
static bool delivery_queue_admit(struct delivery_queue *deliveries, struct schedule_table *table,
                                 struct entry *entry, struct schedule *schedule)
{
    const struct barrier *barrier = deliveries->attached[entry->partition].barrier;
    if (barrier_allows(barrier, schedule->due_ms)) {
        return true;
    }
    /* If it is not even in its lead, the clock has stepped back. */
    int64_t wake_ms = schedule->due_ms - schedule->lead_ms;
    bool is_in_lead = barrier_allows(barrier, wake_ms);
    const struct sink_target *sink = sinks_target(deliveries->runtime->sinks, schedule->sink);
    struct topic_id id = {0};
    if (is_in_lead && sink && schedule->due_ms > loop_wall_ms(deliveries->runtime->loop)) {
        schedule->record.deliver_at_ms =
            sink_target_certify(sink, DELAY_HANDOFF, schedule->record.topic, schedule->due_ms, &id);
    }
    if (schedule->record.deliver_at_ms == 0 || topic_ids_conflict(&schedule->target_id, &id)) {
        index_time(schedule_table_index(table), entry, is_in_lead ? schedule->due_ms : wake_ms);
        timer_soon(deliveries->wake);
        return false;
    }
    schedule->target_id = id;
    return true;
}

/* A topic of that name on a sink's cluster is another target. */
static struct target *delivery_queue_target(struct delivery_queue *deliveries,
                                            const struct schedule *schedule)
{
    const char *name = schedule->record.topic;
    if (schedule->sink.data) {
        deliveries->headers.size = 0;
        buffer_printf(&deliveries->headers, "%s %.*s", name, SLICE_ARGS(schedule->sink));
        name = buffer_string(&deliveries->headers);
    }
    return slots_target(&deliveries->slots, name, schedule->record.partition);
}

static void delivery_deliver(struct delivery *delivery, const struct schedule *schedule)
{
    struct delivery_queue *deliveries = delivery->deliveries;
    const struct runtime *runtime = deliveries->runtime;
    delivery->due_ms = schedule->due_ms;
    delivery->target_id = schedule->target_id;
    delivery->sink = schedule->sink.data ? sinks_target(runtime->sinks, schedule->sink) : NULL;
    if (schedule->sink.data && delivery->sink == NULL) {
        struct error err;
        error_set(
            &err, ERROR_MISSING,
            "this host's scripts declare no sink named %.*s; declare it, or cancel its events",
            SLICE_ARGS(schedule->sink));
        delivery_put_off(delivery, delivery->target, schedule->record.topic, &err);
        return;
    }
    if (slice_starts_with(schedule->id, SLICE(SCHEDULE_RETRY_ID_PREFIX))) {
        publisher_own(runtime->publisher, TOPIC_FOR_FAILURES, schedule->record.topic);
    }
    struct record record;
    schedule_write_delivery(schedule, &deliveries->headers, &record);
    delivery_send_to(delivery, &record, &delivery->target_id, delivery_on_delivered);
}

/* `turn` is the target whose queue `entry` heads, or NULL if it has not been queued. */
static bool delivery_queue_start(struct delivery_queue *deliveries, struct schedule_table *table,
                                 struct entry *entry, struct target *turn)
{
    struct loop *loop = deliveries->runtime->loop;
    struct index *index = schedule_table_index(table);
    struct record put;
    if (!schedule_table_load(table, entry, &put)) {
        index_take(index, entry);
        return false;
    }
    struct schedule schedule;
    struct error garbage;
    bool readable = schedule_read(&schedule, &put, &deliveries->scratch, &garbage);
    if (readable && !delivery_queue_admit(deliveries, table, entry, &schedule)) {
        return true;
    }
    struct target *target = turn;
    if (turn == NULL) {
        target = readable
                     ? delivery_queue_target(deliveries, &schedule)
                     : slots_target(&deliveries->slots, deliveries->parking_topic, PARTITION_ANY);
    }
    if (!turn &&
        (target_first(target) || !slots_admit(&deliveries->slots, target, loop_now_ms(loop)))) {
        index_queue(index, entry, &target->waiting);
        return true;
    }

    index_take(index, entry);
    struct delivery *delivery = delivery_new(deliveries, table, &put);
    delivery->target = target;
    delivery->is_probe = target->failing;
    usage_add(&target->used, delivery_bytes(delivery));
    if (readable) {
        delivery_deliver(delivery, &schedule);
    } else {
        delivery_park(delivery, &garbage);
    }
    return true;
}

bool delivery_queue_deliver(struct delivery_queue *deliveries, struct schedule_table *table,
                            struct entry *entry)
{
    CHECK(delivery_queue_table(deliveries, entry->partition) == table);
    return delivery_queue_start(deliveries, table, entry, NULL);
}

int64_t delivery_queue_resume(struct delivery_queue *deliveries)
{
    struct loop *loop = deliveries->runtime->loop;
    int64_t now_ms = loop_now_ms(loop);
    int64_t wait_ms = INT64_MAX;
    /* Each goes to the back after its turn, so that a scarce slot is not always the same one's. */
    struct list *targets = &deliveries->slots.targets;
    for (size_t left = deliveries->slots.by_name.count; left > 0; left--) {
        if (slots_are_full(&deliveries->slots)) {
            return INT64_MAX;
        }
        struct target *target = CONTAINER_OF(list_shift(targets), struct target, link);
        list_append(targets, &target->link);
        while (target_first(target) && slots_admit(&deliveries->slots, target, now_ms)) {
            struct entry *entry = CONTAINER_OF(target_first(target), struct entry, link);
            if (!delivery_queue_start(deliveries,
                                      delivery_queue_table(deliveries, entry->partition), entry,
                                      target) ||
                loop_turn_is_over(loop)) {
                return 0;
            }
        }
        int64_t back_off_ms = target->retry_at_ms - now_ms;
        if (target->failing && target_first(target) && back_off_ms > 0 && back_off_ms < wait_ms) {
            wait_ms = back_off_ms;
        }
        slots_forget(&deliveries->slots, target);
    }
    return wait_ms;
}

void delivery_queue_do_housekeeping(struct delivery_queue *deliveries, struct schedule_table *table)
{
    while (!slots_are_full(&deliveries->slots)) {
        struct record put;
        enum housekeeping housekeeping = schedule_table_take_housekeeping(table, &put);
        if (housekeeping == HOUSEKEEPING_NONE) {
            return;
        }
        delivery_do_housekeeping(delivery_new(deliveries, table, &put), housekeeping);
    }
}

void delivery_queue_copy(struct delivery_queue *deliveries, struct schedule_table *table,
                         const struct record *put, struct position pending_at)
{
    struct delivery *delivery = delivery_new(deliveries, table, put);
    struct record record;
    delivery->is_correction = true;
    schedule_write_copy(&delivery->put, pending_at, &deliveries->headers, &record);
    delivery_send(delivery, &record, delivery_on_corrected);
}

bool delivery_queue_can_spare(const struct delivery_queue *deliveries)
{
    const struct slots *slots = &deliveries->slots;
    return slots->used.count <= slots->limit.count / 4 &&
           slots->used.bytes <= slots->limit.bytes / 4;
}

bool delivery_queue_is_correcting(const struct delivery_queue *deliveries,
                                  const struct schedule_table *table)
{
    LIST_EACH (link, &deliveries->deliveries) {
        const struct delivery *delivery = CONTAINER_OF(link, struct delivery, link);
        if (delivery->table == table && delivery->is_correction) {
            return true;
        }
    }
    return false;
}

uint64_t delivery_queue_refusal_count(const struct delivery_queue *deliveries)
{
    return deliveries->refusal_count;
}

bool delivery_queue_is_full(const struct delivery_queue *deliveries)
{
    return slots_are_full(&deliveries->slots);
}

/* ---- Schedule tables ---- */

void delivery_queue_attach(struct delivery_queue *deliveries, struct schedule_table *table,
                           const struct barrier *barrier)
{
    size_t partition = (size_t)schedule_table_partition(table);
    if (partition >= deliveries->attached_count) {
        deliveries->attached =
            memory_resize(deliveries->attached, (partition + 1) * sizeof *deliveries->attached);
        while (deliveries->attached_count <= partition) {
            deliveries->attached[deliveries->attached_count++] = (struct attachment){0};
        }
    }
    CHECK(deliveries->attached[partition].table == NULL);
    deliveries->attached[partition] = (struct attachment){table, barrier};
}

void delivery_queue_detach(struct delivery_queue *deliveries, struct schedule_table *table)
{
    deliveries->attached[schedule_table_partition(table)] = (struct attachment){0};
    index_take_queued(schedule_table_index(table));
}

size_t delivery_queue_abandon(struct delivery_queue *deliveries, struct schedule_table *table)
{
    size_t count = 0;
    delivery_queue_detach(deliveries, table);
    LIST_EACH (link, &deliveries->deliveries) {
        struct delivery *delivery = CONTAINER_OF(link, struct delivery, link);
        if (delivery->table == table) {
            write_abandon(delivery->write);
            delivery_free(delivery);
            count++;
        }
    }
    return count;
}

bool delivery_queue_is_busy_with(const struct delivery_queue *deliveries,
                                 const struct schedule_table *table)
{
    LIST_EACH (link, &deliveries->deliveries) {
        if (CONTAINER_OF(link, struct delivery, link)->table == table) {
            return true;
        }
    }
    return false;
}

static void delivery_queue_declare(struct delivery_queue *deliveries, enum topic_purpose purpose,
                                   const char *topic)
{
    struct topic_spec spec = topic_spec_for(deliveries->runtime->settings, purpose, topic);
    publisher_declare(deliveries->runtime->publisher, &spec);
}

struct delivery_queue *delivery_queue_new(const struct runtime *runtime, struct timer *wake)
{
    const struct settings *settings = runtime->settings;
    struct delivery_queue *deliveries = memory_zeroed(1, sizeof *deliveries);
    deliveries->runtime = runtime;
    deliveries->wake = wake;
    deliveries->delivered = metrics_series(runtime->metrics, &delivered_metric, NULL);
    deliveries->parked = metrics_series(runtime->metrics, &parked_metric, NULL);
    deliveries->lateness = metrics_series(runtime->metrics, &lateness_metric, NULL);
    deliveries->parking_topic = memory_printf("%s.__deadletter", settings->schedules_topic);
    slots_init(&deliveries->slots,
               (struct usage){(size_t)settings->delivery_concurrency, DELIVERY_BYTES_MAX});
    skew_init(&deliveries->skew, runtime);
    list_init(&deliveries->deliveries);
    delivery_queue_declare(deliveries, TOPIC_FOR_HISTORY, settings->history_topic);
    delivery_queue_declare(deliveries, TOPIC_FOR_FAILURES, deliveries->parking_topic);
    return deliveries;
}

void delivery_queue_free(struct delivery_queue *deliveries)
{
    CHECK(list_is_empty(&deliveries->deliveries));
    slots_free(&deliveries->slots);
    buffer_free(&deliveries->scratch);
    buffer_free(&deliveries->headers);
    free(deliveries->attached);
    free(deliveries->parking_topic);
    free(deliveries);
}
