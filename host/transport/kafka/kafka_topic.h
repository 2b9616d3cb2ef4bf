/* The producer's way to one topic, and the watch for writes that can no longer get there.
 *
 * librdkafka ignores a leader whose epoch is lower than the last that it saw, even in a new topic
 * of the same name. It then resends to the old leader for ever, and only a new client recovers. */
#pragma once

#include "transport/kafka/internal.h"

struct kafka_topic {
    rd_kafka_topic_t *rkt;
    uint32_t turn; /* Starts anywhere, or every short-lived producer would favour partition 0. */

    /* The rest is the watch's. */
    struct table_node node;
    struct kafka *kafka;
    struct topic_watch watch;
    struct topic_id id; /* At the first write. A stale epoch can strike much later. */
    bool has_looked;
    int looks_since_replaced;
    uint32_t look_count;
    size_t recent; /* Writes under way that were sent since the last look, */
    size_t old;    /* and before it. */
};

/* The first call for a name asks the broker about it as a producer does. */
struct kafka_topic *kafka_topic_find(struct kafka *kafka, const char *topic);
void kafka_topic_free_all(struct kafka *kafka);

void kafka_topic_on_sent(struct kafka_topic *handle, struct transport_write *write);
void kafka_topic_on_reported(const struct transport_write *write);
