/* The admin HTTP server. It only reads. admin_access.h says who may see all of /status. */
#pragma once

#include <yyjson.h>

#include "base/buffer.h"
#include "base/listener.h"
#include "base/loop.h"

struct admin;

/* Where the pages get their facts. */
struct admin_source {
    /* Starts bringing the facts up to date. Returns true if admin_refreshed() is worth waiting for.
     * Requests wait only briefly, so a stuck worker makes a page stale but never makes it hang. */
    bool (*refresh)(void *data);
    bool (*is_ready)(void *data);
    int (*find_wedged)(void *data); /* A worker's index, or -1. */
    yyjson_mut_val *(*status)(void *data, yyjson_mut_doc *doc);
    void (*redact)(void *data, yyjson_mut_val *status, yyjson_mut_doc *doc);
    void (*write_metrics)(void *data, struct buffer *page);
};

/* Serves a duplicate of the listener's socket, and borrows `source` and `token`, which may be NULL.
 */
struct admin *admin_open(struct loop *loop, const struct listener *listener, const char *token,
                         const struct admin_source *source, void *data, struct error *err);

void admin_refreshed(struct admin *admin);

/* Drops open connections. The source is not called again. */
void admin_close(struct admin *admin);
