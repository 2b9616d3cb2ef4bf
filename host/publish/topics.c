/* The settings of the topics that neap creates, and the patient search for one. */
#include "publish/topics.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/memory.h"

enum { LOOKUP_PAUSE_MIN_MS = 20, LOOKUP_PAUSE_MAX_MS = 500, LOOKUP_UNAVAILABLE_GRACE_MS = 30000 };

static void config_set(struct properties *config, const char *name, int64_t value)
{
    char digits[24];
    (void)snprintf(digits, sizeof digits, "%" PRId64, value);
    properties_set(config, name, digits);
}

char *topic_name_for_parking(const struct settings *settings)
{
    return memory_printf("%s.__deadletter", settings->schedules_topic);
}

struct topic_spec topic_spec_for(const struct settings *settings, enum topic_purpose purpose,
                                 const char *name)
{
    struct topic_spec spec = {
        .name = name,
        .mode = settings->create_topics ? TOPIC_CREATE : TOPIC_FIND,
        .partitions = (int32_t)settings->partitions,
        .replication_factor = (int32_t)settings->replication_factor,
    };
    struct properties *config = &spec.config;
    if (spec.replication_factor == 1) {
        config_set(config, "min.insync.replicas", 1); /* A cluster's default is commonly 2. */
    }
    if (purpose == TOPIC_FOR_EVENTS) {
        return spec;
    }
    config_set(config, "max.message.bytes", RECORD_WRAPPED_BYTES_MAX);
    /* Never the broker's default, which may compact records that share a key. */
    properties_set(config, "cleanup.policy", purpose == TOPIC_FOR_SCHEDULES ? "compact" : "delete");
    if (purpose == TOPIC_FOR_SCHEDULES) {
        config_set(config, "retention.ms", -1);
        config_set(config, "min.compaction.lag.ms", SCHEDULES_COMPACTION_LAG_MS);
        config_set(config, "delete.retention.ms", SCHEDULES_TOMBSTONE_LIFE_MS);
    } else if (purpose == TOPIC_FOR_CONTROL) {
        spec.partitions = 1;
        properties_set(config, "cleanup.policy", "compact");
    } else if (purpose == TOPIC_FOR_HISTORY) {
        config_set(config, "retention.ms", settings->history_retention_ms);
        /* Each acknowledgement then tells the broker's time. */
        properties_set(config, "message.timestamp.type", "LogAppendTime");
    }
    return spec;
}

struct lookup {
    struct transport *transport;
    struct topic_spec spec;
    struct request *request;
    struct timer again;
    int64_t pause_ms;
    int64_t began_ms;
    int64_t outage_ms; /* When it last failed in an outage. */
    bool has_complained;
    topic_callback *answered;
    void *data;
    char name[];
};

/* A new topic takes a moment to appear, and an outage has been reported already. */
static bool lookup_is_overdue(const struct lookup *lookup, const struct error *err)
{
    int64_t now_ms = loop_now_ms(lookup->again.loop);
    if (err->code != ERROR_UNAVAILABLE) {
        return now_ms - lookup->began_ms >= TOPIC_GRACE_MS;
    }
    int64_t since_ms = lookup->outage_ms > lookup->began_ms ? lookup->outage_ms : lookup->began_ms;
    return now_ms - since_ms >= LOOKUP_UNAVAILABLE_GRACE_MS;
}

static void lookup_on_answer(void *data, const struct topic_info *info, const struct error *err)
{
    struct lookup *lookup = data;
    lookup->request = NULL;
    if (err) {
        if (transport_outage(lookup->transport)) {
            lookup->outage_ms = loop_now_ms(lookup->again.loop);
        }
        if (!lookup->has_complained && lookup_is_overdue(lookup, err)) {
            lookup->has_complained = true;
            LOG(LOG_ERROR, err->message, log_text("topic", lookup->name));
        }
        timer_start(&lookup->again, lookup->pause_ms);
        lookup->pause_ms =
            lookup->pause_ms * 2 < LOOKUP_PAUSE_MAX_MS ? lookup->pause_ms * 2 : LOOKUP_PAUSE_MAX_MS;
    } else if (lookup->has_complained) {
        LOG(LOG_INFO, "topic found", log_text("topic", lookup->name));
    }
    lookup->answered(lookup->data, info, err);
}

static void lookup_ask(void *data)
{
    struct lookup *lookup = data;
    lookup->request =
        transport_find_topic(lookup->transport, &lookup->spec, lookup_on_answer, lookup);
}

struct lookup *lookup_new(struct loop *loop, struct transport *transport,
                          const struct topic_spec *spec, topic_callback *answered, void *data)
{
    size_t name_bytes = strlen(spec->name) + 1;
    struct lookup *lookup = memory_zeroed(1, sizeof *lookup + name_bytes);
    topic_spec_copy(&lookup->spec, spec, memcpy(lookup->name, spec->name, name_bytes));
    lookup->transport = transport;
    lookup->pause_ms = LOOKUP_PAUSE_MIN_MS;
    lookup->began_ms = loop_now_ms(loop);
    lookup->answered = answered;
    lookup->data = data;
    timer_init(&lookup->again, loop, lookup_ask, lookup);
    lookup_ask(lookup);
    return lookup;
}

void lookup_repeat(struct lookup *lookup, int64_t delay_ms)
{
    CHECK(lookup->request == NULL);
    lookup->spec.mode = TOPIC_FIND;
    lookup->pause_ms = LOOKUP_PAUSE_MIN_MS;
    lookup->began_ms = loop_now_ms(lookup->again.loop) + delay_ms;
    lookup->has_complained = false;
    timer_start(&lookup->again, delay_ms);
}

void lookup_free(struct lookup *lookup)
{
    if (lookup) {
        transport_abandon(lookup->transport, lookup->request);
        timer_stop(&lookup->again);
        properties_free(&lookup->spec.config);
        free(lookup);
    }
}
