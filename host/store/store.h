/* An ordered map on disk, for what is too big for the heap and can be rebuilt. One process
 * has it at a time.
 *
 * The first failure, such as a full disk, is final: from then on the store takes nothing and finds
 * nothing. That of a put may show only at the next read. Ask store_failure() before concluding that
 * a key is absent. */
#pragma once

#include "base/error.h"
#include "base/slice.h"

enum { STORE_KEY_BYTES_MAX = 511, STORE_VALUE_BYTES_MAX = 256 * 1024 * 1024 };

struct store;

/* One that is never synced, and leaves nothing behind, however its process ends. Makes the folder
 * if need be. */
struct store *store_new(const char *folder, struct error *err);

/* One that is kept as `name`. It opens as its last commit left it, or else empty, as it does when
 * the machine has restarted since then with no sync. ERROR_UNAVAILABLE means that it is in use. */
struct store *store_open(const char *folder, const char *name, struct error *err);

/* Drops what has not been committed. */
void store_free(struct store *store);

/* Keeps the changes so far, all or none. Until then they take memory. */
void store_commit(struct store *store);
bool store_should_commit(const struct store *store);

/* Call it after the last commit. */
void store_sync(struct store *store);

void store_clear(struct store *store);

/* For an owner that has read what it cannot have written. */
void store_fail_as_damaged(struct store *store);

/* NULL while all is well. */
const struct error *store_failure(const struct store *store);

/* Sets `key` to the parts, end to end. Keys that rise are much cheaper than keys in no order.
 * Neither argument may point into the store. */
void store_put(struct store *store, struct slice key, const struct slice *parts, size_t count);

/* Finishes the puts, and frees the room in which they waited. */
void store_rest(struct store *store);

/* False when `key` is absent. It must not point into the store. */
bool store_delete(struct store *store, struct slice key);

/* What these find is unaligned, and valid until the next put, rest or delete. Absent is null. */
struct slice store_get(struct store *store, struct slice key);

/* Finds the first key that is not below `*key`, and leaves it there. */
struct slice store_seek(struct store *store, struct slice *key);

/* Likewise, the last key that is below `*key`. */
struct slice store_seek_before(struct store *store, struct slice *key);
