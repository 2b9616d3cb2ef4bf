/* Ways to a cluster other than the host's own one: to other brokers, or with other properties.
 * Those who ask for the same share it, and so a reload that changes nothing keeps it. */
#pragma once

#include "produce/publisher.h"

/* Owns its strings. */
struct connection_spec {
    char *brokers; /* NULL for the host's cluster, whose properties then lie under these. */
    struct properties properties; /* In the driver's spelling. May hold secrets. */
    char *password_file;          /* Where sasl.password came from, or NULL. */

    /* Its users replace it if it breaks. Otherwise that is the failure of the host's transport. */
    bool is_replaceable;
};

void connection_spec_copy(struct connection_spec *copy, const struct connection_spec *spec);
bool connection_spec_equal(const struct connection_spec *a, const struct connection_spec *b);
void connection_spec_free(struct connection_spec *spec);

struct connection {
    struct transport *transport;
    struct publisher *publisher;
    bool is_refused;      /* Its outage is over credentials or certificates. */
    const char *breakage; /* Why a replaceable one has failed for good. It is shared no more. */
};

/* A worker's connections. */
struct connections;

/* Borrows its arguments. `home` is the host's own transport. It hears of the others' failures, and
 * stands in for them if it can make none. */
struct connections *connections_open(struct loop *loop, const struct settings *settings,
                                     struct transport *home);

/* Each must have been released. `closed` is never called inside this call. */
void connections_close(struct connections *connections, void (*closed)(void *data), void *data);

/* Connects in the background, and logs outages. Returns NULL for bad properties. */
struct connection *connection_acquire(struct connections *connections,
                                      const struct connection_spec *spec, struct error *err);

/* The caller's writes must be done or abandoned, and its consumers closed. It may be called from
 * the connection's own callbacks. */
void connection_release(struct connection *connection);
