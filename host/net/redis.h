/* A worker's Redis clients. Calls with the same server and timeout share one connection, which is
 * made when it is needed and closed when it has been idle for a minute.
 *
 * A command is sent at most once. An error says whether it may have run. */
#pragma once

#include "net/redis_link.h"

struct redis_request {
    struct slice identity; /* Equal just when the next two are. */
    struct redis_server server;
    int64_t timeout_ms;
    struct slice command; /* As for redis_link_send(). */
};

/* Gets a reply, which may be one of Redis's errors, or else `err`. Both are borrowed. It may start
 * and cancel other calls, but not free the pool. */
typedef void redis_callback(void *data, const redisReply *reply, const struct error *err);

struct redis_pool;
struct redis_call;

struct redis_pool *redis_pool_new(struct loop *loop);

/* Every call must have ended or been cancelled. */
void redis_pool_free(struct redis_pool *pool);

/* Copies the request. `done` is called once, and never inside this call. Returns NULL instead when
 * too much is waiting already. */
struct redis_call *redis_call_start(struct redis_pool *pool, const struct redis_request *request,
                                    redis_callback *done, void *data, struct error *err);

/* `done` will not be called. A command that has been sent may still run. */
void redis_call_cancel(struct redis_call *call);
