/* Two applications may both find the default topic free. Each then writes its groups and reads them
 * back, and the one whose record came first keeps the topic. */
#include "worker/application.h"

#include "base/memory.h"
#include "worker/former_topic.h"

struct application {
    const struct runtime *runtime;
    void (*on_admitted)(void *data);
    struct properties groups;
    struct control_sync sync;
    struct former_topic *former; /* NULL unless its name decides its topics. */
    bool has_begun;
    bool is_admitted;
    struct error refusal;
};

static const char *application_next_user(const struct application *application, const char *key)
{
    return control_topic_next(application->runtime->control, APPLICATION_GROUP_KEY_PREFIX, key);
}

static bool application_owns(const struct application *application, const char *key)
{
    return properties_get(&application->groups, key + strlen(APPLICATION_GROUP_KEY_PREFIX)) != NULL;
}

/* Sets the record of each group that lacks one, or removes them all. */
static void application_record_groups(struct application *application, bool is_using)
{
    struct control_topic *control = application->runtime->control;
    for (size_t i = 0; i < application->groups.count; i++) {
        char *key =
            memory_printf(APPLICATION_GROUP_KEY_PREFIX "%s", application->groups.items[i].name);
        if (is_using != (control_topic_get(control, key) != NULL)) {
            control_topic_set(control, key, is_using ? "" : NULL);
        }
        free(key);
    }
}

static void application_sync(struct application *application, void (*done)(void *data))
{
    control_topic_sync(application->runtime->control, &application->sync, done, application);
}

static void application_admit(void *data)
{
    struct application *application = data;
    const struct error *fault = control_topic_fault(application->runtime->control);
    if (fault) {
        LOG(LOG_WARN,
            "running without the control topic: another application on this schedules topic goes "
            "unnoticed, and a group with start = \"latest\" skips its backlog if its offsets "
            "expire; create it with one partition, compacted on Kafka, and grant Read and Write on "
            "it",
            log_text("topic", application->runtime->settings->control_topic),
            log_text("cause", fault->message));
    }
    application->is_admitted = true;
    application_record_groups(application, true); /* A reload may have added some. */
    if (application->former) {
        former_topic_start(application->former);
    }
    application->on_admitted(application->runtime->data);
}

static void application_on_withdrawn(void *data)
{
    struct application *application = data;
    application->runtime->on_refusal(application->runtime->data, &application->refusal);
}

static void application_refuse(struct application *application, const char *user)
{
    const char *topic = application->runtime->settings->schedules_topic;
    const char *group = user + strlen(APPLICATION_GROUP_KEY_PREFIX);
    error_set(&application->refusal, ERROR_INVALID,
              "another application, %s%s, uses the schedules topic %s, and the two could replace "
              "each other's delayed events. Give this one a name, with neap.app \"NAME\" in its "
              "scripts or --app NAME. If it is the same application with other groups, or should "
              "share the topic, run it with --schedules-topic %s",
              *group ? "with the group " : "which has no groups", group, topic, topic);
    application_record_groups(application, false);
    application_sync(application, application_on_withdrawn);
}

static void application_on_claimed(void *data)
{
    struct application *application = data;
    const char *first = application_next_user(application, NULL);
    if (first && !application_owns(application, first)) {
        application_refuse(application, first);
    } else {
        application_admit(application);
    }
}

static void application_join(void *data)
{
    application_record_groups(data, true);
    application_sync(data, application_admit);
}

static void application_on_read(void *data)
{
    struct application *application = data;
    const struct settings *settings = application->runtime->settings;
    const char *first = application_next_user(application, NULL);
    const char *own = first;
    while (own && !application_owns(application, own)) {
        own = application_next_user(application, own);
    }
    bool must_be_alone = settings->app == NULL && !settings->has_chosen_schedules_topic &&
                         application->groups.count > 0 && application->runtime->on_refusal;
    if (first == NULL && application->former) {
        former_topic_decide(application->former, application_join, application);
    } else if (own || !must_be_alone) {
        application_join(application);
    } else if (first) {
        application_refuse(application, first);
    } else {
        application_record_groups(application, true);
        application_sync(application, application_on_claimed);
    }
}

void application_declare(struct application *application, const struct properties *groups)
{
    properties_free(&application->groups);
    properties_set_all(&application->groups, groups);
    /* A host that only schedules may have no scripts, and then serves whoever uses its topic. */
    if (groups->count == 0 && application->runtime->settings->role != ROLE_SCHEDULER) {
        properties_set(&application->groups, "", "");
    }
    if (application->is_admitted) {
        application_record_groups(application, true);
    } else if (!application->has_begun) {
        application->has_begun = true;
        application_sync(application, application_on_read);
    }
}

bool application_is_admitted(const struct application *application)
{
    return application->is_admitted;
}

void application_describe(const struct application *application, yyjson_mut_doc *doc,
                          yyjson_mut_val *status)
{
    const char *former = application->former ? former_topic_in_use(application->former) : NULL;
    if (former) {
        yyjson_mut_obj_add_strcpy(doc, status, "former_schedules_topic", former);
    }
}

struct application *application_new(const struct runtime *runtime, void (*on_admitted)(void *data))
{
    struct application *application = memory_zeroed(1, sizeof *application);
    application->runtime = runtime;
    application->on_admitted = on_admitted;
    const struct settings *settings = runtime->settings;
    if (settings->app && !settings->has_chosen_schedules_topic) {
        application->former = former_topic_new(runtime, runtime->control, &application->groups);
    }
    return application;
}

void application_stop(struct application *application, void (*stopped)(void *data), void *data)
{
    control_sync_cancel(&application->sync);
    if (application->former) {
        former_topic_stop(application->former, stopped, data);
    } else {
        stopped(data);
    }
}

void application_free(struct application *application)
{
    if (application->former) {
        former_topic_free(application->former);
    }
    properties_free(&application->groups);
    free(application);
}
