/* The records of the schedules topic and of its history. */
#pragma once

#include "base/record.h"

enum schedule_kind { SCHEDULE_DELAYED, SCHEDULE_RETRY };

/* A record to be written later. A view: it borrows all that it points to. */
struct schedule {
    struct slice id;
    enum schedule_kind kind;
    int64_t due_ms;
    int32_t attempt;      /* The attempt that its delivery begins. */
    struct record record; /* With the target's topic, and its partition or PARTITION_ANY. */
};

/* Makes the record that a client writes to `topic` to put or replace a schedule. `out` points into
 * `schedule` and into `headers`, which is overwritten. */
void schedule_write(const struct schedule *schedule, const char *topic, struct buffer *headers,
                    struct record *out);

/* Likewise, to cancel one. */
void schedule_write_cancel(struct slice id, const char *topic, struct buffer *headers,
                           struct record *out);
