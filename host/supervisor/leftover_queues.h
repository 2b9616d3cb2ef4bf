/* Finds store-and-forward queues that an earlier run left with records in them, and that the
 * scripts no longer name, as after a sink was renamed. Nothing would ever send those records. */
#pragma once

#include "base/error.h"
#include "base/loop.h"
#include "runtime/settings.h"

/* Looks in the host's state folder and in the default one, before any worker has started. `report`
 * is the trial's. Fails with ERROR_INVALID and the remedy at the first such queue. */
bool leftover_queues_check(struct loop *loop, const struct settings *settings, yyjson_val *report,
                           struct error *err);
