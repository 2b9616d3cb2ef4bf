/* A record from its arrival to the end of an attempt. */
#include <inttypes.h>

#include "base/memory.h"
#include "consume/internal.h"
#include "consume/quarantine.h"

static struct job *job_of(struct attempt *attempt)
{
    return CONTAINER_OF(attempt, struct job, attempt);
}

struct job *job_new(struct claim *claim, const struct record *record)
{
    struct job *job = memory_alloc(sizeof *job + record_size(record));
    struct attempt *attempt = &job->attempt;
    bool is_retry = claim->feed->is_for_retries;
    record_copy(&attempt->record, record, (char *)(job + 1));
    attempt->origin = failure_read_origin(&attempt->record, is_retry);
    attempt->number = failure_read_attempt(&attempt->record, is_retry);
    attempt->group = claim->subscription->spec.group;
    attempt->is_tombstone = false;
    attempt->task = NULL;
    attempt->batch = NULL;

    /* Field by field, because clearing the whole struct shows in a profile. */
    job->claim = claim;
    job->is_in_lane = false;
    job->state = JOB_WAITING;
    job->write_bytes = 0;
    job->tally = NULL;
    job->is_rejection = false;
    job->reason = NULL;
    job->refusal = NULL;
    job->member = NULL;
    job->arrival = claim->subscription->arrivals++;
    job->arrived_ms = 0;
    job->free_retries = 0;
    job->batch_size_max = 0;
    list_init(&job->link);
    list_init(&job->writes);
    timer_init(&job->timer, claim->subscription->context->loop, settle_on_timer, job);
    return job;
}

void job_add_write(struct job *job, struct write *write)
{
    write->data = job;
    list_append(&job->writes, &write->link);
    job->write_bytes += write_footprint(write);
    job->claim->subscription->write_bytes += write_footprint(write);
}

void job_remove_write(struct job *job, struct write *write)
{
    list_remove(&write->link);
    job->write_bytes -= write_footprint(write);
    job->claim->subscription->write_bytes -= write_footprint(write);
    subscription_wake_pump(job->claim->subscription);
}

void job_drop_writes(struct job *job)
{
    LIST_EACH (link, &job->writes) {
        struct write *write = CONTAINER_OF(link, struct write, link);
        job_remove_write(job, write);
        write_abandon(write);
    }
}

static void job_stop_running(struct job *job)
{
    struct subscription *subscription = job->claim->subscription;
    CHECK(job->state == JOB_RUNNING);
    job->state = JOB_WAITING;
    subscription->running_count--;
    quarantine_on_stop(subscription);
    subscription_wake_pump(subscription);
}

void job_free(struct job *job)
{
    job->claim->subscription->job_bytes -= job->entry.bytes;
    if (job->member) {
        batch_on_job_freed(job->member);
    } else if (job->state == JOB_RUNNING) {
        job->claim->subscription->handler->cancel(&job->attempt);
        job_stop_running(job);
    }
    job_drop_writes(job);
    timer_stop(&job->timer);
    list_remove(&job->link);
    free(job->reason);
    free(job->refusal);
    free(job);
}

bool job_read(const struct job *job, struct cloudevent *event, struct error *err)
{
    struct subscription *subscription = job->claim->subscription;
    const struct attempt *attempt = &job->attempt;
    if (job_is_tombstone(job)) {
        tombstone_describe(event, &attempt->origin, &subscription->event_scratch);
        return true;
    }
    if (subscription->spec.plain.format == PLAIN_NONE) {
        return cloudevent_read(event, &attempt->record, &subscription->event_scratch, err);
    }
    return plain_read(event, &subscription->spec.plain, attempt->record.value, &attempt->origin,
                      &subscription->event_scratch, err);
}

void job_refuse_unreadable(struct job *job, const char *cause)
{
    struct notifier *notifier = job->claim->subscription->context->notifier;
    struct error err;
    error_set(&err, ERROR_INVALID, "unreadable record: %s", cause);
    struct outcome outcome = {.disposition = DISPOSITION_REJECT, .reason = slice_of(err.message)};
    if (notifier_wants(notifier, NOTICE_PARSE_FAILED)) {
        struct notice notice = job_notice(job, NOTICE_PARSE_FAILED);
        notice.error = outcome.reason;
        notifier->notify(notifier, &notice);
    }
    settle_begin(job, &outcome);
}

void job_pass_tombstone(struct job *job)
{
    const struct outcome_observer *observer = job->claim->subscription->context->observer;
    if (observer) {
        observer->on_outcome(observer->data, job->attempt.group, &job->attempt,
                             &(struct outcome){.disposition = DISPOSITION_ACK});
    }
    claim_leave_lane(job->claim, job);
    claim_settle(job->claim, job);
}

void job_start(struct job *job)
{
    struct subscription *subscription = job->claim->subscription;
    CHECK(job->state == JOB_WAITING);
    if (!quarantine_admit(job)) {
        return;
    }
    struct cloudevent event;
    struct error err;
    job->attempt.is_tombstone = job_is_tombstone(job);
    if (job->attempt.is_tombstone && !subscription->spec.handles_tombstones) {
        job_pass_tombstone(job);
        return;
    }
    if (!job_read(job, &event, &err)) {
        job_refuse_unreadable(job, err.message);
        return;
    }
    job->state = JOB_RUNNING;
    subscription->running_count++;
    quarantine_on_start(subscription, &job->attempt);
    job->tally = tally_type(&subscription->tally, event.type);
    job->began_ns = tally_begin_handler(&subscription->tally, subscription->context->loop);
    subscription->handler->start(subscription->handler, &job->attempt, &event);
}

bool emit_fits(struct write *write, size_t emitted_bytes, struct error *err)
{
    if (emitted_bytes + write_footprint(write) > WRITE_BYTES_MAX) {
        write_abandon(write);
        return FAIL(err, ERROR_TOO_LARGE,
                    "one handler may emit %d MiB in all; send more with neap.publish",
                    WRITE_BYTES_MAX >> 20);
    }
    return true;
}

bool attempt_emit(struct attempt *attempt, struct write *write, struct error *err)
{
    CHECK(attempt->batch == NULL);
    struct job *job = job_of(attempt);
    CHECK(job->state == JOB_RUNNING);
    if (!emit_fits(write, job->write_bytes, err)) {
        return false;
    }
    job_add_write(job, write);
    return true;
}

void attempt_finish(struct attempt *attempt, const struct outcome *outcome)
{
    struct job *job = job_of(attempt);
    struct subscription *subscription = job->claim->subscription;
    tally_end_handler(&subscription->tally, subscription->context->loop, job->began_ns);
    job_stop_running(job);
    settle_begin(job, outcome);
}

const char *job_blocked_reason(const struct job *job)
{
    const struct list *writes = job->member ? batch_writes(job->member) : &job->writes;
    for (const struct list *link = writes->next; link != writes; link = link->next) {
        const char *blocked_reason = write_blocked_reason(CONTAINER_OF(link, struct write, link));
        if (blocked_reason) {
            return blocked_reason;
        }
    }
    return job->refusal;
}

struct notice job_notice(const struct job *job, enum notice_kind kind)
{
    struct subscription *subscription = job->claim->subscription;
    const struct attempt *attempt = &job->attempt;
    struct notice notice = {
        .kind = kind,
        .error = slice_of(job->reason),
        .topic = attempt->origin.topic,
        .group = subscription->spec.group,
        .has_position = true,
        .partition = attempt->origin.partition,
        .offset = attempt->origin.offset,
        .attempt = attempt->number,
    };
    struct cloudevent event;
    struct error ignored;
    if (job_read(job, &event, &ignored)) {
        notice.id = event.id;
        notice.type = event.type;
    } else {
        struct buffer *position = &subscription->event_scratch;
        position->size = 0;
        buffer_printf(position, "%.*s/%" PRId32 "/%" PRId64, SLICE_ARGS(notice.topic),
                      notice.partition, notice.offset);
        notice.id = buffer_slice(position);
    }
    return notice;
}
