/* The finished attempts that one transaction commits. A group gathers them until it is sealed,
 * which adds the checkpoints and the offsets. Groups wait in a list, oldest first. */
#pragma once

#include "engine/effect.h"
#include "engine/partition_state.h"
#include "transport/transaction.h"

struct attempt_group {
    struct list link;
    struct list effects;
    struct list jobs;
    size_t bytes;

    bool is_sealed;
    size_t source_count;
    struct partition_state **sources;
    struct transaction_offset *offsets; /* One for each source. */
};

/* NULL if there is none. */
struct attempt_group *attempt_groups_first(const struct list *groups);

/* Takes the effects of the attempt numbered `number`. Some of its jobs may be NULL. */
void attempt_groups_add(struct list *groups, uint64_t number, struct job *const *jobs, size_t count,
                        struct list *effects);

/* Returns the first group, sealed, or NULL if there is nothing to commit. */
struct attempt_group *attempt_groups_seal(struct list *groups, struct engine *engine);

/* Frees their effects, and lets go of their jobs. */
void attempt_groups_drop(struct list *groups);

/* It has been committed. This applies its changes, settles its jobs and frees it. */
void attempt_group_finish(struct attempt_group *group, struct engine *engine);
