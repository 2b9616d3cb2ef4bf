/* Tells the purpose of a topic from its name. */
#include "produce/topics.h"

#include <fnmatch.h>

static const struct {
    const char *pattern;
    enum topic_purpose purpose;
} own_names[] = {
    {"*.__deadletter", TOPIC_FOR_FAILURES},       {"*.__retry", TOPIC_FOR_FAILURES},
    {"neap.schedules", TOPIC_FOR_SCHEDULES},      {"neap.*.schedules", TOPIC_FOR_SCHEDULES},
    {"neap.schedule_history", TOPIC_FOR_HISTORY}, {"neap.*.schedule_history", TOPIC_FOR_HISTORY},
    {"*.__control", TOPIC_FOR_CONTROL},           {"*.__state", TOPIC_FOR_STATE},
};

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

bool topic_is_managed(const char *name, const struct topic_info *info)
{
    return purpose_by_pattern(name) == TOPIC_FOR_FAILURES || info->has_own_limit;
}

struct topic_spec topic_spec_for(const struct settings *settings, enum topic_purpose purpose,
                                 const char *name)
{
    purpose = purpose == TOPIC_FOR_EVENTS ? topic_purpose_of(settings, name) : purpose;
    return (struct topic_spec){
        .name = name,
        .mode = settings->create_topics ? TOPIC_CREATE : TOPIC_FIND,
        .partitions = purpose == TOPIC_FOR_CONTROL ? 1 : (int32_t)settings->partitions,
        .replication_factor = (int32_t)settings->replication_factor,
        .purpose = purpose,
    };
}
