/* Ordered retries. An event that fails is written to the state log, and later events of its key are
 * written behind it, in that key's *queue*. Each then counts as settled. When the first is due, the
 * queue's events become jobs again, a few at a time, and each is removed once it is finished. */
#pragma once

#include "engine/effect.h"
#include "engine/keyspace.h"

enum turn {
    TURN_RUN,
    TURN_LATER,  /* Older events of its key are running: see waiting_let_ahead(). */
    TURN_BEHIND, /* It must join its key's queue. */
    TURN_SPENT,  /* The log has it, and this job has nothing to do. */
    TURN_REPEAT, /* It has been handled, and need only be removed. */
};

/* False if each job of the keyspace may run, and there is no need to ask. */
static inline bool waiting_concerns(const struct job *job)
{
    const struct keyspace *keyspace = job->owner->keyspace;
    return keyspace && (keyspace->waiting_count > 0 || keyspace->holds.count > 0);
}

/* For a job that is not a timer's. */
enum turn waiting_turn(const struct job *job);

bool waiting_holds_key(struct keyspace *keyspace, struct slice key);

static inline bool waiting_must_let_ahead(const struct job *job)
{
    return waiting_concerns(job) && job->hook == NULL && waiting_turn(job) == TURN_LATER;
}

/* Whether other events cannot run before this one is done with, even if it is retried. */
bool waiting_has_follower(const struct job *job);

/* Puts older events ahead of a runnable job in its lane, or takes the job until it can. */
void waiting_let_ahead(struct job *job);

/* Takes a job that is the first of its queue past those that wait in its lane. Leaves any other. */
void waiting_bring_forward(struct job *job);

/* Whether a job that has failed can wait in the log now. */
bool waiting_can_keep(const struct job *job);

/* These put the job in the state that waits for the effect. */
void waiting_keep_failed(struct list *effects, struct job *job, enum effect_kind kind,
                         struct retry_action action);
void waiting_keep_behind(struct list *effects, struct job *job);

/* With transactions: sends a record of a retry topic to the owner of its key. */
void waiting_forward(struct list *effects, struct job *job);

/* A job from a queue has been acked or given up. In a transaction, this adds its removal. */
void waiting_finish(struct list *effects, struct logged *logged);

/* Otherwise it is removed only when its effects, and those of the events before it, are durable.
 * Returns a job whose removal it has added, or NULL. */
struct job *waiting_next_removal(struct list *effects, struct logged *durable);

/* Has the first event of each queue run now, or only those that are to be skipped. */
void waiting_hurry(struct keyspace *keyspace, enum hurry which);

/* Makes jobs of what is due. Returns when it next will be, or INT64_MAX. */
int64_t waiting_load_due(struct keyspace *keyspace, int64_t now_ms);

/* Once the keyspace has no jobs and no changes. */
void waiting_free(struct keyspace *keyspace);
