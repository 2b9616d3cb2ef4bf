/* Makes the scheduler's writes. A delivery is three of them, each after the one before has been
 * acknowledged: to the target (or the parking topic), to the history, and the tombstone. Many
 * deliveries are under way at once. */
#pragma once

#include "scheduler/ledger.h"
#include "scheduler/scheduler.h"

struct courier;

/* Borrows its arguments. Calls timer_soon() on `wake` whenever it could take more. */
struct courier *courier_new(const struct scheduler_context *context, struct timer *wake);

/* Every ledger must have been abandoned. */
void courier_free(struct courier *courier);

/* Lets the courier queue entries of `ledger`, and deliver them later if `barrier` still allows. */
void courier_attach(struct courier *courier, struct ledger *ledger, const struct barrier *barrier);

/* Starts no more deliveries from `ledger`. Those under way go on, and are not tried again. */
void courier_detach(struct courier *courier, struct ledger *ledger);

/* Detaches `ledger` and drops what is under way for it. Returns how much that was. */
size_t courier_abandon(struct courier *courier, struct ledger *ledger);

bool courier_is_busy_with(const struct courier *courier, const struct ledger *ledger);
bool courier_is_full(const struct courier *courier);

/* Delivers an entry that has passed the barrier, now or when its target has room. Returns false if
 * the ledger has failed. */
bool courier_deliver(struct courier *courier, struct ledger *ledger, struct entry *entry);

/* Starts the ledger's chores, as far as there is room. */
void courier_do_chores(struct courier *courier, struct ledger *ledger);

/* Starts queued deliveries, as far as there is room. Returns how long it may be left alone, in
 * milliseconds: INT64_MAX when it has nothing to do until it wakes its owner. */
int64_t courier_resume(struct courier *courier);
