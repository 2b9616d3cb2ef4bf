/* A batch from its start until its emits are acknowledged. Its jobs keep their places in their
 * lanes meanwhile, and each is settled as it would be alone. An emit belongs to one job, or is
 * shared by all that ack. */
#include "consume/batch.h"

#include "base/memory.h"
#include "base/random.h"
#include "consume/internal.h"
#include "consume/quarantine.h"
#include "produce/message.h"
#include "runtime/suspects.h"

struct member {
    struct batch *batch;
    struct job *job; /* NULL once it has left. */
    char *exclusion; /* Why the script does not see it. */
    bool is_unreadable;
    bool is_tombstone;
    int64_t hold_ms; /* How long its lane is held, up to and with it, by retries in place. */
};

struct batch {
    struct attempt attempt;
    struct subscription *subscription;
    size_t references; /* Its jobs, its handler, and any call that may see the last of them go. */
    bool is_running;
    int64_t began_ns;
    size_t bytes;
    double chance;           /* One jitter for all, so that they come back together. */
    struct timer exclusions; /* Rejections send notices, and so cannot be made from inside Lua. */

    /* While it runs, every emit in order, with its member or NULL as `data`. Afterwards the jobs
     * have their own, and these are the shared ones. */
    struct list writes;
    size_t write_bytes;

    struct record_range *ranges;
    size_t record_range_count;
    size_t size;
    struct member members[];
};

/* ---- Emits ---- */

static void batch_remove_write(struct batch *batch, struct write *write)
{
    list_remove(&write->link);
    batch->write_bytes -= write_footprint(write);
    batch->subscription->write_bytes -= write_footprint(write);
    subscription_wake_pump(batch->subscription);
}

static void batch_drop_writes(struct batch *batch)
{
    LIST_EACH (link, &batch->writes) {
        struct write *write = CONTAINER_OF(link, struct write, link);
        batch_remove_write(batch, write);
        write_abandon(write);
    }
}

bool batch_emit(struct batch *batch, size_t index, struct write *write, struct error *err)
{
    CHECK(batch->is_running && (index < batch->size || index == BATCH_WHOLE));
    if (!emit_fits(write, batch->write_bytes, err)) {
        return false;
    }
    write->data = index == BATCH_WHOLE ? NULL : &batch->members[index];
    list_append(&batch->writes, &write->link);
    batch->write_bytes += write_footprint(write);
    batch->subscription->write_bytes += write_footprint(write);
    return true;
}

const struct list *batch_writes(const struct member *member)
{
    return list_is_empty(&member->job->writes) ? &member->batch->writes : &member->job->writes;
}

/* ---- Membership ---- */

static void batch_release(struct batch *batch)
{
    if (--batch->references == 0) {
        CHECK(!batch->is_running);
        batch_drop_writes(batch);
        free(batch->ranges);
        free(batch);
    }
}

/* The caller must hold a reference. Returns the job. */
static struct job *member_leave(struct member *member)
{
    struct job *job = member->job;
    CHECK(member->batch->references > 1);
    member->batch->references--;
    member->job = NULL;
    job->member = NULL;
    free(member->exclusion);
    member->exclusion = NULL;
    return job;
}

static void batch_stop_running(struct batch *batch)
{
    struct subscription *subscription = batch->subscription;
    batch->is_running = false;
    timer_stop(&batch->exclusions);
    subscription->running_count--;
    subscription->gather.running_bytes -= batch->bytes;
    quarantine_on_stop(subscription);
    timer_soon(&subscription->pump);
}

/* Has its jobs wait again, as if it had never started. */
static void batch_disband(struct batch *batch)
{
    batch_stop_running(batch);
    for (size_t i = 0; i < batch->size; i++) {
        if (batch->members[i].job) {
            struct job *job = member_leave(&batch->members[i]);
            job->state = JOB_WAITING;
            claim_make_runnable(job->claim, job);
        }
    }
}

/* A handler cannot be told to forget one event, and must not go on with it beside the partition's
 * next owner. So the whole batch is cancelled. */
void batch_on_job_freed(struct member *member)
{
    struct batch *batch = member->batch;
    batch->references++;
    member_leave(member)->state = JOB_WAITING;
    if (batch->is_running) {
        batch->subscription->handler->cancel(&batch->attempt);
        batch_disband(batch);
        batch->references--; /* The handler's. */
    }
    batch_release(batch);
}

/* ---- Starting ---- */

static void batch_settle_excluded(void *data)
{
    struct batch *batch = data;
    for (size_t i = 0; i < batch->size; i++) {
        struct member *member = &batch->members[i];
        char *reason = member->exclusion;
        if (reason == NULL) {
            continue;
        }
        member->exclusion = NULL;
        struct job *job = member_leave(member);
        job->state = JOB_WAITING;
        if (member->is_tombstone) {
            job_pass_tombstone(job);
        } else if (member->is_unreadable) {
            job_refuse_unreadable(job, reason);
        } else {
            settle_begin(job, &(struct outcome){.disposition = DISPOSITION_REJECT,
                                                .reason = slice_of(reason)});
        }
        free(reason);
    }
}

/* Partitions beyond the last stretch go unsuspected. If the culprit is among them, the next death
 * has fewer to choose from. */
static void batch_find_ranges(struct batch *batch)
{
    const struct claim *claims[WATCHDOG_PAGE_RANGES_MAX];
    size_t claim_count = batch->subscription->claim_count;
    size_t count_max = claim_count < COUNT_OF(claims) ? claim_count : COUNT_OF(claims);
    batch->ranges = memory_alloc(count_max * sizeof *batch->ranges);
    size_t count = 0;
    for (size_t i = 0; i < batch->size; i++) {
        const struct job *job = batch->members[i].job;
        const struct record *record = &job->attempt.record;
        size_t at = 0;
        while (at < count && claims[at] != job->claim) {
            at++;
        }
        if (at == count && count < count_max) {
            claims[count++] = job->claim;
            batch->ranges[at].first =
                place_make(job->attempt.group, record->topic, record->partition, record->offset);
        }
        if (at < count) {
            batch->ranges[at].last_offset = record->offset;
        }
    }
    batch->record_range_count = count;
}

void batch_start(struct subscription *subscription, struct job *const *jobs, size_t count)
{
    struct batch *batch = memory_zeroed(1, sizeof *batch + count * sizeof(struct member));
    batch->attempt = count == 1 ? jobs[0]->attempt : (struct attempt){0};
    batch->attempt.group = subscription->spec.group;
    batch->attempt.batch = batch;
    batch->subscription = subscription;
    batch->references = count + 1; /* The last is the handler's. */
    batch->size = count;
    batch->chance = random_unit();
    list_init(&batch->writes);
    timer_init(&batch->exclusions, subscription->context->loop, batch_settle_excluded, batch);
    for (size_t i = 0; i < count; i++) {
        struct job *job = jobs[i];
        CHECK(job->state == JOB_WAITING);
        list_remove(&job->link);
        job->state = JOB_RUNNING;
        job->member = &batch->members[i];
        *job->member = (struct member){.batch = batch, .job = job};
        batch->bytes += job->entry.bytes;
    }
    if (count > 1) {
        batch_find_ranges(batch);
    }

    batch->is_running = true;
    subscription->running_count++;
    subscription->gather.running_bytes += batch->bytes;
    quarantine_on_start(subscription, &batch->attempt);
    tally_batch(&subscription->tally, count);
    batch->began_ns = loop_precise_ns(subscription->context->loop);
    subscription->handler->start_batch(subscription->handler, &batch->attempt);
}

size_t batch_size(const struct batch *batch)
{
    return batch->size;
}

const struct record_range *batch_ranges(const struct batch *batch, size_t *count)
{
    *count = batch->record_range_count;
    return batch->ranges;
}

void batch_exclude(struct batch *batch, size_t index, struct slice reason)
{
    CHECK(index < batch->size);
    struct member *member = &batch->members[index];
    CHECK(member->job && member->exclusion == NULL);
    member->exclusion = memory_printf("%.*s", SLICE_ARGS(reason));
    timer_soon(&batch->exclusions);
}

const struct attempt *batch_read(struct batch *batch, size_t index, struct cloudevent *event)
{
    CHECK(index < batch->size && batch->members[index].job);
    struct job *job = batch->members[index].job;
    struct error err;
    if (job_is_tombstone(job)) {
        job->member->is_tombstone = true;
        batch_exclude(batch, index, SLICE("a tombstone"));
        return NULL;
    }
    if (!job_read(job, event, &err)) {
        job->member->is_unreadable = true;
        batch_exclude(batch, index, slice_of(err.message));
        return NULL;
    }
    job->tally = tally_type(&batch->subscription->tally, event->type);
    return &job->attempt;
}

/* ---- Ending ---- */

/* The member just ahead of this one in its lane, if that is being retried in place. */
static const struct member *member_holder(const struct member *member)
{
    const struct job *ahead = job_ahead(member->job);
    bool holds = ahead && ahead->member && ahead->member->batch == member->batch &&
                 ahead->state == JOB_WAITING;
    return holds ? ahead->member : NULL;
}

struct retry_action batch_decide_retry(struct member *member, struct retry_request request)
{
    struct job *job = member->job;
    const struct retry_policy *policy = &member->batch->subscription->spec.retry;
    double chance = member->batch->chance;
    struct retry_action action = retry_decide(policy, job->attempt.number, request, chance);
    if (!request.counts && request.delay_ms == RETRY_DELAY_BACKOFF) {
        /* An outage spends no attempts, but the back-off must grow all the same. */
        int64_t tries = job->attempt.number + job->free_retries++;
        int32_t step = tries < INT32_MAX ? (int32_t)tries : INT32_MAX;
        action.delay_ms = retry_decide(policy, step, request, chance).delay_ms;
    }
    const struct member *holder = member_holder(member);
    member->hold_ms = action.delay_ms;
    if (holder && holder->hold_ms >= action.delay_ms) {
        member->hold_ms = holder->hold_ms;
        action.delay_ms = 0; /* So that it is ready whenever its holder is. */
    }
    return action;
}

/* Settles a job that acked, once all that it waits for is written or a part has been refused. */
static void member_settle_acked(struct member *member, const struct error *refusal)
{
    if (refusal) {
        settle_on_refused(member_leave(member), refusal);
    } else if (list_is_empty(batch_writes(member))) {
        struct job *job = member_leave(member);
        claim_settle(job->claim, job);
    }
}

static void batch_settle_acked(struct batch *batch, const struct error *refusal)
{
    batch_drop_writes(batch);
    for (size_t i = 0; i < batch->size; i++) {
        if (batch->members[i].job) {
            member_settle_acked(&batch->members[i], refusal);
        }
    }
}

static void batch_on_written(struct write *write, const struct error *err)
{
    struct batch *batch = write->data;
    const struct subscription_context *context = batch->subscription->context;
    batch->references++;
    batch_remove_write(batch, write);
    if (err == NULL) {
        message_on_written(write, context->settings, context->notifier);
    }
    if (err || list_is_empty(&batch->writes)) {
        batch_settle_acked(batch, err);
    }
    batch_release(batch);
}

static void member_on_written(struct write *write, const struct error *err)
{
    struct job *job = write->data;
    struct batch *batch = job->member->batch;
    const struct subscription_context *context = batch->subscription->context;
    batch->references++;
    job_remove_write(job, write);
    if (err == NULL) {
        message_on_written(write, context->settings, context->notifier);
    }
    member_settle_acked(job->member, err);
    batch_release(batch);
}

/* Only the jobs that acked are still members. */
static void batch_send_writes(struct batch *batch)
{
    struct publisher *publisher = batch->subscription->context->home.publisher;
    LIST_EACH (link, &batch->writes) {
        struct write *write = CONTAINER_OF(link, struct write, link);
        const struct member *owner = write->data;
        if (owner == NULL) {
            write->data = batch;
            publisher_send(publisher, write, batch_on_written);
            continue;
        }
        batch_remove_write(batch, write);
        if (owner->job) {
            job_add_write(owner->job, write);
            publisher_send(publisher, write, member_on_written);
        } else {
            write_abandon(write);
        }
    }
}

static void member_conclude(struct member *member, const struct outcome *outcome)
{
    const struct outcome rerun = {
        .disposition = DISPOSITION_RETRY,
        .reason = SLICE("an earlier event of its lane is retried"),
        .retry = {.delay_ms = 0, .counts = false},
    };
    struct job *job = member->job;
    if (outcome->disposition != DISPOSITION_RETRY && member_holder(member)) {
        outcome = &rerun;
    }
    if (outcome->disposition == DISPOSITION_ACK) {
        job->state = JOB_EMITTING;
        settle_note(job, outcome);
        claim_leave_lane(job->claim, job);
    } else {
        job->state = JOB_WAITING;
        settle_begin(job, outcome);
    }
}

static void batch_end_handler(struct batch *batch)
{
    struct subscription *subscription = batch->subscription;
    tally_end_handler(&subscription->tally, subscription->context->loop, batch->began_ns);
    tally_forget_lap(&subscription->tally);
    batch_settle_excluded(batch);
}

void batch_finish(struct batch *batch, const struct outcome *outcomes)
{
    batch_end_handler(batch);
    batch_stop_running(batch);
    for (size_t i = 0; i < batch->size; i++) {
        if (batch->members[i].job) {
            member_conclude(&batch->members[i], &outcomes[i]);
        }
    }
    bool any_acked = false;
    for (size_t i = 0; i < batch->size; i++) {
        const struct job *job = batch->members[i].job;
        if (job && job->state == JOB_EMITTING) {
            any_acked = true;
        } else if (job) {
            member_leave(&batch->members[i]);
        }
    }
    if (any_acked) {
        batch_send_writes(batch);
    }
    if (list_is_empty(&batch->writes)) {
        batch_settle_acked(batch, NULL);
    }
    batch_release(batch);
}

void batch_split(struct batch *batch)
{
    batch_end_handler(batch);
    for (size_t i = 0; i < batch->size; i++) {
        if (batch->members[i].job) {
            batch->members[i].job->batch_size_max = (batch->size + 1) / 2;
        }
    }
    batch_disband(batch);
    batch_release(batch);
}
