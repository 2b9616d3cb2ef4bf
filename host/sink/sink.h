/* The sinks that scripts declare: each a way to one topic, with a producer and a mode of its own.
 * A sink is known by its name, and keeps its writes and their order across reloads. */
#pragma once

#include "base/metrics.h"
#include "produce/connection.h"
#include "runtime/runtime.h"

/* Store-and-forward: see spool.h. */
struct spool_spec {
    char *path; /* NULL when it is off. */
    uint64_t max_bytes;
    bool drops_when_full;
    int64_t retry_ms;
    int64_t accept_ms;  /* How long the producer may take to accept a record, */
    int64_t deliver_ms; /* or the broker to acknowledge it, before it is stored. */
};

/* Who holds a delayed event until it is due. Unless the topic is certified, the scheduler does. */
struct delay_spec {
    enum delay_mode {
        DELAY_MANAGED,
        DELAY_HANDOFF,   /* The scheduler, and then the broker for the last `lead_ms`. */
        DELAY_AUTO_FAST, /* The broker. */
    } mode;
    int64_t lead_ms;
    int64_t clock_bound_ms; /* How far the broker's clock may be from this host's. */
};

/* Complete and checked. Owns its strings. */
struct sink_spec {
    char *name;
    char *topic;
    struct connection_spec connection;

    /* With `is_fire_and_forget` a write is done at once, and has no position. The record is dropped
     * if `buffer_bytes` are waiting already, and given up after `give_up_ms`. */
    bool is_fire_and_forget;
    size_t buffer_bytes;
    int64_t give_up_ms;

    bool is_plain; /* It asks for nothing that the host's own producer does not do. */
    struct spool_spec forward;
    struct delay_spec delay;
};

void sink_spec_free(struct sink_spec *spec);

struct sinks;

struct sinks *sinks_open(const struct runtime *runtime);

/* Takes copies of what the scripts declare, in place of the last. On failure nothing changes. A
 * sink that is no longer declared still carries what older scripts give it. */
bool sinks_adopt(struct sinks *sinks, const struct sink_spec *specs, size_t count,
                 struct error *err);

/* For a write's `writer`. NULL if that name was never adopted. Valid until the sinks have closed.
 */
struct writer *sinks_writer(const struct sinks *sinks, struct slice name);

/* Likewise, for its delayed events: see target.h. `sinks` may be NULL. */
struct sink_target *sinks_target(const struct sinks *sinks, struct slice name);

/* In place of closing, if nothing has been adopted. */
void sinks_free(struct sinks *sinks);

/* Every write must be done or abandoned. What was fired and forgotten gets a moment to leave.
 * `closed` is never called inside this call. */
void sinks_close(struct sinks *sinks, void (*closed)(void *data), void *data);

/* An array of the sinks that are declared, or still have writes. */
yyjson_mut_val *sinks_status(const struct sinks *sinks, yyjson_mut_doc *doc);
