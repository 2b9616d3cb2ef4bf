/* Where Kafka's Java client puts a key. */
#pragma once

#include <stdint.h>

#include "base/slice.h"

/* From 0 to `partitions` - 1. */
int32_t placement_of_key(struct slice key, int32_t partitions);
