/* Keeps a worker's subscriptions in step with its newest scripts. */
#include "base/memory.h"
#include "worker/roster_internal.h"

/* After a reload, the hooks wait no longer than this for subscriptions that are not ready. */
enum { ROSTER_PATIENCE_MS = 5000 };

struct post *roster_find(const struct roster *roster, const char *group)
{
    LIST_EACH (link, &roster->posts) {
        if (strcmp(subscription_group(post_of(link)->subscription), group) == 0) {
            return post_of(link);
        }
    }
    return NULL;
}

int64_t roster_drain_left_ms(const struct roster *roster, int64_t min_ms)
{
    int64_t left_ms = roster->is_draining ? roster->drain_by_ms - loop_now_ms(roster->context.loop)
                                          : roster->context.settings->drain_timeout_ms;
    return left_ms > min_ms ? left_ms : min_ms;
}

static void post_free(struct post *post)
{
    subscription_free(post->subscription);
    list_remove(&post->link);
    free(post);
}

/* ---- What scripts and subscriptions ask for ---- */

void roster_stop_subscriptions(struct roster *roster)
{
    LIST_EACH (link, &roster->posts) {
        post_retire(post_of(link));
    }
    roster_tend_broadcasts(roster);
}

static void roster_on_notice(struct notifier *notifier, const struct notice *notice)
{
    generation_notify(CONTAINER_OF(notifier, struct roster, notifier)->newest->generation, notice);
}

static void roster_on_change(void *data)
{
    struct roster *roster = data;
    timer_soon(&roster->review);
}

static void roster_on_failure(void *data, const struct error *err)
{
    struct roster *roster = data;
    roster->context.on_failure(roster->context.data, err);
}

/* ---- Moving towards the newest edition ---- */

/* Opens what the newest edition declares, except in a group that is still being left or may not be
 * joined yet. Returns true when nothing is left to open. */
static bool roster_subscribe(struct roster *roster)
{
    size_t count = 0;
    struct declaration *declarations = generation_declarations(roster->newest->generation, &count);
    bool is_complete = true;
    for (size_t i = 0; roster->context.settings->role != ROLE_SCHEDULER && i < count; i++) {
        struct subscription_spec *spec = &declarations[i].spec;
        if (spec->group == NULL) {
            continue; /* A subscription has taken it. */
        }
        bool joins_at_home = !spec->is_broadcast && !source_is_remote(&spec->source);
        if (roster_find(roster, spec->group) ||
            (joins_at_home && !application_is_admitted(roster->context.application))) {
            is_complete = false;
            continue;
        }
        if (roster->has_been_ready) {
            LOG(LOG_INFO, "subscription starting", log_text("group", spec->group));
        }
        struct post *post = memory_zeroed(1, sizeof *post);
        post->edition = roster->newest;
        post->subscription =
            subscription_open(&roster->subscription_context, spec, &declarations[i].handler);
        list_append(&roster->posts, &post->link);
    }
    return is_complete;
}

static void roster_start_hooks(struct roster *roster)
{
    timer_stop(&roster->patience);
    roster->newest->state = EDITION_STARTED;
    roster->has_been_ready = true;
    generation_start(roster->newest->generation);
}

/* The other subscriptions are running the new handlers, and the old periodic hooks have stopped. */
static void roster_on_patience_over(void *data)
{
    struct roster *roster = data;
    if (!roster_broadcasts_are_placed(roster)) {
        timer_start(&roster->patience, ROSTER_PATIENCE_MS);
        return;
    }
    LIST_EACH (link, &roster->posts) {
        const struct post *post = post_of(link);
        if (post->edition != roster->newest || !subscription_is_ready(post->subscription)) {
            LOG(LOG_WARN, "a subscription is not ready; the reloaded hooks start without it",
                log_text("group", subscription_group(post->subscription)));
        }
    }
    roster_start_hooks(roster);
}

static void roster_start_newest(struct roster *roster)
{
    bool is_ready = roster_subscribe(roster);
    LIST_EACH (link, &roster->posts) {
        is_ready = is_ready && subscription_is_ready(post_of(link)->subscription);
    }
    if (is_ready && roster->newest->state == EDITION_STARTING) {
        roster_start_hooks(roster);
    }
}

static void roster_bury(struct roster *roster, struct post *post)
{
    struct declaration *heir =
        edition_find_declaration(roster->newest, subscription_group(post->subscription));
    if (heir && post->fate == POST_RESTARTING) {
        subscription_bequeath(post->subscription, &heir->spec);
    }
    post_free(post);
}

static void roster_on_review(void *data)
{
    struct roster *roster = data;
    LIST_EACH (link, &roster->posts) {
        /* One that the newest scripts have unsubscribed stays, to be seen in the status. */
        struct post *post = post_of(link);
        if (subscription_is_stopped(post->subscription) &&
            (post->edition != roster->newest || roster->closed)) {
            roster_bury(roster, post);
        }
    }
    LIST_EACH (link, &roster->editions) {
        if (edition_of(link)->state != EDITION_STOPPING && !edition_is_needed(edition_of(link))) {
            edition_stop(edition_of(link));
        }
    }
    if (!roster->is_draining) {
        roster_start_newest(roster);
    }
    roster_tend_broadcasts(roster);
    if (roster->closed && list_is_empty(&roster->editions) && roster->sinks) {
        sinks_close(roster->sinks, roster->closed, roster->closed_data);
        roster->sinks = NULL;
    }
}

/* Hands a running subscription over to the newest edition if it can, and stops it if not. */
static void roster_hand_over(struct roster *roster, struct post *post)
{
    const char *group = subscription_group(post->subscription);
    struct declaration *declaration = edition_find_declaration(roster->newest, group);
    if (declaration &&
        subscription_update(post->subscription, &declaration->spec, &declaration->handler)) {
        post->edition = roster->newest;
        post->fate = POST_STAYING;
        return;
    }
    LOG(LOG_INFO, declaration ? "subscription restarting" : "subscription removed",
        log_text("group", group));
    if (declaration == NULL) {
        post_retire(post);
    } else if (!subscription_is_stopping(post->subscription)) {
        post->fate = POST_RESTARTING;
        subscription_stop(post->subscription);
    }
}

static void roster_declare_groups(struct roster *roster)
{
    size_t count = 0;
    struct declaration *declarations = generation_declarations(roster->newest->generation, &count);
    struct properties groups = {0};
    for (size_t i = 0; i < count; i++) {
        properties_set(&groups, declarations[i].spec.group, "");
    }
    application_declare(roster->context.application, &groups);
    properties_free(&groups);
}

void roster_on_admitted(struct roster *roster)
{
    timer_soon(&roster->review);
}

bool roster_load(struct roster *roster, const struct scripts *scripts, struct error *err)
{
    CHECK(!roster->is_draining);
    struct edition *edition = edition_new(roster, scripts, err);
    if (edition == NULL) {
        return false;
    }
    if (roster->newest) {
        generation_pause(roster->newest->generation);
    }
    list_append(roster->editions.next, &edition->link);
    roster->newest = edition;
    roster->notifier.wanted = generation_notices_wanted(edition->generation);
    size_t topic_count = 0;
    const struct declared_topic *topics = generation_topics(edition->generation, &topic_count);
    publisher_adopt(roster->context.publisher, topics, topic_count);
    roster_declare_groups(roster);
    LIST_EACH (link, &roster->posts) {
        roster_hand_over(roster, post_of(link));
    }
    if (roster->has_been_ready) {
        timer_start(&roster->patience, ROSTER_PATIENCE_MS);
        roster_start_newest(roster); /* Now, so that on_start comes before the next event. */
    } else {
        roster_subscribe(roster);
    }
    roster_tend_broadcasts(roster);
    timer_soon(&roster->review);
    return true;
}

/* ---- Beginning and end ---- */

struct roster *roster_new(const struct roster_context *context)
{
    struct roster *roster = memory_zeroed(1, sizeof *roster);
    roster->context = *context;
    roster->notifier.notify = roster_on_notice;
    roster->commons = commons_new();
    roster->sinks = sinks_open(&(struct sinks_context){
        .publisher = context->publisher,
        .loop = context->loop,
        .settings = context->settings,
        .connections = context->connections,
        .catalog = publisher_catalog(context->publisher),
        .metrics = roster_metrics(roster),
    });
    roster->subscription_context = (struct subscription_context){
        .loop = context->loop,
        .settings = context->settings,
        .home = {.transport = context->transport, .publisher = context->publisher},
        .control = context->control,
        .notifier = &roster->notifier,
        .metrics = roster_metrics(roster),
        .observer = context->observer,
        .on_change = roster_on_change,
        .on_failure = roster_on_failure,
        .data = roster,
    };
    list_init(&roster->editions);
    list_init(&roster->posts);
    timer_init(&roster->review, context->loop, roster_on_review, roster);
    timer_init(&roster->patience, context->loop, roster_on_patience_over, roster);
    return roster;
}

void roster_free(struct roster *roster)
{
    CHECK(list_is_empty(&roster->editions) && list_is_empty(&roster->posts));
    timer_stop(&roster->review);
    if (roster->sinks) {
        sinks_free(roster->sinks);
    }
    commons_free(roster->commons);
    free(roster);
}

struct notifier *roster_notifier(struct roster *roster)
{
    return &roster->notifier;
}

struct metrics *roster_metrics(const struct roster *roster)
{
    return commons_metrics(roster->commons);
}

void roster_drain(struct roster *roster)
{
    roster->is_draining = true;
    roster->drain_by_ms =
        loop_now_ms(roster->context.loop) + roster->context.settings->drain_timeout_ms;
    timer_stop(&roster->patience);
    generation_pause(roster->newest->generation);
    roster_stop_subscriptions(roster);
}

void roster_close(struct roster *roster, void (*closed)(void *data), void *data)
{
    CHECK(roster->is_draining);
    roster->closed = closed;
    roster->closed_data = data;
    timer_soon(&roster->review);
}

bool roster_is_ready(const struct roster *roster)
{
    return roster->has_been_ready && !roster->is_draining;
}

void roster_describe(const struct roster *roster, yyjson_mut_doc *doc, yyjson_mut_val *status)
{
    yyjson_mut_val *versions = yyjson_mut_obj_add_arr(doc, status, "versions");
    size_t lua_bytes = 0;
    LIST_EACH (link, &roster->editions) {
        yyjson_mut_arr_add_strcpy(doc, versions, edition_of(link)->version);
        lua_bytes += generation_memory_bytes(edition_of(link)->generation);
    }
    yyjson_mut_obj_add_uint(doc, status, "lua_memory_bytes", lua_bytes);
    yyjson_mut_obj_add_val(doc, status, "sinks",
                           roster->sinks ? sinks_status(roster->sinks, doc) : yyjson_mut_arr(doc));
    yyjson_mut_val *subscriptions = yyjson_mut_obj_add_arr(doc, status, "subscriptions");
    LIST_EACH (link, &roster->posts) {
        yyjson_mut_arr_append(subscriptions, subscription_status(post_of(link)->subscription, doc));
    }
}
