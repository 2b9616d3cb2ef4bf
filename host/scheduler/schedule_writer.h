/* Takes a publisher's puts and cancels. It stamps a put with the id of its target topic, and makes
 * a cancel or a replacement reach its schedule, in whichever partition that lies.
 *
 * A key does not tell: the topic may have gained partitions, and other clients hash keys in other
 * ways. So a cancel is written to every partition, and a put that may be a replacement is written
 * to one and sends a superseding tombstone to the rest. Each partition's own order then decides,
 * and no clocks are compared. */
#pragma once

#include "produce/publisher.h"

struct schedule_writer;
struct sinks;

enum {
    WRITE_IS_UNIQUE = 1, /* Its id was made up for it, so it replaces no other schedule. */

    /* If its sink is certified when its turn comes, its event goes straight there, and it is done
     * with that position and the event's `deliver_at_ms`. It is never scheduled after that. */
    WRITE_MAY_BE_NATIVE = 2,
};

/* Like write_new(), for a put that is given the id of `target` on its way out, if that topic
 * exists. The topic is on the cluster of `sink`, unless that is null. */
struct write *write_new_schedule(const struct record *put, const char *target, struct slice sink,
                                 unsigned flags);

/* Borrows its arguments, and has `publisher` route the schedules topic through it. */
struct schedule_writer *schedule_writer_new(struct loop *loop, struct transport *transport,
                                            const struct settings *settings,
                                            struct publisher *publisher);

/* Every write must be done or abandoned. */
void schedule_writer_free(struct schedule_writer *schedules);

/* Lends it the sinks, which must stay open while it has writes for them. */
void schedule_writer_use_sinks(struct schedule_writer *schedules, struct sinks *sinks);

/* While it is held, writes wait in order. */
void schedule_writer_hold(struct schedule_writer *schedules, bool is_held);

/* From now on, tombstones also end what a former schedules topic has below `ends`, which has an
 * offset for each of its `count` partitions. A count of 0 stops that. Copies its arguments. */
void schedule_writer_inherit(struct schedule_writer *schedules, const char *topic,
                             const struct position *ends, size_t count);
