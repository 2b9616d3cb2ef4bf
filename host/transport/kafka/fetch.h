/* Gives a Kafka consumer's owner what librdkafka has fetched. */
#pragma once

#include "transport/kafka/kafka_consumer.h"

/* Polls until there is no more or the loop's turn is over. */
void fetch_serve(struct kafka_consumer *consumer);
