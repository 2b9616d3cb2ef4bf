/* Compares each sight of the schedules topic with the one before, and logs each change once. */
#include "publish/topology.h"

#include "base/memory.h"
#include "base/text.h"
#include "publish/audit.h"
#include "publish/topics.h"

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

struct topology {
    struct transport *transport;
    const struct settings *settings;
    refusal_callback *refused;
    void *data;

    enum { TOPOLOGY_STARTING, TOPOLOGY_RUNNING, TOPOLOGY_REFUSED } state;
    struct error refusal;
    struct timer look;
    struct request *request;

    struct topic_id id;
    bool was_seen;
    char *faults[FAULT_COUNT]; /* The reason for each, or NULL. */
    bool has_warned_of_schedules;
    bool has_warned_of_history;
};

/* ---- Telling ---- */

static void topology_raise(struct topology *topology, enum fault fault, const struct error *reason)
{
    char **told = &topology->faults[fault];
    if (*told == NULL || strcmp(*told, reason->message) != 0) {
        free(*told);
        *told = memory_printf("%s", reason->message);
        LOG(LOG_ERROR, *told, log_text("topic", topology->settings->schedules_topic),
            log_text("fault", fault_names[fault]));
    }
}

static void topology_clear(struct topology *topology, enum fault fault)
{
    if (topology->faults[fault]) {
        free(topology->faults[fault]);
        topology->faults[fault] = NULL;
        LOG(LOG_INFO, "a fault of the schedules topic has ended",
            log_text("topic", topology->settings->schedules_topic),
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

yyjson_mut_val *topology_status(const struct topology *topology, yyjson_mut_doc *doc)
{
    yyjson_mut_val *faults = yyjson_mut_arr(doc);
    for (enum fault fault = 0; fault < FAULT_COUNT; fault++) {
        if (topology->faults[fault]) {
            yyjson_mut_val *entry = yyjson_mut_arr_add_obj(doc, faults);
            yyjson_mut_obj_add_strcpy(doc, entry, "topic", topology->settings->schedules_topic);
            yyjson_mut_obj_add_str(doc, entry, "fault", fault_names[fault]);
            yyjson_mut_obj_add_val(doc, entry, "reason",
                                   text_to_json(doc, slice_of(topology->faults[fault])));
        }
    }
    return faults;
}

/* ---- Judging ---- */

static void topology_review_shape(struct topology *topology, const struct topic_info *info)
{
    struct error reason;
    topology_clear(topology, FAULT_DELETED);
    if (topic_ids_conflict(&topology->id, &info->id)) {
        error_set(&reason, ERROR_FAILED,
                  "the schedules topic was replaced: its id was %s and is %s; what was pending "
                  "went with the old topic, and must be scheduled again",
                  topology->id.text, info->id.text);
        topology_raise(topology, FAULT_REPLACED, &reason);
    }
    topology->id = info->id;
    topology->was_seen = true;
}

static void topology_review_config(struct topology *topology, const struct properties *config)
{
    const char *topic = topology->settings->schedules_topic;
    if (config == NULL) {
        warn_once(&topology->has_warned_of_schedules, topic,
                  "the broker will not show the schedules topic's settings, so they are not "
                  "verified; grant DescribeConfigs on it");
        return;
    }
    struct error finding;
    enum audit_verdict verdict = audit_schedules(topology->settings, config, &finding);
    if (verdict == AUDIT_LOSSY && topology->state == TOPOLOGY_STARTING && topology->refused) {
        topology->state = TOPOLOGY_REFUSED;
        topology->refusal = finding;
        topology->refused(topology->data, &topology->refusal);
    } else if (verdict >= AUDIT_UNCOMPACTED) {
        topology_raise(topology, FAULT_SETTINGS, &finding);
    } else {
        topology_clear(topology, FAULT_SETTINGS);
        if (verdict == AUDIT_WEAK) {
            warn_once(&topology->has_warned_of_schedules, topic, finding.message);
        }
    }
}

static const struct error *topology_review_schedules(struct topology *topology,
                                                     const struct topic_info *info)
{
    if (topology->state != TOPOLOGY_REFUSED && !info->is_imitation) {
        topology_review_shape(topology, info);
        topology_review_config(topology, info->config);
    }
    if (topology->state == TOPOLOGY_REFUSED) {
        return &topology->refusal;
    }
    topology->state = TOPOLOGY_RUNNING;
    return NULL;
}

const struct error *topology_review(struct topology *topology, const char *topic,
                                    const struct topic_info *info)
{
    const struct settings *settings = topology->settings;
    if (strcmp(topic, settings->schedules_topic) == 0) {
        return topology_review_schedules(topology, info);
    }
    if (info->config == NULL) {
        return NULL;
    }
    struct error finding;
    if (strcmp(topic, settings->history_topic) == 0 &&
        audit_history(settings, info->config, &finding) != AUDIT_SOUND) {
        warn_once(&topology->has_warned_of_history, topic, finding.message);
    }
    return NULL;
}

/* ---- Watching ---- */

/* Returns how long to wait before the next look. */
static int64_t topology_review_absence(struct topology *topology, const struct error *err)
{
    if (err->code == ERROR_MISSING && topology->was_seen) {
        struct error reason = {ERROR_MISSING,
                               "the schedules topic was deleted, with all that was pending in it"};
        topology_raise(topology, FAULT_DELETED, &reason);
    }
    /* Handlers that schedule nothing need no such topic, nor the right to see it. */
    if (topology->state == TOPOLOGY_STARTING && topology->settings->role == ROLE_HANDLERS &&
        err->code != ERROR_UNAVAILABLE) {
        topology->state = TOPOLOGY_RUNNING;
    }
    if (topology->state == TOPOLOGY_STARTING) {
        return err->code == ERROR_DENIED ? TOPIC_GRACE_MS : WATCH_STARTING_MS;
    }
    return err->code == ERROR_DENIED ? WATCH_DENIED_MS : WATCH_INTERVAL_MS;
}

static void topology_on_answer(void *data, const struct topic_info *info, const struct error *err)
{
    struct topology *topology = data;
    topology->request = NULL;
    if (info == NULL) {
        timer_start(&topology->look, topology_review_absence(topology, err));
    } else if (topology_review_schedules(topology, info) == NULL && !info->is_imitation) {
        timer_start(&topology->look, WATCH_INTERVAL_MS);
    }
}

static void topology_on_look(void *data)
{
    struct topology *topology = data;
    struct topic_spec spec = {.name = topology->settings->schedules_topic, .mode = TOPIC_FIND};
    topology->request =
        transport_find_topic(topology->transport, &spec, topology_on_answer, topology);
}

void topology_watch(struct topology *topology)
{
    CHECK(topology->request == NULL && !timer_is_running(&topology->look));
    topology_on_look(topology);
}

bool topology_is_ready(const struct topology *topology)
{
    return topology->state == TOPOLOGY_RUNNING;
}

void topology_on_refusal(struct topology *topology, refusal_callback *refused, void *data)
{
    topology->refused = refused;
    topology->data = data;
}

struct topology *topology_new(struct loop *loop, struct transport *transport,
                              const struct settings *settings)
{
    struct topology *topology = memory_zeroed(1, sizeof *topology);
    topology->transport = transport;
    topology->settings = settings;
    timer_init(&topology->look, loop, topology_on_look, topology);
    return topology;
}

void topology_free(struct topology *topology)
{
    transport_abandon(topology->transport, topology->request);
    timer_stop(&topology->look);
    for (enum fault fault = 0; fault < FAULT_COUNT; fault++) {
        free(topology->faults[fault]);
    }
    free(topology);
}
