/* A cache of bytes that forgets what was used longest ago. It does no I/O, and has no clock. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/slice.h"

struct cache;

struct cache_limits {
    size_t entries;
    size_t bytes;   /* Of keys, values and their bookkeeping. */
    int64_t ttl_ms; /* For entries that have none of their own. 0 is for ever. */
};

/* It has room for nothing until cache_limit(). */
struct cache *cache_new(void);
void cache_free(struct cache *cache);

/* The limits apply to what it already holds, too. */
void cache_limit(struct cache *cache, const struct cache_limits *limits, int64_t now_ms);

/* Null if there is none. The bytes are valid until the next call on this cache. */
struct slice cache_get(struct cache *cache, struct slice key, int64_t now_ms);

/* Copies both. A `ttl_ms` of 0 means the cache's. An entry that could never fit is
 * ERROR_TOO_LARGE, and the key is then left with no value rather than a stale one. */
bool cache_set(struct cache *cache, struct slice key, struct slice value, int64_t ttl_ms,
               int64_t now_ms, struct error *err);

void cache_delete(struct cache *cache, struct slice key);
