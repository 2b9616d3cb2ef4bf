/* Follows a consumer's rebalances: takes partitions on, and gives them back. */
#pragma once

#include "transport/kafka/kafka_partition.h"

void assignment_init(struct kafka_consumer *consumer);

/* In place of joining a group: takes `positions`, or finds every partition of the topics and takes
 * those. */
void assignment_take_all(struct kafka_consumer *consumer, const struct partition_offset *positions,
                         size_t count);

/* As consumer_add() and consumer_drop(). */
void assignment_add(struct kafka_consumer *consumer, const struct partition_offset *positions,
                    size_t count);
void assignment_drop(struct kafka_consumer *consumer, struct kafka_partition *assigned);

void assignment_on_rebalance(rd_kafka_t *rk, rd_kafka_resp_err_t change,
                             rd_kafka_topic_partition_list_t *partitions, void *opaque);

/* Lets `leaving` go. */
void assignment_release(struct kafka_consumer *consumer);

/* Stops following the group, and has the owner drain and close this member. */
void assignment_ask_restart(struct kafka_consumer *consumer);

/* The broker has refused a commit, in a partition that it holds, as no member's. */
void assignment_on_evicted(struct kafka_consumer *consumer);

/* Answers any rebalance that is waiting, and forgets every partition. */
void assignment_close(struct kafka_consumer *consumer);

/* Call it every tick. */
void assignment_on_tick(struct kafka_consumer *consumer);
