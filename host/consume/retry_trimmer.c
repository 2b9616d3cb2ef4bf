/* While a partition's commit is ahead of what has been trimmed, looks at the topic and trims it. */
#include "consume/retry_trimmer.h"

#include "base/memory.h"
#include "consume/assigned.h"
#include "consume/retry_topics.h"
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
    const struct subscription_spec *spec;
    const struct engine *engine;
    const struct ownership *ownership;
    const char *topic;
    struct transport *transport;
    struct timer timer;
    struct request *request;
    bool has_warned;
};

static bool trimmer_covers(const struct retry_trimmer *trimmer, const struct assigned *assigned)
{
    return strcmp(assigned->state.partition->topic, trimmer->topic) == 0;
}

static bool trimmer_has_work_in(const struct retry_trimmer *trimmer,
                                const struct assigned *assigned)
{
    return trimmer_covers(trimmer, assigned) && assigned->state.phase == PARTITION_ACTIVE &&
           !assigned->state.partition->is_obsolete &&
           position_less(assigned->trimmed, assigned->state.partition->committed);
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
    LIST_EACH (link, &trimmer->ownership->partitions) {
        struct assigned *assigned = assigned_of(link);
        for (size_t i = 0; trimmer_covers(trimmer, assigned) && i < count; i++) {
            if (cuts[i].partition == assigned->state.partition->index) {
                assigned->trimmed = cuts[i].offset;
            }
        }
    }
}

/* A topic with a retention has an owner who decides what it keeps. So has one whose retention a
 * script declares, even as -1. A former retry topic may now be another group's. */
static bool trimmer_may_trim(const struct retry_trimmer *trimmer, const struct topic_info *info)
{
    struct topic_spec spec = subscription_spec_topic(trimmer->spec, trimmer->engine->runtime,
                                                     TOPIC_FOR_FAILURES, trimmer->topic);
    bool is_declared = properties_get(&spec.config, "retention.ms") != NULL;
    properties_free(&spec.config);
    return !retry_topic_is_former(trimmer->spec, trimmer->topic) && !is_declared && info &&
           info->config && topic_is_managed(trimmer->topic, info) &&
           slice_equal(slice_of(properties_get(info->config, "retention.ms")), SLICE("-1"));
}

static void trimmer_on_topic(void *data, const struct topic_info *info, const struct error *err)
{
    (void)err; /* The next look may do better. */
    struct retry_trimmer *trimmer = data;
    const char *topic = trimmer->topic;
    struct partition_offset *positions =
        memory_zeroed(trimmer->engine->partition_count + 1, sizeof *positions);
    size_t count = 0;
    bool may_trim = trimmer_may_trim(trimmer, info);
    LIST_EACH (link, &trimmer->ownership->partitions) {
        const struct partition *partition = partition_of(link);
        if (may_trim && trimmer_has_work_in(trimmer, assigned_of(link)) &&
            !topic_ids_conflict(&partition->topic_id, &info->id)) {
            positions[count++] = (struct partition_offset){
                .topic = topic, .partition = partition->index, .offset = partition->committed};
        }
    }
    if (count > 0) {
        int64_t before_ms = loop_wall_ms(trimmer->engine->runtime->loop) - TRIM_AGE_MS;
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
    LIST_EACH (link, &trimmer->ownership->partitions) {
        if (trimmer_has_work_in(trimmer, assigned_of(link))) {
            struct topic_spec spec = {.name = trimmer->topic, .purpose = TOPIC_FOR_FAILURES};
            trimmer->request =
                transport_find_topic(trimmer->transport, &spec, trimmer_on_topic, trimmer);
            return;
        }
    }
    timer_start_aligned(&trimmer->timer, TRIM_LOOK_MS);
}

struct retry_trimmer *retry_trimmer_new(const struct subscription_spec *spec,
                                        const struct engine *engine,
                                        const struct ownership *ownership, const char *topic)
{
    struct retry_trimmer *trimmer = memory_zeroed(1, sizeof *trimmer);
    trimmer->spec = spec;
    trimmer->engine = engine;
    trimmer->ownership = ownership;
    trimmer->topic = topic;
    trimmer->transport = engine->source->transport;
    timer_init(&trimmer->timer, engine->runtime->loop, trimmer_on_timer, trimmer);
    if (transport_can(trimmer->transport, TRANSPORT_TRIMS)) {
        timer_start_aligned(&trimmer->timer, TRIM_LOOK_MS);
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
