/* The table of the partitions that a consumer holds. */
#include "transport/kafka/kafka_partition.h"

#include "base/memory.h"

enum { KAFKA_PARTITION_KEY_BYTES_MAX = 4 + TOPIC_NAME_BYTES_MAX + 1 };

static struct slice kafka_partition_key(char key[KAFKA_PARTITION_KEY_BYTES_MAX], const char *topic,
                                        int32_t index)
{
    size_t topic_bytes = strlen(topic) + 1;
    CHECK(sizeof index + topic_bytes <= KAFKA_PARTITION_KEY_BYTES_MAX);
    memcpy(key, &index, sizeof index);
    memcpy(key + sizeof index, topic, topic_bytes);
    return (struct slice){key, sizeof index + topic_bytes};
}

struct kafka_partition *kafka_partition_find(struct kafka_consumer *consumer, const char *topic,
                                             int32_t index)
{
    struct kafka_partition *recent = consumer->recent;
    if (recent && recent->partition.index == index && strcmp(recent->partition.topic, topic) == 0) {
        return recent;
    }
    char key[KAFKA_PARTITION_KEY_BYTES_MAX];
    struct table_node *node =
        table_find(&consumer->partitions, kafka_partition_key(key, topic, index));
    consumer->recent = node ? CONTAINER_OF(node, struct kafka_partition, node) : NULL;
    return consumer->recent;
}

struct kafka_partition *kafka_partition_new(struct kafka_consumer *consumer, const char *topic,
                                            int32_t index)
{
    CHECK(kafka_partition_find(consumer, topic, index) == NULL);
    struct kafka_partition *assigned =
        memory_zeroed(1, sizeof *assigned + KAFKA_PARTITION_KEY_BYTES_MAX);
    table_insert(&consumer->partitions, &assigned->node,
                 kafka_partition_key(assigned->key, topic, index));
    list_init(&assigned->unflushed);
    assigned->partition.topic = assigned->key + sizeof index;
    assigned->partition.index = index;
    assigned->stored = assigned->asked_end = assigned->fetched_end = assigned->repeated =
        OFFSET_NONE;
    assigned->finished_epoch = LEADER_EPOCH_NONE;
    return assigned;
}

void kafka_partition_free(struct kafka_consumer *consumer, struct kafka_partition *assigned)
{
    CHECK(consumer->reading != assigned);
    consumer->recent = NULL;
    list_remove(&assigned->unflushed);
    table_remove(&consumer->partitions, &assigned->node);
    leader_epochs_free(&assigned->epochs);
    finished_free(&assigned->partition.finished);
    buffer_free(&assigned->partition.waiting_keys);
    buffer_free(&assigned->metadata);
    free(assigned->partition.unreadable);
    free(assigned);
}

bool kafka_partition_any_paused(const struct kafka_consumer *consumer)
{
    for (struct table_node *node = NULL; (node = table_next(&consumer->partitions, node));) {
        if (CONTAINER_OF(node, struct kafka_partition, node)->paused) {
            return true;
        }
    }
    return false;
}

void kafka_partition_set_paused(struct kafka_consumer *consumer, struct kafka_partition *assigned,
                                bool paused)
{
    assigned->paused = paused;
    if (assigned->is_paused_in_library == paused || assigned == consumer->reading) {
        return;
    }
    assigned->is_paused_in_library = paused;
    rd_kafka_t *rk = consumer->client.rk;
    rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new(1);
    kafka_partition_add_to(list, assigned);
    if (paused) {
        rd_kafka_pause_partitions(rk, list);
    } else {
        rd_kafka_resume_partitions(rk, list);
    }
    rd_kafka_topic_partition_list_destroy(list);
}
