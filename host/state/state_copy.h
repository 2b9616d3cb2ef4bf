/* The local copy of one partition of a state log, on disk. It takes only committed records, and
 * keeps the position that they reach, so that a later owner on this host reads only what follows.
 * It also keeps what the log does not: each key's queue of waiting events, and what is due when.
 *
 * Slices that it returns are valid until the next call that changes it. As in store.h, the first
 * failure is final, and must be asked about before concluding that something is absent. */
#pragma once

#include "state/state_record.h"

struct state_copy;

/* These are saved with the records. */
struct state_progress {
    struct position position; /* Every record below it has been applied. */
    int64_t as_of_ms;         /* No record from there on was written before this. */
    int64_t key_count;
    int64_t timer_count;
    int64_t unhandled_count; /* Timers that have been set aside for want of a handler. */
    int64_t waiting_count;
    int64_t waiting_end; /* Above the offset at which each of those was read. */
};

struct state_copy_spec {
    const char *folder;
    const char *name;     /* NULL for one that is not to be kept. */
    const char *identity; /* Of the log. A copy of any other is emptied. */
    /* Unless NULL, it is for this topic's waiting events alone, in the order of their offsets. */
    const char *topic;
};

/* If another worker has that copy, the result is an empty one that lasts only until it is freed. */
struct state_copy *state_copy_open(const struct state_copy_spec *spec, struct error *err);

/* With `must_sync`, the copy also outlasts a restart of the machine. `copy` may be NULL. */
void state_copy_free(struct state_copy *copy, bool must_sync);

void state_copy_clear(struct state_copy *copy);
const struct error *state_copy_failure(const struct state_copy *copy);

/* The caller moves `position` and `as_of_ms`. */
struct state_progress *state_copy_progress(struct state_copy *copy);

/* Until then, changes may be lost with the process, together with the position that claims them. */
void state_copy_save(struct state_copy *copy);

/* Takes a record that state_record_read() accepts. Applying a part of the log again is harmless. */
void state_copy_apply(struct state_copy *copy, struct slice key, struct slice value);

/* Null if there is none. */
struct slice state_copy_get(struct state_copy *copy, struct slice key);

int64_t state_copy_count_waiting(struct state_copy *copy, const char *topic);

/* A record of the log. Both are null if there is none. */
struct state_entry {
    struct slice key;
    struct slice value;
};

/* The state of the next key, in no useful order. An empty `cursor` is before the first. */
struct state_entry state_copy_next_value(struct state_copy *copy, struct buffer *cursor);

/* ---- Queues ---- */

/* A place in a queue. All zero is before the first. */
struct queue_place {
    uint64_t rank; /* One more than the event's. */
    uint64_t tie;  /* Events of two topics may have one rank. */
};

static inline bool queue_place_less(struct queue_place a, struct queue_place b)
{
    return a.rank != b.rank ? a.rank < b.rank : a.tie < b.tie;
}

struct queue_place state_copy_place(const struct state_copy *copy, struct slice key,
                                    const struct state_record *waiting);

/* The first event of the queue that comes after `*place`, which is moved to it. */
struct state_entry state_copy_queue_next(struct state_copy *copy, struct slice queue,
                                         struct queue_place *place);

struct queue_place state_copy_queue_last(struct state_copy *copy, struct slice queue);

/* The first event of the next queue, in no useful order. An empty `cursor` is before the first. */
struct state_entry state_copy_next_queue(struct state_copy *copy, struct buffer *cursor);

/* ---- What is due ----
 *
 * That is each timer, each receipt, and the first event of each queue. One that has been taken is
 * not due again until it is written again or the copy is next opened, or, for a timer, until its
 * key's queue has emptied. */

/* The one of that kind with the earliest time. */
struct state_entry state_copy_first_due(struct state_copy *copy, enum state_kind kind);

/* Takes that one. */
void state_copy_take_due(struct state_copy *copy, enum state_kind kind, bool is_unhandled);

void state_copy_restore_unhandled(struct state_copy *copy);
