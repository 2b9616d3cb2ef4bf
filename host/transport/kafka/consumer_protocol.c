/* Makes up for what librdkafka leaves unsaid under group.protocol=consumer. */
#include "transport/kafka/kafka_consumer.h"

enum { LOOKUP_TICKS = 4 };

static bool kafka_consumer_has_epoch(const struct kafka_consumer *consumer)
{
    rd_kafka_consumer_group_metadata_t *group =
        rd_kafka_consumer_group_metadata(consumer->client.rk);
    if (group == NULL) {
        return false;
    }
    bool has_epoch = rd_kafka_consumer_group_metadata_generation_id(group) > 0;
    rd_kafka_consumer_group_metadata_destroy(group);
    return has_epoch;
}

/* The library reports only changes, so a member that is given nothing hears nothing. Partitions
 * that came with its epoch are reported once their topics' names have been looked up. Nothing shows
 * that a lookup is under way, so it is given a few ticks. */
static void consumer_protocol_report_empty(struct kafka_consumer *consumer)
{
    if (consumer->ticks_unassigned >= 0 && kafka_consumer_has_epoch(consumer) &&
        ++consumer->ticks_unassigned == LOOKUP_TICKS) {
        consumer->ticks_unassigned = -1;
        consumer->spec.callbacks->on_assign(consumer->spec.data, NULL, 0);
    }
}

void consumer_protocol_on_tick(struct kafka_consumer *consumer)
{
    if (kafka_consumer_joins_group(consumer) && !consumer->needs_restart &&
        !client_is_classic(&consumer->client)) {
        consumer_protocol_report_empty(consumer);
    }
}
