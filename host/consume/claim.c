/* One partition while we own it: its lanes, its commit window, and how it is drained. */
#include "base/memory.h"
#include "consume/internal.h"
#include "consume/quarantine.h"

enum {
    CLAIM_OPEN_COUNT_MAX = 10000,
    CLAIM_SPAN_MAX = 100000,
    CLAIM_RECEIPTS_MAX = 2 * CLAIM_SPAN_MAX, /* Reached only while commits are failing. */

    /* A subscription's partitions share its budget, within these bounds for each. */
    CLAIM_BYTES_SHARED = 256 * 1024 * 1024,
    CLAIM_BYTES_MIN = 1024 * 1024,
    CLAIM_BYTES_MAX = 16 * 1024 * 1024,

    /* A window holds this many batches, so that one can fill while another runs, and a pause ends
     * before they have run out. */
    CLAIM_BATCHES = 4,

    CLAIM_CONFIRM_MS = 3000,
};

static struct job *job_at(struct window_entry *entry)
{
    return entry ? CONTAINER_OF(entry, struct job, entry) : NULL;
}

static struct window_limits claim_share(const struct claim *claim)
{
    size_t bytes = CLAIM_BYTES_MAX;
    if (claim->subscription->claim_count > CLAIM_BYTES_SHARED / CLAIM_BYTES_MAX) {
        bytes = CLAIM_BYTES_SHARED / claim->subscription->claim_count;
    }
    return (struct window_limits){
        CLAIM_OPEN_COUNT_MAX, bytes < CLAIM_BYTES_MIN ? CLAIM_BYTES_MIN : bytes, CLAIM_SPAN_MAX};
}

static size_t larger(size_t a, size_t b)
{
    return a > b ? a : b;
}

/* For batches, a partition may go beyond its share of bytes while the others leave theirs unused.
 */
static struct window_limits claim_limits(const struct claim *claim)
{
    const struct subscription *subscription = claim->subscription;
    const struct batch_spec *batch = &subscription->spec.batch;
    struct window_limits limits = claim_share(claim);
    if (batch->size > 0) {
        size_t bytes = CLAIM_BATCHES * (batch->max_bytes + batch->size * sizeof(struct job));
        limits.open_count = larger(limits.open_count, CLAIM_BATCHES * batch->size);
        limits.span = larger(limits.span, CLAIM_BATCHES * batch->size);
        if (subscription->job_bytes < larger(CLAIM_BYTES_SHARED, bytes)) {
            limits.open_bytes = larger(limits.open_bytes, bytes);
        }
    }
    return limits;
}

static bool claim_takes_records(const struct claim *claim)
{
    return claim->state <= CLAIM_ACTIVE;
}

static void claim_set_paused(struct claim *claim, bool paused)
{
    claim->is_paused = paused;
    consumer_pause(claim->feed->consumer, claim->partition, paused);
}

void claim_check_pressure(struct claim *claim)
{
    if (!claim_takes_records(claim)) {
        return;
    }
    struct window_limits limits = claim_limits(claim);
    bool has_receipts_to_spare = claim->receipt_count < CLAIM_RECEIPTS_MAX;
    if (claim->is_paused ? has_receipts_to_spare && window_has_room(&claim->window, limits)
                         : !has_receipts_to_spare || window_is_full(&claim->window, limits)) {
        claim_set_paused(claim, !claim->is_paused);
    }
}

static void claim_store(struct claim *claim)
{
    int64_t offset = window_commit_offset(&claim->window);
    if (offset > claim->stored) {
        claim->stored = offset;
        consumer_store(claim->feed->consumer, claim->partition, offset);
    }
}

/* ---- Jobs ---- */

void claim_make_runnable(struct claim *claim, struct job *job)
{
    /* After a change of ordering, a job may be running or backing off anywhere in its lane. */
    if (job->state != JOB_WAITING || timer_is_running(&job->timer) ||
        (job->is_in_lane && !job->lane_item.is_front)) {
        return;
    }
    list_append(claim->state == CLAIM_ANCHORING ? &claim->anchored : &claim->subscription->runnable,
                &job->link);
}

void claim_leave_lane(struct claim *claim, struct job *job)
{
    if (!job->is_in_lane) {
        return;
    }
    job->is_in_lane = false;
    struct lane_item *next = lanes_remove(&claim->lanes, &job->lane_item);
    if (next) {
        claim_make_runnable(claim, CONTAINER_OF(next, struct job, lane_item));
        timer_soon(&claim->subscription->pump);
    }
}

/* Gives the last job back, for whoever has the partition next. */
static void claim_retract(struct claim *claim, struct job *job)
{
    window_retract(&claim->window, &job->entry);
    claim_leave_lane(claim, job);
    job_free(job);
}

static void claim_retract_from(struct claim *claim, int64_t offset)
{
    struct job *job = job_at(window_last(&claim->window));
    while (job && job->entry.offset >= offset) {
        claim_retract(claim, job);
        job = job_at(window_last(&claim->window));
    }
}

static void claim_enter_lane(struct claim *claim, struct job *job)
{
    enum ordering ordering = claim->subscription->spec.ordering;
    job->is_in_lane = ordering != ORDERING_NONE;
    struct slice key = ordering == ORDERING_KEY ? job->attempt.record.key : SLICE_NULL;
    if (!job->is_in_lane || lanes_push(&claim->lanes, &job->lane_item, key)) {
        claim_make_runnable(claim, job);
    }
}

void claim_on_record(struct claim *claim, const struct record *record)
{
    if (!claim_takes_records(claim)) {
        return;
    }
    struct job *job = job_new(claim, record);
    window_open(&claim->window, &job->entry, record->offset, sizeof *job + record_size(record));
    claim->subscription->job_bytes += job->entry.bytes;
    claim_enter_lane(claim, job);
}

void claim_reorder(struct claim *claim)
{
    LIST_EACH (link, &claim->window.open) {
        claim_leave_lane(claim, job_at(CONTAINER_OF(link, struct window_entry, link)));
    }
    LIST_EACH (link, &claim->window.open) {
        struct job *job = job_at(CONTAINER_OF(link, struct window_entry, link));
        list_remove(&job->link);
        if (job->state == JOB_WAITING || job->state == JOB_RUNNING) {
            claim_enter_lane(claim, job);
        }
    }
}

void claim_on_end(struct claim *claim, int64_t end_offset)
{
    if (claim_takes_records(claim)) {
        window_skip_to(&claim->window, end_offset); /* Past a closing transaction marker. */
        claim_store(claim);
    }
}

void claim_on_reset(struct claim *claim, int64_t lost_offset, int64_t offset)
{
    if (!claim_takes_records(claim)) {
        return;
    }
    bool went_back = offset < lost_offset;
    claim->subscription->resets++;
    series_add(claim->subscription->tally.resets, 1);
    LOG(LOG_ERROR,
        went_back
            ? "offset reset: the log no longer reaches the group's position, and is read again"
            : "offset reset: records were deleted before the group had read them",
        log_text("group", claim->subscription->spec.group),
        log_text("topic", claim->partition->topic),
        log_integer("partition", claim->partition->index), log_integer("from", lost_offset),
        log_integer("to", offset));
    if (went_back) {
        /* From `offset` up, other records are coming. Those below it will not be read again, so
         * their jobs go on, and hold the commit. */
        claim_retract_from(claim, offset);
        receipts_drop_from(claim, offset);
        window_rewind(&claim->window, offset);
        claim->stored = OFFSET_NONE;
        claim_store(claim);
    }
}

/* ---- Draining ---- */

static void claim_set_deadline(struct claim *claim, int64_t wait_ms)
{
    int64_t left_ms = claim->release_by_ms - loop_now_ms(claim->deadline.loop);
    timer_start(&claim->deadline, wait_ms < left_ms ? wait_ms : left_ms);
}

static void claim_finish_drain(struct claim *claim)
{
    claim->state = CLAIM_DRAINED;
    timer_stop(&claim->deadline);
    subscription_review_soon(claim->subscription);
}

static bool claim_is_confirmed(const struct claim *claim)
{
    return claim->stored == claim->partition->committed || claim->partition->is_obsolete;
}

/* A commit made while leaving can fail unseen, so the last one is awaited as a member. */
static void claim_await_commit(struct claim *claim)
{
    claim->state = CLAIM_CONFIRMING;
    if (claim_is_confirmed(claim) || claim->feed->consumer->is_broken ||
        transport_outage(claim->subscription->connection->transport)) {
        claim_finish_drain(claim);
    } else {
        claim_set_deadline(claim, CLAIM_CONFIRM_MS);
    }
}

/* Gives back the jobs above the highest that has been started. Those below it must run, or the
 * commit could not pass them, and what is above them would be repeated. */
void claim_continue_drain(struct claim *claim)
{
    if (claim->state != CLAIM_DRAINING) {
        return;
    }
    struct job *job = job_at(window_last(&claim->window));
    while (job && job->state == JOB_WAITING && job->entry.offset > claim->window.highest_settled) {
        claim_retract(claim, job);
        job = job_at(window_last(&claim->window));
    }
    if (job == NULL) {
        claim_await_commit(claim);
    }
}

static void claim_on_deadline(void *data)
{
    struct claim *claim = data;
    if (claim->state == CLAIM_CONFIRMING) {
        /* Nothing can be committed while the group waits for another member to drain, which may
         * take as long as we were given. A revoked claim is itself what the group waits for. */
        if (!claim->is_revoked && loop_now_ms(claim->deadline.loop) < claim->drain_by_ms) {
            claim_await_commit(claim);
        } else {
            claim_finish_drain(claim);
        }
        return;
    }
    LOG(LOG_WARN, "the drain ran out of time; unfinished events will be delivered again",
        log_text("group", claim->subscription->spec.group),
        log_text("topic", claim->partition->topic),
        log_integer("partition", claim->partition->index),
        log_integer("events", (int64_t)claim->window.open_count));
    claim_retract_from(claim, 0);
    claim_await_commit(claim);
}

void claim_drain(struct claim *claim, int64_t patience_ms)
{
    int64_t now_ms = loop_now_ms(claim->deadline.loop);
    if (claim->state == CLAIM_DRAINED || now_ms + patience_ms >= claim->release_by_ms) {
        return;
    }
    claim->release_by_ms = now_ms + patience_ms;
    if (claim_takes_records(claim)) {
        claim->state = CLAIM_DRAINING;
        claim_set_paused(claim, true);
        timer_start(&claim->deadline, claim->subscription->context->settings->drain_timeout_ms);
        claim->drain_by_ms = claim->deadline.due_ms;
    }
    /* Part of the time is kept for the commit. */
    int64_t due_ms = claim->deadline.due_ms - now_ms;
    claim_set_deadline(claim, due_ms < patience_ms * 7 / 8 ? due_ms : patience_ms * 7 / 8);
    subscription_wake_pump(claim->subscription); /* What must still run waits for no batch. */
    claim_continue_drain(claim);
}

void claim_settle(struct claim *claim, struct job *job)
{
    if (notifier_wants(claim->subscription->context->notifier, NOTICE_COMMITTED) &&
        !claim->subscription->spec.is_broadcast) {
        receipts_add(claim, job);
    }
    if (job_is_tombstone(job) && job->state != JOB_RETRYING) {
        claim->subscription->tombstones++;
        series_add(claim->subscription->tally.tombstones, 1);
    }
    window_settle(&claim->window, &job->entry);
    job_free(job);
    claim_store(claim);
    if (claim->is_paused) {
        claim_check_pressure(claim);
        claim_continue_drain(claim);
    }
}

void claim_on_committed(struct claim *claim)
{
    quarantine_on_committed(claim);
    receipts_confirm(claim, claim->partition->committed);
    claim_check_pressure(claim);
    if (claim->state == CLAIM_CONFIRMING && claim_is_confirmed(claim)) {
        claim_finish_drain(claim);
    } else if (claim->state == CLAIM_ANCHORING) {
        claim->state = CLAIM_ACTIVE;
        for (struct list *link; (link = list_shift(&claim->anchored));) {
            claim_make_runnable(claim, CONTAINER_OF(link, struct job, link));
        }
        timer_soon(&claim->subscription->pump);
        subscription_review_soon(claim->subscription);
    }
}

/* ---- Beginning and end ---- */

struct claim *claim_new(struct feed *feed, struct partition *partition)
{
    struct subscription *subscription = feed->subscription;
    struct claim *claim = memory_zeroed(1, sizeof *claim);
    claim->subscription = subscription;
    claim->partition = partition;
    claim->feed = feed;
    claim->state = partition->start == partition->committed ? CLAIM_ACTIVE : CLAIM_ANCHORING;
    claim->release_by_ms = INT64_MAX;
    claim->stored = partition->committed;
    claim->progress.end = OFFSET_NONE;
    timer_init(&claim->deadline, subscription->context->loop, claim_on_deadline, claim);
    list_init(&claim->anchored);
    list_init(&claim->receipts);
    window_init(&claim->window);
    window_skip_to(&claim->window, partition->start);
    if (feed->is_for_retries) {
        window_skip_to(&claim->window, 0); /* The commit is how later options find this topic. */
    }
    claim_store(claim);

    partition->data = claim;
    list_append(&subscription->claims, &claim->link);
    subscription->claim_count++;
    return claim;
}

void claim_free(struct claim *claim)
{
    share_remember(claim);
    claim_retract_from(claim, 0);
    receipts_drop_from(claim, 0);
    watchdog_page_forget_names();
    lanes_free(&claim->lanes);
    timer_stop(&claim->deadline);
    list_remove(&claim->link);
    claim->subscription->claim_count--;
    free(claim);
}
