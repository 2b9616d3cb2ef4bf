/* Jobs keep their places in their lanes while the handler runs. Each then makes way for the next
 * as its effects go to the committer, which fixes their order. */
#include "engine/attempt.h"

#include <inttypes.h>

#include "base/freelist.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/units.h"
#include "engine/committer.h"
#include "engine/partition_state.h"
#include "engine/quarantine.h"
#include "engine/rate.h"
#include "engine/refusals.h"
#include "engine/timers.h"
#include "engine/waiting.h"

enum {
    ATTEMPT_LOGGED =
        3, /* A handler may ask for retries in silence, and `neap skip` needs a place. */

    /* Lua has a running record as a string, as what that decodes to, and then as garbage. */
    ATTEMPT_RECORD_COPIES = 3,
    ATTEMPT_SUSPECT_PAUSE_MS = 1000, /* After a failure that probation spares. */
    ATTEMPT_FORWARD_PAUSE_MS = 250,  /* Until it is known where keys belong. */
};

/* ---- Outcomes ---- */

static void job_observe(const struct job *job, const struct outcome *outcome)
{
    const struct outcome_observer *observer = job->engine->runtime->observer;
    if (observer) {
        observer->on_outcome(observer->data, job->engine->group, &job->received.record, outcome);
    }
}

/* The job just ahead of this one in its lane, if the same attempt has left that to be retried in
 * place. */
static const struct job *job_holder(const struct job *job)
{
    const struct job *ahead = job->attempt ? job_ahead(job) : NULL;
    return ahead && ahead->attempt == job->attempt && ahead->state < JOB_RUNNING ? ahead : NULL;
}

static struct retry_action job_decide_retry(struct job *job, struct retry_request request,
                                            double chance)
{
    const struct retry_policy *policy = &job->engine->spec->retry;
    bool is_spared = breaker_spares(&job->engine->breaker);
    struct retry_action action = is_spared
                                     ? breaker_decide_retry(job, request)
                                     : retry_decide(policy, job->received.attempt, request, chance);
    if (job->attempt->kind == ATTEMPT_BATCH && !is_spared && !request.counts &&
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

/* Where it can wait outside its lane, though out of order. NULL if it must not. */
static const char *job_retry_topic(const struct job *job)
{
    const struct engine *engine = job->engine;
    bool has_no_order = job->owner->is_for_retries || job->exclusion == EXCLUDED_EARLY;
    return engine->spec->retries_in_log && has_no_order ? engine->default_retry_topic
                                                        : engine->spec->retry_topic;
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
static void job_retry(struct job *job, struct retry_action action, bool is_spared,
                      struct list *effects)
{
    bool must_stay = is_spared && job->engine->probation.has_regressed;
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
    } else if (!is_spared && job_retry_topic(job)) {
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
    bool is_spared = job->attempt && probation_on_failure(job, outcome);
    if (!is_spared && outcome->disposition != DISPOSITION_RETRY) {
        job->cause = outcome->disposition == DISPOSITION_REJECT ? CAUSE_REJECTED : outcome->cause;
        effects_add_dead_letter(effects, job, EFFECT_DEAD_LETTER);
        return;
    }
    struct retry_request request = outcome->retry;
    if (is_spared) {
        request = (struct retry_request){
            job->engine->probation.has_regressed ? 0 : ATTEMPT_SUSPECT_PAUSE_MS, false};
    } else if (outcome_is_failure(outcome) && !engine_is_trying(job->engine)) {
        if (job->engine->breaker.is_open ? !job->is_new : job->received.attempt == ATTEMPT_LOGGED) {
            job_log(job, LOG_WARN, "an event keeps failing", job->reason);
        }
        breaker_on_failure(job);
    }
    job->is_new = false;
    *chance = *chance < 0 ? random_unit() : *chance;
    job_retry(job, job_decide_retry(job, request, *chance), is_spared, effects);
}

/* Adds the effects that the outcome needs. A retry in place needs none.
 * `*chance` is negative until a back-off needs it. */
static void job_conclude(struct job *job, const struct outcome *outcome, struct list *effects,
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

/* ---- Records that no handler sees ---- */

void attempt_skip(struct job *job, const struct outcome *outcome)
{
    CHECK(outcome->disposition != DISPOSITION_RETRY);
    struct list effects;
    list_init(&effects);
    if (outcome->disposition == DISPOSITION_ACK) { /* It is a tombstone, and counts as no event. */
        job_observe(job, outcome);
        job->state = JOB_ACKED;
        job_make_way(job, job->owner->lanes);
    } else {
        job_conclude(job, outcome, &effects, &(double){0});
    }
    committer_commit(&job, 1, &effects);
}

static enum exclusion job_exclusion_for_turn(const struct job *job)
{
    static const enum exclusion exclusions[] = {
        [TURN_RUN] = EXCLUDED_NOT,       [TURN_LATER] = EXCLUDED_BEHIND,
        [TURN_BEHIND] = EXCLUDED_BEHIND, [TURN_SPENT] = EXCLUDED_SPENT,
        [TURN_REPEAT] = EXCLUDED_REPEAT,
    };
    if (job->hook && logged_of(job)->kind == STATE_TIMER) {
        return timers_may_run(logged_of(job)) ? EXCLUDED_NOT : EXCLUDED_SPENT;
    }
    return waiting_concerns(job) ? exclusions[waiting_turn(job)] : EXCLUDED_NOT;
}

/* What the state log and transactions have against running it. */
static enum exclusion job_exclusion_for_state(struct job *job, enum attempt_kind kind)
{
    const struct engine *engine = job->engine;
    if (job->owner->keyspace == NULL) {
        return EXCLUDED_FORWARDED;
    }
    enum exclusion exclusion = job_exclusion_for_turn(job);
    if (exclusion == EXCLUDED_SPENT || exclusion == EXCLUDED_REPEAT) {
        return exclusion;
    }
    if (engine->refusals.count > 0 && refusals_find(&engine->refusals, job)) {
        return EXCLUDED_REFUSED;
    }
    if (kind != ATTEMPT_TOMBSTONE && job_is_tombstone(job)) {
        return EXCLUDED_TOMBSTONE;
    }
    if (engine->spec->has_state && job->received.record.key.size == 0) {
        job_set_reason(
            job,
            SLICE("the record has no key, and state is kept by key; have its producer set one"));
        return EXCLUDED_INVALID;
    }
    return exclusion;
}

bool job_is_skipped(const struct job *job)
{
    const struct skip *skip = skips_find(&job->engine->skips, &job->received.origin);
    bool may_be_replay = job->owner->is_for_retries || (job->hook && logged_of(job)->is_forwarded);
    return skip && (skip->state == SKIP_PENDING || !may_be_replay);
}

/* Returns false, having marked the job as excluded, unless its record is one for this handler. */
static bool job_screen(struct job *job, enum attempt_kind kind, struct cloudevent *event)
{
    struct error err;
    int64_t deliver_at_ms = job->received.record.deliver_at_ms;
    if (job->engine->spec->is_transactional || waiting_concerns(job)) {
        job->exclusion = job_exclusion_for_state(job, kind);
    }
    if (job->engine->skips.count > 0 &&
        (job->exclusion == EXCLUDED_NOT || job->exclusion == EXCLUDED_BEHIND) &&
        job_is_skipped(job)) {
        job->exclusion = EXCLUDED_SKIPPED;
    }
    if (job->exclusion != EXCLUDED_NOT) {
        return false;
    }
    if (deliver_at_ms != 0 && deliver_at_ms > loop_wall_ms(job->engine->runtime->loop)) {
        job->exclusion = EXCLUDED_EARLY;
    } else if (kind != ATTEMPT_TOMBSTONE && job_is_tombstone(job)) {
        job->exclusion = EXCLUDED_TOMBSTONE;
    } else if (job_read(job, event, &err)) {
        job->type = engine_metrics_type(&job->engine->metrics, event->type);
    } else {
        job->exclusion = EXCLUDED_UNREADABLE;
        error_wrap(&err, "unreadable record");
        job_set_reason(job, slice_of(err.message));
    }
    return job->exclusion == EXCLUDED_NOT;
}

/* It waits as a retry does, but spends no attempt. */
static void job_defer(struct job *job)
{
    int64_t wait_ms = job->received.record.deliver_at_ms - loop_wall_ms(job->engine->runtime->loop);
    struct retry_action action = {
        .attempt = job->received.attempt,
        .delay_ms = wait_ms < 0                 ? 0
                    : wait_ms < DURATION_MS_MAX ? wait_ms
                                                : DURATION_MS_MAX,
    };
    if (job_retry_topic(job) == NULL) {
        job->exclusion = EXCLUDED_NOT;
        partition_state_run_again(job->owner, job, action.delay_ms);
        return;
    }
    struct list effects;
    list_init(&effects);
    effects_add_retry(&effects, job, job_retry_topic(job), action);
    job_make_way(job, job->owner->lanes);
    committer_commit(&job, 1, &effects);
}

/* For a job that is refused, or whose event is the state log's. */
static void job_stand_aside(struct job *job, struct list *effects)
{
    job->state = job->exclusion == EXCLUDED_REPEAT ? JOB_ACKED : JOB_RETRYING;
    if (job->exclusion == EXCLUDED_BEHIND) {
        job_observe(job,
                    &(struct outcome){.disposition = DISPOSITION_RETRY,
                                      .reason = SLICE("an earlier event of its key is retried"),
                                      .retry = {RETRY_DELAY_BACKOFF, false}});
        waiting_keep_behind(effects, job);
        breaker_on_set_aside(job->engine);
    } else if (job->exclusion == EXCLUDED_FORWARDED) {
        waiting_forward(effects, job);
    } else if (job->exclusion == EXCLUDED_REFUSED) {
        const struct refusal *refusal = refusals_find(&job->engine->refusals, job);
        job_set_reason(job, slice_of(refusal->reason));
        job->cause = refusal->cause;
        effects_add_dead_letter(effects, job, refusal->kind);
    }
    job_make_way(job, job->owner->lanes);
}

static void job_skip_excluded(struct job *job)
{
    if (job->exclusion == EXCLUDED_FORWARDED && job->engine->source_partition_count == 0) {
        job->exclusion = EXCLUDED_NOT;
        partition_state_run_again(job->owner, job, ATTEMPT_FORWARD_PAUSE_MS);
        return;
    }
    if (job->exclusion >= EXCLUDED_REFUSED) {
        struct list effects;
        list_init(&effects);
        job_stand_aside(job, &effects);
        committer_commit(&job, 1, &effects);
        return;
    }
    if (job->exclusion == EXCLUDED_EARLY) {
        job_defer(job);
        return;
    }
    if (job->exclusion == EXCLUDED_SKIPPED) {
        attempt_skip(job, &(struct outcome){.disposition = DISPOSITION_DEAD_LETTER,
                                            .cause = CAUSE_SKIPPED,
                                            .reason = SLICE("an operator skipped it")});
        return;
    }
    if (job->exclusion == EXCLUDED_UNREADABLE && probation_on_unreadable(job)) {
        job->exclusion = EXCLUDED_NOT;
        partition_state_run_again(job->owner, job, 0);
        return;
    }
    if (job->exclusion == EXCLUDED_UNREADABLE) {
        job_notify(job, NOTICE_PARSE_FAILED);
    }
    attempt_skip(job, job->exclusion == EXCLUDED_TOMBSTONE
                          ? &(struct outcome){.disposition = DISPOSITION_ACK}
                          : &(struct outcome){.disposition = DISPOSITION_REJECT,
                                              .reason = slice_of(job->reason)});
}

static void attempt_detach(struct job *job)
{
    job->attempt = NULL;
    job->abandon = NULL;
}

/* One that the state log has keeps its place in its lane, and ends with the batch. Were it settled
 * before an earlier record of its key, a crash could repeat that one and pass over this one. */
static bool job_leaves_batch(const struct job *job)
{
    return job->exclusion != EXCLUDED_NOT && job->exclusion != EXCLUDED_SPENT &&
           job->exclusion != EXCLUDED_BEHIND;
}

static void attempt_skip_excluded(void *data)
{
    struct attempt *attempt = data;
    LIST_EACH (link, &attempt->effects) {
        if (effect_of(link)->job && effect_of(link)->job->exclusion != EXCLUDED_NOT) {
            effect_free(effect_of(link));
        }
    }
    for (size_t i = 0; i < attempt->size; i++) {
        struct job *job = attempt->jobs[i];
        if (job && job_leaves_batch(job)) {
            attempt->jobs[i] = NULL;
            attempt_detach(job);
            job_skip_excluded(job);
        }
    }
}

bool attempt_read(struct attempt *attempt, size_t index, struct cloudevent *event)
{
    CHECK(index < attempt->size && attempt->jobs[index]);
    if (job_screen(attempt->jobs[index], attempt->kind, event)) {
        return true;
    }
    timer_soon(&attempt->exclusions);
    return false;
}

void attempt_exclude(struct attempt *attempt, size_t index, struct slice reason)
{
    CHECK(index < attempt->size);
    struct job *job = attempt->jobs[index];
    CHECK(job && job->exclusion == EXCLUDED_NOT);
    job->exclusion = EXCLUDED_INVALID;
    job_set_reason(job, reason);
    timer_soon(&attempt->exclusions);
}

/* ---- Ending ---- */

static void attempt_stop_running(struct attempt *attempt)
{
    struct engine *engine = attempt->engine;
    timer_stop(&attempt->exclusions);
    engine->running_count--;
    engine->running_bytes -= attempt->bytes;
    budget_release(ATTEMPT_RECORD_COPIES * attempt->bytes);
    quarantine_on_stop(engine);
}

static size_t attempt_bytes(size_t size)
{
    return sizeof(struct attempt) + size * sizeof(struct job *);
}

static void attempt_free(struct attempt *attempt)
{
    effects_free(&attempt->effects);
    engine_wake(attempt->engine);
    free(attempt->ranges);
    freelist_free(attempt, attempt_bytes(attempt->size));
}

/* Has its jobs wait again, as if it had never started. */
static void attempt_disband(struct attempt *attempt)
{
    attempt_stop_running(attempt);
    for (size_t i = 0; i < attempt->size; i++) {
        struct job *job = attempt->jobs[i];
        if (job) {
            attempt_detach(job);
            job->exclusion = EXCLUDED_NOT;
            partition_state_run_again(job->owner, job, -1);
        }
    }
    attempt_free(attempt);
}

/* A handler cannot be told to forget one event, and must not go on with it beside the partition's
 * next owner. So the whole attempt is cancelled. */
static void attempt_abandon(struct job *job)
{
    job->engine->handler->cancel(job->attempt);
    attempt_disband(job->attempt);
}

static void attempt_end_handler(struct attempt *attempt)
{
    struct engine *engine = attempt->engine;
    engine_metrics_end_handler(&engine->metrics, engine->runtime->loop, attempt->began_ns,
                               attempt->kind == ATTEMPT_BATCH ? NULL : attempt->jobs[0]->type);
    if (attempt->kind == ATTEMPT_BATCH) {
        engine_metrics_forget_lap(&engine->metrics);
        attempt_skip_excluded(attempt);
    }
}

/* An ack behind a retry in its lane is taken back. What the batch as a whole has emitted may count
 * that event, and would count it again when it next runs. */
static bool attempt_may_count_twice(const struct attempt *attempt, const struct outcome *outcomes)
{
    bool has_follower = false;
    bool has_ack = false;
    for (size_t i = 0; i < attempt->size; i++) {
        const struct job *job = attempt->jobs[i];
        if (job && job->exclusion == EXCLUDED_NOT) {
            const struct job *behind = job_behind(job);
            has_ack = has_ack || outcomes[i].disposition == DISPOSITION_ACK;
            has_follower = has_follower || (outcomes[i].disposition == DISPOSITION_RETRY &&
                                            behind && behind->attempt == attempt);
        }
    }
    LIST_EACH (link, &attempt->effects) {
        if (effect_of(link)->job == NULL) {
            return has_follower && has_ack;
        }
    }
    return false;
}

void attempt_finish(struct attempt *attempt, const struct outcome *outcomes)
{
    if (attempt->size > 1 && attempt->engine->transaction &&
        attempt_may_count_twice(attempt, outcomes)) {
        attempt_split(attempt);
        return;
    }
    const struct outcome rerun = {
        .disposition = DISPOSITION_RETRY,
        .reason = SLICE("an earlier event of its lane is retried"),
        .retry = {.delay_ms = 0, .counts = false},
    };
    attempt_end_handler(attempt);
    attempt_stop_running(attempt);
    double chance = -1; /* One jitter for all, so that they come back together. */
    bool any_acked = false;
    for (size_t i = 0; i < attempt->size; i++) {
        struct job *job = attempt->jobs[i];
        /* An earlier event of its key may have failed. */
        if (job && i > 0 && job->exclusion == EXCLUDED_NOT && waiting_concerns(job)) {
            job->exclusion = job_exclusion_for_turn(job);
        }
        if (job && job->exclusion != EXCLUDED_NOT) {
            job_stand_aside(job, &attempt->effects);
        } else if (job) {
            bool must_rerun = outcomes[i].disposition != DISPOSITION_RETRY && job_holder(job);
            job_conclude(job, must_rerun ? &rerun : &outcomes[i], &attempt->effects, &chance);
            any_acked = any_acked || job->state == JOB_ACKED;
        }
    }
    LIST_EACH (link, &attempt->effects) {
        struct effect *effect = effect_of(link);
        if (effect->kind <= EFFECT_STATE &&
            !(effect->job ? effect->job->state == JOB_ACKED : any_acked)) {
            effect_free(effect);
        }
    }
    for (size_t i = 0; i < attempt->size; i++) {
        if (attempt->jobs[i]) {
            attempt_detach(attempt->jobs[i]);
            attempt->jobs[i] = attempt->jobs[i]->state < JOB_RUNNING ? NULL : attempt->jobs[i];
        }
    }
    committer_commit(attempt->jobs, attempt->size, &attempt->effects);
    attempt_free(attempt);
}

void attempt_split(struct attempt *attempt)
{
    attempt_end_handler(attempt);
    for (size_t i = 0; i < attempt->size; i++) {
        if (attempt->jobs[i]) {
            attempt->jobs[i]->batch_size_max = (attempt->size + 1) / 2;
        }
    }
    attempt_disband(attempt);
}

/* ---- Running ---- */

void attempt_start(struct job *const *jobs, size_t count, enum attempt_kind kind, bool is_alone)
{
    struct engine *engine = jobs[0]->engine;
    struct cloudevent event;
    if (kind != ATTEMPT_BATCH && !job_screen(jobs[0], kind, &event)) {
        list_remove(&jobs[0]->link);
        job_skip_excluded(jobs[0]);
        return;
    }
    struct attempt *attempt = freelist_alloc(attempt_bytes(count));
    attempt->group = engine->group;
    attempt->kind = kind;
    attempt->is_alone = is_alone;
    attempt->size = count;
    attempt->ranges = count > 1 ? quarantine_ranges_new(jobs, count, &attempt->range_count) : NULL;
    attempt->engine = engine;
    attempt->effect_bytes = 0;
    attempt->failure_count = 0;
    attempt->reload_count = engine->probation.reload_count;
    attempt->bytes = 0;
    list_init(&attempt->effects);
    timer_init(&attempt->exclusions, engine->runtime->loop, attempt_skip_excluded, attempt);
    for (size_t i = 0; i < count; i++) {
        struct job *job = attempt->jobs[i] = jobs[i];
        CHECK(job->state == JOB_WAITING);
        list_remove(&job->link);
        job->state = JOB_RUNNING;
        job->attempt = attempt;
        job->abandon = attempt_abandon;
        attempt->bytes += job->entry.bytes;
    }
    engine->running_count++;
    engine->running_bytes += attempt->bytes;
    budget_charge(ATTEMPT_RECORD_COPIES * attempt->bytes);
    quarantine_on_start(engine, is_alone);
    if (kind == ATTEMPT_BATCH) {
        engine_metrics_batch(&engine->metrics, count);
    }
    if (engine->spec->rate > 0) {
        rate_on_start(engine);
    }
    engine->starting = attempt;
    attempt->began_ns = engine_metrics_begin_handler(&engine->metrics, engine->runtime->loop);
    engine->handler->start(engine->handler, attempt, kind == ATTEMPT_BATCH ? NULL : &event);
    engine->starting = NULL;
}

const struct received *attempt_record(const struct attempt *attempt, size_t index)
{
    CHECK(index < attempt->size);
    return attempt->jobs[index] ? &attempt->jobs[index]->received : NULL;
}

struct slice attempt_type(const struct attempt *attempt)
{
    return attempt->jobs[0]->type->node.key;
}

bool attempt_emit(struct attempt *attempt, size_t index, struct write *write, struct error *err)
{
    CHECK(index < attempt->size || index == ATTEMPT_WHOLE);
    bool can_join = !attempt->engine->spec->is_transactional || !write->writer ||
                    write->writer->can_be_bypassed ||
                    FAIL(err, ERROR_INVALID,
                         "this sink has a producer of its own, so it cannot be in a transaction; "
                         "emit to a topic, and write to the sink from another group");
    if (!can_join || !attempt_take_room(attempt, write_footprint(write), err)) {
        write_abandon(write);
        return false;
    }
    index = attempt->size == 1 ? 0 : index;
    struct job *job = index == ATTEMPT_WHOLE ? NULL : attempt->jobs[index];
    if (job == NULL && index != ATTEMPT_WHOLE) {
        write_abandon(write); /* Its event has been excluded, and so will not ack. */
        return true;
    }
    effects_add(&attempt->effects, attempt->engine, job, EFFECT_EMIT, write);
    return true;
}
