/* A job is one record, from its arrival until it is settled. */
#pragma once

#include "engine/engine.h"
#include "engine/lanes.h"
#include "engine/window.h"
#include "format/tombstone.h"

/* Of a job that came from the state log: see keyspace.h. */
struct job_hook {
    void (*on_free)(struct job_hook *hook);
    bool is_timer; /* Its record is a timer's JSON. */
};

struct job {
    struct received received;
    struct engine *engine;
    struct partition_state *owner;
    struct job_hook *hook; /* NULL for a record of a source. */
    enum {
        JOB_HELD,    /* It may not run: it is yet to be admitted, or its partition is draining. */
        JOB_WAITING, /* For its lane, a free handler, or the end of its back-off. */
        JOB_RUNNING,

        /* These wait for their effects to be durable. */
        JOB_ACKED,
        JOB_RETRYING,
        JOB_DEAD_LETTERING,

        JOB_DONE, /* It waits for those ahead of it in its lane to be settled. */
    } state;
    struct list link;   /* Among the runnable, or with whoever keeps it from there. */
    struct timer timer; /* Runs during a back-off, and while a refused effect waits. */

    /* Its attempt or the committer sets this while it has the job. It makes that one let go. */
    void (*abandon)(struct job *job);

    /* These are its partition's. */
    struct window_entry entry;
    struct lane_item lane_item;
    bool is_in_lane;

    /* These are the batcher's. */
    uint64_t arrival;      /* Its number among the engine's records. */
    int64_t arrived_ms;    /* 0 unless it came while the engine took batches. */
    size_t batch_size_max; /* 0 until a batch of its has been split. */

    /* These are its attempts'. */
    struct attempt *attempt;
    enum exclusion {
        EXCLUDED_NOT,
        EXCLUDED_EARLY, /* Its producer meant it for later, and the broker has not held it back. */
        EXCLUDED_TOMBSTONE,
        EXCLUDED_UNREADABLE,
        EXCLUDED_INVALID,
        EXCLUDED_SKIPPED, /* See skips.h. */
        EXCLUDED_REFUSED, /* See refusals.h. */
        /* From here on, the state log has its event, or has had it. */
        EXCLUDED_REPEAT,
        EXCLUDED_SPENT,
        EXCLUDED_BEHIND,
        EXCLUDED_FORWARDED,
    } exclusion;
    struct type_metrics *type; /* NULL until its event has been read. */
    int64_t free_retries;
    int64_t hold_ms;   /* How long its lane is held, up to and with it, by retries in place. */
    bool is_new;       /* It is not known to have failed, or waited behind a failure. */
    bool is_uncounted; /* Its last outcome is counted once that is durable. */
    enum cause cause;  /* Of its dead letter. */
    char *reason;      /* Of its last failure. */

    /* These are the committer's. */
    struct list effects;
    struct shared_effects *shared;
    char *refusal;           /* Why the dead-letter topic would not take it. */
    uint64_t attempt_number; /* The transaction's. */
};

struct job *job_new(struct engine *engine, struct partition_state *owner,
                    const struct record *record, bool is_retry);

/* It must have left its window and its lane. */
void job_free(struct job *job);

/* Queues it for the batcher, unless it must wait for its lane or its back-off. */
void job_make_runnable(struct job *job);

/* For its timer. */
void job_on_backed_off(void *data);

void job_enter_lane(struct job *job, struct lanes *lanes);

/* Lets the next job of its lane run. It keeps its own place until it is settled, so that none
 * behind it is settled first: if it were then repeated, it would undo what they had done. */
void job_make_way(struct job *job, struct lanes *lanes);

/* Puts a waiting job just ahead of `other` in the lane that they share. */
void job_move_ahead(struct job *job, struct job *other, struct lanes *lanes);

/* Harmless when it is in none. */
void job_leave_lane(struct job *job, struct lanes *lanes);

/* The job just ahead of it in its lane, unless that has made way. */
static inline struct job *job_ahead(const struct job *job)
{
    if (!job->is_in_lane || job->lane_item.is_front) {
        return NULL;
    }
    struct job *ahead = CONTAINER_OF(job->lane_item.ring.prev, struct job, lane_item.ring);
    return ahead->state <= JOB_RUNNING ? ahead : NULL;
}

static inline struct job *job_behind(const struct job *job)
{
    if (!job->is_in_lane) {
        return NULL;
    }
    struct job *next = CONTAINER_OF(job->lane_item.ring.next, struct job, lane_item.ring);
    return next->lane_item.is_front ? NULL : next;
}

/* Its record has a null value, and is no event. A CloudEvent in binary mode may have one too. */
static inline bool job_is_tombstone(const struct job *job)
{
    const struct record *record = &job->received.record;
    return record->value.data == NULL &&
           !tombstone_is_event(job->engine->spec->reading.codec, record);
}

/* Where it can wait outside its lane, though out of order. NULL if it must not. */
const char *job_retry_topic(const struct job *job);

/* Sets its `type`, even if its record has not been read, or cannot be. */
void job_find_type(struct job *job);

/* Counts an attempt at it in the metrics. */
void job_count(struct job *job, enum disposition disposition);

/* `event` is valid until the engine next reads one, and so is a notice. */
bool job_read(const struct job *job, struct cloudevent *event, struct error *err);
struct notice job_notice(const struct job *job, enum notice_kind kind);

void job_notify(const struct job *job, enum notice_kind kind);
void job_log(const struct job *job, enum log_level level, const char *message, const char *cause);

/* Copies `reason`, which may be null. */
void job_set_reason(struct job *job, struct slice reason);
