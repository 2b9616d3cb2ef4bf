/* The cluster that a subscription reads, and as whom. It keeps the subscription's commits and dead
 * letters too. */
#pragma once

#include "produce/connection.h"

/* All zero for the host's own connection. Owns what it points to. */
struct source {
    bool needs_connection;
    struct connection_spec spec;
    struct connection *connection; /* NULL until source_connect(). */
};

/* Acquires the connection, if it needs one. Fails for bad properties. */
bool source_connect(struct source *source, struct connections *connections, struct error *err);

/* Its consumers must have closed, and its writes ended. */
void source_free(struct source *source);

static inline bool source_is_remote(const struct source *source)
{
    return source->spec.brokers != NULL;
}

/* Judged by the names of the brokers. */
bool source_shares_cluster(const struct source *a, const struct source *b);
