/* The headers that follow a record through its retries and into a dead-letter topic. Each step
 * replaces those of the step before, so that they never pile up, and keeps all others as they are.
 */
#pragma once

#include "runtime/record.h"

enum { FAILURE_REASON_BYTES_MAX = 2048 };

/* Where a record was first read. */
struct origin {
    struct slice topic;
    int32_t partition;
    struct position offset;
    int64_t timestamp_ms;
};

/* A record from a retry topic names its origin, which then points into it. Any other is its own. */
struct origin failure_read_origin(const struct record *record, bool is_retry);

/* A record, and what has become of it so far. */
struct received {
    struct record record; /* As it was read, which on a retry is from the retry topic. */
    struct origin origin;
    int32_t attempt; /* The one that it is on: 1 unless a scheduler says otherwise. */
};

/* Fills in the origin and the attempt from the record. */
void failure_read_history(struct received *received, bool is_retry);

/* Of a record in a retry topic: it is a replayed letter that has yet to be retried. */
bool failure_is_replay(const struct record *retry);

/* After a group's name, it makes the name of its retry group and of its default retry topic. */
#define RETRY_SUFFIX ".__retry"

/* The name of one of a group's own topics. A group whose name cannot begin a topic's gets a digest
 * of that name instead. Free the result. */
char *failure_group_topic(const char *group, const char *suffix);

/* True if a record of a retry topic says that it is not this group's. */
bool failure_is_for_another(const struct record *retry, const char *group);

/* Appends the headers for a retry of `record`. The scheduler adds the attempt on delivery. */
void failure_write_retry(struct buffer *headers, const struct record *record,
                         const struct origin *origin, const char *group);

struct dead_letter {
    const struct origin *origin;
    const char *group;
    const char *retry_topic; /* Where a replay reaches that group alone. May be NULL. */
    int32_t attempt;
    bool is_rejection;
    struct slice reason; /* Capped when it is written. */

    struct slice format; /* Null unless the record is a plain one. */

    /* These are written for a plain record and in a reference, which do not say them. */
    struct slice id;
    struct slice type;
};

/* Appends the headers for a dead-letter copy of `record`. */
void failure_write_dead_letter(struct buffer *headers, const struct record *record,
                               const struct dead_letter *letter);

enum { FAILURE_DIGEST_BYTES = 64 };

/* Tells a record's key and value from any other's. The text is hexadecimal, in `out`. */
struct slice failure_digest(const struct record *record, char out[FAILURE_DIGEST_BYTES + 1]);

/* Makes a dead letter that is small whatever `record` is: it has the cause, the origin and the
 * digest, with an empty value. `out` has no topic yet, and points into `record` and `headers`. */
void failure_write_reference(struct buffer *headers, const struct record *record,
                             const struct dead_letter *letter, struct record *out);

/* The plain format in which a dead letter's group read it, or null. */
struct slice failure_read_format(const struct record *letter);

/* Appends the headers that `letter` had before it was one. With `is_retry` it is bound for a retry
 * topic, and gets those of a first attempt from its origin. */
void failure_write_replay(struct buffer *headers, const struct record *letter, bool is_retry);
