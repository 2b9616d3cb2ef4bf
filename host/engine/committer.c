/* Sends each effect's write, and settles a job when the broker has acknowledged all that it waits
 * for. An effect that is refused for good turns its job into a dead letter. */
#include "engine/committer.h"

#include "base/memory.h"
#include "engine/partition_state.h"
#include "engine/timers.h"
#include "engine/transaction.h"
#include "engine/waiting.h"

enum {
    COMMITTER_REFUSED_PAUSE_MS = 1000,

    /* With so many effects unacknowledged, larger requests save more time than they cost. */
    COMMITTER_LINGER_EFFECTS_MIN = 256,
};

/* The emits that belong to a whole attempt, and the jobs that wait for them. */
struct shared_effects {
    struct list effects;
    struct list jobs;
};

/* Returns false if the job was the last, and `shared` has gone with it. */
static bool committer_leave_shared(struct job *job, struct shared_effects *shared)
{
    job->shared = NULL;
    list_remove(&job->link);
    if (!list_is_empty(&shared->jobs)) {
        return true;
    }
    effects_free(&shared->effects);
    free(shared);
    return false;
}

static void committer_abandon(struct job *job)
{
    job->abandon = NULL;
    effects_free(&job->effects);
    if (job->shared) {
        committer_leave_shared(job, job->shared);
    }
}

static void committer_send(struct effect *effect, struct list *owner);

/* An event from the state log is settled once it is removed from there, which must come last. */
static void committer_remove_from_log(struct logged *logged)
{
    struct list effects;
    list_init(&effects);
    for (struct job *next; (next = waiting_next_removal(&effects, logged));) {
        committer_send(effect_of(list_shift(&effects)), &next->effects);
    }
}

static void committer_settle_if_done(struct job *job)
{
    if (!list_is_empty(&job->effects) || job->shared) {
        return;
    }
    if (job->hook && logged_of(job)->owes_removal) {
        committer_remove_from_log(logged_of(job));
    } else {
        job->abandon = NULL;
        partition_state_settle(job->owner, job);
    }
}

static void committer_dead_letter(struct job *job, enum effect_kind kind)
{
    struct list effects;
    list_init(&effects);
    committer_abandon(job);
    effects_add_dead_letter(&effects, job, kind);
    committer_commit(&job, 1, &effects);
}

static void committer_on_pause_over(void *data)
{
    committer_dead_letter(data, EFFECT_DEAD_LETTER);
}

static void committer_on_refused(struct job *job, enum effect_kind kind, const struct error *err)
{
    if (kind == EFFECT_DEAD_LETTER && err->code == ERROR_TOO_LARGE) {
        committer_dead_letter(job, EFFECT_REFERENCE);
    } else if (job->state == JOB_DEAD_LETTERING) {
        /* It has nowhere else to go, and so it waits for someone to mend its topic. */
        if (job->refusal == NULL) {
            job->refusal = memory_strdup(err->message);
            job_log(job, LOG_ERROR, "the commit is held until a dead letter is accepted",
                    job->refusal);
        }
        timer_stop(&job->timer);
        timer_init(&job->timer, job->timer.loop, committer_on_pause_over, job);
        timer_start(&job->timer, COMMITTER_REFUSED_PAUSE_MS);
    } else {
        char *reason = effect_explain_refusal(kind, job, err);
        job_set_reason(job, slice_of(reason));
        free(reason);
        job->cause = CAUSE_REFUSED;
        committer_dead_letter(job, EFFECT_DEAD_LETTER);
    }
}

static void committer_resume(struct job *job, enum effect_kind kind, const struct error *err)
{
    if (err) {
        committer_on_refused(job, kind, err);
    } else {
        committer_settle_if_done(job);
    }
}

static void committer_on_written(struct write *write, const struct error *err)
{
    struct effect *effect = write->data;
    enum effect_kind kind = effect->kind;
    struct job *job = effect->job;
    struct shared_effects *shared = effect->shared;
    if (err == NULL) {
        effect_report(effect);
    }
    effect->write = NULL;
    effect_free(effect);
    if (job) {
        committer_resume(job, kind, err);
        return;
    }
    for (bool has_more = shared && (err || list_is_empty(&shared->effects)); has_more;) {
        job = CONTAINER_OF(shared->jobs.next, struct job, link);
        has_more = committer_leave_shared(job, shared);
        committer_resume(job, kind, err);
    }
}

static void committer_send(struct effect *effect, struct list *owner)
{
    const struct engine *engine = effect->engine;
    list_append(owner, &effect->link);
    effect->write->data = effect;
    effect->write->send.may_linger = engine->effect_count >= COMMITTER_LINGER_EFFECTS_MIN;
    effect->write->send.needed[0] = (struct slice){(const char *)effect, sizeof *effect};
    effect->write->send.needed[1] =
        (struct slice){(const char *)effect->job, effect->job ? sizeof(struct job) : 0};
    publisher_send(effect->kind >= EFFECT_DEAD_LETTER ? engine->source->publisher
                                                      : engine->runtime->publisher,
                   effect->write, committer_on_written);
}

void committer_send_unawaited(struct list *effects, struct list *owner)
{
    for (struct list *link; (link = list_shift(effects));) {
        committer_send(effect_of(link), owner);
    }
}

/* Lets the log know of those that came from there and are done with. Returns the transaction that
 * the jobs belong in, or NULL. */
static struct transaction *committer_prepare(struct job *const *jobs, size_t count,
                                             struct list *effects)
{
    struct transaction *transaction = NULL;
    for (size_t i = 0; i < count; i++) {
        struct job *job = jobs[i];
        struct logged *logged = job ? logged_of(job) : NULL;
        if (logged && job->state != JOB_RETRYING && !logged->is_finished) {
            logged->is_finished = true;
            (logged->kind == STATE_TIMER ? timers_finish : waiting_finish)(effects, logged);
        }
        transaction = job && job->owner->keyspace ? job->engine->transaction : transaction;
    }
    return transaction;
}

void committer_commit(struct job *const *jobs, size_t count, struct list *effects)
{
    struct transaction *transaction = committer_prepare(jobs, count, effects);
    if (transaction) {
        transaction_add(transaction, jobs, count, effects);
        return;
    }
    struct shared_effects *shared = NULL;
    for (struct list *link; (link = list_shift(effects));) {
        struct effect *effect = effect_of(link);
        if (effect->job == NULL && shared == NULL) {
            shared = memory_alloc(sizeof *shared);
            list_init(&shared->effects);
            list_init(&shared->jobs);
        }
        effect->shared = shared;
        committer_send(effect, effect->job ? &effect->job->effects : &shared->effects);
    }
    for (size_t i = 0; i < count; i++) {
        struct job *job = jobs[i];
        if (job == NULL) {
            continue;
        }
        CHECK(job->state > JOB_RUNNING);
        job->abandon = committer_abandon;
        if (shared && job->state == JOB_ACKED) {
            job->shared = shared;
            list_append(&shared->jobs, &job->link);
        }
        committer_settle_if_done(job);
    }
    CHECK(shared == NULL || !list_is_empty(&shared->jobs));
}

static const char *effects_blocked_reason(const struct list *effects)
{
    const char *reason = NULL;
    for (const struct list *link = effects->next; !reason && link != effects; link = link->next) {
        reason = write_blocked_reason(effect_of(link)->write);
    }
    return reason;
}

const char *committer_blocked_reason(const struct job *job)
{
    if (job->engine->transaction && job->owner->keyspace) {
        return job->state > JOB_RUNNING ? transaction_blocked_reason(job->engine->transaction)
                                        : NULL;
    }
    const char *reason = effects_blocked_reason(&job->effects);
    if (reason == NULL && job->shared) {
        reason = effects_blocked_reason(&job->shared->effects);
    }
    return reason ? reason : job->refusal;
}

static bool effects_have_refused_emit(const struct list *effects)
{
    LIST_EACH (link, effects) {
        if (effect_of(link)->kind == EFFECT_EMIT && write_is_refused(effect_of(link)->write)) {
            return true;
        }
    }
    return false;
}

bool committer_has_refused_emit(const struct engine *engine)
{
    if (engine->transaction) {
        return transaction_has_refused_emit(engine->transaction);
    }
    LIST_EACH (link, &engine->partitions) {
        const struct shared_effects *seen = NULL;
        LIST_EACH (open, &CONTAINER_OF(link, struct partition_state, link)->window.open) {
            const struct job *job = CONTAINER_OF(open, struct job, entry.link);
            if (effects_have_refused_emit(&job->effects) ||
                (job->shared && job->shared != seen &&
                 effects_have_refused_emit(&job->shared->effects))) {
                return true;
            }
            seen = job->shared;
        }
    }
    return false;
}

static void committer_on_skipped(void *data)
{
    struct job *job = data;
    if (job->state != JOB_ACKED || committer_blocked_reason(job) == NULL) {
        return;
    }
    if (job->engine->transaction) {
        transaction_roll_back(job->engine->transaction); /* It is skipped when it is read again. */
        return;
    }
    job_set_reason(job, SLICE(SKIP_REASON));
    job->cause = CAUSE_SKIPPED;
    committer_dead_letter(job, EFFECT_DEAD_LETTER);
}

void committer_skip(struct job *job)
{
    CHECK(job->state == JOB_ACKED);
    timer_stop(&job->timer);
    timer_init(&job->timer, job->timer.loop, committer_on_skipped, job);
    timer_soon(&job->timer);
}
