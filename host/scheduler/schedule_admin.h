/* What an operator's tools do with schedule records: read their history, and put them again. */
#pragma once

#include "base/timestamp.h"
#include "scheduler/schedule.h"

/* A view of a history record. */
struct history {
    struct slice outcome; /* Null from @protoutil/pubsub, which records only deliveries. */
    int64_t at_ms;
    struct record put; /* For schedule_read(). The history keeps no kind and no attempt. */
};

/* False if it is no history record. `history` points into `record` and into `headers`, which is
 * overwritten. */
bool history_read(struct history *history, const struct record *record, struct buffer *headers);

/* Makes a client's copy of `put`, a record of the schedules topic, for the same partition.
 *
 * Unless `due` is NULL, `put` must be readable, and the copy is due then. A delayed event's
 * `notbefore` moves with it, and no other byte changes. `out` points into `put` and into the
 * buffers, which are overwritten. */
void schedule_write_again(const struct record *put, const struct timestamp *due,
                          struct buffer *value, struct buffer *headers, struct record *out);
