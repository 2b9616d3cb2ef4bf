/* Jobs keep their places in their lanes while the handler runs. Each then makes way for the next
 * as its effects go to the committer, which fixes their order. */
#include "engine/attempt.h"

#include "base/freelist.h"
#include "engine/committer.h"
#include "engine/conclusion.h"
#include "engine/partition_state.h"
#include "engine/quarantine.h"
#include "engine/rate.h"
#include "engine/screening.h"
#include "engine/waiting.h"

/* Lua has a running record as a string, as what that decodes to, and then as garbage. */
enum { ATTEMPT_RECORD_COPIES = 3 };

/* ---- Exclusions ---- */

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
