/* Measures our wall clock against the broker's, from writes that the broker stamped. It only
 * reports: nothing says which of the two is right. */
#pragma once

#include "scheduler/scheduler.h"

struct skew {
    const struct runtime *runtime;
    struct series *series; /* NULL until something is known. */
    int64_t ahead_ms;
    int64_t quiet_until_ms;
};

void skew_init(struct skew *skew, const struct runtime *runtime);

/* Call as `write` is acknowledged. `sent_ms` is loop_now_ms() from before it was sent. */
void skew_observe(struct skew *skew, const struct transport_write *write, int64_t sent_ms);
