/* Ownership for a subscription with transactions. The group's members subscribe to the state topic,
 * and whoever is given its partition i reads partition i of every source topic, through a dynamic
 * consumer. The topics therefore stay together under any assignor. */
#pragma once

#include "consume/subscription_spec.h"
#include "transport/ownership.h"

struct copartition;

/* Borrows its arguments, and sets the engine's `transaction`. `sources` is for the dynamic
 * consumer. `on_change` gets timer_soon() when it may have become ready. */
struct copartition *copartition_open(const struct subscription_spec *spec, struct engine *engine,
                                     struct ownership *sources, struct timer *on_change);

/* Drains within `patience_ms`, leaves the group, and then stops `sources`. */
void copartition_stop(struct copartition *copartition, int64_t patience_ms);

/* Once `sources` has stopped. `copartition` may be NULL. */
void copartition_free(struct copartition *copartition);

/* Takes in a sight of a source topic. */
void copartition_on_topic(struct copartition *copartition, const char *name,
                          const struct topic_info *info);

/* The dynamic consumer has been opened, and has no partitions. */
void copartition_on_consumer(struct copartition *copartition);

/* It has been given a partition. This sets its `data`, or drops it. */
void copartition_on_source(struct copartition *copartition, struct partition *partition);

/* It must give back what it holds. */
void copartition_on_restart(struct copartition *copartition);

/* It runs all that it has been given, or is waiting for members of another kind to leave. */
bool copartition_is_ready(const struct copartition *copartition);

/* Why it must not run, with the remedy, or NULL. */
const char *copartition_fault(const struct copartition *copartition);

/* Likewise, but also what will pass by itself. */
const char *copartition_explain(const struct copartition *copartition);

/* The consumer that is the group's member. */
struct ownership *copartition_member(struct copartition *copartition);
