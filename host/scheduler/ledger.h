/* What the owner of one partition of the schedules topic has learnt from reading it: an index in
 * memory, and the records themselves in a store on disk.
 *
 * A `put` is a stored record, with its version as its offset. It is valid until the next call that
 * reads a record, takes a chore or yields a put. */
#pragma once

#include "base/record.h"
#include "scheduler/index.h"
#include "scheduler/rules.h"

struct ledger;

/* Borrows `topic`. */
struct ledger *ledger_new(const char *folder, const char *topic, int32_t partition,
                          struct error *err);
void ledger_free(struct ledger *ledger);

/* When not NULL, the store has failed, and the ledger yields no more puts. */
const struct error *ledger_failure(const struct ledger *ledger);

int32_t ledger_partition(const struct ledger *ledger);

/* Entries may be moved, but only the ledger adds and removes them. What is no schedule is in the
 * index too, due at once unless it says when, so that it gets parked. */
struct index *ledger_index(struct ledger *ledger);

/* Applies the partition's next record, which is `live` if it was written after the assignment.
 * `now_ms` is monotonic. */
void ledger_read(struct ledger *ledger, const struct record *record, bool live, int64_t now_ms);

/* Call it at the end of a replay, to finish storing and to free what that took. */
void ledger_rest(struct ledger *ledger);

bool ledger_load(struct ledger *ledger, const struct entry *entry, struct record *put);

/* The entry for `put`, or NULL if that version is no longer pending. */
struct entry *ledger_find(struct ledger *ledger, const struct record *put);

/* The pending put with the lowest version that is not below `version`. */
bool ledger_next_pending(struct ledger *ledger, int64_t version, struct record *put);

/* What the owner has to write apart from deliveries. */
enum chore {
    CHORE_NONE,
    CHORE_REPAIR,
    CHORE_TOMBSTONE, /* Its put has only a key and a position. */
    CHORE_CANCELLED, /* The history of a cancelled schedule. */
    CHORE_REPLACED,  /* Likewise, of a replaced one. */
    CHORE_DISPLACED, /* To park one that was replaced by accident: see schedules_collide(). */
};

/* Call it when the delivery of `put` has failed. Returns what is owed, if a client has cancelled or
 * replaced it since that delivery began. */
enum chore ledger_take_missed_chore(struct ledger *ledger, const struct record *put);

/* Take chores only once recovered: until then, the log may show them to be done already. */
bool ledger_has_chores(const struct ledger *ledger);
enum chore ledger_take_chore(struct ledger *ledger, struct record *put);

enum { LEDGER_ID_BYTES = 48 };

/* The key that a record is tracked and tombstoned under. One that has none gets a key made from
 * its offset, in `text`, so that it too can be finished. */
struct slice ledger_id(const struct record *record, char text[LEDGER_ID_BYTES]);
