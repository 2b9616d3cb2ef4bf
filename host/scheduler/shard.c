/* The life of a shard: it is assigned, is fed its partition's records, drains, and is let go. */
#include "base/log.h"
#include "base/memory.h"
#include "scheduler/internal.h"

/* ---- Taking and leaving partitions ---- */

static void shard_new(struct scheduler *scheduler, struct partition *partition)
{
    const struct settings *settings = scheduler->runtime->settings;
    struct error err;
    struct schedule_table *table =
        schedule_table_new(settings->state_dir, settings->schedules_topic, partition->index, &err);
    if (table == NULL) {
        partition->data = NULL;
        scheduler_lose_store(scheduler, &err);
        timer_soon(&scheduler->wake);
        return;
    }
    struct shard *shard = memory_alloc(sizeof *shard);
    *shard = (struct shard){.partition = partition,
                            .table = table,
                            .first_offset = POSITION_LAST,
                            .leave_by_ms = NEVER};
    barrier_init(&shard->barrier);
    if (consumer_must_trim(scheduler->ownership.consumer)) {
        shard->ages = memory_zeroed(1, sizeof *shard->ages);
        shard->refusal_count = delivery_queue_refusal_count(scheduler->deliveries);
    }
    delivery_queue_attach(scheduler->deliveries, table, &shard->barrier);
    partition->data = shard;
    scheduler->owes_trim = true;
    memory_prepare_trim();
    LOG(LOG_DEBUG, "replaying a schedules partition", log_integer("partition", partition->index));

    struct list *position = scheduler->shards.next;
    while (position != &scheduler->shards &&
           shard_of(position)->partition->index < partition->index) {
        position = position->next;
    }
    list_append(position, &shard->link);
}

static void shard_free(struct scheduler *scheduler, struct shard *shard)
{
    size_t unfinished = delivery_queue_abandon(scheduler->deliveries, shard->table);
    if (unfinished > 0) {
        LOG(LOG_WARN, "left a schedules partition with deliveries unfinished; they may be repeated",
            log_integer("partition", shard->partition->index),
            log_integer("deliveries", (int64_t)unfinished));
    }
    shard->partition->data = NULL;
    schedule_table_free(shard->table);
    list_remove(&shard->link);
    free(shard->ages);
    free(shard);
}

void shard_on_drain(struct ownership *ownership, struct partition *partition, int64_t patience_ms)
{
    struct scheduler *scheduler = scheduler_of(ownership);
    struct shard *shard = partition->data;
    if (shard == NULL) {
        ownership_drained(ownership, partition);
        return;
    }
    /* A tombstone for a version in a replaced topic could end a schedule in the new one. */
    patience_ms = partition->is_obsolete ? 0 : patience_ms;
    patience_ms -= patience_ms / 10; /* Timers run late. */
    patience_ms = lesser(patience_ms, scheduler->runtime->settings->drain_timeout_ms);
    shard->leave_by_ms =
        lesser(shard->leave_by_ms, loop_now_ms(scheduler->runtime->loop) + patience_ms);
    delivery_queue_detach(scheduler->deliveries, shard->table);
    timer_soon(&scheduler->wake);
}

int64_t scheduler_drain(struct scheduler *scheduler)
{
    int64_t now_ms = loop_now_ms(scheduler->runtime->loop);
    int64_t wait_ms = NEVER;
    LIST_EACH (link, &scheduler->shards) {
        struct shard *shard = shard_of(link);
        if (!shard_is_leaving(shard)) {
            continue;
        }
        bool busy = delivery_queue_is_busy_with(scheduler->deliveries, shard->table) ||
                    (shard->ready && schedule_table_has_housekeeping(shard->table));
        if (busy && now_ms < shard->leave_by_ms) {
            wait_ms = lesser(wait_ms, shard->leave_by_ms - now_ms);
        } else {
            ownership_drained(&scheduler->ownership, shard->partition);
            shard_free(scheduler, shard);
        }
    }
    return wait_ms;
}

/* ---- Trimming ---- */

/* Returns true if the turn ended before the last. */
static bool shard_copy_forward(struct scheduler *scheduler, struct shard *shard)
{
    struct cleaner *cleaner = &shard->cleaner;
    while (delivery_queue_can_spare(scheduler->deliveries)) {
        struct record put;
        if (!schedule_table_next_pending(shard->table, cleaner->copy_from, &put) ||
            !position_less(put.offset, cleaner->cut)) {
            cleaner->phase = CLEANER_SETTLING;
            return false;
        }
        if (put.key.data == NULL) { /* No copy can stand for it, and it is about to be parked. */
            cleaner->phase = CLEANER_IDLE;
            return false;
        }
        cleaner->copy_from = position_next(put.offset);
        delivery_queue_copy(scheduler->deliveries, shard->table, &put, shard->barrier.position);
        if (loop_turn_is_over(scheduler->runtime->loop)) {
            return true;
        }
    }
    return false;
}

bool shard_clean(struct scheduler *scheduler, struct shard *shard, int64_t clock_ms)
{
    struct cleaner *cleaner = &shard->cleaner;
    if (shard->ages == NULL || schedule_table_failure(shard->table) ||
        shard->refusal_count != delivery_queue_refusal_count(scheduler->deliveries)) {
        cleaner->phase = CLEANER_IDLE;
        return false;
    }
    if (cleaner->phase == CLEANER_IDLE) {
        struct position cut =
            log_ages_take_cut(shard->ages, schedule_table_index(shard->table)->count, clock_ms);
        if (!position_is_known(cut)) {
            return false;
        }
        *cleaner = (struct cleaner){.phase = CLEANER_COPYING, .cut = cut};
    }
    if (cleaner->phase == CLEANER_COPYING && cleaner_may_copy(cleaner, &shard->barrier, clock_ms) &&
        shard_copy_forward(scheduler, shard)) {
        return true;
    }
    struct corrections corrections = {
        .count = schedule_table_correction_count(shard->table),
        .are_landed = cleaner->phase > CLEANER_COPYING &&
                      !schedule_table_has_housekeeping(shard->table) &&
                      !delivery_queue_is_correcting(scheduler->deliveries, shard->table),
    };
    if (cleaner_confirm(cleaner, corrections, &shard->barrier, clock_ms) &&
        schedule_table_failure(shard->table) == NULL) {
        LOG(LOG_DEBUG, "schedules partition trimmed",
            log_integer("partition", shard->partition->index),
            LOG_POSITION("offset", cleaner->cut));
        consumer_trim(scheduler->ownership.consumer, shard->partition, cleaner->cut);
    }
    return false;
}

/* ---- The consumer ---- */

void shards_on_assign(struct ownership *ownership, struct partition **partitions, size_t count)
{
    struct scheduler *scheduler = scheduler_of(ownership);
    scheduler->is_rebalancing = false;
    for (size_t i = 0; i < count; i++) {
        partitions[i]->data = NULL;
        if (!ownership->is_stopping) {
            shard_new(scheduler, partitions[i]);
        }
    }
    timer_soon(&scheduler->wake);
}

/* Versions are offsets, so nothing that is held means anything once the reader has gone back.
 * Returns the shard that takes its place, or NULL. */
static struct shard *shard_replace(struct scheduler *scheduler, struct shard *shard,
                                   struct position offset)
{
    struct partition *partition = shard->partition;
    bool skips_records = position_less(shard->first_offset, offset);
    shard_free(scheduler, shard);
    if (skips_records) {
        /* The schedules below the cut still stand. Only a new assignment reads them again. */
        struct error err;
        error_set(&err, ERROR_FAILED, "partition %d of %s was cut back to offset %s",
                  partition->index, partition->topic, POSITION_TEXT(offset));
        scheduler_fail(scheduler, &err);
        return NULL;
    }
    LOG(LOG_ERROR, "a schedules partition went back to an earlier offset; starting it afresh",
        log_integer("partition", partition->index), LOG_POSITION("offset", offset));
    shard_new(scheduler, partition);
    return partition->data;
}

static void scheduler_on_record(void *data, struct partition *partition,
                                const struct record *record)
{
    struct scheduler *scheduler = scheduler_of(data);
    struct shard *shard = partition->data;
    if (shard && position_less(record->offset, shard->barrier.position) &&
        !shard_is_leaving(shard)) {
        shard = shard_replace(scheduler, shard, record->offset);
    }
    if (shard == NULL || position_less(record->offset, shard->barrier.position)) {
        return;
    }
    shard->first_offset = position_min(shard->first_offset, record->offset);
    schedule_table_read(shard->table, record,
                        !position_less(record->offset, shard->barrier.recovery_end),
                        loop_now_ms(scheduler->runtime->loop));
    barrier_on_read(&shard->barrier, position_next(record->offset));
    if (shard->ages) {
        log_ages_read(shard->ages, record->offset, record->timestamp_ms,
                      loop_wall_ms(scheduler->runtime->loop));
    }
    timer_soon(&scheduler->wake);
}

static void scheduler_on_end(void *data, struct partition *partition, struct position end_offset)
{
    struct scheduler *scheduler = scheduler_of(data);
    struct shard *shard = partition->data;
    if (shard) {
        barrier_on_read(&shard->barrier, end_offset);
        timer_soon(&scheduler->wake);
    }
}

static void scheduler_on_replaced(void *data, const char *topic, const struct topic_id *old_id,
                                  const struct topic_id *new_id)
{
    (void)data;
    LOG(LOG_WARN, "the scheduler forgets the old schedules topic, and replays the new one",
        log_text("topic", topic), log_text("old_id", old_id->text),
        log_text("new_id", new_id->text));
}

const struct consumer_callbacks scheduler_consumer_callbacks = {
    .on_record = scheduler_on_record,
    .on_end = scheduler_on_end,
    .on_replaced = scheduler_on_replaced,
};
