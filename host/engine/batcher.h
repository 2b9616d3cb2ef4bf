/* The batcher decides when an attempt starts, and which jobs it takes: one, or a batch. */
#pragma once

#include "engine/partition_state.h"

struct batcher {
    struct engine *engine;
    struct timer wait; /* Runs while the next batch may still fill. */
    struct timer pace; /* Runs while the rate allows no attempt. */
    struct budget_waiter memory;
    size_t count; /* At most this many jobs, of this many bytes, could join it. */
    size_t bytes;
    struct job **jobs; /* Scratch. */
    size_t capacity;
};

/* Borrows `engine`, and sets up its pump, its breaker and its probation. */
void batcher_init(struct batcher *batcher, struct engine *engine);
void batcher_free(struct batcher *batcher);

/* Gives the record to its partition, and starts what can be started. */
void batcher_on_record(struct batcher *batcher, struct partition_state *state,
                       const struct record *record);

/* Attempts are held back on purpose: by a pause, the breaker or the rate. */
bool batcher_is_holding_back(const struct batcher *batcher);

/* Says what a runnable job is waiting for, in words that can follow its name. */
void batcher_explain_wait(const struct batcher *batcher, struct buffer *reason);
