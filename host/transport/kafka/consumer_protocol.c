/* Makes up for what librdkafka leaves unsaid under group.protocol=consumer. */
#include "transport/kafka/member.h"

enum { LOOKUP_TICKS = 4 };

static bool member_has_epoch(const struct member *member)
{
    rd_kafka_consumer_group_metadata_t *group = rd_kafka_consumer_group_metadata(member->client.rk);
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
static void consumer_protocol_report_empty(struct member *member)
{
    if (member->ticks_unassigned >= 0 && member_has_epoch(member) &&
        ++member->ticks_unassigned == LOOKUP_TICKS) {
        member->ticks_unassigned = -1;
        member->spec.callbacks->on_assign(member->spec.data, NULL, 0);
    }
}

void consumer_protocol_on_tick(struct member *member)
{
    if (member_joins_group(member) && !member->is_spoiled && !client_is_classic(&member->client)) {
        consumer_protocol_report_empty(member);
    }
}
