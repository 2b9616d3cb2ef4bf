/* A consumer's lag. */
#pragma once

#include "transport/kafka/kafka_partition.h"

/* The offsets between `from` and the partition's end, or -1 while that is unknown, as it is
 * while the partition's leader does not answer. */
int64_t watermark_lag(struct kafka_consumer *consumer, const struct kafka_partition *assigned,
                      struct position from);
