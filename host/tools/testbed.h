/* A testbed is a real worker on a virtual loop and the in-memory transport. It runs only inside the
 * calls below, each of which returns when the worker is idle. They fail if it never is. */
#pragma once

#include "vm/stubs.h"
#include "worker/worker.h"

struct testbed;

/* How a group's first attempt at a delivered record ended. */
struct verdict {
    char *group;
    struct buffer type; /* Empty if the group cannot read the record. */
    enum disposition disposition;
    struct retry_request retry;
    struct buffer reason;
    bool has_reason;
};

/* Borrows its arguments. If the settings are offline, as for `neap try`, nothing is retried. */
struct testbed *testbed_new(const struct settings *settings, const struct scripts *scripts,
                            const struct stubs *stubs, int64_t wall_ms);

/* Stops it first, if need be. */
void testbed_free(struct testbed *testbed);

/* Loads the scripts and starts the worker. Call it once. */
bool testbed_start(struct testbed *testbed, struct error *err);

/* Drains the worker and runs its on_stop hooks. Harmless when repeated. The records remain. */
void testbed_stop(struct testbed *testbed);

/* Writes `record` for the next delivery, and runs nothing. */
bool testbed_put(struct testbed *testbed, const struct record *record, size_t *number,
                 struct error *err);

/* Moves the clock on for as long as a record that was put lacks the verdict of a group that reads
 * it. A schedule gets none. */
bool testbed_deliver(struct testbed *testbed, struct error *err);

/* On one record of the last delivery, in the order they were reached. */
const struct verdict *testbed_verdicts(const struct testbed *testbed, size_t number, size_t *count);

/* Moves the clock on, from one timer to the next. */
bool testbed_advance(struct testbed *testbed, int64_t duration_ms, struct error *err);

int64_t testbed_wall_ms(const struct testbed *testbed);

/* For the calls of transport/memory/memory.h that only look. */
const struct transport *testbed_transport(const struct testbed *testbed);
