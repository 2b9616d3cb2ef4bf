/* Delivers the pending records of the schedules topic when they fall due. The schedulers of one
 * group share that topic's partitions. */
#pragma once

#include <yyjson.h>

#include "base/loop.h"
#include "base/metrics.h"
#include "produce/publisher.h"
#include "runtime/notice.h"
#include "runtime/runtime.h"
#include "runtime/settings.h"
#include "transport/transport.h"

struct scheduler;

/* Keeps its disposable stores in the settings' `state_dir`. While it cannot, as on a full disk, it
 * stays out of its group and is not ready. */
struct scheduler *scheduler_open(const struct runtime *runtime);

/* Starts no more deliveries, gives those under way the drain timeout to finish, and leaves the
 * group. The scheduler is freed, then `closed` is called. */
void scheduler_close(struct scheduler *scheduler, void (*closed)(void *data), void *data);

/* True when it has joined its group and caught up on each of its partitions. */
bool scheduler_is_ready(const struct scheduler *scheduler);

/* Finds the lowest pending version in a partition, which is POSITION_LAST if nothing is pending.
 * False unless this scheduler holds that partition and has caught up on it. */
bool scheduler_find_oldest(struct scheduler *scheduler, int32_t partition,
                           struct position *version);

/* Zeroed, it is before the first. */
struct schedule_cursor {
    int32_t partition;
    struct position version;
};

/* Walks through the pending puts. `put` is valid until the scheduler next runs. */
bool scheduler_next_pending(struct scheduler *scheduler, struct schedule_cursor *cursor,
                            struct record *put);

yyjson_mut_val *scheduler_status(const struct scheduler *scheduler, yyjson_mut_doc *doc);
