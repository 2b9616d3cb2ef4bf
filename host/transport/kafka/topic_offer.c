/* Each step changes one thing in what has been agreed, so that a refusal tells what was refused. */
#include "transport/kafka/topic_offer.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"

#define IN_SYNC "min.insync.replicas"
#define CENTURY_MS (INT64_C(36500) * 24 * 60 * 60 * 1000)

/* A policy may insist that these are stated, so a plain topic is tried with and without each. */
enum { PLAIN_WITHOUT_IN_SYNC = 1, PLAIN_WITH_RETENTION = 2, PLAIN_VARIANTS = 4 };

/* Settings of which a part is better than nothing, as long as it is above `floor`. */
static const struct limit {
    const char *name;
    int64_t floor;
    int64_t unit;
} limits[] = {
    {"max.message.bytes", TOPIC_DEFAULT_RECORD_BYTES_MAX, 1},
    {"retention.ms", 0, 60000},
    {"min.compaction.lag.ms", 0, 60000},
    {"delete.retention.ms", 0, 60000},
};

static const struct limit *limit_named(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        if (strcmp(limits[i].name, name) == 0) {
            return &limits[i];
        }
    }
    return NULL;
}

static bool offer_chooses_replicas(const struct topic_offer *offer)
{
    return offer->wanted->replication_factor == 0 &&
           offer->wanted->preferred_replication_factor > 0;
}

const char *topic_offer_wanted(const struct topic_offer *offer, const struct property *preferred)
{
    /* Two replicas that must both be in sync would stop every write while a broker restarts. */
    bool has_few = offer->replication_factor == 1 || offer->replication_factor == 2;
    return has_few && strcmp(preferred->name, IN_SYNC) == 0 ? "1" : preferred->value;
}

static void offer_restart_from_agreed(struct topic_offer *offer)
{
    properties_free(&offer->config);
    properties_set_all(&offer->config, &offer->agreed);
}

static void offer_agree(struct topic_offer *offer)
{
    properties_set_all(&offer->agreed, &offer->config);
}

static void offer_whole(struct topic_offer *offer)
{
    offer_restart_from_agreed(offer);
    for (size_t i = 0; i < offer->wanted->preferred_count; i++) {
        const struct property *preferred = &offer->wanted->config.items[i];
        properties_set(&offer->config, preferred->name, topic_offer_wanted(offer, preferred));
    }
}

/* Goes through the variants for each number of replicas, downwards, and last for the default. */
static bool offer_plain(struct topic_offer *offer, size_t index)
{
    if (index == PLAIN_VARIANTS) {
        if (!offer_chooses_replicas(offer) || offer->replication_factor == 0) {
            return false;
        }
        offer->replication_factor--;
        index = 0;
    }
    offer->step = OFFER_PLAIN;
    offer->index = index;
    offer->is_validation = true;
    offer_restart_from_agreed(offer);
    for (size_t i = 0; i < offer->wanted->preferred_count; i++) {
        const struct property *preferred = &offer->wanted->config.items[i];
        if (strcmp(preferred->name, IN_SYNC) == 0 && !(index & PLAIN_WITHOUT_IN_SYNC)) {
            properties_set(&offer->config, IN_SYNC, topic_offer_wanted(offer, preferred));
        } else if (strcmp(preferred->name, "retention.ms") == 0 && (index & PLAIN_WITH_RETENTION)) {
            properties_set(&offer->config, preferred->name, "86400000");
        }
    }
    return true;
}

static void offer_setting(struct topic_offer *offer, size_t index)
{
    offer->index = index;
    offer_restart_from_agreed(offer);
    if (index == offer->wanted->preferred_count) {
        offer->step = OFFER_AGREED;
        offer->is_validation = false;
        return;
    }
    const struct property *preferred = &offer->wanted->config.items[index];
    offer->step = OFFER_SETTING;
    properties_set(&offer->config, preferred->name, topic_offer_wanted(offer, preferred));
}

static int64_t offer_middle(const struct topic_offer *offer)
{
    return offer->accepted + (offer->refused - offer->accepted) / 2;
}

static void offer_bisect(struct topic_offer *offer, const struct limit *limit)
{
    if (offer->refused - offer->accepted <= 1) {
        offer_setting(offer, offer->index + 1);
        return;
    }
    char digits[24];
    (void)snprintf(digits, sizeof digits, "%" PRId64, offer_middle(offer) * limit->unit);
    offer->step = OFFER_BISECTING;
    properties_set(&offer->config, limit->name, digits);
}

static void offer_on_setting(struct topic_offer *offer, bool is_accepted)
{
    const struct property *preferred = &offer->wanted->config.items[offer->index];
    const struct limit *limit = limit_named(preferred->name);
    int64_t wanted = 0;
    if (is_accepted) {
        offer_agree(offer);
    }
    if (offer->step == OFFER_BISECTING) {
        *(is_accepted ? &offer->accepted : &offer->refused) = offer_middle(offer);
        offer_bisect(offer, limit);
    } else if (!is_accepted && limit && text_to_integer(slice_of(preferred->value), &wanted)) {
        int64_t agreed = limit->floor;
        (void)text_to_integer(slice_of(properties_get(&offer->agreed, limit->name)), &agreed);
        offer->accepted = agreed / limit->unit;
        offer->refused = (wanted < 0 ? CENTURY_MS : wanted) / limit->unit;
        offer_bisect(offer, limit);
    } else {
        offer_setting(offer, offer->index + 1);
    }
}

bool topic_offer_next(struct topic_offer *offer, enum offer_answer answer)
{
    switch (offer->step) {
    case OFFER_WHOLE:
        if (answer != OFFER_TOO_FEW_BROKERS) {
            return offer_plain(offer, 0);
        }
        if (!offer_chooses_replicas(offer) || offer->replication_factor == 0) {
            return false;
        }
        offer->possible_replication_factor = --offer->replication_factor;
        offer_whole(offer);
        return true;
    case OFFER_PLAIN:
        if (answer != OFFER_ACCEPTED) {
            return offer_plain(offer, offer->index + 1);
        }
        offer_agree(offer);
        offer_setting(offer, 0);
        return true;
    case OFFER_SETTING:
    case OFFER_BISECTING:
        offer_on_setting(offer, answer == OFFER_ACCEPTED);
        return true;
    case OFFER_AGREED:
        break;
    }
    return false;
}

void topic_offer_init(struct topic_offer *offer, const struct topic_config *wanted)
{
    *offer = (struct topic_offer){.wanted = wanted, .step = OFFER_WHOLE};
    offer->replication_factor = offer_chooses_replicas(offer) ? wanted->preferred_replication_factor
                                                              : wanted->replication_factor;
    offer->possible_replication_factor = offer->replication_factor;
    for (size_t i = wanted->preferred_count; i < wanted->config.count; i++) {
        properties_set(&offer->agreed, wanted->config.items[i].name, wanted->config.items[i].value);
    }
    offer_whole(offer);
}

void topic_offer_free(struct topic_offer *offer)
{
    properties_free(&offer->config);
    properties_free(&offer->agreed);
}
