/* The records of the schedules topic and of its history. */
#pragma once

#include "runtime/record.h"

/* Begins the id of each retry, which is named for the record that failed. */
#define SCHEDULE_RETRY_ID_PREFIX "neap.retry/"

enum schedule_kind { SCHEDULE_DELAYED, SCHEDULE_RETRY };

/* A record to be written later. A view: it borrows all that it points to. */
struct schedule {
    struct slice id;
    enum schedule_kind kind;
    int64_t due_ms;
    int32_t attempt;           /* The attempt that its delivery begins. */
    struct record record;      /* With the target's topic, and its partition or PARTITION_ANY. */
    bool is_envelope;          /* Set by reading: the value is said to be a protobuf CloudEvent. */
    struct topic_id target_id; /* Set by reading, if the schedule was stamped. */

    struct slice
        sink; /* The name of the sink that it goes through, or null for the host's own way. */
    int64_t lead_ms; /* It may be handed to that sink's broker this long before it is due. */

    /* For writing: its event's source if nobody chose the schedule's id, and otherwise null. */
    struct slice default_id_source;
};

/* Makes the record that a client writes to `topic` to put or replace a schedule. `out` points into
 * `schedule` and into `headers`, which is overwritten. */
void schedule_write(const struct schedule *schedule, const char *topic, struct buffer *headers,
                    struct record *out);

enum { SCHEDULE_STAMP_BYTES_MAX = 64 };

/* Writes at `out` the packed header that binds a schedule to the topic with this id, to follow the
 * others. Returns its size, which is 0 for an id that is not known. */
size_t schedule_write_stamp(const struct topic_id *target_id, char out[SCHEDULE_STAMP_BYTES_MAX]);

/* Like schedule_write(), to cancel one. */
void schedule_write_cancel(struct slice id, const char *topic, struct buffer *headers,
                           struct record *out);

/* Makes the tombstone by which `put` replaces a schedule with its id in another partition. */
void schedule_write_superseding(const struct record *put, struct buffer *headers,
                                struct record *out);

/* Limits the tombstone in `record`, whose headers are in `headers`, to versions up to `version`.
 * It is for a topic that `app` used before it had that name. */
void schedule_limit_tombstone(struct record *record, struct buffer *headers, const char *app,
                              struct position version);

/* ---- Reading ---- */

/* Reads a record that has a value. `schedule` then points into `record` and into `scratch`, which
 * is overwritten. Fails with ERROR_INVALID, naming what is wrong. */
bool schedule_read(struct schedule *schedule, const struct record *record, struct buffer *scratch,
                   struct error *err);

/* The due time less the lead, or 0 if there is none. schedule_read() may yet find the rest
 * unreadable. */
int64_t schedule_wake_ms(const struct record *record);

/* Of a copy: how far its writer had read, with the schedule still pending. Otherwise its version.
 */
struct position schedule_pending_at(const struct record *record, struct position version);

/* The version that a put or a tombstone is about: its own offset when a client wrote it, and an
 * earlier one when the partition's owner did. */
struct position schedule_version(const struct record *record);

/* True for a tombstone that schedule_write_superseding() made. */
bool schedule_is_superseding(const struct record *record);

/* True for one that schedule_limit_tombstone() made. It is a client's, though it names a version.
 */
bool schedule_is_limited(const struct record *record);

/* These take puts and superseding tombstones. Two with the same id collide if neither was meant to
 * replace the other: nobody chose that id for either, and they differ in source or target; or they
 * differ in target, and the later comes from what may be another application. */
bool schedule_has_default_id(const struct record *record);
bool schedule_may_collide(const struct record *record);
bool schedules_collide(const struct record *put, const struct record *later);

/* ---- What the owner of a partition writes ----
 *
 * `put` is a record as it was read from the schedules topic, perhaps an unreadable one, with its
 * version as its offset. `out` points into the arguments, and `headers` is overwritten. */

enum schedule_outcome {
    SCHEDULE_DELIVERED,
    SCHEDULE_HANDED_OFF,
    SCHEDULE_CANCELLED,
    SCHEDULE_REPLACED,
    SCHEDULE_PARKED
};

/* The carried record, with its attempt. A protobuf event that came with no headers of its own, as
 * @protoutil/pubsub schedules them, is given an event's. */
void schedule_write_delivery(const struct schedule *schedule, struct buffer *headers,
                             struct record *out);

void schedule_write_history(const struct record *put, enum schedule_outcome outcome, int64_t at_ms,
                            const char *topic, struct buffer *headers, struct record *out);

/* A dead letter of `put`, whose `cause` is cut to a bounded size. */
void schedule_write_parked(const struct record *put, const char *cause, const char *topic,
                           struct buffer *headers, struct record *out);

/* These go to the partition of `put`. A tombstone needs only its key and position. */
void schedule_write_tombstone(const struct record *put, struct buffer *headers, struct record *out);
void schedule_write_repair(const struct record *put, struct buffer *headers, struct record *out);

/* A repair that moves `put` to the end of the log, from an owner that has read up to `pending_at`.
 */
void schedule_write_copy(const struct record *put, struct position pending_at,
                         struct buffer *headers, struct record *out);
