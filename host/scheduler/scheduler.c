/* Joins the group, and gives the delivery queue what has passed a barrier. See internal.h. */
#include "scheduler/scheduler.h"

#include "base/freelist.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/units.h"
#include "produce/topics.h"
#include "scheduler/internal.h"
#include "scheduler/notices.h"
#include "store/store.h"

/* Only a replay shows whether the disk has room enough, and each costs the group two rebalances. */
enum { ABSENCE_MIN_MS = 1000, ABSENCE_MAX_MS = 30000, ABSENCE_FORGOTTEN_MS = 300000 };

/* ---- Joining the group ---- */

static void scheduler_on_topic(void *data, const struct topic_info *info, const struct error *cause)
{
    (void)cause; /* The lookup has logged it, and will try again. */
    if (info == NULL) {
        return;
    }
    struct scheduler *scheduler = data;
    const char *topic = scheduler->runtime->settings->schedules_topic;
    struct consumer_spec spec = {
        .group = scheduler->runtime->settings->scheduler_group,
        .topics = &topic,
        .topic_count = 1,
        .start = START_BEGINNING,
        .callbacks = &scheduler_consumer_callbacks,
    };
    lookup_free(scheduler->lookup);
    scheduler->lookup = NULL;
    struct error err;
    if (!ownership_consume(&scheduler->ownership, scheduler->runtime->transport, &spec, &err)) {
        scheduler_fail(scheduler, &err);
    }
}

static void scheduler_join(void *data)
{
    struct scheduler *scheduler = data;
    const struct runtime *runtime = scheduler->runtime;
    struct error err;
    struct store *trial = store_new(runtime->settings->state_dir, &err);
    if (trial == NULL) {
        scheduler_lose_store(scheduler, &err);
        timer_start(&scheduler->join, ABSENCE_MIN_MS);
        return;
    }
    store_free(trial);
    struct topic_spec spec =
        topic_spec_for(runtime->settings, TOPIC_FOR_SCHEDULES, runtime->settings->schedules_topic);
    scheduler->lookup =
        lookup_new(runtime->loop, runtime->transport, &spec, scheduler_on_topic, scheduler);
}

static void scheduler_rejoin(struct ownership *ownership)
{
    struct scheduler *scheduler = scheduler_of(ownership);
    if (scheduler->store_error.message[0]) {
        timer_start(&scheduler->join, scheduler->absence_ms);
    } else {
        scheduler_join(scheduler);
    }
}

/* A store that has failed lacks records, so its partition must be replayed from the start. */
static void scheduler_review_stores(struct scheduler *scheduler)
{
    LIST_EACH (link, &scheduler->shards) {
        const struct error *err = schedule_table_failure(shard_of(link)->table);
        if (err) {
            scheduler_lose_store(scheduler, err);
        }
    }
    if (scheduler->has_lost_store) {
        int64_t now_ms = loop_now_ms(scheduler->runtime->loop);
        bool is_again =
            scheduler->absence_ms > 0 && now_ms - scheduler->store_lost_ms < ABSENCE_FORGOTTEN_MS;
        scheduler->absence_ms =
            is_again ? lesser(2 * scheduler->absence_ms, ABSENCE_MAX_MS) : ABSENCE_MIN_MS;
        scheduler->store_lost_ms = now_ms;
        scheduler->has_lost_store = false;
        ownership_restart(&scheduler->ownership, DURATION_MS_MAX);
    } else if (scheduler->store_error.message[0] && scheduler_is_ready(scheduler)) {
        scheduler->store_error.message[0] = '\0';
        LOG(LOG_INFO, "the scheduler has its disk back");
    }
}

/* ---- One turn's work ---- */

enum { FIRE_BURST = 64 }; /* From one partition, before the next has its turn. */

/* Sends a recovered shard's notices. Returns false when the turn ended before the last. */
static bool shard_announce(struct scheduler *scheduler, struct shard *shard)
{
    struct notifier *notifier = scheduler->runtime->notifier;
    struct record put;
    while (notifier_wants(notifier, NOTICE_RECOVERED) &&
           schedule_table_next_pending(shard->table, shard->announced, &put) &&
           position_less(put.offset, shard->barrier.recovery_end)) {
        shard->announced = position_next(put.offset);
        notices_send(notifier, (struct notice){.kind = NOTICE_RECOVERED}, &put);
        if (loop_turn_is_over(scheduler->runtime->loop)) {
            return false;
        }
    }
    schedule_table_rest(shard->table);
    shard->ready = true;
    LOG(LOG_DEBUG, "schedules partition recovered",
        log_integer("partition", shard->partition->index),
        log_integer("pending", (int64_t)schedule_table_index(shard->table)->count));
    return true;
}

/* Returns true when it may have more that could fire at once. */
static bool shard_fire(struct scheduler *scheduler, struct shard *shard)
{
    for (int i = 0; i < FIRE_BURST; i++) {
        struct entry *entry = index_first(schedule_table_index(shard->table));
        if (entry == NULL || !barrier_allows(&shard->barrier, entry->due_ms) ||
            delivery_queue_is_full(scheduler->deliveries) ||
            !delivery_queue_deliver(scheduler->deliveries, shard->table, entry)) {
            return false;
        }
    }
    return true;
}

/* Returns how long until there is more to do, as far as is known here. */
static int64_t scheduler_work(struct scheduler *scheduler)
{
    struct loop *loop = scheduler->runtime->loop;
    struct clock_reading clock = clock_read(&scheduler->clock);
    bool more = false;
    LIST_EACH (link, &scheduler->shards) {
        struct shard *shard = shard_of(link);
        if (clock.stepped_back) {
            barrier_on_step_back(&shard->barrier);
        }
        if (!shard->ready && !shard_is_leaving(shard) && barrier_is_recovered(&shard->barrier)) {
            more |= !shard_announce(scheduler, shard);
        }
        if (shard->ready && loop_now_ms(loop) < shard->leave_by_ms) {
            delivery_queue_do_housekeeping(scheduler->deliveries, shard->table);
        }
        if (shard->ready && !shard_is_leaving(shard)) {
            more |= shard_clean(scheduler, shard, clock.now_ms);
        }
    }
    bool firing = false;
    do {
        firing = false;
        LIST_EACH (link, &scheduler->shards) {
            struct shard *shard = shard_of(link);
            if (shard->ready && !shard_is_leaving(shard)) {
                firing |= shard_fire(scheduler, shard);
            }
        }
    } while (firing && !loop_turn_is_over(loop));
    int64_t wait_ms = delivery_queue_resume(scheduler->deliveries);
    wait_ms = lesser(wait_ms, scheduler_ask(scheduler, clock.now_ms));
    return more || firing ? 0 : wait_ms;
}

/* ---- The scheduler ---- */

static void scheduler_on_revoke(struct ownership *ownership, size_t count, int64_t patience_ms)
{
    (void)count, (void)patience_ms;
    scheduler_of(ownership)->is_rebalancing = true;
}

static void scheduler_on_change(struct ownership *ownership)
{
    if (!ownership->has_stopped) {
        return;
    }
    struct scheduler *scheduler = scheduler_of(ownership);
    void (*closed)(void *data) = scheduler->closed;
    void *closed_data = scheduler->closed_data;
    scheduler_abandon_end_requests(scheduler);
    delivery_queue_free(scheduler->deliveries);
    timer_stop(&scheduler->wake);
    free(scheduler);
    closed(closed_data);
}

static bool scheduler_is_replaying(const struct scheduler *scheduler)
{
    LIST_EACH (link, &scheduler->shards) {
        if (!shard_of(link)->ready) {
            return true;
        }
    }
    return false;
}

static void scheduler_on_wake(void *data)
{
    struct scheduler *scheduler = data;
    int64_t wait_ms = scheduler_work(scheduler);
    scheduler_review_stores(scheduler);
    wait_ms = lesser(wait_ms, scheduler_drain(scheduler));
    if (scheduler->owes_trim && !scheduler_is_replaying(scheduler)) {
        scheduler->owes_trim = false;
        freelist_empty();
        memory_trim(); /* A replay fills the consumer's queue, which may never be so full again. */
    }
    if (wait_ms != NEVER && !timer_is_running(&scheduler->wake)) {
        timer_start(&scheduler->wake, wait_ms);
    }
    if (scheduler->failure_state == FAILURE_NEW) {
        scheduler->failure_state = FAILURE_REPORTED;
        scheduler->runtime->on_failure(scheduler->runtime->data, &scheduler->failure);
    }
}

struct scheduler *scheduler_open(const struct runtime *runtime)
{
    static const struct ownership_ops ops = {
        .on_assign = shards_on_assign,
        .on_revoke = scheduler_on_revoke,
        .drain = shard_on_drain,
        .rejoin = scheduler_rejoin,
        .on_change = scheduler_on_change,
    };
    struct scheduler *scheduler = memory_zeroed(1, sizeof *scheduler);
    scheduler->runtime = runtime;
    clock_init(&scheduler->clock, runtime->loop, runtime->settings->clock_margin_ms);
    list_init(&scheduler->shards);
    list_init(&scheduler->end_requests);
    timer_init(&scheduler->wake, runtime->loop, scheduler_on_wake, scheduler);
    ownership_init(&scheduler->ownership, runtime->loop, &ops);
    timer_init(&scheduler->join, runtime->loop, scheduler_join, scheduler);
    scheduler_join(scheduler);
    scheduler->deliveries = delivery_queue_new(scheduler->runtime, &scheduler->wake);
    return scheduler;
}

void scheduler_close(struct scheduler *scheduler, void (*closed)(void *data), void *data)
{
    CHECK(!scheduler->ownership.is_stopping);
    scheduler->closed = closed;
    scheduler->closed_data = data;
    lookup_free(scheduler->lookup);
    scheduler->lookup = NULL;
    timer_stop(&scheduler->join);
    ownership_stop(&scheduler->ownership, DURATION_MS_MAX);
}

bool scheduler_is_ready(const struct scheduler *scheduler)
{
    return scheduler->ownership.has_joined && !scheduler->is_rebalancing &&
           !scheduler->ownership.is_stopping && !scheduler->has_lost_store &&
           scheduler->failure_state == FAILURE_NONE && !scheduler_is_replaying(scheduler);
}

bool scheduler_find_oldest(struct scheduler *scheduler, int32_t partition, struct position *version)
{
    LIST_EACH (link, &scheduler->shards) {
        struct shard *shard = shard_of(link);
        if (shard->partition->index == partition && shard->ready) {
            struct record put;
            *version = schedule_table_next_pending(shard->table, POSITION_FIRST, &put)
                           ? put.offset
                           : POSITION_LAST;
            return schedule_table_failure(shard->table) == NULL;
        }
    }
    return false;
}

bool scheduler_next_pending(struct scheduler *scheduler, struct schedule_cursor *cursor,
                            struct record *put)
{
    LIST_EACH (link, &scheduler->shards) {
        struct shard *shard = shard_of(link);
        if (shard->partition->index > cursor->partition) {
            *cursor = (struct schedule_cursor){shard->partition->index, POSITION_FIRST};
        }
        if (shard->partition->index == cursor->partition &&
            schedule_table_next_pending(shard->table, cursor->version, put)) {
            cursor->version = position_next(put->offset);
            return true;
        }
    }
    return false;
}

/* Nothing fires in such a partition, for the unread records may hold its cancel. */
static void scheduler_add_stalled(const struct scheduler *scheduler, yyjson_mut_doc *doc,
                                  yyjson_mut_val *stalled, const struct partition *partition)
{
    int64_t held_ms = loop_now_ms(scheduler->runtime->loop) - partition->unreadable_since_ms;
    yyjson_mut_val *entry = yyjson_mut_arr_add_obj(doc, stalled);
    yyjson_mut_obj_add_strcpy(doc, entry, "topic", partition->topic);
    yyjson_mut_obj_add_int(doc, entry, "partition", partition->index);
    yyjson_mut_obj_add_strcpy(doc, entry, "stalled", partition->unreadable);
    yyjson_mut_obj_add_int(doc, entry, "stalled_seconds", held_ms / 1000);
}

yyjson_mut_val *scheduler_status(const struct scheduler *scheduler, yyjson_mut_doc *doc)
{
    yyjson_mut_val *status = yyjson_mut_obj(doc);
    yyjson_mut_obj_add_bool(doc, status, "ready", scheduler_is_ready(scheduler));
    yyjson_mut_val *partitions = yyjson_mut_obj_add_arr(doc, status, "partitions");
    yyjson_mut_obj_add_strcpy(doc, status, "group", scheduler->runtime->settings->scheduler_group);
    yyjson_mut_val *stalled = yyjson_mut_obj_add_arr(doc, status, "stalled");
    size_t pending = 0;
    LIST_EACH (link, &scheduler->shards) {
        const struct partition *partition = shard_of(link)->partition;
        yyjson_mut_arr_add_int(doc, partitions, partition->index);
        if (partition->unreadable) {
            scheduler_add_stalled(scheduler, doc, stalled, partition);
        }
        pending += schedule_table_index(shard_of(link)->table)->count;
    }
    yyjson_mut_obj_add_uint(doc, status, "pending", pending);
    if (scheduler->store_error.message[0]) {
        yyjson_mut_obj_add_val(doc, status, "held_by",
                               text_to_json(doc, slice_of(scheduler->store_error.message)));
    }
    return status;
}
