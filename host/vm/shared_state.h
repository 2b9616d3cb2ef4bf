/* What the generations of one worker share, and so what scripts keep across a reload. */
#pragma once

#include "net/http.h"
#include "net/redis.h"
#include "vm/bus.h"
#include "vm/cache.h"

enum { SHARED_STATE_CACHES_MAX = 1000 };

struct shared_state;

struct shared_state *shared_state_new(void);

/* Only after every generation that uses it. */
void shared_state_free(struct shared_state *shared_state);

struct bus *shared_state_bus(const struct shared_state *shared_state);

/* Made on first use. Every call must give the same loop. */
struct http_pool *shared_state_http(struct shared_state *shared_state, struct loop *loop);
struct redis_pool *shared_state_redis(struct shared_state *shared_state, struct loop *loop);

/* Makes the cache if it is the first of that name. Returns NULL beyond SHARED_STATE_CACHES_MAX. */
struct cache *shared_state_cache(struct shared_state *shared_state, struct slice name);
