/* The records that an operator has asked to have dead-lettered in place of being handled. */
#pragma once

#include "base/loop.h"
#include "format/failure.h"

#define SKIP_REASON "an operator skipped it"

struct skip {
    char topic[TOPIC_NAME_BYTES_MAX + 1];
    int32_t partition;
    struct position offset;
    enum {
        SKIP_PENDING,
        SKIP_JUST_DONE, /* Its dead letter is durable, and the owner has yet to record that. */
        SKIP_DONE,      /* It holds if the record is read again, but not for a replayed letter. */
    } state;
    bool is_recorded; /* The control topic says that it is done. */
};

/* The engine's owner fills it in, and frees `items`. */
struct skips {
    struct skip *items;
    size_t count;
    struct timer *on_done; /* Gets timer_soon(). */
};

/* NULL if there is none for the event that was first read there. */
static inline struct skip *skips_find(const struct skips *skips, const struct origin *origin)
{
    for (size_t i = 0; i < skips->count; i++) {
        struct skip *skip = &skips->items[i];
        if (position_equal(skip->offset, origin->offset) && skip->partition == origin->partition &&
            slice_equal(slice_of(skip->topic), origin->topic)) {
            return skip;
        }
    }
    return NULL;
}
