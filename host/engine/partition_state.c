/* Admits records as jobs, tells the consumer how far they are settled, and drains. */
#include "engine/partition_state.h"

#include "engine/quarantine.h"

enum {
    WINDOW_OPEN_COUNT_MAX = 10000,
    WINDOW_SPAN_MAX = 100000,
    WINDOW_RECEIPTS_MAX = 2 * WINDOW_SPAN_MAX, /* Reached only while commits are failing. */

    /* An engine's partitions share its budget, within these bounds for each. */
    WINDOW_BYTES_SHARED = 256 * 1024 * 1024,
    WINDOW_BYTES_MIN = 1024 * 1024,
    WINDOW_BYTES_MAX = 16 * 1024 * 1024,

    /* A window holds this many batches, so that one can fill while another runs, and a pause ends
     * before they have run out. */
    WINDOW_BATCHES = 4,

    PARTITION_CONFIRM_MS = 3000,
};

static struct job *job_at(struct window_entry *entry)
{
    return entry ? CONTAINER_OF(entry, struct job, entry) : NULL;
}

static struct window_limits partition_state_share(const struct partition_state *state)
{
    size_t bytes = WINDOW_BYTES_MAX;
    if (state->engine->partition_count > WINDOW_BYTES_SHARED / WINDOW_BYTES_MAX) {
        bytes = WINDOW_BYTES_SHARED / state->engine->partition_count;
    }
    return (struct window_limits){WINDOW_OPEN_COUNT_MAX,
                                  bytes < WINDOW_BYTES_MIN ? WINDOW_BYTES_MIN : bytes,
                                  WINDOW_SPAN_MAX};
}

static size_t larger(size_t a, size_t b)
{
    return a > b ? a : b;
}

/* For batches, a partition may go beyond its share of bytes while the others leave theirs unused.
 */
static struct window_limits partition_state_limits(const struct partition_state *state)
{
    const struct engine *engine = state->engine;
    const struct batch_spec *batch = &engine->spec->batch;
    struct window_limits limits = partition_state_share(state);
    if (batch->size > 0) {
        size_t bytes = WINDOW_BATCHES * (batch->max_bytes + batch->size * sizeof(struct job));
        limits.open_count = larger(limits.open_count, WINDOW_BATCHES * batch->size);
        limits.span = larger(limits.span, WINDOW_BATCHES * batch->size);
        if (engine->job_bytes < larger(WINDOW_BYTES_SHARED, bytes)) {
            limits.open_bytes = larger(limits.open_bytes, bytes);
        }
    }
    return limits;
}

static bool partition_state_takes_records(const struct partition_state *state)
{
    return state->phase <= PARTITION_ACTIVE;
}

static void partition_state_set_paused(struct partition_state *state, bool paused)
{
    state->is_paused = paused;
    consumer_pause(state->ownership->consumer, state->partition, paused);
}

void partition_state_check_pressure(struct partition_state *state)
{
    if (!partition_state_takes_records(state)) {
        return;
    }
    struct window_limits limits = partition_state_limits(state);
    bool has_receipts_to_spare = state->receipts.count < WINDOW_RECEIPTS_MAX;
    if (state->is_paused ? has_receipts_to_spare && window_has_room(&state->window, limits)
                         : !has_receipts_to_spare || window_is_full(&state->window, limits)) {
        partition_state_set_paused(state, !state->is_paused);
    }
}

static void partition_state_store(struct partition_state *state)
{
    struct position offset = window_commit_offset(&state->window);
    if (position_less(state->stored, offset)) {
        state->stored = offset;
        consumer_store(state->ownership->consumer, state->partition, offset);
    }
}

/* ---- Jobs ---- */

struct job *partition_state_first(const struct partition_state *state)
{
    return job_at(window_first(&state->window));
}

static void partition_state_forget(struct partition_state *state, struct job *job)
{
    job_leave_lane(job, &state->lanes);
    state->engine->job_bytes -= job->entry.bytes;
    job_free(job);
}

/* Gives the last job back, for whoever has the partition next. */
static void partition_state_retract(struct partition_state *state, struct job *job)
{
    if (job->abandon) {
        job->abandon(job);
    }
    window_retract(&state->window, &job->entry);
    partition_state_forget(state, job);
}

static void partition_state_retract_from(struct partition_state *state, struct position offset)
{
    struct job *job = job_at(window_last(&state->window));
    while (job && !position_less(job->entry.offset, offset)) {
        partition_state_retract(state, job);
        job = job_at(window_last(&state->window));
    }
}

static void partition_state_admit(struct partition_state *state)
{
    while (state->phase == PARTITION_ACTIVE && !list_is_empty(&state->held)) {
        job_enter_lane(CONTAINER_OF(list_shift(&state->held), struct job, link), &state->lanes);
    }
}

void partition_state_on_record(struct partition_state *state, const struct record *record)
{
    if (!partition_state_takes_records(state)) {
        return;
    }
    struct job *job = job_new(state->engine, state, record, state->is_for_retries);
    window_open(&state->window, &job->entry, record->offset, sizeof *job + record_size(record));
    state->engine->job_bytes += job->entry.bytes;
    list_append(&state->held, &job->link);
    partition_state_admit(state);
}

void partition_state_reorder(struct partition_state *state)
{
    struct job *first_held =
        list_is_empty(&state->held) ? NULL : CONTAINER_OF(state->held.next, struct job, link);
    LIST_EACH (link, &state->window.open) {
        job_leave_lane(job_at(CONTAINER_OF(link, struct window_entry, link)), &state->lanes);
    }
    LIST_EACH (link, &state->window.open) {
        struct job *job = job_at(CONTAINER_OF(link, struct window_entry, link));
        if (job == first_held) {
            break;
        }
        if (job->state <= JOB_RUNNING) {
            list_remove(&job->link);
            job_enter_lane(job, &state->lanes);
        }
    }
}

void partition_state_on_end(struct partition_state *state, struct position end_offset)
{
    if (partition_state_takes_records(state)) {
        window_skip_to(&state->window, end_offset); /* Past a closing transaction marker. */
        partition_state_store(state);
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
        partition_state_retract_from(state, offset);
        receipts_drop_from(&state->receipts, offset);
        window_rewind(&state->window, offset);
        state->stored = POSITION_NONE;
        partition_state_store(state);
    }
}

static void partition_state_review_soon(struct partition_state *state)
{
    if (state->phase == PARTITION_DRAINING) {
        timer_soon(&state->review);
    }
}

void partition_state_give_back(struct partition_state *state, struct job *job)
{
    partition_state_review_soon(state);
    job_make_runnable(job);
}

void partition_state_back_off(struct partition_state *state, struct job *job, int64_t delay_ms)
{
    partition_state_review_soon(state);
    timer_start(&job->timer, delay_ms);
}

void partition_state_settle(struct partition_state *state, struct job *job)
{
    struct engine *engine = state->engine;
    if (notifier_wants(engine->runtime->notifier, NOTICE_COMMITTED) && !engine->is_broadcast) {
        receipts_add(&state->receipts, job->entry.offset, job_notice(job, NOTICE_COMMITTED));
    }
    if (job_is_tombstone(job) && job->state != JOB_RETRYING) {
        engine->metrics.tombstone_count++;
        series_add(engine->metrics.tombstones, 1);
    }
    window_settle(&state->window, &job->entry);
    partition_state_forget(state, job);
    partition_state_store(state);
    if (state->is_paused) {
        partition_state_check_pressure(state);
        partition_state_review_soon(state);
    }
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
    ownership_drained(state->ownership, state->partition);
}

static bool partition_state_is_confirmed(const struct partition_state *state)
{
    return position_equal(state->stored, state->partition->committed) ||
           state->partition->is_obsolete;
}

/* A commit made while leaving can fail unseen, so the last one is awaited as a member. */
static void partition_state_await_commit(struct partition_state *state)
{
    state->phase = PARTITION_CONFIRMING;
    if (partition_state_is_confirmed(state) || state->ownership->consumer->is_broken ||
        transport_outage(state->engine->source->transport)) {
        partition_state_finish_drain(state);
    } else {
        partition_state_set_deadline(state, PARTITION_CONFIRM_MS);
    }
}

/* Gives back the jobs above the highest that has been started. Those below it must run, or the
 * commit could not pass them, and what is above them would be repeated. */
static void partition_state_continue_drain(void *data)
{
    struct partition_state *state = data;
    if (state->phase != PARTITION_DRAINING) {
        return;
    }
    struct job *job = job_at(window_last(&state->window));
    while (job && job->state == JOB_WAITING &&
           !position_less(job->entry.offset, state->window.settled_end)) {
        partition_state_retract(state, job);
        job = job_at(window_last(&state->window));
    }
    if (job == NULL) {
        partition_state_await_commit(state);
    }
}

static void partition_state_on_deadline(void *data)
{
    struct partition_state *state = data;
    if (state->phase == PARTITION_CONFIRMING) {
        /* Nothing can be committed while the group waits for another member to drain, which may
         * take as long as we were given. A revoked partition is itself what the group waits for. */
        if (!state->partition->is_revoked &&
            loop_now_ms(state->deadline.loop) < state->drain_by_ms) {
            partition_state_await_commit(state);
        } else {
            partition_state_finish_drain(state);
        }
        return;
    }
    LOG(LOG_WARN, "the drain ran out of time; unfinished events will be delivered again",
        log_text("group", state->engine->group), log_text("topic", state->partition->topic),
        log_integer("partition", state->partition->index),
        log_integer("events", (int64_t)state->window.open_count));
    partition_state_retract_from(state, POSITION_NONE);
    partition_state_await_commit(state);
}

void partition_state_drain(struct partition_state *state, int64_t patience_ms)
{
    int64_t now_ms = loop_now_ms(state->deadline.loop);
    if (now_ms + patience_ms >= state->release_by_ms) {
        return;
    }
    state->release_by_ms = now_ms + patience_ms;
    if (partition_state_takes_records(state)) {
        state->phase = PARTITION_DRAINING;
        partition_state_set_paused(state, true);
        timer_start(&state->deadline, state->engine->runtime->settings->drain_timeout_ms);
        state->drain_by_ms = state->deadline.due_ms;
    }
    /* Part of the time is kept for the commit. */
    int64_t due_ms = state->deadline.due_ms - now_ms;
    partition_state_set_deadline(state,
                                 due_ms < patience_ms * 7 / 8 ? due_ms : patience_ms * 7 / 8);
    engine_wake(state->engine); /* What must still run waits for no batch. */
    partition_state_continue_drain(state);
}

void partition_state_on_committed(struct partition_state *state)
{
    struct engine *engine = state->engine;
    quarantine_on_committed(engine, state->partition);
    receipts_confirm(&state->receipts, state->partition->committed, engine->runtime->notifier);
    partition_state_check_pressure(state);
    if (state->phase == PARTITION_CONFIRMING && partition_state_is_confirmed(state)) {
        partition_state_finish_drain(state);
    } else if (state->phase == PARTITION_INITIAL_COMMIT) {
        state->phase = PARTITION_ACTIVE;
        partition_state_admit(state);
        engine_wake(engine);
        ownership_review_soon(state->ownership);
    }
}

/* ---- Beginning and end ---- */

void partition_state_init(struct partition_state *state, struct engine *engine,
                          struct ownership *ownership, struct partition *partition,
                          bool is_for_retries)
{
    *state = (struct partition_state){
        .engine = engine,
        .ownership = ownership,
        .partition = partition,
        .is_for_retries = is_for_retries,
        .phase = position_equal(partition->start, partition->committed) ? PARTITION_ACTIVE
                                                                        : PARTITION_INITIAL_COMMIT,
        .release_by_ms = INT64_MAX,
        .stored = partition->committed,
    };
    timer_init(&state->review, engine->runtime->loop, partition_state_continue_drain, state);
    timer_init(&state->deadline, engine->runtime->loop, partition_state_on_deadline, state);
    list_init(&state->held);
    list_init(&state->receipts.list);
    window_init(&state->window);
    window_skip_to(&state->window, partition->start);
    if (is_for_retries) { /* The commit is how later options find this topic. */
        window_skip_to(&state->window, POSITION_FIRST);
    }
    partition_state_store(state);
    engine->partition_count++;
}

void partition_state_free(struct partition_state *state)
{
    partition_state_retract_from(state, POSITION_NONE);
    receipts_drop_from(&state->receipts, POSITION_NONE);
    watchdog_page_forget_names();
    lanes_free(&state->lanes);
    timer_stop(&state->review);
    timer_stop(&state->deadline);
    state->engine->partition_count--;
}
