/* One partition while we own it: its jobs, their lanes, the commit window, and how it is drained.
 */
#pragma once

#include "engine/job.h"
#include "engine/receipts.h"
#include "transport/ownership.h"

/* What a partition's state borrows. */
struct partition_setup {
    struct consumer *consumer;
    struct partition *partition;
    struct ownership *ownership; /* NULL for the partition of what is due in a keyspace. */
    bool is_for_retries;

    /* The rest is for one in a keyspace. */
    struct keyspace *keyspace;
    struct lanes *lanes;
    bool awaits_restore;      /* No job is admitted before partition_state_on_restored(). */
    struct timer *on_drained; /* In place of telling the ownership. */
    struct timer *on_stored;  /* In place of telling the consumer: a transaction must commit it. */
};

struct partition_state {
    struct engine *engine;
    struct list link; /* In the engine's partitions. */
    struct consumer *consumer;
    struct ownership *ownership;
    struct partition *partition;
    bool is_for_retries;
    struct keyspace *keyspace;
    struct list keyspace_link;
    bool awaits_restore;
    struct timer *on_drained;
    struct timer *on_stored;
    struct position checkpointed; /* The transaction's. POSITION_NONE has it commit again. */
    int64_t read_until_ms; /* The last record's timestamp, or INT64_MAX at the partition's end. */
    bool has_reached_end;
    bool is_paused;
    int64_t toggled_ms; /* When it was last paused or resumed. */

    enum {
        PARTITION_INITIAL_COMMIT, /* Its start is not yet committed, so a crash would move it. */
        PARTITION_ACTIVE,
        PARTITION_DRAINING,
        PARTITION_CONFIRMING, /* Waiting for its last commit. */
        PARTITION_DRAINED,
    } phase;
    struct timer review; /* While it drains. */
    struct timer deadline;
    int64_t drain_by_ms;   /* By the drain timeout. */
    int64_t release_by_ms; /* By the group's patience. */

    struct window window;
    struct lanes *lanes; /* Its keyspace's, or else its own. */
    struct lanes own_lanes;
    struct list unadmitted; /* Held jobs that have not entered their lanes, by offset. */
    size_t held_count;
    struct position stored;
    struct receipts receipts;

    /* Runs while some settled record is in no commit, because an earlier one is open. */
    struct timer gap;
    struct position gap_end; /* The window's `settled_end` when it was started. */
};

void partition_state_init(struct partition_state *state, struct engine *engine,
                          const struct partition_setup *setup);

/* Cancels whatever jobs are left. */
void partition_state_free(struct partition_state *state);

/* The oldest job, which holds the commit, or NULL. */
struct job *partition_state_first(const struct partition_state *state);

static inline bool partition_state_takes_records(const struct partition_state *state)
{
    return state->phase <= PARTITION_ACTIVE;
}

/* No more of its records can run until some are settled. */
static inline bool partition_state_is_full(const struct partition_state *state)
{
    return state->phase == PARTITION_ACTIVE && (state->is_paused || state->held_count > 0);
}

/* Whether each record below `end` has entered its lane, or the partition has had no more. */
bool partition_state_has_admitted(const struct partition_state *state, struct position end);

/* These take in the consumer's callbacks of the same names. */
void partition_state_on_record(struct partition_state *state, const struct record *record);
void partition_state_on_end(struct partition_state *state, struct position end_offset);
void partition_state_on_reset(struct partition_state *state, struct position lost_offset,
                              struct position offset);
void partition_state_on_committed(struct partition_state *state);

/* As a record would, but at a position of its own in the window. */
struct job *partition_state_add_job(struct partition_state *state, const struct record *record,
                                    struct position position);

/* Its keyspace knows which of its events wait in the state log. */
void partition_state_on_restored(struct partition_state *state);

/* What goes with its commit has changed. */
void partition_state_commit_again(struct partition_state *state);

/* A transaction has committed that offset, and its jobs have been settled. */
void partition_state_on_transaction(struct partition_state *state, struct position offset);

/* Sorts its jobs into lanes again, after the ordering has changed. Handlers that are running go on.
 */
void partition_state_reorder(struct partition_state *state);

/* Starts no more of its jobs. It finishes those that have started and commits them, within
 * `patience_ms`, and then tells the ownership. A second call can only bring that forward. */
void partition_state_drain(struct partition_state *state, int64_t patience_ms);

/* An attempt leaves a job to run again after a back-off, or at once if that is negative. */
void partition_state_run_again(struct partition_state *state, struct job *job, int64_t delay_ms);

/* The job's effects are durable. It may be freed in this call. */
void partition_state_settle(struct partition_state *state, struct job *job);
