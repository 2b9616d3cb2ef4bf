/* A partition that a consumer holds. */
#pragma once

#include "transport/kafka/kafka_consumer.h"
#include "transport/kafka/leader_epochs.h"

struct kafka_partition {
    struct partition partition;
    struct table_node node;
    const struct topic_identity *identity; /* May be NULL. */
    struct list unflushed; /* In the member's list while `stored` is news to librdkafka. */
    int64_t expected;      /* The offset to be read next, holes aside, or OFFSET_NONE. */
    int64_t stored;
    int64_t asked_end;   /* The partition's end, as its leader last answered. */
    int64_t fetched_end; /* What fetches had told of it when the last such question ended. */
    bool is_end_lost;    /* That question was not answered. */
    bool needs_end_check;
    int32_t epoch; /* The leader epoch of the record before `expected`. */
    struct leader_epochs epochs;
    int32_t finished_epoch; /* No record that is listed as finished has a later one. */
    struct buffer metadata; /* What librdkafka was last given with `stored`. */
    int64_t repeated; /* The offset of a message that the library may give again, or OFFSET_NONE. */
    bool paused;
    bool is_paused_in_library;
    bool revoked;
    char key[]; /* The index, then the topic with its NUL. */
};

static inline struct kafka_partition *kafka_partition_of(struct partition *partition)
{
    return CONTAINER_OF(partition, struct kafka_partition, partition);
}

struct kafka_partition *kafka_partition_new(struct kafka_consumer *consumer, const char *topic,
                                            int32_t index);
void kafka_partition_free(struct kafka_consumer *consumer, struct kafka_partition *assigned);

/* NULL unless the consumer holds that partition. */
struct kafka_partition *kafka_partition_find(struct kafka_consumer *consumer, const char *topic,
                                             int32_t index);

bool kafka_partition_any_paused(const struct kafka_consumer *consumer);

/* For the partition that is being read, it takes effect only when called again afterwards. */
void kafka_partition_set_paused(struct kafka_consumer *consumer, struct kafka_partition *assigned,
                                bool paused);

static inline rd_kafka_topic_partition_t *
kafka_partition_add_to(rd_kafka_topic_partition_list_t *list,
                       const struct kafka_partition *assigned)
{
    return rd_kafka_topic_partition_list_add(list, assigned->partition.topic,
                                             assigned->partition.index);
}
