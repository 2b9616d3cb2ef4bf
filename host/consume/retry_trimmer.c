/* While a claim's commit is ahead of what has been trimmed, looks at the topic and trims it. */
#include "consume/retry_trimmer.h"

#include "base/memory.h"
#include "consume/internal.h"
#include "produce/topics.h"

enum {
    TRIM_LOOK_MS = 3000,
    TRIM_INTERVAL_MS = 60 * 1000,
    TRIM_REFUSED_PAUSE_MS = 60 * 60 * 1000, /* Brokers log each denial. */

    /* Newer records stay, for whoever is looking into a failure. This also spares a topic that has
     * just been replaced, in which the commit means nothing. */
    TRIM_AGE_MS = 10 * 60 * 1000,
};

struct retry_trimmer {
    struct feed *feed;
    const char *topic;
    struct transport *transport;
    struct timer timer;
    struct request *request;
    bool has_warned;
};

static bool trimmer_covers(const struct retry_trimmer *trimmer, const struct claim *claim)
{
    return claim->feed == trimmer->feed && strcmp(claim->partition->topic, trimmer->topic) == 0;
}

static bool trimmer_has_work_in(const struct retry_trimmer *trimmer, const struct claim *claim)
{
    return trimmer_covers(trimmer, claim) && claim->state == CLAIM_ACTIVE &&
           !claim->partition->is_obsolete && claim->partition->committed > claim->trimmed;
}

static void trimmer_on_trimmed(void *data, const struct end_offset *cuts, size_t count,
                               const struct error *err)
{
    struct retry_trimmer *trimmer = data;
    bool is_refused = err && (err->code == ERROR_DENIED || err->code == ERROR_INVALID);
    trimmer->request = NULL;
    timer_start(&trimmer->timer, is_refused ? TRIM_REFUSED_PAUSE_MS : TRIM_INTERVAL_MS);
    if (is_refused && !trimmer->has_warned) {
        trimmer->has_warned = true;
        LOG(LOG_WARN, "handled retries cannot be deleted, so their topic grows; grant Delete on it",
            log_text("topic", trimmer->topic), log_text("cause", err->message));
    }
    LIST_EACH (link, &trimmer->feed->subscription->claims) {
        struct claim *claim = claim_of(link);
        for (size_t i = 0; trimmer_covers(trimmer, claim) && i < count; i++) {
            if (cuts[i].partition == claim->partition->index) {
                claim->trimmed = cuts[i].offset;
            }
        }
    }
}

/* A topic with a retention has an owner who decides what it keeps. So has one whose retention a
 * script declares, even as -1. A former retry topic may now be another group's. */
static bool trimmer_may_trim(const struct retry_trimmer *trimmer, const struct topic_info *info)
{
    struct topic_spec spec =
        subscription_topic_spec(trimmer->feed->subscription, TOPIC_FOR_FAILURES, trimmer->topic);
    bool is_declared = topic_spec_requires(&spec, "retention.ms");
    properties_free(&spec.config);
    return !feed_topic_is_former(trimmer->feed, trimmer->topic) && !is_declared && info &&
           info->config && topic_is_managed(trimmer->topic, info->config) &&
           slice_equal(slice_of(properties_get(info->config, "retention.ms")), SLICE("-1"));
}

static void trimmer_on_topic(void *data, const struct topic_info *info, const struct error *err)
{
    (void)err; /* The next look may do better. */
    struct retry_trimmer *trimmer = data;
    const char *topic = trimmer->topic;
    struct subscription *subscription = trimmer->feed->subscription;
    struct position *positions = memory_zeroed(subscription->claim_count + 1, sizeof *positions);
    size_t count = 0;
    bool may_trim = trimmer_may_trim(trimmer, info);
    LIST_EACH (link, &subscription->claims) {
        const struct partition *partition = claim_of(link)->partition;
        if (may_trim && trimmer_has_work_in(trimmer, claim_of(link)) &&
            !topic_ids_conflict(&partition->topic_id, &info->id)) {
            positions[count++] = (struct position){topic, partition->index, partition->committed};
        }
    }
    if (count > 0) {
        int64_t before_ms = loop_wall_ms(subscription->context->loop) - TRIM_AGE_MS;
        trimmer->request = transport_trim(trimmer->transport, positions, count, before_ms,
                                          trimmer_on_trimmed, trimmer);
    } else {
        trimmer->request = NULL;
        timer_start(&trimmer->timer, TRIM_INTERVAL_MS);
    }
    free(positions);
}

static void trimmer_on_timer(void *data)
{
    struct retry_trimmer *trimmer = data;
    LIST_EACH (link, &trimmer->feed->subscription->claims) {
        if (trimmer_has_work_in(trimmer, claim_of(link))) {
            struct topic_spec spec = {.name = trimmer->topic};
            trimmer->request =
                transport_find_topic(trimmer->transport, &spec, trimmer_on_topic, trimmer);
            return;
        }
    }
    timer_start(&trimmer->timer, TRIM_LOOK_MS);
}

struct retry_trimmer *retry_trimmer_new(struct feed *feed, const char *topic)
{
    const struct subscription_context *context = feed->subscription->context;
    struct retry_trimmer *trimmer = memory_zeroed(1, sizeof *trimmer);
    trimmer->feed = feed;
    trimmer->topic = topic;
    trimmer->transport = feed->subscription->connection->transport;
    timer_init(&trimmer->timer, context->loop, trimmer_on_timer, trimmer);
    if (trimmer->transport->ops->trim) {
        timer_start(&trimmer->timer, TRIM_LOOK_MS);
    }
    return trimmer;
}

void retry_trimmer_free(struct retry_trimmer *trimmer)
{
    if (trimmer) {
        transport_abandon(trimmer->transport, trimmer->request);
        timer_stop(&trimmer->timer);
        free(trimmer);
    }
}
