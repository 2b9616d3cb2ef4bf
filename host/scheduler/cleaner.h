/* Decides when a schedules partition that no broker compacts may be trimmed. No I/O, no clock.
 *
 * The owner chooses a cut, copies forward each pending schedule from before it, and then trims. A
 * replay from any start up to the cut must find what a replay of the whole log would, so:
 *
 * 1. Every pending schedule has a record at or after the cut.
 * 2. No repair or tombstone that the rules have asked for is still unread.
 * 3. What lies before the cut is so old that no write by an owner that had not read it can still
 *    be in flight.
 * 4. The owner has read up to a barrier that it asked for after all that.
 *
 * tests/unit/scheduler/schedule_trim_test.c shows that each of these is needed. */
#pragma once

#include "scheduler/rules.h"

/* ---- Choosing a cut ---- */

enum { LOG_MARKS_MAX = 128 };

/* How old the parts of a log are. A zeroed struct has read nothing. */
struct log_ages {
    struct log_mark {
        struct position end;
        int64_t newest_ms; /* Of all the records below `end`. */
        int64_t count;     /* Likewise. */
    } marks[LOG_MARKS_MAX];
    size_t mark_count;
    int64_t span_ms;       /* The time that a mark covers. */
    int64_t last_began_ms; /* The first time in the last mark. */
    int64_t trimmed_count;
};

/* Takes each record in order. A timestamp counts for no later than `now_ms`. */
void log_ages_read(struct log_ages *ages, struct position offset, int64_t timestamp_ms,
                   int64_t now_ms);

/* The latest cut that is old enough, if the records before it are over twice `pending_count`, and
 * otherwise POSITION_NONE. Those records are not counted again. */
struct position log_ages_take_cut(struct log_ages *ages, size_t pending_count, int64_t now_ms);

/* ---- One round ---- */

/* A zeroed struct is idle. */
struct cleaner {
    enum {
        CLEANER_IDLE,
        CLEANER_COPYING, /* The owner sets `cut` and enters this, and leaves it for the next. */
        CLEANER_SETTLING,
        CLEANER_CONFIRMING,
    } phase;
    struct position cut;
    struct position copy_from; /* The owner's: the lowest version that may be yet to copy. */
    int64_t barrier_ms;
    uint64_t correction_count;
};

struct corrections {
    uint64_t count;  /* That the rules have ever asked for. */
    bool are_landed; /* Those, and the copies, have all been acknowledged. */
};

/* A copy must come from a reader that is not far behind, or the third rule could not hold. */
bool cleaner_may_copy(struct cleaner *cleaner, const struct barrier *barrier, int64_t now_ms);

/* Returns true, once and becoming idle, when the log may be trimmed to the cut. */
bool cleaner_confirm(struct cleaner *cleaner, struct corrections corrections,
                     const struct barrier *barrier, int64_t now_ms);

/* The due time for which it needs the barrier cleared, or DUE_NEVER. */
static inline int64_t cleaner_due_ms(const struct cleaner *cleaner)
{
    return cleaner->phase == CLEANER_COPYING || cleaner->phase == CLEANER_CONFIRMING
               ? cleaner->barrier_ms
               : DUE_NEVER;
}
