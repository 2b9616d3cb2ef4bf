/* One turn's work: announces recovered shards, and gives the delivery queue what has passed a
 * barrier. */
#include "base/log.h"
#include "base/memory.h"
#include "scheduler/internal.h"
#include "scheduler/notices.h"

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
    if (scheduler_is_ready(scheduler)) {
        memory_trim(); /* A replay fills the consumer's queue, which may never be so full again. */
    }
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

int64_t scheduler_work(struct scheduler *scheduler)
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
