/* Counts what is pending in a schedules topic, by the scheduler's rules, for someone who only
 * looks. It holds ids and no payloads, and does no I/O.
 *
 * Partitions are read in rounds. Every id of a round is held until the round ends, and after that
 * only the pending schedules that were asked for. */
#pragma once

#include "scheduler/rules.h"
#include "scheduler/schedule.h"

struct schedule_scan;

/* What cannot be read is due at once, to be parked. */
#define SCHEDULE_SCAN_DUE_UNREADABLE INT64_MIN

struct schedule_scan_filter {
    struct slice topic;    /* The target, by its shortest name, or null for any. */
    const char *namespace; /* Of short names. It is borrowed. */
    int64_t due_before_ms; /* DUE_NEVER for any. */
    size_t keep_max;       /* How many of the soonest to keep. All are counted. */
};

/* A pending schedule. It points into the scan, until that next changes. */
struct schedule_scan_row {
    struct slice id;
    struct slice topic; /* Null if the record is no schedule. */
    struct slice type;  /* Null if it carries no event. */
    enum schedule_kind kind;
    int32_t attempt;
    int32_t partition;
    struct position version;
    int64_t due_ms;
};

/* Copies the filter. */
struct schedule_scan *schedule_scan_new(const struct schedule_scan_filter *filter);
void schedule_scan_free(struct schedule_scan *scan);

/* Takes a partition's records in order, and all within one round. */
enum verdict schedule_scan_read(struct schedule_scan *scan, const struct record *record);

/* Returns how many pending schedules of this round pass the filter. */
size_t schedule_scan_end_round(struct schedule_scan *scan);

/* Takes the soonest of those kept from the rounds that have ended. False when there are no more. */
bool schedule_scan_take(struct schedule_scan *scan, struct schedule_scan_row *row);
