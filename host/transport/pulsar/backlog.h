/* Counts the records that a reader has before it. Pulsar counts only entries, so the records of
 * those that have not arrived are estimated from those that have. No I/O. */
#pragma once

#include "runtime/position.h"

/* A zeroed struct has counted nothing. */
struct backlog {
    struct position received; /* The start of the entry after the last that has arrived. */
    struct position end;      /* Of the partition, as last heard. */
    int64_t entry_count;
    int64_t record_count;
    int64_t expected_count; /* What `entry_count` will be at `end`, if that is in a later ledger. */
    struct buffer marks;    /* For each entry that is not acknowledged. */
    size_t first_mark;
};

void backlog_free(struct backlog *backlog);

/* An entry that has arrived before is ignored. */
void backlog_add(struct backlog *backlog, struct position entry, int64_t record_count);

void backlog_acknowledge(struct backlog *backlog, struct position cursor);

/* True if backlog_expect() must be told how many entries the broker has after the cursor. */
bool backlog_spans_ledgers(const struct backlog *backlog);
void backlog_expect(struct backlog *backlog, int64_t unacknowledged_count);

int64_t backlog_count(const struct backlog *backlog, struct position from);
