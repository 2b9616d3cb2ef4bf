/* Producers for what the main one must not do, since librdkafka fixes these things for a whole
 * client. Each is a transport of its own, which is opened when needed and closed when idle. */
#pragma once

#include "transport/transport.h"

struct kafka;

enum side_job {
    /* Asks brokers to create a topic on first use. A producer that may do so also brings back each
     * topic that it has written to, with the broker's settings, as soon as that is deleted. */
    SIDE_AUTO_CREATE,
    SIDE_GZIP,
    SIDE_ZSTD,
    SIDE_COUNT,
};

/* A zeroed struct is one that is not open. */
struct side_producer {
    struct kafka *parent;
    struct kafka *kafka;
    struct timer idle;
    size_t closing_count;
};

/* Valid until the loop runs again. NULL if it cannot be opened. */
struct kafka *side_producer_get(struct kafka *parent, enum side_job job, struct error *err);

/* Closes them all, which fails their writes. Returns false until that is done, when the main
 * producer is served again. */
bool side_producers_close(struct kafka *parent);
