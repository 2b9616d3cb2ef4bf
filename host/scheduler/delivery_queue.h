/* Makes the scheduler's writes. A delivery is three writes, each after the one before has been
 * acknowledged: to the target (or the parking topic), to the history, and the tombstone. Many
 * deliveries are under way at once. */
#pragma once

#include "scheduler/schedule_table.h"
#include "scheduler/scheduler.h"

struct delivery_queue;

/* Borrows its arguments. Calls timer_soon() on `wake` whenever it could take more. */
struct delivery_queue *delivery_queue_new(const struct runtime *runtime, struct timer *wake);

/* Every schedule table must have been abandoned. */
void delivery_queue_free(struct delivery_queue *deliveries);

/* Lets entries of `table` be queued, and delivered later if `barrier` still allows. */
void delivery_queue_attach(struct delivery_queue *deliveries, struct schedule_table *table,
                           const struct barrier *barrier);

/* Starts no more deliveries from `table`. Those under way go on, and are not tried again. */
void delivery_queue_detach(struct delivery_queue *deliveries, struct schedule_table *table);

/* Detaches `table` and drops what is under way for it. Returns how much that was. */
size_t delivery_queue_abandon(struct delivery_queue *deliveries, struct schedule_table *table);

bool delivery_queue_is_busy_with(const struct delivery_queue *deliveries,
                                 const struct schedule_table *table);
bool delivery_queue_is_full(const struct delivery_queue *deliveries);

/* Delivers an entry that has passed the barrier, now or when its target has room. Returns false if
 * the schedule table has failed. */
bool delivery_queue_deliver(struct delivery_queue *deliveries, struct schedule_table *table,
                            struct entry *entry);

/* Starts the schedule table's housekeeping writes, as far as there is room. */
void delivery_queue_do_housekeeping(struct delivery_queue *deliveries,
                                    struct schedule_table *table);

/* For trimming: writes a pending put again, at the end of its partition. Call it only while the
 * queue can spare the room. */
void delivery_queue_copy(struct delivery_queue *deliveries, struct schedule_table *table,
                         const struct record *put, struct position pending_at);
bool delivery_queue_can_spare(const struct delivery_queue *deliveries);

/* Whether a copy, a repair, a stray tombstone or the parking of a displaced schedule is under way.
 */
bool delivery_queue_is_correcting(const struct delivery_queue *deliveries,
                                  const struct schedule_table *table);

/* How many such writes, and tombstones, have been refused for good. */
uint64_t delivery_queue_refusal_count(const struct delivery_queue *deliveries);

/* Starts queued deliveries, as far as there is room. Returns how long it may be left alone, in
 * milliseconds: INT64_MAX when it has nothing to do until it wakes its owner. */
int64_t delivery_queue_resume(struct delivery_queue *deliveries);
