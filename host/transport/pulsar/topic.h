/* What a transport knows of each topic that it has met: whether it exists, its partitions and its
 * identity. The identity is the topic's property "neap.id", or else the time of its creation. */
#pragma once

#include "transport/pulsar/rest.h"

struct pulsar_topic {
    struct table_node node;
    struct pulsar *pulsar;
    char *name; /* As its users have it. */
    char *path; /* "tenant/namespace/name". */

    /* As last seen. */
    int32_t partitions; /* 0 if it did not exist. */
    bool is_partitioned;
    const struct topic_id *id; /* From topic_keep_id(). */

    /* These are for the files above. */
    const struct topic_id *kept_id; /* With `kept_partitions`: where there is a keeper. */
    int32_t kept_partitions;
    bool is_half_made; /* For `made_for`. The next question that may create it carries on. */
    enum topic_purpose made_for;
    int64_t denied_until_ms; /* Its policies are not asked for again before this. */
    bool holds_delayed;      /* As last seen. */
    struct topic_producers *producers;
    struct buffer probes; /* A pointer for each partition. */

    struct list ids;
    struct list waiting; /* For the next look. */
    struct list served;  /* By the one under way. */
    struct rest_call call;
    struct timer step;
    int32_t seen_partitions;
};

/* Finds or makes it. It lasts as long as the transport. */
struct pulsar_topic *topic_get(struct pulsar *pulsar, const char *name);

/* Nobody may be waiting for it. */
void topic_free(struct pulsar_topic *topic);

/* The topic's one copy of that id, so that ids can be borrowed, and compared by address. */
const struct topic_id *topic_keep_id(struct pulsar_topic *topic, const struct topic_id *id);

/* Whether a topic that had the id `expected` is no more. An id that has gone counts. */
static inline bool topic_id_is_outlived(const struct topic_id *expected, const struct topic_id *now)
{
    return expected && topic_id_is_known(expected) && expected != now;
}

/* The path of one partition, which is a topic to the broker. Valid until the end of the block. */
#define PARTITION_PATH(topic, partition) \
    topic_partition_path((topic), (partition), (char[TOPIC_PATH_BYTES]){0})
enum { TOPIC_PATH_BYTES = 2 * TOPIC_NAME_BYTES_MAX + 64 };
const char *topic_partition_path(const struct pulsar_topic *topic, int32_t partition, char *text);

struct topic_waiter {
    struct list member; /* It may start zeroed. */
    void (*done)(struct topic_waiter *waiter, const struct error *err);
};

/* Looks at the topic, after this call, and then calls `done`. Those who wait together share a look.
 * The error is ERROR_MISSING if the topic does not exist. */
void topic_look(struct pulsar_topic *topic, struct topic_waiter *waiter,
                void (*done)(struct topic_waiter *waiter, const struct error *err));

/* Harmless when it is not waiting. */
void topic_waiter_stop(struct topic_waiter *waiter);

/* The place of a partition in a buffer of pointers, which grows to have it. */
static inline void **topic_slot(struct buffer *slots, int32_t partition)
{
    size_t bytes = ((size_t)partition + 1) * sizeof(void *);
    if (bytes > slots->size) {
        size_t more = bytes - slots->size;
        memset(buffer_extend(slots, more), 0, more);
    }
    return (void **)(void *)slots->data + partition;
}
