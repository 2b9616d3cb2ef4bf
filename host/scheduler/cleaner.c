/* The marks are a fixed number, so each covers more time as the young part of the log grows. */
#include "scheduler/cleaner.h"

#include "transport/transport.h"

enum { MARK_SPAN_MIN_MS = 250, COPY_BEHIND_MS_MAX = 60000 };

/* How many marks are old enough. */
static size_t log_ages_count_old(const struct log_ages *ages, int64_t now_ms)
{
    size_t count = 0;
    while (count < ages->mark_count &&
           ages->marks[count].newest_ms <= now_ms - SCHEDULES_COMPACTION_LAG_MS) {
        count++;
    }
    return count;
}

/* Of the old marks only the last matters. If that makes no room, every other one goes. */
static void log_ages_make_room(struct log_ages *ages, int64_t now_ms)
{
    size_t old_count = log_ages_count_old(ages, now_ms);
    size_t step = old_count > 1 ? 1 : 2;
    size_t kept = 0;
    for (size_t i = old_count > 1 ? old_count - 1 : 1; i < ages->mark_count; i += step) {
        ages->marks[kept++] = ages->marks[i];
    }
    ages->mark_count = kept;
    ages->span_ms = step == 2 ? 2 * ages->span_ms + MARK_SPAN_MIN_MS : ages->span_ms;
}

void log_ages_read(struct log_ages *ages, struct position offset, int64_t timestamp_ms,
                   int64_t now_ms)
{
    struct log_mark mark =
        ages->mark_count > 0 ? ages->marks[ages->mark_count - 1] : (struct log_mark){0};
    timestamp_ms = timestamp_ms < now_ms ? timestamp_ms : now_ms;
    mark.newest_ms = timestamp_ms > mark.newest_ms ? timestamp_ms : mark.newest_ms;
    mark.end = position_next(offset);
    mark.count++;
    if (ages->mark_count == 0 ||
        mark.newest_ms - ages->last_began_ms > ages->span_ms + MARK_SPAN_MIN_MS) {
        if (ages->mark_count == LOG_MARKS_MAX) {
            log_ages_make_room(ages, now_ms);
        }
        ages->mark_count++;
        ages->last_began_ms = mark.newest_ms;
    }
    ages->marks[ages->mark_count - 1] = mark;
}

struct position log_ages_take_cut(struct log_ages *ages, size_t pending_count, int64_t now_ms)
{
    size_t old_count = log_ages_count_old(ages, now_ms);
    const struct log_mark *mark = old_count > 0 ? &ages->marks[old_count - 1] : NULL;
    if (mark == NULL || mark->count - ages->trimmed_count <= 2 * (int64_t)pending_count) {
        return POSITION_NONE;
    }
    ages->trimmed_count = mark->count;
    return mark->end;
}

bool cleaner_may_copy(struct cleaner *cleaner, const struct barrier *barrier, int64_t now_ms)
{
    bool is_fresh = barrier_allows(barrier, now_ms - COPY_BEHIND_MS_MAX);
    cleaner->barrier_ms = is_fresh ? DUE_NEVER : now_ms;
    return is_fresh;
}

bool cleaner_confirm(struct cleaner *cleaner, struct corrections corrections,
                     const struct barrier *barrier, int64_t now_ms)
{
    if (cleaner->phase == CLEANER_CONFIRMING && corrections.count != cleaner->correction_count) {
        cleaner->phase = CLEANER_SETTLING;
    }
    if (cleaner->phase == CLEANER_SETTLING && corrections.are_landed) {
        cleaner->phase = CLEANER_CONFIRMING;
        cleaner->correction_count = corrections.count;
        cleaner->barrier_ms = now_ms + 1; /* One that was asked for just now may be too early. */
    }
    if (cleaner->phase != CLEANER_CONFIRMING || !barrier_allows(barrier, cleaner->barrier_ms)) {
        return false;
    }
    cleaner->phase = CLEANER_IDLE;
    return true;
}
