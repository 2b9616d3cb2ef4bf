/* Keeps a worker's subscriptions in step with its newest scripts. */
#include "base/memory.h"
#include "worker/reconciler_internal.h"

/* After a reload, the hooks wait no longer than this for subscriptions that are not ready. */
enum { RECONCILER_PATIENCE_MS = 5000 };

struct managed_subscription *reconciler_find(const struct reconciler *reconciler, const char *group)
{
    LIST_EACH (link, &reconciler->subscriptions) {
        if (strcmp(subscription_group(managed_subscription_of(link)->subscription), group) == 0) {
            return managed_subscription_of(link);
        }
    }
    return NULL;
}

int64_t reconciler_drain_left_ms(const struct reconciler *reconciler, int64_t min_ms)
{
    int64_t left_ms = reconciler->is_draining
                          ? reconciler->drain_by_ms - loop_now_ms(reconciler->runtime->loop)
                          : reconciler->runtime->settings->drain_timeout_ms;
    return left_ms > min_ms ? left_ms : min_ms;
}

static void managed_subscription_free(struct managed_subscription *managed)
{
    subscription_free(managed->subscription);
    list_remove(&managed->link);
    free(managed);
}

/* ---- What scripts and subscriptions ask for ---- */

void reconciler_stop_subscriptions(struct reconciler *reconciler)
{
    LIST_EACH (link, &reconciler->subscriptions) {
        managed_subscription_retire(managed_subscription_of(link));
    }
    reconciler_tend_broadcasts(reconciler);
}

static void reconciler_on_notice(struct notifier *notifier, const struct notice *notice)
{
    generation_notify(CONTAINER_OF(notifier, struct reconciler, notifier)->newest->generation,
                      notice);
}

/* ---- Moving towards the newest revision ---- */

/* Opens what the newest revision declares, except in a group that is still being left or may not be
 * joined yet. Returns true when nothing is left to open. */
static bool reconciler_subscribe(struct reconciler *reconciler)
{
    size_t count = 0;
    struct declaration *declarations =
        generation_declarations(reconciler->newest->generation, &count);
    bool is_complete = true;
    for (size_t i = 0; reconciler->runtime->settings->role != ROLE_SCHEDULER && i < count; i++) {
        struct subscription_spec *spec = &declarations[i].spec;
        if (spec->group == NULL) {
            continue; /* A subscription has taken it. */
        }
        bool joins_at_home = !spec->is_broadcast && !source_is_remote(&spec->source);
        if (reconciler_find(reconciler, spec->group) ||
            (joins_at_home && !application_is_admitted(reconciler->application))) {
            is_complete = false;
            continue;
        }
        if (reconciler->has_been_ready) {
            LOG(LOG_INFO, "subscription starting", log_text("group", spec->group));
        }
        struct managed_subscription *managed = memory_zeroed(1, sizeof *managed);
        managed->revision = reconciler->newest;
        managed->subscription = subscription_open(reconciler->runtime, spec,
                                                  &declarations[i].handler, &reconciler->review);
        list_append(&reconciler->subscriptions, &managed->link);
    }
    return is_complete;
}

static void reconciler_start_hooks(struct reconciler *reconciler)
{
    timer_stop(&reconciler->patience);
    reconciler->newest->state = REVISION_STARTED;
    reconciler->has_been_ready = true;
    generation_start(reconciler->newest->generation);
}

/* The other subscriptions are running the new handlers, and the old periodic hooks have stopped. */
static void reconciler_on_patience_over(void *data)
{
    struct reconciler *reconciler = data;
    if (!reconciler_broadcasts_are_placed(reconciler)) {
        timer_start(&reconciler->patience, RECONCILER_PATIENCE_MS);
        return;
    }
    LIST_EACH (link, &reconciler->subscriptions) {
        const struct managed_subscription *managed = managed_subscription_of(link);
        if (managed->revision != reconciler->newest ||
            !subscription_is_ready(managed->subscription)) {
            LOG(LOG_WARN, "a subscription is not ready; the reloaded hooks start without it",
                log_text("group", subscription_group(managed->subscription)));
        }
    }
    reconciler_start_hooks(reconciler);
}

static void reconciler_start_newest(struct reconciler *reconciler)
{
    bool is_ready = reconciler_subscribe(reconciler);
    LIST_EACH (link, &reconciler->subscriptions) {
        is_ready = is_ready && subscription_is_ready(managed_subscription_of(link)->subscription);
    }
    if (is_ready && reconciler->newest->state == REVISION_STARTING) {
        reconciler_start_hooks(reconciler);
    }
}

static void reconciler_bury(struct reconciler *reconciler, struct managed_subscription *managed)
{
    struct declaration *heir =
        revision_find_declaration(reconciler->newest, subscription_group(managed->subscription));
    if (heir && managed->fate == FATE_RESTARTING) {
        subscription_bequeath(managed->subscription, &heir->spec);
    }
    managed_subscription_free(managed);
}

static void reconciler_on_review(void *data)
{
    struct reconciler *reconciler = data;
    LIST_EACH (link, &reconciler->subscriptions) {
        /* One that the newest scripts have unsubscribed stays, to be seen in the status. */
        struct managed_subscription *managed = managed_subscription_of(link);
        if (subscription_is_stopped(managed->subscription) &&
            (managed->revision != reconciler->newest || reconciler->closed)) {
            reconciler_bury(reconciler, managed);
        }
    }
    LIST_EACH (link, &reconciler->revisions) {
        if (revision_of(link)->state != REVISION_STOPPING &&
            !revision_is_needed(revision_of(link))) {
            revision_stop(revision_of(link));
        }
    }
    if (!reconciler->is_draining) {
        reconciler_start_newest(reconciler);
    }
    reconciler_tend_broadcasts(reconciler);
    if (reconciler->closed && list_is_empty(&reconciler->revisions) && reconciler->sinks) {
        sinks_close(reconciler->sinks, reconciler->closed, reconciler->closed_data);
        reconciler->sinks = NULL;
    }
}

/* Hands a running subscription over to the newest revision if it can, and stops it if not. */
static void reconciler_hand_over(struct reconciler *reconciler,
                                 struct managed_subscription *managed)
{
    const char *group = subscription_group(managed->subscription);
    struct declaration *declaration = revision_find_declaration(reconciler->newest, group);
    if (declaration &&
        subscription_update(managed->subscription, &declaration->spec, &declaration->handler)) {
        managed->revision = reconciler->newest;
        managed->fate = FATE_STAYING;
        return;
    }
    LOG(LOG_INFO, declaration ? "subscription restarting" : "subscription removed",
        log_text("group", group));
    if (declaration == NULL) {
        managed_subscription_retire(managed);
    } else if (!subscription_is_stopping(managed->subscription)) {
        managed->fate = FATE_RESTARTING;
        subscription_stop(managed->subscription);
    }
}

static void reconciler_declare_groups(struct reconciler *reconciler)
{
    size_t count = 0;
    struct declaration *declarations =
        generation_declarations(reconciler->newest->generation, &count);
    struct properties groups = {0};
    for (size_t i = 0; i < count; i++) {
        properties_set(&groups, declarations[i].spec.group, "");
    }
    application_declare(reconciler->application, &groups);
    properties_free(&groups);
}

void reconciler_on_admitted(struct reconciler *reconciler)
{
    timer_soon(&reconciler->review);
}

bool reconciler_load(struct reconciler *reconciler, const struct scripts *scripts,
                     struct error *err)
{
    CHECK(!reconciler->is_draining);
    struct revision *revision = revision_new(reconciler, scripts, err);
    if (revision == NULL) {
        return false;
    }
    if (reconciler->newest) {
        generation_pause(reconciler->newest->generation);
    }
    list_append(reconciler->revisions.next, &revision->link);
    reconciler->newest = revision;
    reconciler->notifier.wanted = generation_notices_wanted(revision->generation);
    size_t topic_count = 0;
    const struct declared_topic *topics = generation_topics(revision->generation, &topic_count);
    publisher_adopt(reconciler->runtime->publisher, topics, topic_count);
    reconciler_declare_groups(reconciler);
    LIST_EACH (link, &reconciler->subscriptions) {
        reconciler_hand_over(reconciler, managed_subscription_of(link));
    }
    if (reconciler->has_been_ready) {
        timer_start(&reconciler->patience, RECONCILER_PATIENCE_MS);
        reconciler_start_newest(
            reconciler); /* Now, so that on_start comes before the next event. */
    } else {
        reconciler_subscribe(reconciler);
    }
    reconciler_tend_broadcasts(reconciler);
    timer_soon(&reconciler->review);
    return true;
}

/* ---- Beginning and end ---- */

struct reconciler *reconciler_new(struct runtime *runtime, struct application *application)
{
    struct reconciler *reconciler = memory_zeroed(1, sizeof *reconciler);
    reconciler->runtime = runtime;
    reconciler->application = application;
    reconciler->notifier.notify = reconciler_on_notice;
    runtime->notifier = &reconciler->notifier;
    runtime->sinks = reconciler->sinks = sinks_open(runtime);
    list_init(&reconciler->revisions);
    list_init(&reconciler->subscriptions);
    timer_init(&reconciler->review, runtime->loop, reconciler_on_review, reconciler);
    timer_init(&reconciler->patience, runtime->loop, reconciler_on_patience_over, reconciler);
    return reconciler;
}

void reconciler_free(struct reconciler *reconciler)
{
    CHECK(list_is_empty(&reconciler->revisions) && list_is_empty(&reconciler->subscriptions));
    timer_stop(&reconciler->review);
    if (reconciler->sinks) {
        sinks_free(reconciler->sinks);
    }
    free(reconciler);
}

void reconciler_drain(struct reconciler *reconciler)
{
    reconciler->is_draining = true;
    reconciler->drain_by_ms =
        loop_now_ms(reconciler->runtime->loop) + reconciler->runtime->settings->drain_timeout_ms;
    timer_stop(&reconciler->patience);
    generation_pause(reconciler->newest->generation);
    reconciler_stop_subscriptions(reconciler);
}

void reconciler_close(struct reconciler *reconciler, void (*closed)(void *data), void *data)
{
    CHECK(reconciler->is_draining);
    reconciler->closed = closed;
    reconciler->closed_data = data;
    timer_soon(&reconciler->review);
}

bool reconciler_is_ready(const struct reconciler *reconciler)
{
    return reconciler->has_been_ready && !reconciler->is_draining;
}

void reconciler_describe(const struct reconciler *reconciler, yyjson_mut_doc *doc,
                         yyjson_mut_val *status)
{
    yyjson_mut_val *versions = yyjson_mut_obj_add_arr(doc, status, "versions");
    size_t lua_bytes = 0;
    LIST_EACH (link, &reconciler->revisions) {
        yyjson_mut_arr_add_strcpy(doc, versions, revision_of(link)->version);
        lua_bytes += generation_memory_bytes(revision_of(link)->generation);
    }
    yyjson_mut_obj_add_uint(doc, status, "lua_memory_bytes", lua_bytes);
    yyjson_mut_obj_add_val(doc, status, "sinks",
                           reconciler->sinks ? sinks_status(reconciler->sinks, doc)
                                             : yyjson_mut_arr(doc));
    yyjson_mut_val *subscriptions = yyjson_mut_obj_add_arr(doc, status, "subscriptions");
    LIST_EACH (link, &reconciler->subscriptions) {
        yyjson_mut_arr_append(
            subscriptions, subscription_status(managed_subscription_of(link)->subscription, doc));
    }
}
