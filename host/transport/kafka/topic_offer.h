/* Finds the nearest that a cluster accepts to the topic that is wanted. No I/O.
 *
 * A cluster's create-topic policy cannot be read, and it refuses in words of its own. So after a
 * refusal, an offer asks only for validation: first of a plain topic, then of each preferred
 * setting in turn, bisecting those that are limits. Then it creates what it has found. */
#pragma once

#include "transport/kafka/topic_config.h"

enum offer_answer { OFFER_ACCEPTED, OFFER_TOO_FEW_BROKERS, OFFER_REFUSED };

struct topic_offer {
    /* What to ask for next. */
    int32_t replication_factor; /* 0 for the broker's default. */
    struct properties config;
    bool is_validation;

    /* The most replicas that the cluster has brokers for, as far as is known. */
    int32_t possible_replication_factor;

    /* The rest is the offer's own. */
    const struct topic_config *wanted;
    enum { OFFER_WHOLE, OFFER_PLAIN, OFFER_SETTING, OFFER_BISECTING, OFFER_AGREED } step;
    struct properties agreed;
    size_t index; /* Of the plain topic, or of the preferred setting. */
    int64_t accepted, refused;
};

/* Borrows `wanted`. */
void topic_offer_init(struct topic_offer *offer, const struct topic_config *wanted);
void topic_offer_free(struct topic_offer *offer);

/* Takes in any answer but that the topic was created. False when there is nothing left to ask. */
bool topic_offer_next(struct topic_offer *offer, enum offer_answer answer);

/* What a preferred setting would be for the offer's replicas, if nothing were refused. */
const char *topic_offer_wanted(const struct topic_offer *offer, const struct property *preferred);
