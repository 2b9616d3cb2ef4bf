/* What a subscription keeps for each partition that it owns, as that partition's `data`. */
#pragma once

#include "engine/partition_state.h"

struct assigned {
    struct partition_state state;
    struct position trimmed; /* In a retry topic, the records below this have been deleted. */

    /* As stall_measure() last saw it. */
    struct position last_position;
    int64_t still_ms; /* How long it has had lag at that position. */
};

/* For a link in an ownership's `partitions`. */
static inline struct assigned *assigned_of(const struct list *link)
{
    return partition_of(link)->data;
}
