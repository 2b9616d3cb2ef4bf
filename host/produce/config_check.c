/* Each rule names a setting's harm and the value that ends it. */
#include "produce/config_check.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/buffer.h"
#include "base/text.h"
#include "produce/topics.h"

/* A replay that reads a put, and reaches its tombstone's place only after the broker has dropped
 * that, fires what was cancelled or delivered. An ordinary replay can outlast the first of these.
 */
enum { TOMBSTONE_LIFE_LOSSY_MS = 60 * 1000, TOMBSTONE_LIFE_WEAK_MS = 60 * 60 * 1000 };

struct config_check {
    const struct properties *config;
    enum config_check_verdict verdict;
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

static void config_check_note(struct config_check *config_check, enum config_check_verdict verdict,
                              const char *name, const char *harm, const char *wanted)
{
    config_check->verdict = verdict > config_check->verdict ? verdict : config_check->verdict;
    append_setting(&config_check->harms, "; ", name, properties_get(config_check->config, name));
    buffer_append(&config_check->harms, SLICE(" "));
    buffer_append(&config_check->harms, slice_of(harm));
    append_setting(&config_check->changes, ",", name, wanted);
}

static void config_check_note_number(struct config_check *config_check,
                                     enum config_check_verdict verdict, const char *name,
                                     const char *harm, int64_t wanted)
{
    char digits[24];
    (void)snprintf(digits, sizeof digits, "%" PRId64, wanted);
    config_check_note(config_check, verdict, name, harm, digits);
}

static enum config_check_verdict config_check_finish(struct config_check *config_check,
                                                     const struct settings *settings,
                                                     const char *role, const char *topic,
                                                     struct error *finding)
{
    const char *brokers = settings->brokers ? settings->brokers : "";
    error_set(finding, ERROR_INVALID,
              "the %s topic %s: %s. To fix it, run: kafka-configs.sh --bootstrap-server %.*s "
              "--alter --topic %s --add-config %s",
              role,
              config_check->verdict == CONFIG_CHECK_LOSSY ? "would lose data"
                                                          : "is not as it should be",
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
        config_check_note(config_check, CONFIG_CHECK_LOSSY, policy,
                          "deletes pending schedules that are older than retention.ms", "compact");
    } else if (deletes && config_check_is_below(config_check, "retention.bytes", INT64_MAX)) {
        config_check_note(config_check, CONFIG_CHECK_LOSSY, policy,
                          "deletes pending schedules beyond retention.bytes", "compact");
    } else if (properties_get(config_check->config, policy) &&
               !config_check_mentions(config_check, policy, "compact")) {
        config_check_note(config_check, CONFIG_CHECK_UNCOMPACTED, policy,
                          "has no compaction, so every start replays all that was ever scheduled",
                          "compact");
    }
}

enum config_check_verdict config_check_schedules(const struct settings *settings,
                                                 const struct properties *config,
                                                 struct error *finding)
{
    struct config_check config_check = {.config = config};
    config_check_cleanup(&config_check);
    const char *life = "delete.retention.ms";
    if (config_check_is_below(&config_check, life, TOMBSTONE_LIFE_WEAK_MS)) {
        bool is_lossy = config_check_is_below(&config_check, life, TOMBSTONE_LIFE_LOSSY_MS);
        config_check_note_number(&config_check, is_lossy ? CONFIG_CHECK_LOSSY : CONFIG_CHECK_WEAK,
                                 life, "lets a longer replay revive finished schedules",
                                 SCHEDULES_TOMBSTONE_LIFE_MS);
    }
    if (config_check_is_below(&config_check, "min.compaction.lag.ms",
                              SCHEDULES_COMPACTION_LAG_MS)) {
        config_check_note_number(&config_check, CONFIG_CHECK_WEAK, "min.compaction.lag.ms",
                                 "can lose a replacement that races a delivery",
                                 SCHEDULES_COMPACTION_LAG_MS);
    }
    if (config_check_mentions(&config_check, "unclean.leader.election.enable", "true")) {
        config_check_note(&config_check, CONFIG_CHECK_WEAK, "unclean.leader.election.enable",
                          "can lose writes when brokers fail", "false");
    }
    return config_check_finish(&config_check, settings, "schedules", settings->schedules_topic,
                               finding);
}

enum config_check_verdict config_check_history(const struct settings *settings,
                                               const struct properties *config,
                                               struct error *finding)
{
    struct config_check config_check = {.config = config};
    if (config_check_mentions(&config_check, "cleanup.policy", "compact")) {
        config_check_note(&config_check, CONFIG_CHECK_WEAK, "cleanup.policy",
                          "keeps only the last record of each schedule id", "delete");
    }
    int64_t wanted_ms = settings->history_retention_ms;
    int64_t kept_ms = 0;
    if (text_to_integer(slice_of(properties_get(config, "retention.ms")), &kept_ms) &&
        kept_ms != wanted_ms) {
        config_check_note_number(&config_check, CONFIG_CHECK_WEAK, "retention.ms",
                                 "differs from --history-retention", wanted_ms);
    }
    return config_check_finish(&config_check, settings, "history", settings->history_topic,
                               finding);
}

enum config_check_verdict config_check_failures(const struct settings *settings, const char *topic,
                                                const struct properties *config,
                                                struct error *finding)
{
    struct config_check config_check = {.config = config};
    if (config_check_mentions(&config_check, "cleanup.policy", "compact")) {
        config_check_note(&config_check, CONFIG_CHECK_LOSSY, "cleanup.policy",
                          "keeps only the last failure of each key", "delete");
    }
    const int64_t decade_ms = INT64_C(3650) * 24 * 60 * 60 * 1000;
    if (config_check_is_below(&config_check, "retention.ms", decade_ms)) {
        config_check_note(&config_check, CONFIG_CHECK_LOSSY, "retention.ms",
                          "deletes failures that wait for longer", "-1");
    }
    if (config_check_is_below(&config_check, "retention.bytes", INT64_MAX)) {
        config_check_note(&config_check, CONFIG_CHECK_LOSSY, "retention.bytes",
                          "deletes failures beyond that size", "-1");
    }
    return config_check_finish(&config_check, settings, "retry or dead-letter", topic, finding);
}
