/* Gives a Kafka consumer's owner what librdkafka has fetched. */
#pragma once

/* Polls until there is no more or the loop's turn is over. It takes a struct kafka_consumer. */
void fetch_serve(void *data);
