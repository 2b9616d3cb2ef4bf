/* The table of drivers. A driver is a kind of transport, and the scheme of the brokers' addresses
 * chooses it. What an open transport can do beyond the basics is told by transport_can(). */
#pragma once

#include "transport/transport.h"

struct driver {
    const char *name;

    /* What may come before "://" in an address, in any case. "" stands for an address with no
     * scheme. The list ends with NULL, and is empty if users cannot choose the driver. */
    const char *const *schemes;

    /* Borrows `settings`, and connects in the background. Returns NULL for bad settings. */
    struct transport *(*open)(struct loop *loop, const struct settings *settings,
                              struct error *err);

    /* Fails with ERROR_INVALID, giving the rule, unless a topic may have that name. */
    bool (*check_topic_name)(struct slice name, struct error *err);

    /* The rest is for drivers that users can choose. */

    /* Adds a client property as users write it to `properties`, in the driver's own spelling. Fails
     * with ERROR_INVALID and the remedy when it is unknown, has a bad value, or would break a
     * guarantee, some of which a sink may trade away. The message never quotes a secret. */
    bool (*add_property)(struct properties *properties, const char *name, const char *value,
                         bool is_for_sink, struct error *err);

    /* Whether a producer, or else a consumer, can be made of `own` for `brokers`. If that is NULL,
     * they are laid over the host's. It reads the files that they name, and reaches for no broker.
     */
    bool (*try_properties)(bool is_producer, const struct settings *host, const char *brokers,
                           const struct properties *own, struct error *err);

    /* Whether a topic can be created with this setting. NULL where only the broker knows. */
    bool (*check_topic_config)(const char *name, const char *value, struct error *err);
};

/* Every driver, and then NULL. */
extern const struct driver *const drivers[];

/* The driver for a list of addresses, or the default one if `brokers` is NULL. Fails with
 * ERROR_INVALID, naming the known schemes, unless one driver takes every address. An address with
 * no scheme goes with the one before it. */
const struct driver *driver_for(const char *brokers, struct error *err);

/* Checks a topic's name by the rules of the driver for `brokers`, or of any if that is NULL. */
bool driver_check_topic(const char *brokers, struct slice name, struct error *err);

/* Opens a transport with the driver for `settings->brokers`. */
struct transport *driver_open(struct loop *loop, const struct settings *settings,
                              struct error *err);
