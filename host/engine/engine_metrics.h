/* An engine's metrics, found ahead of time so that an event costs a few additions. */
#pragma once

#include "base/loop.h"
#include "base/metrics.h"
#include "engine/outcome.h"
#include "engine/probation.h"

enum { EVENT_TYPES_MAX = 200 };

/* As /status and /metrics spell them. */
extern const char *const disposition_names[DISPOSITION_COUNT];

struct type_metrics {
    struct table_node node; /* Keyed by the event type. */
    struct series *events[DISPOSITION_COUNT];
    struct series *seconds; /* These are NULL until they are needed. */
    struct series *dead_letters[CAUSE_COUNT];
    struct type_history history; /* The probation's. */
};

struct engine_metrics {
    struct metrics *registry;
    const char *group;
    struct series *handler_seconds;
    struct series *dead_letters;
    struct series *tombstones;
    struct series *resets;
    struct series *replacements;
    struct series *batch_size;                /* NULL until the first batch. */
    uint64_t dispositions[DISPOSITION_COUNT]; /* These three are for /status. */
    uint64_t tombstone_count;
    uint64_t reset_count;
    struct table types;
    struct type_metrics *last_type;
    struct type_metrics *other_types; /* NULL until there are too many. */

    /* When the last handler ended, or 0. One that begins in the same turn is timed from then, which
     * adds the reading of its record and saves a backlog half of its clock reads. */
    int64_t lap_ns;
    uint64_t lap_turn;
};

/* Borrows `registry` and `group`. */
void engine_metrics_init(struct engine_metrics *metrics, struct metrics *registry,
                         const char *group);
void engine_metrics_free(struct engine_metrics *metrics);

/* Valid until the metrics are freed. */
struct type_metrics *engine_metrics_type(struct engine_metrics *metrics, struct slice type);

void engine_metrics_dead_letter(struct engine_metrics *metrics, struct type_metrics *type,
                                enum cause cause);

struct series *engine_metrics_type_seconds(struct engine_metrics *metrics,
                                           struct type_metrics *type);

void engine_metrics_batch(struct engine_metrics *metrics, size_t size);

/* Returns the time, for engine_metrics_end_handler(). */
static inline int64_t engine_metrics_begin_handler(struct engine_metrics *metrics,
                                                   const struct loop *loop)
{
    bool follows_on = metrics->lap_ns != 0 && metrics->lap_turn == loop_turn(loop);
    int64_t began_ns = follows_on ? metrics->lap_ns : loop_precise_ns(loop);
    metrics->lap_ns = 0;
    return began_ns;
}

/* Call it when something slow may come before the next handler. */
static inline void engine_metrics_forget_lap(struct engine_metrics *metrics)
{
    metrics->lap_ns = 0;
}

/* `type` is NULL for a batch. */
static inline void engine_metrics_end_handler(struct engine_metrics *metrics,
                                              const struct loop *loop, int64_t began_ns,
                                              struct type_metrics *type)
{
    metrics->lap_ns = loop_precise_ns(loop);
    metrics->lap_turn = loop_turn(loop);
    double seconds = (double)(metrics->lap_ns - began_ns) * 1e-9;
    series_observe(metrics->handler_seconds, seconds);
    if (type) {
        series_observe(type->seconds ? type->seconds : engine_metrics_type_seconds(metrics, type),
                       seconds);
    }
}
