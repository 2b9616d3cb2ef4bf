/* The scheduler's rules. tests/unit/scheduler/schedule_rules_test.c explores every interleaving of
 * them. */
#include "scheduler/rules.h"

#include "base/check.h"

#define NOT_CLEARED INT64_MIN

bool sighting_is_clients(struct sighting record)
{
    return position_equal(record.version, record.offset);
}

enum verdict rules_read(struct held *held, struct sighting record)
{
    bool finished = held->phase == PHASE_FINISHED;
    bool newer = held->phase == PHASE_UNKNOWN || position_less(held->version, record.version);
    CHECK(newer || !sighting_is_clients(record));

    bool current = !newer && !finished && position_equal(record.version, held->version);
    if (current && record.has_value) {
        return VERDICT_NO_CHANGE; /* A repair must not start a second delivery. */
    }
    if (newer || current) {
        *held = (struct held){record.version, record.has_value ? PHASE_PENDING : PHASE_FINISHED};
        return record.has_value ? VERDICT_PUT : VERDICT_FINISH;
    }
    if (!finished) {
        return VERDICT_NEEDS_REPAIR;
    }
    /* An older tombstone is not good enough. The cleaner may run during a replay, and leave a
     * reader with a put that it read before, and only this record to finish it. */
    bool truthful = !record.has_value && position_equal(record.version, held->version);
    return truthful ? VERDICT_NO_CHANGE : VERDICT_NEEDS_TOMBSTONE;
}

void barrier_init(struct barrier *barrier)
{
    *barrier = (struct barrier){
        .asked_ms = NOT_CLEARED, .cleared_ms = NOT_CLEARED, .recovery_end = POSITION_LAST};
}

void barrier_on_step_back(struct barrier *barrier)
{
    barrier->asked_ms = NOT_CLEARED;
    barrier->cleared_ms = NOT_CLEARED;
}

bool barrier_should_ask(const struct barrier *barrier, int64_t due_ms, int64_t now_ms)
{
    return barrier->state == BARRIER_IDLE &&
           (!barrier_is_recovered(barrier) || (due_ms <= now_ms && due_ms > barrier->cleared_ms));
}

void barrier_on_asked(struct barrier *barrier, int64_t now_ms)
{
    CHECK(barrier->state == BARRIER_IDLE);
    barrier->state = BARRIER_ASKING;
    barrier->asked_ms = now_ms;
}

void barrier_on_answer(struct barrier *barrier, struct position end_offset)
{
    CHECK(barrier->state == BARRIER_ASKING);
    barrier->state = BARRIER_READING;
    barrier->end_offset = end_offset;
    if (position_equal(barrier->recovery_end, POSITION_LAST)) {
        barrier->recovery_end = end_offset;
    }
    barrier_on_read(barrier, barrier->position);
}

void barrier_on_no_answer(struct barrier *barrier)
{
    CHECK(barrier->state == BARRIER_ASKING);
    barrier->state = BARRIER_IDLE;
}

void barrier_on_read(struct barrier *barrier, struct position position)
{
    barrier->position = position_max(barrier->position, position);
    if (barrier->state == BARRIER_READING &&
        !position_less(barrier->position, barrier->end_offset)) {
        barrier->state = BARRIER_IDLE;
        barrier->cleared_ms = barrier->asked_ms;
    }
}

bool barrier_is_recovered(const struct barrier *barrier)
{
    return !position_less(barrier->position, barrier->recovery_end);
}

bool barrier_allows(const struct barrier *barrier, int64_t due_ms)
{
    return due_ms <= barrier->cleared_ms;
}
