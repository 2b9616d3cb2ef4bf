/* Each mark says how many records came before its entry, so a count is one binary search. */
#include "transport/pulsar/backlog.h"

#include "transport/pulsar/handle.h"

struct backlog_mark {
    struct position entry;
    int64_t records_before;
};

static const struct backlog_mark *backlog_marks(const struct backlog *backlog, size_t *count)
{
    *count = backlog->marks.size / sizeof(struct backlog_mark);
    return (const struct backlog_mark *)(const void *)backlog->marks.data;
}

/* The first mark whose entry is not below `entry`. */
static size_t backlog_find(const struct backlog *backlog, struct position entry)
{
    size_t high = 0;
    const struct backlog_mark *marks = backlog_marks(backlog, &high);
    size_t low = backlog->first_mark;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (position_less(marks[middle].entry, entry)) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

void backlog_free(struct backlog *backlog)
{
    buffer_free(&backlog->marks);
}

void backlog_add(struct backlog *backlog, struct position entry, int64_t record_count)
{
    if (!position_less(entry, backlog->received)) {
        struct backlog_mark mark = {entry, backlog->record_count};
        buffer_append(&backlog->marks, (struct slice){(const char *)&mark, sizeof mark});
        backlog->received = position_ceiling(position_next(entry));
        backlog->entry_count++;
        backlog->record_count += record_count;
    }
}

void backlog_acknowledge(struct backlog *backlog, struct position cursor)
{
    backlog->first_mark = backlog_find(backlog, cursor);
    size_t bytes = backlog->first_mark * sizeof(struct backlog_mark);
    if (bytes > backlog->marks.size / 2) {
        backlog->marks.size -= bytes;
        memmove(backlog->marks.data, backlog->marks.data + bytes, backlog->marks.size);
        backlog->first_mark = 0;
    }
}

bool backlog_spans_ledgers(const struct backlog *backlog)
{
    return backlog->received.segment < backlog->end.segment;
}

void backlog_expect(struct backlog *backlog, int64_t unacknowledged_count)
{
    size_t count = 0;
    backlog_marks(backlog, &count);
    backlog->expected_count =
        backlog->entry_count + unacknowledged_count - (int64_t)(count - backlog->first_mark);
}

int64_t backlog_count(const struct backlog *backlog, struct position from)
{
    size_t count = 0;
    const struct backlog_mark *marks = backlog_marks(backlog, &count);
    size_t at = backlog_find(backlog, position_floor(from));
    int64_t arrived = at < count ? backlog->record_count - marks[at].records_before : 0;
    if (at < count && position_equal(marks[at].entry, position_floor(from))) {
        arrived -= position_batch(from);
    }
    int64_t coming = 0;
    if (backlog_spans_ledgers(backlog)) {
        coming = backlog->expected_count - backlog->entry_count;
        coming = coming > 0 ? coming : 1;
    } else if (position_less(backlog->received, backlog->end)) {
        coming = position_entry(backlog->end) - position_entry(backlog->received) + 1;
    }
    double mean =
        backlog->entry_count > 0 ? (double)backlog->record_count / (double)backlog->entry_count : 1;
    return (arrived > 0 ? arrived : 0) + (int64_t)((double)coming * mean + 0.5);
}
