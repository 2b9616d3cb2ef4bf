/* What the scheduler's own files share.
 *
 *     shard.c        takes partitions from the group, feeds their schedule tables, and lets them go
 *     end_request.c  asks for the end offsets that the barriers need
 *
 * Callbacks only take note and wake scheduler_on_wake(), where everything is decided. */
#pragma once

#include "base/log.h"
#include "scheduler/cleaner.h"
#include "scheduler/clock.h"
#include "scheduler/delivery_queue.h"
#include "transport/ownership.h"

#define NEVER INT64_MAX

/* A partition of the schedules topic that is ours. */
struct shard {
    struct list link;
    struct partition *partition;
    struct schedule_table *table;
    struct barrier barrier;
    struct position first_offset; /* The lowest that it has read, or POSITION_LAST. */

    struct end_request *end_request;
    bool unanswered; /* It is then asked about alone, so that it holds up no other. */
    int64_t ask_at_ms;

    struct position announced; /* The versions below it have had their `recovered` notices. */
    bool ready;

    /* Where the owner trims the log. Once a write has been refused, the log is all that has it. */
    struct log_ages *ages;
    struct cleaner cleaner;
    uint64_t refusal_count;

    int64_t leave_by_ms; /* NEVER until it is revoked or the scheduler closes. */
};

struct scheduler {
    const struct runtime *runtime;
    struct timer wake;
    struct clock clock;
    struct lookup *lookup;
    struct ownership ownership;
    struct delivery_queue *deliveries;
    struct list shards; /* By partition. */
    struct list end_requests;

    bool is_rebalancing;
    bool owes_trim; /* A replay has begun since the last memory_trim(). */
    enum { FAILURE_NONE, FAILURE_NEW, FAILURE_REPORTED } failure_state;
    struct error failure;

    /* A scheduler with no usable store stays out of the group, so that others take its share. */
    bool has_lost_store; /* And has yet to leave. */
    struct error
        store_error; /* The last. Its message is empty again once the scheduler is ready. */
    int64_t store_lost_ms;
    int64_t absence_ms; /* How long it stayed away the last time. */
    struct timer join;

    void (*closed)(void *data);
    void *closed_data;
};

static inline int64_t lesser(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline struct shard *shard_of(const struct list *link)
{
    return CONTAINER_OF(link, struct shard, link);
}

static inline bool shard_is_leaving(const struct shard *shard)
{
    return shard->leave_by_ms != NEVER;
}

static inline int64_t shard_next_due_ms(const struct shard *shard)
{
    const struct entry *first = index_first(schedule_table_index(shard->table));
    return lesser(first ? first->due_ms : DUE_NEVER, cleaner_due_ms(&shard->cleaner));
}

/* Only the first failure is reported. */
static inline void scheduler_fail(struct scheduler *scheduler, const struct error *err)
{
    if (scheduler->failure_state == FAILURE_NONE) {
        scheduler->failure_state = FAILURE_NEW;
        scheduler->failure = *err;
        error_wrap(&scheduler->failure, "running the scheduler");
        timer_soon(&scheduler->wake);
    }
}

static inline void scheduler_lose_store(struct scheduler *scheduler, const struct error *err)
{
    if (scheduler->store_error.message[0] == '\0') {
        LOG(LOG_ERROR, "the scheduler waits for its disk; this worker delivers no delayed events",
            log_text("cause", err->message));
    }
    scheduler->store_error = *err;
    scheduler->has_lost_store = scheduler->ownership.has_joined;
}

static inline struct scheduler *scheduler_of(void *ownership)
{
    return CONTAINER_OF(ownership, struct scheduler, ownership);
}

/* ---- shard.c ---- */

extern const struct consumer_callbacks scheduler_consumer_callbacks;

/* For the scheduler's ownership. A shard that drains starts no more deliveries. */
void shards_on_assign(struct ownership *ownership, struct partition **partitions, size_t count);
void shard_on_drain(struct ownership *ownership, struct partition *partition, int64_t patience_ms);

/* Takes the trimming of a shard that is ready a step on. Returns true if it has more to do at once.
 */
bool shard_clean(struct scheduler *scheduler, struct shard *shard, int64_t clock_ms);

/* Lets go of the shards that have drained or run out of time. Returns how long the rest have. */
int64_t scheduler_drain(struct scheduler *scheduler);

/* ---- end_request.c ---- */

/* Asks once for all the shards that need it. Returns how long until another may. */
int64_t scheduler_ask(struct scheduler *scheduler, int64_t clock_ms);
void scheduler_abandon_end_requests(struct scheduler *scheduler);
