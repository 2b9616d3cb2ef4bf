/* Admits records as jobs, tells the consumer how far they are settled, and drains. */
#include "engine/partition_state.h"

#include "engine/back_pressure.h"
#include "engine/quarantine.h"

enum {
    PARTITION_CONFIRM_MS = 3000,

    /* A gap is committed once it has lasted this long, which is within twice this. */
    PARTITION_GAP_MS = 500,
};

static struct job *job_at(struct window_entry *entry)
{
    return entry ? CONTAINER_OF(entry, struct job, entry) : NULL;
}

static void partition_state_store(struct partition_state *state)
{
    struct position offset = window_commit_offset(&state->window);
    if (position_less(state->stored, offset)) {
        state->stored = offset;
        if (state->on_stored) {
            timer_soon(state->on_stored);
        } else {
            consumer_store(state->consumer, state->partition, offset);
        }
    }
}

static void partition_state_store_finished(struct partition_state *state)
{
    timer_stop(&state->gap);
    window_note_finished(&state->window, &state->partition->finished);
    state->partition->has_new_finished = true;
    state->stored = window_commit_offset(&state->window);
    consumer_store(state->consumer, state->partition, state->stored);
}

static void partition_state_watch_gap(struct partition_state *state)
{
    if (!timer_is_running(&state->gap) && window_has_gap(&state->window) && !state->on_stored) {
        state->gap_end = state->window.settled_end;
        timer_start(&state->gap, PARTITION_GAP_MS);
    }
}

/* Most gaps close by themselves in a moment, and need cost nothing. */
static void partition_state_on_gap(void *data)
{
    struct partition_state *state = data;
    if (position_less(window_commit_offset(&state->window), state->gap_end)) {
        partition_state_store_finished(state);
    } else {
        partition_state_watch_gap(state);
    }
}

/* ---- Jobs ---- */

struct job *partition_state_first(const struct partition_state *state)
{
    return job_at(window_first(&state->window));
}

static void partition_state_forget(struct partition_state *state, struct job *job)
{
    job_leave_lane(job, state->lanes);
    back_pressure_release(state->engine, job->entry.bytes);
    job_free(job);
}

/* Gives the last job back, for whoever has the partition next. */
static void partition_state_retract(struct partition_state *state, struct job *job)
{
    if (job->abandon) {
        job->abandon(job);
    }
    state->held_count -= job->state == JOB_HELD;
    window_retract(&state->window, &job->entry);
    partition_state_forget(state, job);
}

/* NULL unless it is at or above `offset`. */
static struct job *partition_state_last_from(const struct partition_state *state,
                                             struct position offset)
{
    struct job *job = job_at(window_last(&state->window));
    return job && !position_less(job->entry.offset, offset) ? job : NULL;
}

static void partition_state_retract_all(struct partition_state *state)
{
    for (struct job *job; (job = job_at(window_last(&state->window)));) {
        partition_state_retract(state, job);
    }
}

/* No record starts unless a commit could say which of those up to it are finished, whatever became
 * of them. Records that are ordered by partition finish in order, and need no such list. */
static bool partition_state_may_admit(const struct partition_state *state, const struct job *job)
{
    size_t count = state->window.open_count - state->held_count + 1;
    return count == 1 || state->engine->spec->ordering == ORDERING_PARTITION ||
           consumer_can_record(state->consumer, count, window_commit_offset(&state->window),
                               position_next(job->entry.offset));
}

static void partition_state_admit(struct partition_state *state)
{
    while (state->phase == PARTITION_ACTIVE && state->held_count > 0 && !state->awaits_restore) {
        struct job *job = CONTAINER_OF(state->unadmitted.next, struct job, link);
        if (!partition_state_may_admit(state, job)) {
            break;
        }
        list_remove(&job->link);
        state->held_count--;
        job->state = JOB_WAITING;
        job_enter_lane(job, state->lanes);
    }
}

bool partition_state_has_admitted(const struct partition_state *state, struct position end)
{
    if (!list_is_empty(&state->unadmitted)) {
        return !position_less(CONTAINER_OF(state->unadmitted.next, struct job, link)->entry.offset,
                              end);
    }
    return !position_less(state->window.end, end) || state->has_reached_end;
}

inline struct job *partition_state_add_job(struct partition_state *state,
                                           const struct record *record, struct position position)
{
    struct job *job = job_new(state->engine, state, record, state->is_for_retries);
    window_open(&state->window, &job->entry, position, sizeof *job + record_size(record));
    back_pressure_charge(state->engine, job->entry.bytes);
    list_append(&state->unadmitted, &job->link);
    state->held_count++;
    partition_state_admit(state);
    return job;
}

void partition_state_on_record(struct partition_state *state, const struct record *record)
{
    if (!partition_state_takes_records(state)) {
        return;
    }
    if (finished_has(&state->partition->finished, record->offset)) {
        partition_state_on_end(state, position_next(record->offset));
        return;
    }
    state->read_until_ms = record->timestamp_ms;
    partition_state_add_job(state, record, record->offset);
}

static void partition_state_begin(struct partition_state *state)
{
    partition_state_admit(state);
    engine_wake(state->engine);
    ownership_review_soon(state->ownership);
}

void partition_state_on_restored(struct partition_state *state)
{
    if (state->awaits_restore) {
        state->awaits_restore = false;
        partition_state_begin(state);
    }
}

void partition_state_commit_again(struct partition_state *state)
{
    struct partition *partition = state->partition;
    if (state->phase == PARTITION_DRAINED || !position_is_known(state->stored)) {
        return;
    }
    if (state->on_stored) {
        state->checkpointed = POSITION_NONE;
        timer_soon(state->on_stored);
    } else {
        partition->has_new_finished = true;
        consumer_store(state->consumer, partition, state->stored);
    }
}

void partition_state_on_transaction(struct partition_state *state, struct position offset)
{
    state->stored = offset;
    state->partition->has_new_finished = true;
    consumer_store(state->consumer, state->partition, offset);
    partition_state_store(state);
}

void partition_state_on_end(struct partition_state *state, struct position end_offset)
{
    if (partition_state_takes_records(state)) {
        window_skip_to(&state->window, end_offset); /* Past a closing transaction marker. */
        partition_state_store(state);
    }
}

/* For a drain: the job is left for the partition's next owner. */
static void partition_state_hold(struct partition_state *state, struct job *job)
{
    timer_stop(&job->timer);
    list_remove(&job->link);
    job->state = JOB_HELD;
    state->held_count++;
}

void partition_state_run_again(struct partition_state *state, struct job *job, int64_t delay_ms)
{
    job->state = JOB_WAITING;
    if (!partition_state_takes_records(state)) {
        partition_state_hold(state, job);
        timer_soon(&state->review);
    } else if (delay_ms >= 0) {
        timer_start(&job->timer, delay_ms);
    } else {
        job_make_runnable(job);
    }
}

static bool job_can_settle(const struct job *job)
{
    return job && job->state == JOB_DONE && (!job->is_in_lane || job->lane_item.is_front);
}

/* Settles the job if it can be, and so on with those behind it, for as long as they are this
 * partition's. Returns the first that is left. */
static struct job *partition_state_settle_own(struct partition_state *state, struct job *job)
{
    struct engine *engine = state->engine;
    while (job_can_settle(job) && job->owner == state) {
        struct job *behind = job_behind(job);
        if (notifier_wants(engine->runtime->notifier, NOTICE_COMMITTED) && !engine->is_broadcast &&
            job->exclusion < EXCLUDED_REPEAT) {
            receipts_add(&state->receipts, job->entry.offset, job_notice(job, NOTICE_COMMITTED));
        }
        window_settle(&state->window, &job->entry);
        partition_state_forget(state, job);
        job = behind;
    }
    partition_state_store(state);
    partition_state_watch_gap(state);
    if (state->is_paused) {
        back_pressure_review(state);
    }
    if (state->phase == PARTITION_DRAINING) {
        timer_soon(&state->review);
    }
    return job;
}

/* A keyspace's lane has the jobs of several partitions. */
static void partition_state_settle_lane(struct partition_state *state, struct job *job)
{
    job = partition_state_settle_own(state, job);
    while (job_can_settle(job)) {
        struct partition_state *other = job->owner;
        job = partition_state_settle_own(other, job);
        partition_state_admit(other);
    }
}

static void job_count_settled(struct job *job)
{
    if (job->state != JOB_DEAD_LETTERING) {
        job_count(job, job->state == JOB_ACKED ? DISPOSITION_ACK : DISPOSITION_RETRY);
        return;
    }
    job_count(job, job->cause == CAUSE_REJECTED ? DISPOSITION_REJECT : DISPOSITION_DEAD_LETTER);
    const struct skips *skips = &job->engine->skips;
    struct skip *skip =
        job->cause == CAUSE_SKIPPED ? skips_find(skips, &job->received.origin) : NULL;
    if (skip) {
        skip->state = SKIP_JUST_DONE;
        timer_soon(skips->on_done);
    }
}

void partition_state_settle(struct partition_state *state, struct job *job)
{
    if (job->is_uncounted) {
        job_count_settled(job);
    }
    if (job_is_tombstone(job) && job->state != JOB_RETRYING) {
        state->engine->metrics.tombstone_count++;
        series_add(state->engine->metrics.tombstones, 1);
    }
    job->state = JOB_DONE;
    partition_state_settle_lane(state, job);
    if (state->held_count > 0) {
        partition_state_admit(state);
        engine_wake(state->engine);
    }
}

void partition_state_on_reset(struct partition_state *state, struct position lost_offset,
                              struct position offset)
{
    if (!partition_state_takes_records(state)) {
        return;
    }
    bool went_back = position_less(offset, lost_offset);
    state->engine->metrics.reset_count++;
    series_add(state->engine->metrics.resets, 1);
    LOG(LOG_ERROR,
        went_back
            ? "offset reset: the log no longer reaches the group's position, and is read again"
            : "offset reset: records were deleted before the group had read them",
        log_text("group", state->engine->group), log_text("topic", state->partition->topic),
        log_integer("partition", state->partition->index), LOG_POSITION("from", lost_offset),
        LOG_POSITION("to", offset));
    if (went_back) {
        /* From `offset` up, other records are coming. Those below it will not be read again, so
         * their jobs go on, and hold the commit. */
        for (struct job *job; (job = partition_state_last_from(state, offset));) {
            struct job *behind = job_behind(job); /* Another partition's, if there is one. */
            partition_state_retract(state, job);
            if (job_can_settle(behind)) {
                partition_state_settle_lane(behind->owner, behind);
            }
        }
        receipts_drop_from(&state->receipts, offset);
        window_rewind(&state->window, offset);
        finished_cut(&state->partition->finished, offset);
        state->gap_end = position_min(state->gap_end, offset);
        state->stored = POSITION_NONE;
        partition_state_store(state);
    }
}

void partition_state_reorder(struct partition_state *state)
{
    LIST_EACH (link, &state->window.open) {
        job_leave_lane(job_at(CONTAINER_OF(link, struct window_entry, link)), state->lanes);
    }
    LIST_EACH (link, &state->window.open) {
        struct job *job = job_at(CONTAINER_OF(link, struct window_entry, link));
        if (job->state == JOB_WAITING || job->state == JOB_RUNNING) {
            list_remove(&job->link);
            job_enter_lane(job, state->lanes);
        } else if (job->state > JOB_RUNNING) {
            job_enter_lane(job, state->lanes);
            job_make_way(job, state->lanes);
        }
    }
    /* Backwards, since settling a job may free those behind it. */
    for (struct list *link = state->window.open.prev; link != &state->window.open;) {
        struct job *job = job_at(CONTAINER_OF(link, struct window_entry, link));
        link = link->prev;
        if (job->state == JOB_DONE) {
            partition_state_settle_lane(state, job);
        }
    }
    partition_state_admit(state);
}

/* ---- Draining ---- */

static void partition_state_set_deadline(struct partition_state *state, int64_t wait_ms)
{
    int64_t left_ms = state->release_by_ms - loop_now_ms(state->deadline.loop);
    timer_start(&state->deadline, wait_ms < left_ms ? wait_ms : left_ms);
}

static void partition_state_finish_drain(struct partition_state *state)
{
    state->phase = PARTITION_DRAINED;
    timer_stop(&state->deadline);
    if (state->on_drained) {
        timer_soon(state->on_drained);
    } else {
        ownership_drained(state->ownership, state->partition);
    }
}

static bool partition_state_is_confirmed(const struct partition_state *state)
{
    const struct partition *partition = state->partition;
    return (position_equal(state->stored, partition->committed) && !partition->has_new_finished) ||
           partition->is_obsolete;
}

/* A commit made while leaving can fail unseen, so the last one is awaited as a member. */
static void partition_state_await_commit(struct partition_state *state)
{
    state->phase = PARTITION_CONFIRMING;
    if (partition_state_is_confirmed(state) || state->consumer->is_broken ||
        transport_outage(state->engine->source->transport)) {
        partition_state_finish_drain(state);
    } else {
        partition_state_set_deadline(state, PARTITION_CONFIRM_MS);
    }
}

static void partition_state_hold_waiting(struct partition_state *state)
{
    LIST_EACH (link, &state->window.open) {
        struct job *job = job_at(CONTAINER_OF(link, struct window_entry, link));
        if (job->state == JOB_WAITING) {
            partition_state_hold(state, job);
        }
    }
}

/* Commits what is settled, and gives the other jobs back. */
static void partition_state_commit_last(struct partition_state *state)
{
    if (window_has_gap(&state->window) && !state->on_stored) {
        partition_state_store_finished(state);
    }
    timer_stop(&state->gap);
    partition_state_retract_all(state);
    partition_state_await_commit(state);
}

static void partition_state_continue_drain(void *data)
{
    struct partition_state *state = data;
    if (state->phase == PARTITION_DRAINING && state->held_count == state->window.open_count) {
        partition_state_commit_last(state);
    }
}

static void partition_state_log_wait(struct engine *engine)
{
    if (!engine->has_logged_wait) {
        engine->has_logged_wait = true;
        LOG(LOG_INFO, "the drain waits for a commit; the group may be rebalancing",
            log_text("group", engine->group));
    }
}

static void partition_state_on_deadline(void *data)
{
    struct partition_state *state = data;
    if (state->phase == PARTITION_CONFIRMING) {
        /* Nothing can be committed while the group waits for another member to drain, which may
         * take as long as we were given. A revoked partition is itself what the group waits for. */
        int64_t now_ms = loop_now_ms(state->deadline.loop);
        if (!state->partition->is_revoked && now_ms < state->drain_by_ms &&
            now_ms < state->release_by_ms) {
            partition_state_log_wait(state->engine);
            partition_state_await_commit(state);
        } else {
            partition_state_finish_drain(state);
        }
        return;
    }
    LOG(LOG_WARN, "the drain ran out of time; unfinished events will be delivered again",
        log_text("group", state->engine->group), log_text("topic", state->partition->topic),
        log_integer("partition", state->partition->index),
        log_integer("events", (int64_t)(state->window.open_count - state->held_count)));
    partition_state_commit_last(state);
}

void partition_state_drain(struct partition_state *state, int64_t patience_ms)
{
    int64_t now_ms = loop_now_ms(state->deadline.loop);
    if (state->phase == PARTITION_DRAINED || now_ms + patience_ms >= state->release_by_ms) {
        return;
    }
    state->release_by_ms = now_ms + patience_ms;
    if (partition_state_takes_records(state)) {
        state->phase = PARTITION_DRAINING;
        back_pressure_pause(state);
        partition_state_hold_waiting(state);
        timer_start(&state->deadline, state->engine->runtime->settings->drain_timeout_ms);
        state->drain_by_ms = state->deadline.due_ms;
    }
    /* Part of the time is kept for the commit. */
    int64_t due_ms = state->deadline.due_ms - now_ms;
    partition_state_set_deadline(state,
                                 due_ms < patience_ms * 7 / 8 ? due_ms : patience_ms * 7 / 8);
    partition_state_continue_drain(state);
}

void partition_state_on_committed(struct partition_state *state)
{
    struct engine *engine = state->engine;
    engine->has_logged_wait = false;
    if (state->partition->waiting_count == 0 && !state->awaits_restore) { /* Or one may yet run. */
        quarantine_on_committed(engine, state->partition);
    }
    /* The next owner passes over what the last commit lists, and so sends no notice of it. */
    bool is_last = state->phase == PARTITION_CONFIRMING && partition_state_is_confirmed(state);
    receipts_confirm(&state->receipts, state->partition->committed,
                     is_last || state->on_stored ? &state->partition->finished
                                                 : &(struct finished){0},
                     engine->runtime->notifier);
    back_pressure_review(state);
    if (is_last) {
        partition_state_finish_drain(state);
    } else if (state->phase == PARTITION_INITIAL_COMMIT) {
        state->phase = PARTITION_ACTIVE;
        partition_state_begin(state);
    }
}

/* ---- Beginning and end ---- */

void partition_state_init(struct partition_state *state, struct engine *engine,
                          const struct partition_setup *setup)
{
    struct partition *partition = setup->partition;
    *state = (struct partition_state){
        .engine = engine,
        .consumer = setup->consumer,
        .ownership = setup->ownership,
        .partition = partition,
        .is_for_retries = setup->is_for_retries,
        .keyspace = setup->keyspace,
        .lanes = setup->lanes ? setup->lanes : &state->own_lanes,
        .awaits_restore = setup->awaits_restore,
        .on_drained = setup->on_drained,
        .on_stored = setup->on_stored,
        .checkpointed = POSITION_NONE,
        .phase = position_equal(partition->start, partition->committed) ? PARTITION_ACTIVE
                                                                        : PARTITION_INITIAL_COMMIT,
        .release_by_ms = INT64_MAX,
        .stored = partition->committed,
    };
    timer_init(&state->review, engine->runtime->loop, partition_state_continue_drain, state);
    timer_init(&state->gap, engine->runtime->loop, partition_state_on_gap, state);
    timer_init(&state->deadline, engine->runtime->loop, partition_state_on_deadline, state);
    list_init(&state->unadmitted);
    list_init(&state->receipts.list);
    window_init(&state->window);
    window_skip_to(&state->window, partition->start);
    if (setup->is_for_retries) { /* The commit is how later options find this topic. */
        window_skip_to(&state->window, POSITION_FIRST);
    }
    partition_state_store(state);
    list_append(&engine->partitions, &state->link);
    back_pressure_set_partition_count(engine, engine->partition_count + 1);
}

void partition_state_free(struct partition_state *state)
{
    partition_state_retract_all(state);
    receipts_drop_from(&state->receipts, POSITION_NONE);
    watchdog_page_forget_names();
    lanes_free(&state->own_lanes);
    timer_stop(&state->gap);
    timer_stop(&state->review);
    timer_stop(&state->deadline);
    list_remove(&state->link);
    back_pressure_set_partition_count(state->engine, state->engine->partition_count - 1);
}
