/* Follows where each of a consumer's partitions ends. */
#include "transport/kafka/watermark.h"

static void watermark_on_ends(void *data, const rd_kafka_topic_partition_list_t *ends,
                              const struct error *err)
{
    (void)err; /* The last ends stand. */
    struct kafka_consumer *consumer = data;
    consumer->ends_request = NULL;
    for (int i = 0; ends && i < ends->cnt; i++) {
        struct kafka_partition *assigned =
            kafka_partition_find(consumer, ends->elems[i].topic, ends->elems[i].partition);
        if (assigned) {
            assigned->asked_end = ends->elems[i].offset;
        }
    }
}

/* The library pauses every partition while it awaits our answer to a rebalance. */
static bool watermark_is_fetching(const struct kafka_consumer *consumer,
                                  const struct kafka_partition *assigned)
{
    return !assigned->paused && consumer->leaving == NULL && consumer->arriving == NULL;
}

static void watermark_ask_ends(struct kafka_consumer *consumer)
{
    int64_t now_ms = loop_now_ms(consumer->kafka->loop);
    if (consumer->ends_request || now_ms < consumer->ask_ends_at_ms) {
        return;
    }
    consumer->ask_ends_at_ms = now_ms + KAFKA_CONSUMER_TICK_MS;
    rd_kafka_topic_partition_list_t *paused = rd_kafka_topic_partition_list_new(0);
    for (struct table_node *node = NULL; (node = table_next(&consumer->partitions, node));) {
        const struct kafka_partition *assigned = CONTAINER_OF(node, struct kafka_partition, node);
        if (!watermark_is_fetching(consumer, assigned)) {
            kafka_partition_add_to(paused, assigned);
        }
    }
    consumer->ends_request =
        offset_request_ends(consumer->kafka, paused, watermark_on_ends, consumer);
    rd_kafka_topic_partition_list_destroy(paused);
}

/* Each fetch tells the end. That stands still just when it matters, since a stalled partition is
 * soon a paused one, and so the ends of those are asked for. */
int64_t watermark_lag(struct kafka_consumer *consumer, const struct kafka_partition *assigned,
                      struct position from)
{
    const struct partition *partition = &assigned->partition;
    bool is_fetching = watermark_is_fetching(consumer, assigned);
    if (!is_fetching) {
        watermark_ask_ends(consumer);
    }
    int64_t low = 0;
    int64_t end = RD_KAFKA_OFFSET_INVALID;
    rd_kafka_get_watermark_offsets(consumer->client.rk, partition->topic, partition->index, &low,
                                   &end);
    if (!is_fetching && assigned->asked_end > end) {
        end = assigned->asked_end;
    }
    int64_t lag = end - position_number(from);
    return end < 0 ? -1 : lag > 0 ? lag : 0;
}
