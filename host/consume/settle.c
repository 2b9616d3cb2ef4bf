/* Carries out a disposition. A job leaves its lane as soon as its writes are queued, which fixes
 * their order, and is settled only when the broker has acknowledged them all. */
#include <inttypes.h>

#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"
#include "consume/internal.h"
#include "format/schedule.h"
#include "produce/message.h"

enum { SETTLE_REFUSED_PAUSE_MS = 1000 };

static void settle_on_written(struct write *write, const struct error *err);

static const struct subscription_context *settle_context(const struct job *job)
{
    return job->claim->subscription->context;
}

static void settle_notify(const struct job *job, enum notice_kind kind)
{
    struct notifier *notifier = settle_context(job)->notifier;
    if (notifier_wants(notifier, kind)) {
        struct notice notice = job_notice(job, kind);
        notifier->notify(notifier, &notice);
    }
}

static void settle_log(const struct job *job, enum log_level level, const char *message,
                       const char *cause)
{
    if (log_is_on(level)) {
        struct notice about = job_notice(job, NOTICE_DEAD_LETTERED);
        LOG(level, message, log_text("reason", cause), log_slice("id", about.id),
            log_slice("type", about.type), log_text("group", about.group),
            log_slice("topic", about.topic), log_integer("partition", about.partition),
            log_integer("offset", about.offset), log_integer("attempt", about.attempt),
            log_text("brokers", job->claim->subscription->spec.source.spec.brokers));
    }
}

static void settle_set_reason(struct job *job, struct slice reason)
{
    reason = text_prefix(reason, FAILURE_REASON_BYTES_MAX);
    free(job->reason);
    job->reason = reason.data ? memory_printf("%.*s", SLICE_ARGS(reason)) : NULL;
}

static void settle_send(struct job *job, struct publisher *publisher, const struct record *record)
{
    struct write *write = write_new(record);
    job_add_write(job, write);
    publisher_send(publisher, write, settle_on_written);
}

/* A reference takes the place of a dead letter that has turned out too large for its topic. */
static void settle_send_dead_letter(struct job *job, bool is_reference)
{
    const struct subscription_spec *spec = &job->claim->subscription->spec;
    const struct attempt *attempt = &job->attempt;
    struct dead_letter letter = {
        .origin = &attempt->origin,
        .group = spec->group,
        .retry_topic = spec->retry_topic,
        .attempt = attempt->number,
        .is_rejection = job->is_rejection,
        .reason = slice_of(job->reason ? job->reason : "no reason was given"),
    };
    if (spec->plain.format != PLAIN_NONE) {
        letter.format = plain_format_name(spec->plain.format);
    }
    if (letter.format.data || is_reference) {
        struct notice about = job_notice(job, NOTICE_DEAD_LETTERED);
        letter.id = about.id;
        letter.type = about.type;
    }
    struct buffer headers = {0};
    struct record record = {
        .partition = PARTITION_ANY, .key = attempt->record.key, .value = attempt->record.value};
    if (is_reference) {
        failure_write_reference(&headers, &attempt->record, &letter, &record);
    } else {
        failure_write_dead_letter(&headers, &attempt->record, &letter);
        record.headers = buffer_slice(&headers);
    }
    record.topic = spec->dead_letter_topic;
    settle_send(job, job->claim->subscription->connection->publisher, &record);
    buffer_free(&headers);
}

static void settle_dead_letter(struct job *job)
{
    job->state = JOB_DEAD_LETTERING;
    if (job->claim->subscription->spec.dead_letter_topic == NULL) {
        settle_log(job, LOG_WARN, "event dropped, as there is no dead-letter topic", job->reason);
        series_add(job->claim->subscription->tally.dead_letters, 1);
        claim_settle(job->claim, job);
        return;
    }
    settle_send_dead_letter(job, false);
}

static void settle_schedule_retry(struct job *job, struct retry_action action)
{
    const struct subscription_context *context = settle_context(job);
    const struct subscription_spec *spec = &job->claim->subscription->spec;
    const struct record *record = &job->attempt.record;

    /* Named for the record just handled, so that handling it twice schedules one retry. The topic's
     * id keeps it from overwriting the retry of a record in an earlier topic of that name. */
    const struct topic_id *topic_id = &job->claim->partition->topic_id;
    char *id = memory_printf(SCHEDULE_RETRY_ID_PREFIX "%s/%s/%" PRId32 "/%" PRId64 "%s%s",
                             spec->group, record->topic, record->partition, record->offset,
                             topic_id_is_known(topic_id) ? "@" : "", topic_id->text);
    struct buffer carried = {0};
    failure_write_retry(&carried, record, &job->attempt.origin, spec->group);
    struct schedule schedule = {
        .id = slice_of(id),
        .kind = SCHEDULE_RETRY,
        .due_ms = loop_wall_ceil_ms(context->loop) + action.delay_ms,
        .attempt = action.attempt,
        .record = {.topic = spec->retry_topic,
                   .partition = PARTITION_ANY,
                   .key = record->key,
                   .value = record->value,
                   .headers = buffer_slice(&carried)},
    };
    struct buffer headers = {0};
    struct record written;
    schedule_write(&schedule, context->settings->schedules_topic, &headers, &written);
    job->state = JOB_RETRYING;
    settle_send(job, context->home.publisher, &written);
    buffer_free(&headers);
    buffer_free(&carried);
    free(id);
}

static void settle_retry(struct job *job, struct retry_request request)
{
    const struct subscription_spec *spec = &job->claim->subscription->spec;
    struct retry_action action =
        job->member ? batch_decide_retry(job->member, request)
                    : retry_decide(&spec->retry, job->attempt.number, request, random_unit());
    if (action.kind == RETRY_GIVE_UP) {
        claim_leave_lane(job->claim, job);
        settle_notify(job, NOTICE_RETRY_EXHAUSTED);
        char *reason = memory_printf("gave up after attempt %" PRId32 "%s%s", action.attempt,
                                     job->reason ? ": " : "", job->reason ? job->reason : "");
        settle_set_reason(job, slice_of(reason));
        free(reason);
        settle_dead_letter(job);
    } else if (spec->retry_topic) {
        claim_leave_lane(job->claim, job);
        settle_schedule_retry(job, action);
    } else {
        settle_notify(job, NOTICE_RETRIED);
        job->attempt.number = action.attempt;
        timer_start(&job->timer, action.delay_ms);
        claim_continue_drain(job->claim);
    }
}

static void settle_ack(struct job *job)
{
    if (list_is_empty(&job->writes)) {
        claim_settle(job->claim, job);
        return;
    }
    job->state = JOB_EMITTING;
    LIST_EACH (link, &job->writes) {
        publisher_send(settle_context(job)->home.publisher, CONTAINER_OF(link, struct write, link),
                       settle_on_written);
    }
}

static void settle_count(struct job *job, enum disposition disposition)
{
    struct subscription *subscription = job->claim->subscription;
    if (job->tally == NULL) {
        struct slice type = job_notice(job, NOTICE_DEAD_LETTERED).type;
        job->tally = tally_type(&subscription->tally, type.data ? type : SLICE(""));
    }
    subscription->dispositions[disposition]++;
    series_add(job->tally->events[disposition], 1);
    if (disposition != DISPOSITION_ACK) {
        tally_forget_lap(&subscription->tally); /* Notices may run before the next handler. */
    }
}

void settle_note(struct job *job, const struct outcome *outcome)
{
    const struct outcome_observer *observer = settle_context(job)->observer;
    if (observer) {
        observer->on_outcome(observer->data, job->claim->subscription->spec.group, &job->attempt,
                             outcome);
    }
    settle_count(job, outcome->disposition);
}

void settle_begin(struct job *job, const struct outcome *outcome)
{
    settle_note(job, outcome);
    if (outcome->disposition == DISPOSITION_ACK) {
        claim_leave_lane(job->claim, job);
        settle_ack(job);
        return;
    }
    job_drop_writes(job);
    settle_set_reason(job, outcome->reason);
    if (outcome->disposition == DISPOSITION_RETRY) {
        settle_retry(job, outcome->retry);
        return;
    }
    job->is_rejection = outcome->disposition == DISPOSITION_REJECT;
    claim_leave_lane(job->claim, job);
    settle_dead_letter(job);
}

/* Only a dead letter has nowhere else to go, and so it waits for
 * someone to mend its topic. */
void settle_on_refused(struct job *job, const struct error *err)
{
    if (job->state == JOB_DEAD_LETTERING) {
        if (job->refusal == NULL) {
            job->refusal = memory_strdup(err->message);
            settle_log(job, LOG_ERROR, "the commit is held until a dead letter is accepted",
                       job->refusal);
        }
        timer_start(&job->timer, SETTLE_REFUSED_PAUSE_MS);
        return;
    }
    struct error reason = *err;
    error_wrap(&reason,
               job->state == JOB_EMITTING ? "an emit was refused" : "the retry was refused");
    job_drop_writes(job);
    bool has_own_cause = job->state == JOB_RETRYING && job->reason;
    char *text = memory_printf("%s%s%s", reason.message, has_own_cause ? "; it was for: " : "",
                               has_own_cause ? job->reason : "");
    settle_set_reason(job, slice_of(text));
    free(text);
    settle_dead_letter(job);
}

static void settle_on_written(struct write *write, const struct error *err)
{
    struct job *job = write->data;
    job_remove_write(job, write);
    bool is_reference =
        job->state == JOB_DEAD_LETTERING && failure_is_reference(&write->send.record);
    if (err && err->code == ERROR_TOO_LARGE && job->state == JOB_DEAD_LETTERING && !is_reference &&
        job->claim->subscription->spec.dead_letter_topic) {
        settle_send_dead_letter(job, true);
        return;
    }
    if (err) {
        settle_on_refused(job, err);
        return;
    }
    if (job->state == JOB_EMITTING) {
        const struct subscription_context *context = settle_context(job);
        message_on_written(write, context->settings, context->notifier);
    } else if (job->state == JOB_RETRYING) {
        settle_log(job, LOG_DEBUG, "retry scheduled", job->reason);
        settle_notify(job, NOTICE_RETRIED);
    } else {
        settle_log(job, is_reference ? LOG_ERROR : LOG_WARN,
                   is_reference ? "event dead-lettered without its payload, which is too large; "
                                  "replay it before retention deletes the original"
                                : "event dead-lettered",
                   job->reason);
        series_add(job->claim->subscription->tally.dead_letters, 1);
        settle_notify(job, NOTICE_DEAD_LETTERED);
    }
    if (list_is_empty(&job->writes)) {
        claim_settle(job->claim, job);
    }
}

void settle_on_timer(void *data)
{
    struct job *job = data;
    if (job->state == JOB_DEAD_LETTERING) {
        settle_dead_letter(job);
    } else {
        claim_make_runnable(job->claim, job);
        timer_soon(&job->claim->subscription->pump);
    }
}
