/* A sorted array, searched by bisection. */
#include "transport/finished.h"

#include "base/memory.h"

void finished_free(struct finished *finished)
{
    free(finished->open);
    *finished = (struct finished){0};
}

void finished_copy(struct finished *copy, const struct finished *finished)
{
    finished_free(copy);
    *copy = (struct finished){.end = finished->end, .count = finished->count};
    if (finished->count > 0) {
        size_t bytes = finished->count * sizeof *finished->open;
        copy->open = memcpy(memory_alloc(bytes), finished->open, bytes);
    }
}

size_t finished_count_below(const struct finished *finished, struct position offset)
{
    size_t low = 0;
    for (size_t high = finished->count; low < high;) {
        size_t middle = low + ((high - low) / 2);
        if (position_less(finished->open[middle], offset)) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

void finished_cut(struct finished *finished, struct position offset)
{
    finished->end = position_min(finished->end, offset);
    finished->count = finished_count_below(finished, offset);
}
