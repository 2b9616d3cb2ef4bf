/* Spaces attempts evenly. A worker has the share of the group's rate that it has of its partitions.
 */
#pragma once

#include "engine/engine.h"

/* How long until an attempt may start. Both need a spec that has a rate. */
int64_t rate_wait_ms(const struct engine *engine);

void rate_on_start(struct engine *engine);
