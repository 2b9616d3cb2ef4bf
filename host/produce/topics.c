/* The settings of the topics that neap creates. */
#include "produce/topics.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/text.h"

enum { OWN_REPLICATION_FACTOR = 3 };

static const struct {
    const char *pattern;
    enum topic_purpose purpose;
} own_names[] = {
    {"*.__deadletter", TOPIC_FOR_FAILURES},       {"*.__retry", TOPIC_FOR_FAILURES},
    {"neap.schedules", TOPIC_FOR_SCHEDULES},      {"neap.*.schedules", TOPIC_FOR_SCHEDULES},
    {"neap.schedule_history", TOPIC_FOR_HISTORY}, {"neap.*.schedule_history", TOPIC_FOR_HISTORY},
    {"*.__control", TOPIC_FOR_CONTROL},
};

char *topic_name_for_parking(const struct settings *settings)
{
    return memory_printf("%s.__deadletter", settings->schedules_topic);
}

static enum topic_purpose purpose_by_pattern(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(own_names); i++) {
        if (fnmatch(own_names[i].pattern, name, 0) == 0) {
            return own_names[i].purpose;
        }
    }
    return TOPIC_FOR_EVENTS;
}

enum topic_purpose topic_purpose_of(const struct settings *settings, const char *name)
{
    if (slice_equal(slice_of(name), slice_of(settings->schedules_topic))) {
        return TOPIC_FOR_SCHEDULES;
    }
    if (slice_equal(slice_of(name), slice_of(settings->history_topic))) {
        return TOPIC_FOR_HISTORY;
    }
    return purpose_by_pattern(name);
}

bool topic_is_managed(const char *name, const struct properties *config)
{
    int64_t limit = 0;
    return purpose_by_pattern(name) == TOPIC_FOR_FAILURES ||
           (text_to_integer(slice_of(properties_get(config, "max.message.bytes")), &limit) &&
            limit == RECORD_WRAPPED_BYTES_MAX);
}

/* These come before any setting that is required. */
static void spec_prefer(struct topic_spec *spec, const char *name, const char *value)
{
    CHECK(spec->preferred_count == spec->config.count);
    properties_set(&spec->config, name, value);
    spec->preferred_count++;
}

static void spec_prefer_number(struct topic_spec *spec, const char *name, int64_t value)
{
    char digits[24];
    (void)snprintf(digits, sizeof digits, "%" PRId64, value);
    spec_prefer(spec, name, digits);
}

void topic_spec_require(struct topic_spec *spec, const char *name, const char *value)
{
    struct property *items = spec->config.items;
    for (size_t i = 0; i < spec->preferred_count; i++) {
        if (strcmp(items[i].name, name) == 0) {
            struct property required = items[i];
            items[i] = items[--spec->preferred_count];
            items[spec->preferred_count] = required;
        }
    }
    properties_set(&spec->config, name, value);
}

bool topic_spec_requires(const struct topic_spec *spec, const char *name)
{
    for (size_t i = spec->preferred_count; i < spec->config.count; i++) {
        if (strcmp(spec->config.items[i].name, name) == 0) {
            return true;
        }
    }
    return false;
}

static void spec_prefer_replicas(struct topic_spec *spec, bool is_own)
{
    int32_t factor = spec->replication_factor;
    if (is_own && factor == 0) {
        factor = spec->preferred_replication_factor = OWN_REPLICATION_FACTOR;
    }
    /* A majority. A cluster's default may be too low for three replicas, or too high for one. */
    if (factor == 1 || (is_own && factor >= OWN_REPLICATION_FACTOR)) {
        spec_prefer_number(spec, "min.insync.replicas", factor / 2 + 1);
    }
}

struct topic_spec topic_spec_for(const struct settings *settings, enum topic_purpose purpose,
                                 const char *name)
{
    purpose = purpose == TOPIC_FOR_EVENTS ? topic_purpose_of(settings, name) : purpose;
    struct topic_spec spec = {
        .name = name,
        .mode = settings->create_topics ? TOPIC_CREATE : TOPIC_FIND,
        .partitions = (int32_t)settings->partitions,
        .replication_factor = (int32_t)settings->replication_factor,
        .holds_failures = purpose == TOPIC_FOR_FAILURES,
    };
    spec_prefer_replicas(&spec, purpose != TOPIC_FOR_EVENTS);
    spec_prefer_number(&spec, "max.message.bytes", RECORD_WRAPPED_BYTES_MAX);
    switch (purpose) {
    case TOPIC_FOR_EVENTS:
        break;
    case TOPIC_FOR_SCHEDULES:
        spec_prefer(&spec, "retention.ms", "-1");
        spec_prefer_number(&spec, "min.compaction.lag.ms", SCHEDULES_COMPACTION_LAG_MS);
        spec_prefer_number(&spec, "delete.retention.ms", SCHEDULES_TOMBSTONE_LIFE_MS);
        topic_spec_require(&spec, "cleanup.policy", "compact");
        break;
    case TOPIC_FOR_CONTROL:
        spec.partitions = 1;
        topic_spec_require(&spec, "cleanup.policy", "compact");
        break;
    case TOPIC_FOR_HISTORY:
        spec_prefer_number(&spec, "retention.ms", settings->history_retention_ms);
        spec_prefer(&spec, "retention.bytes", "-1");
        /* Each acknowledgement then tells the broker's time. */
        spec_prefer(&spec, "message.timestamp.type", "LogAppendTime");
        spec_prefer(&spec, "cleanup.policy", "delete");
        break;
    case TOPIC_FOR_FAILURES:
        spec_prefer(&spec, "retention.ms", "-1");
        spec_prefer(&spec, "retention.bytes", "-1");
        /* The broker's default may compact records that share a key. */
        spec_prefer(&spec, "cleanup.policy", "delete");
        break;
    }
    return spec;
}
