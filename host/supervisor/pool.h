/* Keeps a fixed number of worker processes alive, and knows what each last said of itself. */
#pragma once

#include "base/error.h"
#include "base/metrics.h"
#include "transport/outage.h"
#include "worker/control.h"

struct pool;

struct pool_callbacks {
    /* Readiness may have changed, or a question from pool_ask_status() has been settled. */
    void (*on_change)(void *data);

    /* A script has called neap.stop(). */
    void (*on_stop_request)(void *data, int status);

    /* A worker that has never run rejects the settings or scripts, so replacing it cannot help. */
    void (*on_refusal)(void *data, const struct error *err);

    /* Connecting to Kafka fails, or with NULL works again. Called once for all the workers. */
    void (*on_outage)(void *data, const struct outage *outage);

    /* Scripts that passed their trial did not load in one worker, which keeps its old ones. */
    void (*on_reload_refusal)(void *data, int index, const char *reason);

    /* That version has failed its probation. Returns true if the workers are being sent another. */
    bool (*on_regression)(void *data, const char *version, const char *finding);

    /* After pool_stop(), no worker is left. It was `clean` if each one drained and exited with 0.
     */
    void (*on_stopped)(void *data, bool clean);
};

/* Borrows its arguments. Each worker gets a folder of its own in `settings->state_dir`. */
struct pool *pool_open(struct loop *loop, const struct settings *settings,
                       const struct scripts *scripts, const struct pool_callbacks *callbacks,
                       void *data);

/* Has each worker switch to `scripts`, which are borrowed in place of the last. */
void pool_reload(struct pool *pool, const struct scripts *scripts);

/* False once no worker can need that version's snapshot again. */
bool pool_may_use_version(const struct pool *pool, const char *version);

/* False once no worker can find fault with the last reload. */
bool pool_is_on_probation(const struct pool *pool);

/* Drains the workers, and kills those that overrun the drain timeout. Call it once. */
void pool_stop(struct pool *pool);

/* Cuts short the drain that pool_stop() began. */
void pool_kill(struct pool *pool);

/* Only after `on_stopped`. */
void pool_free(struct pool *pool);

/* Asks every worker for fresh status. */
void pool_ask_status(struct pool *pool);
bool pool_awaits_status(const struct pool *pool);

bool pool_is_ready(const struct pool *pool);

/* The index of a worker that lives but has stopped answering, or -1. */
int pool_find_wedged(const struct pool *pool);

/* An array with an object for each worker. */
yyjson_mut_val *pool_status(const struct pool *pool, yyjson_mut_doc *doc);

/* All that its workers have ever counted, and the gauges of those that are alive. */
const struct metrics *pool_metrics(const struct pool *pool);
