/* One try at handling one event: what a subscription gives a handler, and what it gets back. */
#pragma once

#include "engine/retry.h"
#include "format/cloudevents/cloudevent.h"
#include "format/failure.h"
#include "produce/publisher.h"

enum disposition {
    DISPOSITION_ACK,
    DISPOSITION_RETRY,
    DISPOSITION_REJECT,
    DISPOSITION_DEAD_LETTER,
    DISPOSITION_COUNT,
};

struct outcome {
    enum disposition disposition;
    struct slice reason; /* Borrowed for the call. May be null. */
    struct retry_request retry;
};

struct batch;

/* The attempt that stands for a batch of several has no record, origin or number. */
struct attempt {
    struct record record; /* As it was read, which on a retry is from the retry topic. */
    struct origin origin;
    const char *group;
    int32_t number;
    bool is_alone;       /* No attempt in this process overlaps it, but a broadcast's. */
    bool is_tombstone;   /* It is for the tombstone handler, which takes one record at a time. */
    void *task;          /* The handler's. */
    struct batch *batch; /* That it stands for, or NULL. */
};

/* Runs attempts. */
struct handler {
    /* `event` is borrowed for the call. The handler calls attempt_finish() once, inside this call
     * or later, and enforces the subscription's timeout itself. */
    void (*start)(struct handler *handler, struct attempt *attempt, const struct cloudevent *event);

    /* Likewise for a subscription that takes batches, with the calls of consume/batch.h. */
    void (*start_batch)(struct handler *handler, struct attempt *attempt);

    /* Drops an attempt that has not finished, which now must not. */
    void (*cancel)(struct attempt *attempt);
};

/* Takes `write`, which is sent if the attempt ends in an ack. Fails, freeing it, when the attempt
 * has emitted more than can be held. A batch has batch_emit() instead. */
bool attempt_emit(struct attempt *attempt, struct write *write, struct error *err);

/* May send notices, and starts no other attempt. `attempt` is not valid afterwards. */
void attempt_finish(struct attempt *attempt, const struct outcome *outcome);
