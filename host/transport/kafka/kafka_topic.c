/* Keeps a handle for each topic that is written to. While writes to one stay unanswered, it asks
 * whether that is still the same topic. */
#include "transport/kafka/kafka_topic.h"

#include "base/memory.h"
#include "base/random.h"

/* Writes to a replaced topic mostly find their way, once the client has seen it. */
enum { KAFKA_TOPIC_LOOK_MS = 2000, KAFKA_TOPIC_LOOKS_SINCE_REPLACED_MAX = 5 };

static void kafka_topic_on_topic(void *data, const struct topic_info *info, const struct error *err)
{
    (void)err; /* The next look may do better. */
    struct kafka_topic *handle = data;
    if (info && !handle->has_looked) {
        handle->has_looked = true;
        handle->id = info->id;
    }
    if (info && handle->kafka->closed == NULL && handle->old > 0 &&
        topic_ids_conflict(&handle->id, &info->id) &&
        ++handle->looks_since_replaced == KAFKA_TOPIC_LOOKS_SINCE_REPLACED_MAX) {
        struct transport *transport = &handle->kafka->transport;
        struct error failure;
        error_set(&failure, ERROR_FAILED,
                  "writes to %s have stalled, and it has been replaced while this worker ran; "
                  "a new Kafka client is needed",
                  handle->node.key.data);
        transport->on_failure(transport->data, &failure);
    }
}

static bool kafka_topic_on_look(void *data)
{
    struct kafka_topic *handle = data;
    bool is_stalled = handle->old > 0;
    if (!is_stalled) {
        handle->looks_since_replaced = 0;
    }
    handle->look_count++;
    handle->old += handle->recent;
    handle->recent = 0;
    if (handle->kafka->closed || (handle->old == 0 && handle->watch.request == NULL)) {
        topic_watch_stop(&handle->watch);
        return false;
    }
    return is_stalled || !handle->has_looked;
}

void kafka_topic_on_sent(struct kafka_topic *handle, struct transport_write *write)
{
    write->handle = handle;
    write->look_count = handle->look_count;
    handle->recent++;
    if (!topic_watch_is_running(&handle->watch)) {
        topic_watch_start(&handle->watch, KAFKA_TOPIC_LOOK_MS);
        if (!handle->has_looked) {
            topic_watch_ask(&handle->watch);
        }
    }
}

void kafka_topic_on_reported(const struct transport_write *write)
{
    struct kafka_topic *handle = write->handle;
    if (write->look_count == handle->look_count) {
        handle->recent--;
    } else {
        handle->old--;
    }
}

struct kafka_topic *kafka_topic_find(struct kafka *kafka, const char *topic)
{
    struct table_node *node = table_find(&kafka->topics, slice_of(topic));
    if (node) {
        return CONTAINER_OF(node, struct kafka_topic, node);
    }
    struct kafka_topic *handle = memory_zeroed(1, sizeof *handle);
    handle->kafka = kafka;
    handle->rkt = rd_kafka_topic_new(kafka->producer.rk, topic, NULL);
    CHECK(handle->rkt != NULL); /* Names and properties have been checked. */
    table_insert(&kafka->topics, &handle->node, slice_of(rd_kafka_topic_name(handle->rkt)));
    handle->turn = (uint32_t)(random_unit() * INT32_MAX);
    handle->watch = (struct topic_watch){
        .spec = {.name = handle->node.key.data, .skips_config = true},
        .answered = kafka_topic_on_topic,
        .should_ask = kafka_topic_on_look,
        .data = handle,
    };
    topic_watch_init(&handle->watch, kafka->loop, &kafka->transport);
    return handle;
}

void kafka_topic_free_all(struct kafka *kafka)
{
    for (struct table_node *node = table_next(&kafka->topics, NULL); node;) {
        struct kafka_topic *handle = CONTAINER_OF(node, struct kafka_topic, node);
        node = table_next(&kafka->topics, node);
        topic_watch_stop(&handle->watch);
        rd_kafka_topic_destroy(handle->rkt);
        free(handle);
    }
    table_free(&kafka->topics);
}
