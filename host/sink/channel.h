/* Carries one sink's writes over its connection, counts them, and keeps their order when that
 * connection is changed for another, or breaks and is replaced. */
#pragma once

#include "sink/sink.h"

struct channel;

/* Borrows `runtime`. `wake` gets timer_soon() whenever the channel has become idle. */
struct channel *channel_new(const struct runtime *runtime, const char *name, struct timer *wake);

/* No write may be waiting for an answer. What was fired and forgotten is given up. */
void channel_free(struct channel *channel);

/* Takes `connection`, which was acquired for `spec`. It is used once the last one has written what
 * it holds, or at once if that one is failing: then those writes start again, and may be repeated.
 */
void channel_configure(struct channel *channel, const struct sink_spec *spec,
                       struct connection *connection);

/* Lets the connection go whenever it is idle, until it is configured again. */
void channel_retire(struct channel *channel);

struct writer *channel_writer(struct channel *channel);

/* True when a write that a channel carries is with the transport: abandoning it cannot stop it. */
bool channel_may_land(const struct write *write);

/* Records that the broker has yet to acknowledge. */
size_t channel_pending(const struct channel *channel);

/* Why no broker can be reached, or NULL. */
const char *channel_outage(const struct channel *channel);

/* The same, or whatever else is known to hold up the oldest record. */
const char *channel_blocked_reason(const struct channel *channel);

/* True when its producer has failed, or the cluster turns down its credentials or its topic. */
bool channel_is_refused(const struct channel *channel);
