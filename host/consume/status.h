/* Describes a subscription's work for /status. */
#pragma once

#include <yyjson.h>

#include "consume/stall.h"

/* Adds its counts and its connection to `status`. */
void status_add_engine(yyjson_mut_doc *doc, yyjson_mut_val *status, const struct engine *engine);

/* Adds an entry to the array `partitions` for each that is owned. */
void status_add_partitions(yyjson_mut_doc *doc, yyjson_mut_val *partitions,
                           const struct ownership *ownership, const struct batcher *batcher);
