/* The records above a commit's offset that are settled too, and that the partition's next owner
 * therefore passes over. They are all those below `end`, except the `open` ones. A zeroed struct
 * has none. */
#pragma once

#include "runtime/position.h"

struct finished {
    struct position end;
    struct position *open; /* Rising, and below `end`. */
    size_t count;
};

void finished_free(struct finished *finished);

/* Replaces what `copy` held. */
void finished_copy(struct finished *copy, const struct finished *finished);

/* How many of the open records are below `offset`. */
size_t finished_count_below(const struct finished *finished, struct position offset);

static inline bool finished_has(const struct finished *finished, struct position offset)
{
    if (!position_less(offset, finished->end)) {
        return false;
    }
    size_t below = finished_count_below(finished, offset);
    return below == finished->count || !position_equal(finished->open[below], offset);
}

/* From `offset` on, no record is finished. */
void finished_cut(struct finished *finished, struct position offset);
