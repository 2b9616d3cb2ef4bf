/* Finds the pending schedules whose events have lost their route in a reload, while there is still
 * time to put it back. It sees the partitions of this worker's scheduler. */
#pragma once

#include <yyjson.h>

#include "scheduler/scheduler.h"
#include "vm/generation.h"

struct unrouted;

struct unrouted *unrouted_new(struct loop *loop);

void unrouted_free(struct unrouted *unrouted);

/* Borrows `scheduler`, which may be NULL, until the next call. */
void unrouted_use(struct unrouted *unrouted, struct scheduler *scheduler);

/* Call it at each load, before any subscription has taken its spec. Copies what it needs. */
void unrouted_declare(struct unrouted *unrouted, const struct declaration *declarations,
                      size_t count);

/* An array of {"group", "type", "events", "first_due"}. */
yyjson_mut_val *unrouted_status(const struct unrouted *unrouted, yyjson_mut_doc *doc);
