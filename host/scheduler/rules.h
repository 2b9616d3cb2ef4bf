/* What the records of a schedules partition mean, and when a schedule may fire. No I/O, no clock.
 *
 * A client's put or cancel has its own offset as its version. What the partition's owner writes
 * names the version it is about, so that it cannot undo a client's write that it had not seen. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "runtime/position.h"

/* ---- Versions ---- */

enum phase {
    PHASE_UNKNOWN,
    PHASE_PENDING,
    PHASE_FIRING,   /* Pending in the log, but this owner has begun to deliver it. */
    PHASE_FINISHED, /* Tombstoned or cancelled. */
};

/* What the owner holds for one key. */
struct held {
    struct position version;
    enum phase phase;
};

/* A record for that key. */
struct sighting {
    struct position offset;
    struct position version;
    bool has_value;
};

/* Compaction keeps only a key's last record. The last two verdicts say that this one would leave
 * the wrong state, and what to append about the held version unless another record follows. */
enum verdict {
    VERDICT_PUT,    /* This version is now pending. */
    VERDICT_FINISH, /* This version is now finished. */
    VERDICT_NO_CHANGE,
    VERDICT_NEEDS_REPAIR,
    VERDICT_NEEDS_TOMBSTONE,
};

/* Applies a record to `held`. */
enum verdict rules_read(struct held *held, struct sighting record);

/* Such a record is applied whatever is held, so a finished version need not be looked up. */
bool sighting_is_clients(struct sighting record);

/* ---- The barrier ---- */

/* A schedule fires only when the reader has reached an end offset that was asked for after the due
 * time. Every cancel that was acknowledged in time has then been read. Times are clock.h's. */
struct barrier {
    enum { BARRIER_IDLE, BARRIER_ASKING, BARRIER_READING } state;
    struct position position; /* Every record below this offset has been read. */
    int64_t asked_ms; /* Of the question that is open, or whose answer is being read up to. */
    struct position end_offset;   /* That answer. */
    int64_t cleared_ms;           /* What was due by then may fire. */
    struct position recovery_end; /* The first answer, or POSITION_LAST before it. */
};

/* For `due_ms`, when nothing is pending. */
#define DUE_NEVER INT64_MAX

void barrier_init(struct barrier *barrier);

/* Voids what has been asked: by the clock as it now stands, that may have been too soon. */
void barrier_on_step_back(struct barrier *barrier);

/* True when it is time to ask for the end offset, given the earliest due time. */
bool barrier_should_ask(const struct barrier *barrier, int64_t due_ms, int64_t now_ms);
void barrier_on_asked(struct barrier *barrier, int64_t now_ms);
void barrier_on_answer(struct barrier *barrier, struct position end_offset);
void barrier_on_no_answer(struct barrier *barrier);
void barrier_on_read(struct barrier *barrier, struct position position);

/* True once all that was in the partition at its assignment has been read. */
bool barrier_is_recovered(const struct barrier *barrier);

/* Only what has fallen due is ever cleared, so this needs no clock. */
bool barrier_allows(const struct barrier *barrier, int64_t due_ms);
