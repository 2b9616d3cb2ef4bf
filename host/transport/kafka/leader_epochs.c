/* The starts are in rising order of their offsets. Elections are rare, so there are few. */
#include "transport/kafka/leader_epochs.h"

struct epoch_start {
    int64_t offset;
    int32_t epoch;
};

static struct epoch_start *leader_epochs_starts(const struct leader_epochs *epochs)
{
    return (struct epoch_start *)epochs->starts.data;
}

static size_t leader_epochs_count_below(const struct leader_epochs *epochs, int64_t offset)
{
    size_t count = epochs->starts.size / sizeof(struct epoch_start);
    while (count > 0 && leader_epochs_starts(epochs)[count - 1].offset >= offset) {
        count--;
    }
    return count;
}

void leader_epochs_free(struct leader_epochs *epochs)
{
    buffer_free(&epochs->starts);
}

void leader_epochs_note(struct leader_epochs *epochs, int64_t offset, int32_t epoch)
{
    struct epoch_start start = {offset, epoch};
    epochs->starts.size = leader_epochs_count_below(epochs, offset) * sizeof start;
    buffer_append(&epochs->starts, (struct slice){(const char *)&start, sizeof start});
}

int32_t leader_epochs_take(struct leader_epochs *epochs, int64_t offset)
{
    size_t count = leader_epochs_count_below(epochs, offset);
    if (count == 0) {
        return LEADER_EPOCH_NONE;
    }
    struct epoch_start *starts = leader_epochs_starts(epochs);
    epochs->starts.size -= (count - 1) * sizeof *starts;
    memmove(starts, &starts[count - 1], epochs->starts.size);
    return starts[0].epoch;
}
