/* Each rule names a setting's harm and the value that ends it. */
#include "publish/audit.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/buffer.h"
#include "base/text.h"
#include "publish/topics.h"

/* A replay that reads a put, and reaches its tombstone's place only after the broker has dropped
 * that, fires what was cancelled or delivered. An ordinary replay can outlast the first of these.
 */
enum { TOMBSTONE_LIFE_LOSSY_MS = 60 * 1000, TOMBSTONE_LIFE_WEAK_MS = 60 * 60 * 1000 };

struct audit {
    const struct properties *config;
    enum audit_verdict verdict;
    struct buffer harms;
    struct buffer changes;
};

static bool audit_mentions(const struct audit *audit, const char *name, const char *word)
{
    const char *value = properties_get(audit->config, name);
    return value && strstr(value, word);
}

/* Kafka spells "no limit" as a negative number. */
static bool audit_is_below(const struct audit *audit, const char *name, int64_t bound)
{
    int64_t value = 0;
    return text_to_integer(slice_of(properties_get(audit->config, name)), &value) && value >= 0 &&
           value < bound;
}

static void append_setting(struct buffer *text, const char *separator, const char *name,
                           const char *value)
{
    buffer_append(text, slice_of(text->size > 0 ? separator : ""));
    buffer_append(text, slice_of(name));
    buffer_append(text, SLICE("="));
    buffer_append(text, slice_of(value));
}

static void audit_note(struct audit *audit, enum audit_verdict verdict, const char *name,
                       const char *harm, const char *wanted)
{
    audit->verdict = verdict > audit->verdict ? verdict : audit->verdict;
    append_setting(&audit->harms, "; ", name, properties_get(audit->config, name));
    buffer_append(&audit->harms, SLICE(" "));
    buffer_append(&audit->harms, slice_of(harm));
    append_setting(&audit->changes, ",", name, wanted);
}

static void audit_note_number(struct audit *audit, enum audit_verdict verdict, const char *name,
                              const char *harm, int64_t wanted)
{
    char digits[24];
    (void)snprintf(digits, sizeof digits, "%" PRId64, wanted);
    audit_note(audit, verdict, name, harm, digits);
}

static enum audit_verdict audit_finish(struct audit *audit, const struct settings *settings,
                                       const char *role, const char *topic, struct error *finding)
{
    const char *brokers = settings->brokers ? settings->brokers : "";
    error_set(finding, ERROR_INVALID,
              "the %s topic %s: %s. To fix it, run: kafka-configs.sh --bootstrap-server %.*s "
              "--alter --topic %s --add-config %s",
              role, audit->verdict == AUDIT_LOSSY ? "would lose data" : "is not as it should be",
              buffer_string(&audit->harms), (int)strcspn(brokers, ","), brokers, topic,
              buffer_string(&audit->changes));
    buffer_free(&audit->harms);
    buffer_free(&audit->changes);
    return audit->verdict;
}

static void audit_cleanup(struct audit *audit)
{
    const char *policy = "cleanup.policy";
    bool deletes = audit_mentions(audit, policy, "delete");
    if (deletes && audit_is_below(audit, "retention.ms", INT64_MAX)) {
        audit_note(audit, AUDIT_LOSSY, policy,
                   "deletes pending schedules that are older than retention.ms", "compact");
    } else if (deletes && audit_is_below(audit, "retention.bytes", INT64_MAX)) {
        audit_note(audit, AUDIT_LOSSY, policy, "deletes pending schedules beyond retention.bytes",
                   "compact");
    } else if (properties_get(audit->config, policy) && !audit_mentions(audit, policy, "compact")) {
        audit_note(audit, AUDIT_UNCOMPACTED, policy,
                   "has no compaction, so every start replays all that was ever scheduled",
                   "compact");
    }
}

enum audit_verdict audit_schedules(const struct settings *settings, const struct properties *config,
                                   struct error *finding)
{
    struct audit audit = {.config = config};
    audit_cleanup(&audit);
    const char *life = "delete.retention.ms";
    if (audit_is_below(&audit, life, TOMBSTONE_LIFE_WEAK_MS)) {
        bool is_lossy = audit_is_below(&audit, life, TOMBSTONE_LIFE_LOSSY_MS);
        audit_note_number(&audit, is_lossy ? AUDIT_LOSSY : AUDIT_WEAK, life,
                          "lets a longer replay revive finished schedules",
                          SCHEDULES_TOMBSTONE_LIFE_MS);
    }
    if (audit_is_below(&audit, "min.compaction.lag.ms", SCHEDULES_COMPACTION_LAG_MS)) {
        audit_note_number(&audit, AUDIT_WEAK, "min.compaction.lag.ms",
                          "can lose a replacement that races a delivery",
                          SCHEDULES_COMPACTION_LAG_MS);
    }
    if (audit_mentions(&audit, "unclean.leader.election.enable", "true")) {
        audit_note(&audit, AUDIT_WEAK, "unclean.leader.election.enable",
                   "can lose writes when brokers fail", "false");
    }
    return audit_finish(&audit, settings, "schedules", settings->schedules_topic, finding);
}

enum audit_verdict audit_history(const struct settings *settings, const struct properties *config,
                                 struct error *finding)
{
    struct audit audit = {.config = config};
    if (audit_mentions(&audit, "cleanup.policy", "compact")) {
        audit_note(&audit, AUDIT_WEAK, "cleanup.policy",
                   "keeps only the last record of each schedule id", "delete");
    }
    int64_t wanted_ms = settings->history_retention_ms;
    int64_t kept_ms = 0;
    if (text_to_integer(slice_of(properties_get(config, "retention.ms")), &kept_ms) &&
        kept_ms != wanted_ms) {
        audit_note_number(&audit, AUDIT_WEAK, "retention.ms", "differs from --history-retention",
                          wanted_ms);
    }
    return audit_finish(&audit, settings, "history", settings->history_topic, finding);
}

enum audit_verdict audit_failures(const struct settings *settings, const char *topic,
                                  const struct properties *config, struct error *finding)
{
    struct audit audit = {.config = config};
    if (audit_mentions(&audit, "cleanup.policy", "compact")) {
        audit_note(&audit, AUDIT_LOSSY, "cleanup.policy", "keeps only the last failure of each key",
                   "delete");
    }
    const int64_t decade_ms = INT64_C(3650) * 24 * 60 * 60 * 1000;
    if (audit_is_below(&audit, "retention.ms", decade_ms)) {
        audit_note(&audit, AUDIT_LOSSY, "retention.ms", "deletes failures that wait for longer",
                   "-1");
    }
    if (audit_is_below(&audit, "retention.bytes", INT64_MAX)) {
        audit_note(&audit, AUDIT_LOSSY, "retention.bytes", "deletes failures beyond that size",
                   "-1");
    }
    return audit_finish(&audit, settings, "retry or dead-letter", topic, finding);
}
