/* A keyspace is the keys of one partition number while this worker owns them: their partition of
 * the state log, and the lanes that their records, waiting events and timers share. With
 * transactions it spans that partition of every source topic, and otherwise it has one.
 *
 *     changes       what has been decided for the state log, and is not yet committed
 *     waiting       events that wait in the log for a retry, and those behind them
 *     late_writes   what a former owner wrote too late
 *     timers        and keyed_state: what handlers keep for a key
 *     keyspace      opens and drains it all, and makes jobs of what is due */
#pragma once

#include "base/properties.h"
#include "engine/partition_state.h"
#include "state/state_log.h"

enum hurry { HURRY_NONE, HURRY_SKIPPED, HURRY_ALL };

struct keyspace {
    struct engine *engine;
    struct list link; /* In the engine's keyspaces. */
    struct state_partition log;
    struct list sources; /* Of partition states. */
    struct lanes lanes;
    struct timer review;
    struct timer *on_change;
    bool is_started; /* Every source has been added. */
    bool has_reported_rights;
    bool is_draining;
    bool is_drained;
    int64_t drain_by_ms;

    /* Jobs that come from the log pass through a partition of their own, numbered as they come. */
    struct partition_state due;
    struct partition due_partition;
    struct consumer due_consumer;
    bool has_due;
    struct properties topics; /* The names that those jobs borrow. */

    struct lanes changes;
    struct buffer key; /* Scratch, as are the next two. */
    struct buffer value;
    struct buffer queue;

    /* These are waiting's. */
    int64_t waiting_count; /* Committed, as the log's copy has it. */
    int64_t replay_end;    /* The source must be read up to here before any is loaded, or else 0. */
    struct table holds;
    struct list flowing_holds;
    enum hurry hurry; /* Which queues a walk through them all is making due. */
    struct buffer hurry_cursor;

    /* These are late_writes'. */
    struct buffer inherited_keys;
    struct position inherited_offset;
    struct list removals; /* Effects. */

    bool has_reported_timer;

    /* These are keyed_state's. */
    struct buffer sweep_cursor;
    int64_t sweep_at_ms;
    int64_t oldest_saved_ms;
    unsigned placements_seen;

    /* These are the transaction's. */
    bool is_committing;
    struct state_mark committing_from;
};

/* What a job has besides, if it came from the state log. */
struct logged {
    struct job_hook hook;
    struct job *job;
    enum state_kind kind;
    struct slice key;   /* Of its record in the log. */
    struct slice value; /* Likewise, for a timer. */
    bool is_finished;

    /* These are a waiting event's. */
    struct hold *hold;
    struct list link;
    struct queue_place place;
    int64_t rank;
    bool is_alone;
    bool is_forwarded;
    bool is_stale; /* An event ahead of it has failed since it was loaded. */
    bool owes_removal;
    bool is_durable; /* Its effects are. */
    char bytes[];
};

static inline struct logged *logged_of(const struct job *job)
{
    return job->hook ? CONTAINER_OF(job->hook, struct logged, hook) : NULL;
}

static inline struct partition_state *keyspace_source_of(const struct list *link)
{
    return CONTAINER_OF(link, struct partition_state, keyspace_link);
}

static inline struct keyspace *keyspace_of(const struct list *link)
{
    return CONTAINER_OF(link, struct keyspace, link);
}

/* Begins to restore it. `topic`, which it borrows, is NULL with transactions. `on_change` gets
 * timer_soon() when `log.phase` or `is_drained` may have changed. */
struct keyspace *keyspace_new(struct engine *engine, int32_t index, const char *topic,
                              struct timer *on_change);

/* Frees the states of its sources too, which cancels whatever jobs are left. */
void keyspace_free(struct keyspace *keyspace);

/* Initializes `state`, which it borrows. With transactions, the log must be open by now. */
void keyspace_add_source(struct keyspace *keyspace, struct partition_state *state,
                         struct ownership *ownership, struct partition *partition);

void keyspace_start(struct keyspace *keyspace);

/* As partition_state_drain(), for all of it. */
void keyspace_drain(struct keyspace *keyspace, int64_t patience_ms);

/* The engine has a new spec. Call it before the sources are reordered. */
void keyspace_update(struct keyspace *keyspace, bool has_new_ordering);
