/* The settings that neap's topics are created with, and the rules for topics that exist. */
#include "transport/kafka/topic_config.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/buffer.h"
#include "base/text.h"

enum { OWN_REPLICATION_FACTOR = 3 };

/* How long a topic for schedules keeps a tombstone, which bounds how long a replay may take. */
enum { SCHEDULES_TOMBSTONE_LIFE_MS = 24 * 60 * 60 * 1000 };

/* A local copy of a state log that is older than half of this is rebuilt. */
enum { STATE_TOMBSTONE_LIFE_MS = 7 * 24 * 60 * 60 * 1000 };

/* Compaction leaves a partition's last segment alone, and a restore has to read all of it. */
enum { STATE_SEGMENT_BYTES = 64 * 1024 * 1024 };

/* A replay that reads a put, and reaches its tombstone's place only after the broker has dropped
 * that, fires what was cancelled or delivered. An ordinary replay can outlast the first of these.
 */
enum { TOMBSTONE_LIFE_LOSSY_MS = 60 * 1000, TOMBSTONE_LIFE_WEAK_MS = 60 * 60 * 1000 };

/* ---- Creating ---- */

/* These come before any setting that is required. */
static void config_prefer(struct topic_config *wanted, const char *name, const char *value)
{
    CHECK(wanted->preferred_count == wanted->config.count);
    properties_set(&wanted->config, name, value);
    wanted->preferred_count++;
}

static void config_prefer_number(struct topic_config *wanted, const char *name, int64_t value)
{
    char digits[24];
    (void)snprintf(digits, sizeof digits, "%" PRId64, value);
    config_prefer(wanted, name, digits);
}

/* In place of any that is preferred. */
static void config_require(struct topic_config *wanted, const char *name, const char *value)
{
    struct property *items = wanted->config.items;
    for (size_t i = 0; i < wanted->preferred_count; i++) {
        if (strcmp(items[i].name, name) == 0) {
            struct property required = items[i];
            items[i] = items[--wanted->preferred_count];
            items[wanted->preferred_count] = required;
        }
    }
    properties_set(&wanted->config, name, value);
}

static void config_prefer_replicas(struct topic_config *wanted, bool is_own)
{
    int32_t factor = wanted->replication_factor;
    if (is_own && factor == 0) {
        factor = wanted->preferred_replication_factor = OWN_REPLICATION_FACTOR;
    }
    /* A majority. A cluster's default may be too low for three replicas, or too high for one. */
    if (factor == 1 || (is_own && factor >= OWN_REPLICATION_FACTOR)) {
        config_prefer_number(wanted, "min.insync.replicas", factor / 2 + 1);
    }
}

struct topic_config topic_config_for(const struct topic_spec *spec, const struct settings *settings)
{
    struct topic_config wanted = {.replication_factor = spec->replication_factor};
    config_prefer_replicas(&wanted, spec->purpose != TOPIC_FOR_EVENTS);
    config_prefer_number(&wanted, "max.message.bytes", RECORD_WRAPPED_BYTES_MAX);
    switch (spec->purpose) {
    case TOPIC_FOR_EVENTS:
        break;
    case TOPIC_FOR_SCHEDULES:
        config_prefer(&wanted, "retention.ms", "-1");
        config_prefer_number(&wanted, "min.compaction.lag.ms", SCHEDULES_COMPACTION_LAG_MS);
        config_prefer_number(&wanted, "delete.retention.ms", SCHEDULES_TOMBSTONE_LIFE_MS);
        config_require(&wanted, "cleanup.policy", "compact");
        break;
    case TOPIC_FOR_STATE:
        config_prefer(&wanted, "retention.ms", "-1");
        config_prefer_number(&wanted, "delete.retention.ms", STATE_TOMBSTONE_LIFE_MS);
        config_prefer_number(&wanted, "segment.bytes", STATE_SEGMENT_BYTES);
        config_require(&wanted, "cleanup.policy", "compact");
        break;
    case TOPIC_FOR_CONTROL:
        config_require(&wanted, "cleanup.policy", "compact");
        break;
    case TOPIC_FOR_HISTORY:
        config_prefer_number(&wanted, "retention.ms", settings->history_retention_ms);
        config_prefer(&wanted, "retention.bytes", "-1");
        /* Each acknowledgement then tells the broker's time. */
        config_prefer(&wanted, "message.timestamp.type", "LogAppendTime");
        config_prefer(&wanted, "cleanup.policy", "delete");
        break;
    case TOPIC_FOR_FAILURES:
        config_prefer(&wanted, "retention.ms", "-1");
        config_prefer(&wanted, "retention.bytes", "-1");
        /* The broker's default may compact records that share a key. */
        config_prefer(&wanted, "cleanup.policy", "delete");
        break;
    }
    for (size_t i = 0; i < spec->config.count; i++) {
        config_require(&wanted, spec->config.items[i].name, spec->config.items[i].value);
    }
    return wanted;
}

/* ---- Judging: each rule names a setting's harm and the value that ends it ---- */

struct config_check {
    const struct properties *config;
    enum topic_verdict verdict;
    struct buffer harms;
    struct buffer changes;
};

static bool config_check_mentions(const struct config_check *config_check, const char *name,
                                  const char *word)
{
    const char *value = properties_get(config_check->config, name);
    return value && strstr(value, word);
}

/* Kafka spells "no limit" as a negative number. */
static bool config_check_is_below(const struct config_check *config_check, const char *name,
                                  int64_t bound)
{
    int64_t value = 0;
    return text_to_integer(slice_of(properties_get(config_check->config, name)), &value) &&
           value >= 0 && value < bound;
}

static void append_setting(struct buffer *text, const char *separator, const char *name,
                           const char *value)
{
    buffer_append(text, slice_of(text->size > 0 ? separator : ""));
    buffer_append(text, slice_of(name));
    buffer_append(text, SLICE("="));
    buffer_append(text, slice_of(value));
}

static void config_check_note(struct config_check *config_check, enum topic_verdict verdict,
                              const char *name, const char *harm, const char *wanted)
{
    config_check->verdict = verdict > config_check->verdict ? verdict : config_check->verdict;
    append_setting(&config_check->harms, "; ", name, properties_get(config_check->config, name));
    buffer_append(&config_check->harms, SLICE(" "));
    buffer_append(&config_check->harms, slice_of(harm));
    append_setting(&config_check->changes, ",", name, wanted);
}

static void config_check_note_number(struct config_check *config_check, enum topic_verdict verdict,
                                     const char *name, const char *harm, int64_t wanted)
{
    char digits[24];
    (void)snprintf(digits, sizeof digits, "%" PRId64, wanted);
    config_check_note(config_check, verdict, name, harm, digits);
}

static enum topic_verdict config_check_finish(struct config_check *config_check,
                                              const struct settings *settings, const char *role,
                                              const char *topic, struct error *finding)
{
    const char *brokers = settings->brokers ? settings->brokers : "";
    error_set(finding, ERROR_INVALID,
              "the %s topic %s: %s. To fix it, run: kafka-configs.sh --bootstrap-server %.*s "
              "--alter --topic %s --add-config %s",
              role,
              config_check->verdict == TOPIC_LOSSY ? "would lose data" : "is not as it should be",
              buffer_string(&config_check->harms), (int)strcspn(brokers, ","), brokers, topic,
              buffer_string(&config_check->changes));
    buffer_free(&config_check->harms);
    buffer_free(&config_check->changes);
    return config_check->verdict;
}

static void config_check_cleanup(struct config_check *config_check)
{
    const char *policy = "cleanup.policy";
    bool deletes = config_check_mentions(config_check, policy, "delete");
    if (deletes && config_check_is_below(config_check, "retention.ms", INT64_MAX)) {
        config_check_note(config_check, TOPIC_LOSSY, policy,
                          "deletes what is older than retention.ms", "compact");
    } else if (deletes && config_check_is_below(config_check, "retention.bytes", INT64_MAX)) {
        config_check_note(config_check, TOPIC_LOSSY, policy,
                          "deletes what is beyond retention.bytes", "compact");
    } else if (properties_get(config_check->config, policy) &&
               !config_check_mentions(config_check, policy, "compact")) {
        config_check_note(config_check, TOPIC_UNCOMPACTED, policy,
                          "has no compaction, so a start may replay all that was ever written",
                          "compact");
    }
}

static void config_check_schedules(struct config_check *config_check)
{
    config_check_cleanup(config_check);
    const char *life = "delete.retention.ms";
    if (config_check_is_below(config_check, life, TOMBSTONE_LIFE_WEAK_MS)) {
        bool is_lossy = config_check_is_below(config_check, life, TOMBSTONE_LIFE_LOSSY_MS);
        config_check_note_number(config_check, is_lossy ? TOPIC_LOSSY : TOPIC_WEAK, life,
                                 "lets a longer replay revive finished schedules",
                                 SCHEDULES_TOMBSTONE_LIFE_MS);
    }
    if (config_check_is_below(config_check, "min.compaction.lag.ms", SCHEDULES_COMPACTION_LAG_MS)) {
        config_check_note_number(config_check, TOPIC_WEAK, "min.compaction.lag.ms",
                                 "can lose a replacement that races a delivery",
                                 SCHEDULES_COMPACTION_LAG_MS);
    }
    if (config_check_mentions(config_check, "unclean.leader.election.enable", "true")) {
        config_check_note(config_check, TOPIC_WEAK, "unclean.leader.election.enable",
                          "can lose writes when brokers fail", "false");
    }
}

static void config_check_history(struct config_check *config_check, int64_t wanted_ms)
{
    if (config_check_mentions(config_check, "cleanup.policy", "compact")) {
        config_check_note(config_check, TOPIC_WEAK, "cleanup.policy",
                          "keeps only the last record of each schedule id", "delete");
    }
    int64_t kept_ms = 0;
    if (text_to_integer(slice_of(properties_get(config_check->config, "retention.ms")), &kept_ms) &&
        kept_ms != wanted_ms) {
        config_check_note_number(config_check, TOPIC_WEAK, "retention.ms",
                                 "differs from --history-retention", wanted_ms);
    }
}

static void config_check_failures(struct config_check *config_check)
{
    if (config_check_mentions(config_check, "cleanup.policy", "compact")) {
        config_check_note(config_check, TOPIC_LOSSY, "cleanup.policy",
                          "keeps only the last failure of each key", "delete");
    }
    const int64_t decade_ms = INT64_C(3650) * 24 * 60 * 60 * 1000;
    if (config_check_is_below(config_check, "retention.ms", decade_ms)) {
        config_check_note(config_check, TOPIC_LOSSY, "retention.ms",
                          "deletes failures that wait for longer", "-1");
    }
    if (config_check_is_below(config_check, "retention.bytes", INT64_MAX)) {
        config_check_note(config_check, TOPIC_LOSSY, "retention.bytes",
                          "deletes failures beyond that size", "-1");
    }
}

enum topic_verdict topic_config_judge(const struct settings *settings, enum topic_purpose purpose,
                                      const char *topic, const struct properties *config,
                                      struct error *finding)
{
    struct config_check config_check = {.config = config};
    switch (purpose) {
    case TOPIC_FOR_SCHEDULES:
        config_check_schedules(&config_check);
        return config_check_finish(&config_check, settings, "schedules", topic, finding);
    case TOPIC_FOR_HISTORY:
        config_check_history(&config_check, settings->history_retention_ms);
        return config_check_finish(&config_check, settings, "history", topic, finding);
    case TOPIC_FOR_FAILURES:
        config_check_failures(&config_check);
        return config_check_finish(&config_check, settings, "retry or dead-letter", topic, finding);
    case TOPIC_FOR_STATE:
        config_check_cleanup(&config_check);
        return config_check_finish(&config_check, settings, "state", topic, finding);
    default:
        return TOPIC_SOUND;
    }
}

int64_t topic_config_kept_ms(const struct properties *config)
{
    int64_t retention_ms = -1;
    int64_t accepted_ms = INT64_MAX;
    const char *policy = properties_get(config, "cleanup.policy");
    if (!text_to_integer(slice_of(properties_get(config, "retention.ms")), &retention_ms)) {
        return 0;
    }
    (void)text_to_integer(slice_of(properties_get(config, "message.timestamp.before.max.ms")),
                          &accepted_ms);
    bool deletes = retention_ms >= 0 && (policy == NULL || strstr(policy, "delete"));
    int64_t kept_ms = deletes && retention_ms < accepted_ms ? retention_ms : accepted_ms;
    return kept_ms > 0 ? kept_ms : 1;
}
