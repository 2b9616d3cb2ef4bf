/* A subscription's metrics, found ahead of time so that an event costs a few additions. */
#pragma once

#include "base/loop.h"
#include "base/metrics.h"
#include "consume/attempt.h"

enum { TALLY_TYPES_MAX = 200 };

/* As /status and /metrics spell them. */
extern const char *const disposition_names[DISPOSITION_COUNT];

struct type_tally {
    struct table_node node; /* Keyed by the event type. */
    struct series *events[DISPOSITION_COUNT];
};

struct tally {
    struct metrics *metrics;
    const char *group;
    struct series *handler_seconds;
    struct series *dead_letters;
    struct series *tombstones;
    struct series *resets;
    struct series *replacements;
    struct series *batch_size; /* NULL until the first batch. */
    struct table types;
    struct type_tally *last_type;
    struct type_tally *other_types; /* NULL until there are too many. */

    /* When the last handler ended, or 0. One that begins in the same turn is timed from then, which
     * adds the reading of its record and saves a backlog half of its clock reads. */
    int64_t lap_ns;
    uint64_t lap_turn;
};

/* Borrows `metrics` and `group`. */
void tally_init(struct tally *tally, struct metrics *metrics, const char *group);
void tally_free(struct tally *tally);

/* Valid until the tally is freed. */
struct type_tally *tally_type(struct tally *tally, struct slice type);

void tally_batch(struct tally *tally, size_t size);

/* Returns the time, for tally_end_handler(). */
static inline int64_t tally_begin_handler(struct tally *tally, const struct loop *loop)
{
    bool follows_on = tally->lap_ns != 0 && tally->lap_turn == loop_turn(loop);
    int64_t began_ns = follows_on ? tally->lap_ns : loop_precise_ns(loop);
    tally->lap_ns = 0;
    return began_ns;
}

/* Call it when something slow may come before the next handler. */
static inline void tally_forget_lap(struct tally *tally)
{
    tally->lap_ns = 0;
}

static inline void tally_end_handler(struct tally *tally, const struct loop *loop, int64_t began_ns)
{
    tally->lap_ns = loop_precise_ns(loop);
    tally->lap_turn = loop_turn(loop);
    series_observe(tally->handler_seconds, (double)(tally->lap_ns - began_ns) * 1e-9);
}
