/* Drives a hiredis context from a libuv loop. The adapter that comes with hiredis 0.14 ignores the
 * errors that libuv reports, and so never learns that a connection was refused or reset. */
#pragma once

#include <hiredis/async.h>

#include "base/error.h"
#include "base/loop.h"

/* Told of about how many bytes hiredis is going to read. It may free the context. */
typedef void redis_read_callback(redisAsyncContext *context, size_t bytes);

/* The watch ends when hiredis frees the context. */
bool redis_watch_attach(redisAsyncContext *context, struct loop *loop, redis_read_callback *on_read,
                        struct error *err);

/* While it is held, hiredis reads nothing, not even what `on_read` is being told of. */
void redis_watch_hold(redisAsyncContext *context, bool is_held);
