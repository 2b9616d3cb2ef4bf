/* What a subscription keeps for each partition that it owns, as that partition's `data`. */
#pragma once

#include "engine/partition_state.h"

enum { HOT_KEY_BYTES_MAX = 128 };

struct assigned {
    struct partition_state state;
    struct position trimmed; /* In a retry topic, the records below this have been deleted. */

    /* As stall_measure() last saw it. */
    struct position last_position;
    int64_t still_ms; /* How long it has had lag at that position. */
    size_t hot_count; /* Unless 0, this many jobs of one key keep the partition full. */
    char hot_key[HOT_KEY_BYTES_MAX];
    size_t hot_key_bytes; /* Of that, which is only the start of a long key. */
};

/* For a link in an ownership's `partitions`. */
static inline struct assigned *assigned_of(const struct list *link)
{
    return partition_of(link)->data;
}
