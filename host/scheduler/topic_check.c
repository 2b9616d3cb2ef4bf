/* Compares each sight of the schedules topic with the one before, and logs each change once. */
#include "scheduler/topic_check.h"

#include "base/memory.h"
#include "base/text.h"
#include "transport/metadata.h"

enum {
    WATCH_STARTING_MS = 100,
    WATCH_INTERVAL_MS = 5000,
    WATCH_DENIED_MS = 60000, /* Brokers log each denial. */
};

enum fault { FAULT_SETTINGS, FAULT_DELETED, FAULT_REPLACED, FAULT_COUNT };

static const char *const fault_names[FAULT_COUNT] = {
    [FAULT_SETTINGS] = "settings",
    [FAULT_DELETED] = "deleted",
    [FAULT_REPLACED] = "replaced",
};

struct topic_check {
    struct topic_gate gate;
    const struct settings *settings;
    refusal_callback *refused;
    void *data;

    enum { TOPIC_CHECK_STARTING, TOPIC_CHECK_RUNNING, TOPIC_CHECK_REFUSED } state;
    struct error refusal;
    struct topic_watch watch;

    struct topic_id id;
    bool was_seen;
    char *faults[FAULT_COUNT]; /* The reason for each, or NULL. */
    bool has_warned_of_schedules;
    bool has_warned_of_history;
};

/* ---- Telling ---- */

static void topic_check_raise(struct topic_check *topic_check, enum fault fault,
                              const struct error *reason)
{
    char **told = &topic_check->faults[fault];
    if (*told == NULL || strcmp(*told, reason->message) != 0) {
        free(*told);
        *told = memory_printf("%s", reason->message);
        LOG(LOG_ERROR, *told, log_text("topic", topic_check->settings->schedules_topic),
            log_text("fault", fault_names[fault]));
    }
}

static void topic_check_clear(struct topic_check *topic_check, enum fault fault)
{
    if (topic_check->faults[fault]) {
        free(topic_check->faults[fault]);
        topic_check->faults[fault] = NULL;
        LOG(LOG_INFO, "a fault of the schedules topic has ended",
            log_text("topic", topic_check->settings->schedules_topic),
            log_text("fault", fault_names[fault]));
    }
}

static void warn_once(bool *has_warned, const char *topic, const char *message)
{
    if (!*has_warned) {
        *has_warned = true;
        LOG(LOG_WARN, message, log_text("topic", topic));
    }
}

yyjson_mut_val *topic_check_status(const struct topic_check *topic_check, yyjson_mut_doc *doc)
{
    yyjson_mut_val *faults = yyjson_mut_arr(doc);
    for (enum fault fault = 0; fault < FAULT_COUNT; fault++) {
        if (topic_check->faults[fault]) {
            yyjson_mut_val *entry = yyjson_mut_arr_add_obj(doc, faults);
            yyjson_mut_obj_add_strcpy(doc, entry, "topic", topic_check->settings->schedules_topic);
            yyjson_mut_obj_add_str(doc, entry, "fault", fault_names[fault]);
            yyjson_mut_obj_add_val(doc, entry, "reason",
                                   text_to_json(doc, slice_of(topic_check->faults[fault])));
        }
    }
    return faults;
}

/* ---- Judging ---- */

static void topic_check_review_shape(struct topic_check *topic_check, const struct topic_info *info)
{
    struct error reason;
    topic_check_clear(topic_check, FAULT_DELETED);
    if (topic_ids_conflict(&topic_check->id, &info->id)) {
        error_set(&reason, ERROR_FAILED,
                  "the schedules topic was replaced: its id was %s and is %s; what was pending "
                  "went with the old topic, and must be scheduled again",
                  topic_check->id.text, info->id.text);
        topic_check_raise(topic_check, FAULT_REPLACED, &reason);
    }
    topic_check->id = info->id;
    topic_check->was_seen = true;
}

static void topic_check_review_config(struct topic_check *topic_check,
                                      const struct properties *config)
{
    const char *topic = topic_check->settings->schedules_topic;
    if (config == NULL) {
        warn_once(
            &topic_check->has_warned_of_schedules, topic,
            "the broker will not show the schedules topic's settings, so they are not "
            "verified; grant DescribeConfigs on it, or on Pulsar the right to read its policies");
        return;
    }
    struct error finding;
    enum topic_verdict verdict = transport_judge_topic(
        topic_check->watch.transport, TOPIC_FOR_SCHEDULES, topic, config, &finding);
    if (verdict == TOPIC_LOSSY && topic_check->state == TOPIC_CHECK_STARTING &&
        topic_check->refused) {
        topic_check->state = TOPIC_CHECK_REFUSED;
        topic_check->refusal = finding;
        topic_check->refused(topic_check->data, &topic_check->refusal);
    } else if (verdict >= TOPIC_UNCOMPACTED) {
        topic_check_raise(topic_check, FAULT_SETTINGS, &finding);
    } else {
        topic_check_clear(topic_check, FAULT_SETTINGS);
        if (verdict == TOPIC_WEAK) {
            warn_once(&topic_check->has_warned_of_schedules, topic, finding.message);
        }
    }
}

static const struct error *topic_check_review_schedules(struct topic_check *topic_check,
                                                        const struct topic_info *info)
{
    if (topic_check->state != TOPIC_CHECK_REFUSED && !info->is_imitation) {
        topic_check_review_shape(topic_check, info);
        topic_check_review_config(topic_check, info->config);
    }
    if (topic_check->state == TOPIC_CHECK_REFUSED) {
        return &topic_check->refusal;
    }
    topic_check->state = TOPIC_CHECK_RUNNING;
    return NULL;
}

static const struct error *topic_check_review(struct topic_gate *gate, const char *topic,
                                              const struct topic_info *info)
{
    struct topic_check *topic_check = CONTAINER_OF(gate, struct topic_check, gate);
    const struct settings *settings = topic_check->settings;
    if (strcmp(topic, settings->schedules_topic) == 0) {
        return topic_check_review_schedules(topic_check, info);
    }
    if (info->config == NULL) {
        return NULL;
    }
    struct error finding;
    if (strcmp(topic, settings->history_topic) == 0 &&
        transport_judge_topic(topic_check->watch.transport, TOPIC_FOR_HISTORY, topic, info->config,
                              &finding) != TOPIC_SOUND) {
        warn_once(&topic_check->has_warned_of_history, topic, finding.message);
    }
    return NULL;
}

/* ---- Watching ---- */

/* Returns how long to wait before the next look. */
static int64_t topic_check_review_absence(struct topic_check *topic_check, const struct error *err)
{
    if (err->code == ERROR_MISSING && topic_check->was_seen) {
        struct error reason = {ERROR_MISSING,
                               "the schedules topic was deleted, with all that was pending in it"};
        topic_check_raise(topic_check, FAULT_DELETED, &reason);
    }
    /* Handlers that schedule nothing need no such topic, nor the right to see it. */
    if (topic_check->state == TOPIC_CHECK_STARTING &&
        topic_check->settings->role == ROLE_HANDLERS && err->code != ERROR_UNAVAILABLE) {
        topic_check->state = TOPIC_CHECK_RUNNING;
    }
    if (topic_check->state == TOPIC_CHECK_STARTING) {
        return err->code == ERROR_DENIED ? TOPIC_GRACE_MS : WATCH_STARTING_MS;
    }
    return err->code == ERROR_DENIED ? WATCH_DENIED_MS : WATCH_INTERVAL_MS;
}

static void topic_check_on_answer(void *data, const struct topic_info *info,
                                  const struct error *err)
{
    struct topic_check *topic_check = data;
    if (info == NULL) {
        topic_watch_start(&topic_check->watch, topic_check_review_absence(topic_check, err));
    } else if (topic_check_review_schedules(topic_check, info) == NULL && !info->is_imitation) {
        topic_watch_start(&topic_check->watch, WATCH_INTERVAL_MS);
    } else {
        topic_watch_stop(&topic_check->watch);
    }
}

void topic_check_watch(struct topic_check *topic_check)
{
    topic_watch_ask(&topic_check->watch);
}

bool topic_check_is_ready(const struct topic_check *topic_check)
{
    return topic_check->state == TOPIC_CHECK_RUNNING;
}

void topic_check_on_refusal(struct topic_check *topic_check, refusal_callback *refused, void *data)
{
    topic_check->refused = refused;
    topic_check->data = data;
}

struct topic_check *topic_check_new(struct loop *loop, struct transport *transport,
                                    const struct settings *settings, struct publisher *publisher)
{
    struct topic_check *topic_check = memory_zeroed(1, sizeof *topic_check);
    topic_check->gate.review = topic_check_review;
    publisher_set_gate(publisher, &topic_check->gate);
    topic_check->settings = settings;
    topic_check->watch = (struct topic_watch){
        .spec = {.name = settings->schedules_topic, .purpose = TOPIC_FOR_SCHEDULES},
        .answered = topic_check_on_answer,
        .data = topic_check};
    topic_watch_init(&topic_check->watch, loop, transport);
    return topic_check;
}

void topic_check_free(struct topic_check *topic_check)
{
    topic_watch_stop(&topic_check->watch);
    for (enum fault fault = 0; fault < FAULT_COUNT; fault++) {
        free(topic_check->faults[fault]);
    }
    free(topic_check);
}
