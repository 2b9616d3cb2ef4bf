/* The committer for exactly once. A transaction holds the effects of the attempts that have
 * finished, a checkpoint of which records those were, and the group's offsets. One is committed
 * while the next gathers, and attempts see the changes of both.
 *
 * An aborted transaction is sent again as it is. Whatever else goes wrong has one remedy, a
 * *rollback*: all that is uncommitted is dropped, and the owner opens each keyspace afresh. */
#pragma once

#include "engine/effect.h"
#include "engine/keyspace.h"

struct transaction;

/* Borrows its arguments. `member` must be in the group by the time that anything is added.
 * `on_change` gets timer_soon() when it has become ready, or has rolled back. */
struct transaction *transaction_open(struct engine *engine, const struct ownership *member,
                                     struct timer *on_change);

/* The engine must have no keyspaces. `closed` is never called inside this call. */
void transaction_close(struct transaction *transaction, void (*closed)(void *data), void *data);

bool transaction_is_ready(const struct transaction *transaction);

/* See committer_has_refused_emit(). */
bool transaction_has_refused_emit(const struct transaction *transaction);

/* Why it cannot commit, or NULL. */
const char *transaction_blocked_reason(const struct transaction *transaction);

/* Starting this has it look for something to commit. */
struct timer *transaction_timer(struct transaction *transaction);

/* As committer_commit(). */
void transaction_add(struct transaction *transaction, struct job *const *jobs, size_t count,
                     struct list *effects);

/* It has something of that keyspace, which cannot be freed without a rollback. */
bool transaction_involves(const struct keyspace *keyspace);

/* Sets the engine's `is_rolling_back`, which the owner clears once it has freed every keyspace. */
void transaction_roll_back(struct transaction *transaction);
