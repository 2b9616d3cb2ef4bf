/* An open Pulsar transport: what all of the driver's files share, and its outages. */
#pragma once

#include "transport/pulsar/config.h"
#include "transport/transport.h"

/* The subscription that keeps the records of one of neap's own topics. Pulsar deletes what no
 * subscription is waiting for. On a schedules topic, a replay starts at its cursor. */
#define KEEPER_SUBSCRIPTION "neap.keep"

/* Ends the name of the subscription that elects the owner of each partition of a group. */
#define ELECTION_SUFFIX ".owners"

#define CLIENT_NAME_PREFIX "neap.client-"

enum pulsar_service { SERVICE_BINARY, SERVICE_ADMIN, SERVICE_COUNT };

struct pulsar {
    struct transport transport;
    struct loop *loop;
    const struct settings *settings;
    struct pulsar_config config;
    char name[32];    /* Random. The names of its producers and readers begin with it. */
    uint64_t last_id; /* Of a request, a producer or a consumer. */

    struct table topics;
    struct namespace_survey *survey; /* See admin.c. */

    bool has_asked_expiry; /* Of subscriptions, where a namespace sets none. See policy.c. */
    int64_t default_expiry_ms;

    struct list links;
    struct table listeners;

    struct http_pool *http;
    struct list waiting_calls; /* To the admin API. */
    size_t running_call_count;
    struct list clocks;

    struct pulsar_health {
        size_t address;       /* Which of the service's is in use. */
        size_t failure_count; /* In a row. */
        struct outage outage; /* Zeroed unless every address has failed. */
    } health[SERVICE_COUNT];
    struct outage told;
    struct timer review; /* Runs after any change of health. */

    struct buffer metadata; /* Room for producers to work in. */
    struct buffer payload;
    struct buffer compressed;

    void (*closed)(void *data);
    void *closed_data;
};

static inline struct pulsar *pulsar_of(const struct transport *transport)
{
    return CONTAINER_OF(transport, struct pulsar, transport);
}

/* The address of the service to try now. */
const char *pulsar_address(const struct pulsar *pulsar, enum pulsar_service service);

/* Tells how a try of that address has ended: with NULL if it answered. A failure of ERROR_DENIED
 * is a refusal, and one of ERROR_FAILED an answer in another protocol. */
void pulsar_note_health(struct pulsar *pulsar, enum pulsar_service service, const char *address,
                        const struct error *err);

/* NULL while both services answer. */
const struct outage *pulsar_outage(const struct pulsar *pulsar);
