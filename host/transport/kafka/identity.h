/* Tells a group's topics from later ones of the same name. */
#pragma once

#include "transport/kafka/kafka_partition.h"

/* `ask_restart` is called once a replacement has been reported. */
void identity_init(struct kafka_consumer *consumer, const struct properties *replaced,
                   void (*ask_restart)(struct kafka_consumer *consumer));
void identity_stop_watching(struct kafka_consumer *consumer);

/* NULL unless that topic is watched. */
struct topic_identity *identity_find(const struct kafka_consumer *consumer, const char *topic);

/* Learns the topics' ids afresh, however long that takes, and keeps watch on them from then on. If
 * one has changed, the member asks for a restart and `done` does not run. */
void identity_ask(struct kafka_consumer *consumer, identity_callback *done);

/* Takes out the offsets that may belong to a replaced topic. Returns false, having asked for a
 * restart, if they are the first sign of a replacement. */
bool identity_vet(struct kafka_consumer *consumer, rd_kafka_topic_partition_list_t *commits);
