/* Memory in which a worker's consumers note who they are in their groups. The supervisor keeps it
 * when the worker dies, and hands it to the replacement only after that process has been reaped.
 * The new consumers then take the dead members' places, and wait for no session to end. */
#pragma once

#include <stdint.h>

#include "base/error.h"

enum { MEMBERSHIP_BYTES = 504 };

/* For the supervisor: returns the descriptor of new, empty memory, or -1. */
int memberships_new(struct error *err);

/* For a worker. Borrows `fd` for the call. */
bool memberships_attach(int fd);

/* Returns MEMBERSHIP_BYTES for a consumer to keep up to date, from any thread: what a dead consumer
 * of that `name` left, or else zeros. The last byte is zero in either case. Returns NULL outside a
 * worker, and when all are taken. */
void *membership_take(const char *name);

/* The consumer has left its group, so there is nothing to inherit. `membership` may be NULL. */
void membership_end(void *membership);

/* Call it, from any thread, once nothing writes to `membership`, which may be NULL. */
void membership_release(void *membership);
