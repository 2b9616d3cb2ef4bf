/* A failure goes to probation and the breaker first, since either may spare the job its attempt. */
#include "engine/conclusion.h"

#include <inttypes.h>

#include "base/memory.h"
#include "base/random.h"
#include "engine/attempt.h"
#include "engine/effect.h"
#include "engine/partition_state.h"
#include "engine/timers.h"
#include "engine/waiting.h"

enum {
    /* A handler may ask for retries in silence, and `neap skip` needs the record's position. */
    LOGGED_ATTEMPT = 3,

    SUSPECT_PAUSE_MS = 1000, /* After a failure that probation spares. */
};

void job_observe(const struct job *job, const struct outcome *outcome)
{
    const struct outcome_observer *observer = job->engine->runtime->observer;
    if (observer) {
        observer->on_outcome(observer->data, job->engine->group, &job->received.record,
                             job_notice(job, NOTICE_RETRIED).type, outcome);
    }
}

const struct job *job_holder(const struct job *job)
{
    const struct job *ahead = job->attempt ? job_ahead(job) : NULL;
    return ahead && ahead->attempt == job->attempt && ahead->state < JOB_RUNNING ? ahead : NULL;
}

static struct retry_action job_decide_retry(struct job *job, struct retry_request request,
                                            double chance)
{
    CHECK(job->attempt); /* Only a handler asks for a retry. */
    const struct retry_policy *policy = &job->engine->spec->retry;
    bool in_outage = breaker_spares(&job->engine->breaker);
    struct retry_action action = in_outage
                                     ? breaker_decide_retry(job, request)
                                     : retry_decide(policy, job->received.attempt, request, chance);
    if (job->attempt->kind == ATTEMPT_BATCH && !in_outage && !request.counts &&
        request.delay_ms == RETRY_DELAY_BACKOFF) {
        /* An outage spends no attempts, but the back-off must grow all the same. */
        int64_t tries = job->received.attempt + job->free_retries++;
        int32_t step = tries < INT32_MAX ? (int32_t)tries : INT32_MAX;
        action.delay_ms = retry_decide(policy, step, request, chance).delay_ms;
    }
    const struct job *holder = job_holder(job);
    job->hold_ms = action.delay_ms;
    if (holder && holder->hold_ms >= action.delay_ms) {
        job->hold_ms = holder->hold_ms;
        action.delay_ms = 0; /* So that it is ready whenever its holder is. */
    }
    return action;
}

static void job_retry_in_place(struct job *job, struct retry_action action)
{
    job_notify(job, NOTICE_RETRIED);
    job_count(job, DISPOSITION_RETRY);
    job->is_uncounted = false;
    job->received.attempt = action.attempt;
    partition_state_run_again(job->owner, job, action.delay_ms);
}

/* Scripts under suspicion must not cost an event its place: it waits in the log, or else in its
 * lane. */
static void job_retry(struct job *job, struct retry_action action, bool blames_scripts,
                      struct list *effects)
{
    bool must_stay = blames_scripts && job->engine->probation.has_regressed;
    if (engine_is_trying(job->engine)) {
        job->state = JOB_DEAD_LETTERING;
        job->cause = CAUSE_ATTEMPTS;
    } else if (action.kind == RETRY_GIVE_UP) {
        job->cause = CAUSE_ATTEMPTS;
        job_notify(job, NOTICE_RETRY_EXHAUSTED);
        char *reason = memory_printf("gave up after attempt %" PRId32 "%s%s", action.attempt,
                                     job->reason ? ": " : "", job->reason ? job->reason : "");
        job_set_reason(job, slice_of(reason));
        free(reason);
        effects_add_dead_letter(effects, job, EFFECT_DEAD_LETTER);
    } else if (job->hook && logged_of(job)->kind == STATE_TIMER) {
        timers_retry(effects, logged_of(job), action);
    } else if (!must_stay && waiting_can_keep(job)) {
        waiting_keep_failed(effects, job, EFFECT_RETRY, action);
    } else if (!blames_scripts && job_retry_topic(job)) {
        effects_add_retry(effects, job, job_retry_topic(job), action);
    } else {
        job_retry_in_place(job, action);
    }
}

static void job_fail(struct job *job, const struct outcome *outcome, struct list *effects,
                     double *chance)
{
    job_find_type(job);
    job_set_reason(job, outcome->reason);
    engine_metrics_forget_lap(&job->engine->metrics); /* Notices may run before the next handler. */
    bool blames_scripts = job->attempt && probation_on_failure(job, outcome);
    if (!blames_scripts && outcome->disposition != DISPOSITION_RETRY) {
        job->cause = outcome->disposition == DISPOSITION_REJECT ? CAUSE_REJECTED : outcome->cause;
        effects_add_dead_letter(effects, job, EFFECT_DEAD_LETTER);
        return;
    }
    struct retry_request request = outcome->retry;
    if (blames_scripts) {
        request = (struct retry_request){
            job->engine->probation.has_regressed ? 0 : SUSPECT_PAUSE_MS, false};
    } else if (outcome_is_failure(outcome) && !engine_is_trying(job->engine)) {
        if (job->engine->breaker.is_open ? !job->is_new : job->received.attempt == LOGGED_ATTEMPT) {
            job_log(job, LOG_WARN, "an event keeps failing", job->reason);
        }
        breaker_on_failure(job);
    }
    job->is_new = false;
    *chance = *chance < 0 ? random_unit() : *chance;
    job_retry(job, job_decide_retry(job, request, *chance), blames_scripts, effects);
}

void job_conclude(struct job *job, const struct outcome *outcome, struct list *effects,
                  double *chance)
{
    job_observe(job, outcome);
    job->is_uncounted = true;
    if (outcome->disposition != DISPOSITION_ACK) {
        job_fail(job, outcome, effects, chance);
    } else {
        job->state = JOB_ACKED;
        probation_on_ack(job);
        if (job->engine->breaker.failure_count > 0) {
            breaker_reset(job->engine);
        }
    }
    if (job->state > JOB_RUNNING) {
        job_make_way(job, job->owner->lanes);
    }
}
