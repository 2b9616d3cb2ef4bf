/* The ids that topics have at present, as the broker told them a moment ago. A topic is asked about
 * only while somebody wants to know, so an idle host asks nothing. */
#pragma once

#include "base/loop.h"
#include "base/table.h"
#include "transport/transport.h"

/* For this long, a topic that has been replaced may pass for the one before it. */
enum { IDENTITY_TRUST_MS = 2000 };

struct identities {
    struct transport *transport;
    struct timer *wake;
    struct table by_name;
    uint64_t questions; /* How many have been asked. */
};

struct identity {
    bool exists; /* And may be seen. */
    struct topic_id id;
    int32_t partitions;
    uint64_t question; /* The number of the one that this answers, from 1. */
};

/* Borrows its arguments. Calls timer_soon() on `wake` with each answer. */
void identities_init(struct identities *identities, struct transport *transport,
                     struct timer *wake);
void identities_free(struct identities *identities);

/* A recent answer to a question whose number is above `after`. If there is none, it asks and
 * returns NULL. It goes on asking through an outage. */
const struct identity *identities_find(struct identities *identities, const char *topic,
                                       uint64_t after);

/* Stops trusting what is known about `topic`. */
void identities_forget(struct identities *identities, const char *topic);
