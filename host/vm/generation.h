/* A generation: one Lua VM, holding one version of the scripts. */
#pragma once

#include "consume/subscription.h"
#include "runtime/runtime.h"
#include "sink/sink.h"
#include "vm/scripts.h"
#include "vm/shared_state.h"

struct generation;

/* A subscription that the scripts declare, and what runs its handlers. */
struct declaration {
    struct subscription_spec spec;
    struct handler handler;

    /* The rest is the generation's. */
    struct generation *generation;
    int dispatch_ref;
    int tombstone_ref; /* Only if `spec.handles_tombstones`. */
    int64_t timeout_ms;
};

/* Whoever loads the scripts. To run none of their hooks or handlers, it needs no callbacks. */
struct generation_owner {
    bool is_check; /* Takes the time to look for likely mistakes, for the report. */
    const struct luaL_Reg *modules; /* Openers of its own C modules, or NULL. See vm.h. */

    /* Scripts ask for these. They are called from inside Lua, and must not act at once. */
    void (*on_stop_request)(void *data, int status);
    void (*on_unsubscribe)(void *data, const char *group);
    void *data;
};

/* Loads `scripts`. The runtime's sinks must adopt the generation's before it runs anything. On
 * failure it returns NULL, and the error begins with their file and line. */
struct generation *generation_new(const struct runtime *runtime, struct generation_owner owner,
                                  const struct scripts *scripts, struct error *err);

/* Drops whatever is still running. No attempt may be. */
void generation_free(struct generation *generation);

struct declaration *generation_declarations(struct generation *generation, size_t *count);
const struct declared_topic *generation_topics(const struct generation *generation, size_t *count);
const struct sink_spec *generation_sinks(const struct generation *generation, size_t *count);

/* One line of JSON about what the scripts declare. See worker_check(). */
const char *generation_report(const struct generation *generation);

/* What its VM holds, garbage included. */
size_t generation_memory_bytes(const struct generation *generation);

/* The kinds of notice that have an interceptor, as struct notifier has them. */
uint32_t generation_notices_wanted(const struct generation *generation);
void generation_notify(struct generation *generation, const struct notice *notice);

/* True while one of its handlers is under way for that group. */
bool generation_is_handling(const struct generation *generation, const char *group);

/* Runs the on_start hooks, and sets the periodic ones going. */
void generation_start(struct generation *generation);

/* Starts no more periodic hooks. */
void generation_pause(struct generation *generation);

/* Waits for its handlers to finish. Then, if the generation was started, runs the on_stop hooks,
 * for at most `timeout_ms`. Other hooks and interceptors get a moment to finish. Then `stopped` is
 * called, never inside this call. */
void generation_stop(struct generation *generation, int64_t timeout_ms, void (*stopped)(void *data),
                     void *data);
