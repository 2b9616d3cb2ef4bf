/* A consumer's commits. */
#pragma once

#include "transport/kafka/kafka_partition.h"
#include "transport/transaction.h"

void commit_init(struct kafka_consumer *consumer);

/* Gives librdkafka the offsets stored since the last call. */
void commit_flush(struct kafka_consumer *consumer);

/* Has the next flush repeat what was stored, if the broker has not confirmed it. */
void commit_restate(struct kafka_consumer *consumer, struct kafka_partition *assigned);

/* Commits again, now and then, the offsets that have not moved. Call it every tick. */
void commit_renew(struct kafka_consumer *consumer);

/* Takes in the broker's answer. False if it has refused a commit, in a partition that the consumer
 * holds, as no member's. */
bool commit_on_result(struct kafka_consumer *consumer, rd_kafka_resp_err_t code,
                      const rd_kafka_topic_partition_list_t *offsets);

/* A new list of the stored offsets that the group has yet to confirm. */
rd_kafka_topic_partition_list_t *commit_list_owed(struct kafka_consumer *consumer);

/* A new list of a transaction's offsets, with their metadata. */
rd_kafka_topic_partition_list_t *
commit_list_for_transaction(struct kafka_consumer *source, const struct transaction_commit *commit,
                            bool omits_finished);

/* Deletes from such a list what an answer confirms. */
void commit_strike_confirmed(rd_kafka_topic_partition_list_t *owed,
                             const rd_kafka_topic_partition_list_t *answer);

/* Finds the group's offsets, with their metadata. One is negative where the group has none. `done`
 * gets the member, unless that needs a restart or has closed. Ask one question at a time. */
void commit_ask(struct kafka_consumer *consumer, const rd_kafka_topic_partition_list_t *partitions,
                offsets_callback *done);

/* While it is, the client must not be destroyed. */
static inline bool commit_is_asking(const struct kafka_consumer *consumer)
{
    return consumer->query.found != NULL;
}
