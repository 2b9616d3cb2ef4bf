/* One connection to Redis, from looking up the host until it is lost. It never reconnects. */
#pragma once

#include <hiredis/hiredis.h>

#include "base/error.h"
#include "base/loop.h"
#include "base/slice.h"

struct redis_server {
    const char *host; /* 1 to 253 characters of ASCII. */
    int port;
    int database;
    struct slice user;     /* Null for the default one. */
    struct slice password; /* Null to send no AUTH. No error quotes it. */
};

/* None is called inside a call below. Each may close the link. */
struct redis_link_ops {
    /* It has logged in and chosen its database. */
    void (*on_ready)(void *data);
    /* One for each command, in the order they were sent. */
    void (*on_reply)(void *data, const redisReply *reply);
    /* It has stopped reading a reply for want of memory, or goes on. This must not close it. */
    void (*on_held)(void *data, bool is_held);
    /* The last call, whether or not it was ever ready. The link must still be closed. */
    void (*on_lost)(void *data, const struct error *err);
};

struct redis_link;

/* Borrows `server` and `ops` until it is closed. */
struct redis_link *redis_link_open(struct loop *loop, const struct redis_server *server,
                                   const struct redis_link_ops *ops, void *data);

/* Calls nothing back, then or later. */
void redis_link_close(struct redis_link *link);

/* Copies one command in RESP, which must have exactly one reply. The link must be ready. */
void redis_link_send(struct redis_link *link, struct slice command);
