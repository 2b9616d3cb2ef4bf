/* What the owner of one partition of the schedules topic has learnt from reading it: an index in
 * memory, and the records themselves in a store on disk.
 *
 * A `put` is a stored record, with its version as its offset. It is valid until the next call that
 * reads a record, takes a housekeeping write or yields a put. */
#pragma once

#include "runtime/record.h"
#include "scheduler/index.h"
#include "scheduler/rules.h"

struct schedule_table;

/* Borrows `topic`. */
struct schedule_table *schedule_table_new(const char *folder, const char *topic, int32_t partition,
                                          struct error *err);
void schedule_table_free(struct schedule_table *table);

/* When not NULL, the store has failed, and the schedule table yields no more puts. */
const struct error *schedule_table_failure(const struct schedule_table *table);

int32_t schedule_table_partition(const struct schedule_table *table);

/* Entries may be moved, but only the schedule table adds and removes them. What is no schedule is
 * in the index too, due at once unless it says when, so that it gets parked. */
struct index *schedule_table_index(struct schedule_table *table);

/* Applies the partition's next record, which is `live` if it was written after the assignment.
 * `now_ms` is monotonic. */
void schedule_table_read(struct schedule_table *table, const struct record *record, bool live,
                         int64_t now_ms);

/* Call it at the end of a replay, to finish storing and to free what that took. */
void schedule_table_rest(struct schedule_table *table);

bool schedule_table_load(struct schedule_table *table, const struct entry *entry,
                         struct record *put);

/* The entry for `put`, or NULL if that version is no longer pending. */
struct entry *schedule_table_find(struct schedule_table *table, const struct record *put);

/* The pending put with the lowest version that is not below `version`. */
bool schedule_table_next_pending(struct schedule_table *table, struct position version,
                                 struct record *put);

/* What the owner has to write apart from deliveries. */
enum housekeeping {
    HOUSEKEEPING_NONE,
    HOUSEKEEPING_REPAIR,
    HOUSEKEEPING_TOMBSTONE, /* Its put has only a key and a position. */
    HOUSEKEEPING_CANCELLED, /* The history of a cancelled schedule. */
    HOUSEKEEPING_REPLACED,  /* Likewise, of a replaced one. */
    HOUSEKEEPING_DISPLACED, /* To park one replaced by accident: see schedules_collide(). */
};

/* Call it when the delivery of `put` has failed. Returns what is owed, if a client has cancelled or
 * replaced it since that delivery began. */
enum housekeeping schedule_table_take_missed_housekeeping(struct schedule_table *table,
                                                          const struct record *put);

/* Take housekeeping writes only once recovered: until then, the log may show them to be done
 * already. */
bool schedule_table_has_housekeeping(const struct schedule_table *table);
enum housekeeping schedule_table_take_housekeeping(struct schedule_table *table,
                                                   struct record *put);

/* How many repairs, tombstones and parkings it has ever come to owe. */
uint64_t schedule_table_correction_count(const struct schedule_table *table);

enum { SCHEDULE_TABLE_ID_BYTES = 16 + POSITION_TEXT_BYTES };

/* The key that a record is tracked and tombstoned under. One that has none gets a key made from
 * its offset, in `text`, so that it too can be finished. */
struct slice schedule_table_id(const struct record *record, char text[SCHEDULE_TABLE_ID_BYTES]);
