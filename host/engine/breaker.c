/* Counts failures, and chooses the probes. */
#include "engine/breaker.h"

#include "base/log.h"
#include "base/memory.h"
#include "engine/attempt.h"
#include "engine/waiting.h"

enum {
    PAUSE_MIN_MS = 1000,
    PAUSE_MAX_MS = 25000, /* With the probe's own time, a recovery is noticed within 30 s. */
    ROUND_SIZE_MAX = 256,
    BATCH_FAILURES_MAX = 10, /* One failed call is no outage, however many events it had. */
    DEADLOCK_MS = 60 * 60 * 1000,
};

/* ---- Rounds ---- */

static void breaker_begin_round(struct engine *engine)
{
    struct breaker *breaker = &engine->breaker;
    breaker->new_left = breaker->round_size;
    timer_start(&breaker->round, breaker->pause_ms);
    engine_wake(engine);
}

/* It is reported only now, since good traffic closes it at once after a burst of bad records. */
static void breaker_on_pause_over(void *data)
{
    struct engine *engine = data;
    struct breaker *breaker = &engine->breaker;
    if (!breaker->is_reported) {
        breaker->is_reported = true;
        LOG(LOG_ERROR, "breaker open: events keep failing, and are now tried one at a time",
            log_text("group", engine->group), log_text("reason", breaker->reason),
            log_integer("failures", breaker->failure_count));
    }
    if (breaker->new_left == 0 && breaker->round_size < ROUND_SIZE_MAX) {
        breaker->round_size *= 2;
    }
    breaker->pause_ms = 2 * breaker->pause_ms < PAUSE_MAX_MS ? 2 * breaker->pause_ms : PAUSE_MAX_MS;
    breaker->has_retry_left = true;
    breaker_begin_round(engine);
}

void breaker_probe_now(struct engine *engine)
{
    struct breaker *breaker = &engine->breaker;
    if (breaker->is_open) {
        breaker->pause_ms = PAUSE_MIN_MS;
        breaker->round_size = 1;
        breaker->has_retry_left = breaker->is_reported;
        breaker_begin_round(engine);
    }
}

/* ---- Counting ---- */

void breaker_reset(struct engine *engine)
{
    struct breaker *breaker = &engine->breaker;
    if (breaker->is_reported) {
        int64_t open_ms = loop_now_ms(breaker->round.loop) - breaker->opened_ms;
        LOG(LOG_INFO, "breaker closed", log_text("group", engine->group),
            log_integer("seconds", open_ms / 1000));
    }
    breaker_free(breaker);
    breaker_init(engine);
    engine_wake(engine);
}

static void breaker_count(struct engine *engine)
{
    struct breaker *breaker = &engine->breaker;
    int64_t after = engine->spec->breaker_after;
    if (++breaker->failure_count >= after && after > 0 && !breaker->is_open &&
        breaker->events.count == BREAKER_EVENTS_MIN) {
        breaker->is_open = true;
        breaker->opened_ms = breaker->new_probed_ms = loop_now_ms(breaker->round.loop);
        breaker_probe_now(engine);
    }
}

/* The same for each attempt at an event, wherever it has waited in between. */
static uint64_t job_hash(const struct job *job)
{
    if (job->hook && job->hook->is_timer) {
        return table_hash(logged_of(job)->key);
    }
    const struct origin *origin = &job->received.origin;
    const int64_t place[] = {origin->partition, origin->offset.segment, origin->offset.index};
    return table_hash(origin->topic) ^
           table_hash((struct slice){(const char *)place, sizeof place});
}

static void failed_events_add(struct failed_events *events, const struct job *job)
{
    if (events->count == BREAKER_EVENTS_MIN) {
        return;
    }
    uint64_t hash = job_hash(job);
    for (size_t i = 0; i < events->count; i++) {
        if (events->hashes[i] == hash) {
            return;
        }
    }
    events->hashes[events->count++] = hash;
}

void breaker_on_failure(const struct job *job)
{
    struct breaker *breaker = &job->engine->breaker;
    if (job_ahead(job) == NULL) {
        failed_events_add(&breaker->fronts, job);
    }
    if (job->attempt->failure_count++ >= BATCH_FAILURES_MAX) {
        return;
    }
    failed_events_add(&breaker->events, job);

    free(breaker->reason);
    breaker->reason = job->reason ? memory_strdup(job->reason) : NULL;
    breaker_count(job->engine);
}

void breaker_on_set_aside(struct engine *engine)
{
    if (engine->breaker.failure_count > 0) {
        breaker_count(engine);
    }
}

/* Bad records may have every good one behind them, so that no probe can succeed. Order forbids a
 * look past them. A handler that fails without waiting for anything has met no outage, though. */
static bool breaker_is_deadlocked(struct breaker *breaker, const struct job *job)
{
    const struct engine *engine = job->engine;
    bool is_starved = loop_now_ms(breaker->round.loop) - breaker->new_probed_ms >= DEADLOCK_MS;
    if (!(is_starved || breaker->is_clearing) || engine->spec->retry.max_attempts == 0 ||
        engine->starting != job->attempt || !waiting_has_follower(job)) {
        return false;
    }
    breaker->is_clearing = true;
    return true;
}

struct retry_action breaker_decide_retry(const struct job *job, struct retry_request request)
{
    struct breaker *breaker = &job->engine->breaker;
    bool is_failure = request.delay_ms == RETRY_DELAY_BACKOFF;
    bool gives_up = is_failure && request.counts && breaker_is_deadlocked(breaker, job);
    return (struct retry_action){
        .kind = gives_up ? RETRY_GIVE_UP : RETRY_LATER,
        .attempt = job->received.attempt,
        .delay_ms = is_failure ? PAUSE_MIN_MS / 2 : request.delay_ms,
    };
}

/* ---- Probes ---- */

/* A retry from the state log or a retry topic has left its partition's order already. */
static bool job_may_be_passed(const struct job *job)
{
    return !job->is_new && job->state == JOB_WAITING &&
           (job->hook || (job->owner->is_for_retries && job_retry_topic(job)));
}

/* Returns NULL if the lane has no new job that may run first. */
static struct job *lane_bring_new_forward(struct job *front)
{
    struct job *job = front;
    while (job && job_may_be_passed(job)) {
        job = job_behind(job);
    }
    if (job == NULL || job->state != JOB_WAITING || !job->is_new) {
        return NULL;
    }
    if (job != front) {
        job_move_ahead(job, front, job->owner->lanes);
    }
    return job;
}

static struct job *breaker_find_probe(struct engine *engine, bool is_new)
{
    LIST_EACH (link, &engine->runnable) {
        struct job *job = CONTAINER_OF(link, struct job, link);
        job = is_new ? lane_bring_new_forward(job) : job->is_new ? NULL : job;
        if (job) {
            return job;
        }
    }
    return NULL;
}

/* The job, or the older event of its key that must run first. NULL if that is yet to be loaded. */
static struct job *job_take_turn(struct job *job)
{
    if (!waiting_must_let_ahead(job)) {
        return job;
    }
    waiting_let_ahead(job);
    struct job *front = job;
    while (job_ahead(front)) {
        front = job_ahead(front);
    }
    return front != job && front->state == JOB_WAITING && !list_is_empty(&front->link) ? front
                                                                                       : NULL;
}

/* False for a job that reaches no handler and causes no write. */
static bool job_is_probe(const struct job *job)
{
    return !(job->hook && logged_of(job)->is_stale) &&
           !(job_is_tombstone(job) && !job->engine->spec->handles_tombstones);
}

struct job *breaker_take_probe(struct engine *engine)
{
    struct breaker *breaker = &engine->breaker;
    if (engine->running_count > 0) {
        return NULL;
    }
    struct job *job = breaker->has_retry_left ? breaker_find_probe(engine, false) : NULL;
    breaker->has_retry_left = job && !job_is_probe(job);
    if (job) {
        job = job_take_turn(job);
    }
    while (job == NULL && breaker->new_left > 0) {
        struct job *found = breaker_find_probe(engine, true);
        if (found == NULL) {
            break;
        }
        breaker->new_left -= job_is_probe(found);
        if (found->hook || !waiting_concerns(found) || waiting_turn(found) == TURN_RUN) {
            breaker->new_probed_ms = loop_now_ms(breaker->round.loop);
        }
        job = job_take_turn(found);
    }
    return job;
}

/* ---- Beginning and end ---- */

void breaker_init(struct engine *engine)
{
    engine->breaker = (struct breaker){0};
    timer_init(&engine->breaker.round, engine->runtime->loop, breaker_on_pause_over, engine);
}

void breaker_free(struct breaker *breaker)
{
    timer_stop(&breaker->round);
    free(breaker->reason);
}
