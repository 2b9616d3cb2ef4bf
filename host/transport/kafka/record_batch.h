/* Reads the records of a batch in Kafka's format 2, in place. librdkafka has verified the batch's
 * checksum and decompressed it. */
#pragma once

#include <librdkafka/rdkafka.h>

#include "runtime/record.h"

/* Whether every record is well formed, and their offsets rise within the batch's. Any thread may
 * call it. It has the type that rd_kafka_conf_set_batch_cb() takes. */
int record_batch_is_valid(const rd_kafka_batch_t *batch);

/* Takes the next record that is not to be passed over off a valid batch, or returns false at its
 * end. The record points into the batch, and its topic and partition are left as they were. */
bool record_batch_next(rd_kafka_batch_t *batch, struct record *record);
