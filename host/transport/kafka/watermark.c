/* Follows where each of a consumer's partitions ends.
 *
 * Each fetch tells the end. That stands still just when it matters, since a stalled partition is
 * soon a paused one, and so the ends of those are asked for. It also stands still when the leader
 * is gone, and so every end is checked after a connection has failed, and now and then. */
#include "transport/kafka/watermark.h"

enum {
    WATERMARK_CHECK_INTERVAL_MS = 10000,
    WATERMARK_CHECKS_MAX = 250,  /* In one question, whose cost grows with their square. */
    WATERMARK_TIMEOUT_MS = 2000, /* A silent leader holds up the others' answers for this long. */
};

/* Negative before the first fetch, and after one that the broker has refused. */
static int64_t watermark_fetched_end(const struct kafka_consumer *consumer,
                                     const struct kafka_partition *assigned)
{
    int64_t low = 0;
    int64_t end = RD_KAFKA_OFFSET_INVALID;
    rd_kafka_get_watermark_offsets(consumer->client.rk, assigned->partition.topic,
                                   assigned->partition.index, &low, &end);
    return end;
}

static void watermark_take_ends(struct kafka_consumer *consumer,
                                const rd_kafka_topic_partition_list_t *ends)
{
    for (int i = 0; i < ends->cnt; i++) {
        const rd_kafka_topic_partition_t *end = &ends->elems[i];
        struct kafka_partition *assigned =
            kafka_partition_find(consumer, end->topic, end->partition);
        if (assigned) {
            assigned->is_end_lost = end->err != RD_KAFKA_RESP_ERR_NO_ERROR;
            assigned->asked_end = assigned->is_end_lost ? OFFSET_NONE : end->offset;
            assigned->fetched_end = watermark_fetched_end(consumer, assigned);
        }
    }
}

static void watermark_on_ends(void *data, const rd_kafka_topic_partition_list_t *ends,
                              const struct error *err)
{
    (void)err; /* Each partition has its own. */
    struct kafka_consumer *consumer = data;
    consumer->ends_request = NULL;
    watermark_take_ends(consumer, ends);
}

static void watermark_on_lost_ends(void *data, const rd_kafka_topic_partition_list_t *ends,
                                   const struct error *err)
{
    (void)err;
    struct kafka_consumer *consumer = data;
    consumer->lost_ends_request = NULL;
    watermark_take_ends(consumer, ends);
}

/* The library pauses every partition while it awaits our answer to a rebalance. */
static bool watermark_is_fetching(const struct kafka_consumer *consumer,
                                  const struct kafka_partition *assigned)
{
    return !assigned->paused && consumer->leaving == NULL && consumer->arriving == NULL;
}

/* The ends that are lost have a question of their own, so that the others do not wait for them. */
static void watermark_ask_ends(struct kafka_consumer *consumer)
{
    struct kafka *kafka = consumer->kafka;
    int64_t now_ms = loop_now_ms(kafka->loop);
    if (now_ms < consumer->ask_ends_at_ms) {
        return;
    }
    consumer->ask_ends_at_ms = now_ms + KAFKA_CONSUMER_TICK_MS;
    bool checks_all =
        now_ms >= consumer->check_ends_at_ms || consumer->checked_fault_count != kafka->fault_count;
    if (checks_all) {
        consumer->check_ends_at_ms = now_ms + WATERMARK_CHECK_INTERVAL_MS;
        consumer->checked_fault_count = kafka->fault_count;
    }
    rd_kafka_topic_partition_list_t *wanted = rd_kafka_topic_partition_list_new(0);
    rd_kafka_topic_partition_list_t *lost = rd_kafka_topic_partition_list_new(0);
    int checks_left = WATERMARK_CHECKS_MAX;
    for (struct table_node *node = NULL; (node = table_next(&consumer->partitions, node));) {
        struct kafka_partition *assigned = CONTAINER_OF(node, struct kafka_partition, node);
        assigned->needs_end_check |= checks_all;
        if (assigned->is_end_lost) {
            kafka_partition_add_to(lost, assigned);
        } else if (consumer->ends_request == NULL &&
                   (!watermark_is_fetching(consumer, assigned) ||
                    (assigned->needs_end_check && checks_left-- > 0))) {
            assigned->needs_end_check = false;
            kafka_partition_add_to(wanted, assigned);
        }
    }
    if (wanted->cnt > 0) {
        consumer->ends_request =
            offset_request_ends(kafka, wanted, WATERMARK_TIMEOUT_MS, watermark_on_ends, consumer);
    }
    if (lost->cnt > 0 && consumer->lost_ends_request == NULL) {
        consumer->lost_ends_request =
            offset_request_ends(kafka, lost, REQUEST_TIMEOUT_MS, watermark_on_lost_ends, consumer);
    }
    rd_kafka_topic_partition_list_destroy(wanted);
    rd_kafka_topic_partition_list_destroy(lost);
}

/* A fetch that has told something new since the last question is the later word. */
static int64_t watermark_end(const struct kafka_consumer *consumer,
                             const struct kafka_partition *assigned)
{
    int64_t fetched = watermark_fetched_end(consumer, assigned);
    if (fetched != assigned->fetched_end) {
        return fetched;
    }
    if (assigned->is_end_lost) {
        return OFFSET_NONE;
    }
    return assigned->asked_end > fetched ? assigned->asked_end : fetched;
}

int64_t watermark_lag(struct kafka_consumer *consumer, const struct kafka_partition *assigned,
                      struct position from)
{
    watermark_ask_ends(consumer);
    int64_t end = consumer->kafka->unreachable ? OFFSET_NONE : watermark_end(consumer, assigned);
    int64_t lag = end - position_number(from);
    return end < 0 ? -1 : lag > 0 ? lag : 0;
}
