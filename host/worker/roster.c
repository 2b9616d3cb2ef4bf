/* Keeps a worker's subscriptions in step with its newest scripts. */
#include "worker/roster.h"

#include "base/memory.h"

/* The on_stop hooks have what is left of the drain timeout, and at least this. */
enum { ROSTER_ON_STOP_MIN_MS = 2000 };

/* One loading of the scripts. */
struct edition {
    struct list link;
    struct roster *roster;
    struct generation *generation;
    char *version;
    enum { EDITION_STARTING, EDITION_STARTED, EDITION_STOPPING } state;
};

/* A subscription, and the edition whose handlers it runs. */
struct post {
    struct list link;
    struct subscription *subscription;
    struct edition *edition;
};

struct roster {
    struct roster_context context;
    struct generation_context generation_context;
    struct subscription_context subscription_context;
    struct notifier notifier;

    struct list editions;   /* The newest first. */
    struct edition *newest; /* NULL before the first load, and once it has stopped. */
    struct list posts;      /* At most one for each group. */
    struct timer review;

    bool has_been_ready;
    bool is_draining;
    int64_t drain_by_ms;
    void (*closed)(void *data);
    void *closed_data;
};

static struct edition *edition_of(const struct list *link)
{
    return CONTAINER_OF(link, struct edition, link);
}

static struct post *post_of(const struct list *link)
{
    return CONTAINER_OF(link, struct post, link);
}

static struct post *roster_find(const struct roster *roster, const char *group)
{
    LIST_EACH (link, &roster->posts) {
        if (strcmp(subscription_group(post_of(link)->subscription), group) == 0) {
            return post_of(link);
        }
    }
    return NULL;
}

static void post_free(struct post *post)
{
    subscription_free(post->subscription);
    list_remove(&post->link);
    free(post);
}

/* ---- What scripts and subscriptions ask for ---- */

static void roster_stop_subscriptions(struct roster *roster)
{
    LIST_EACH (link, &roster->posts) {
        subscription_stop(post_of(link)->subscription);
    }
}

static void roster_on_stop_request(void *data, int status)
{
    struct roster *roster = data;
    roster_stop_subscriptions(roster); /* No later event should start meanwhile. */
    roster->context.on_stop_request(roster->context.data, status);
}

static void roster_on_unsubscribe(void *data, const char *group)
{
    struct post *post = roster_find(data, group);
    if (post) {
        subscription_stop(post->subscription);
    }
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

/* Opens what the newest edition declares, except in a group that is still being left. Returns true
 * when nothing is left to open. */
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
        if (roster_find(roster, spec->group)) {
            is_complete = false;
            continue;
        }
        if (roster->has_been_ready) {
            LOG(LOG_INFO, "subscription starting", log_text("group", spec->group));
        }
        struct post *post = memory_alloc(sizeof *post);
        post->edition = roster->newest;
        post->subscription =
            subscription_open(&roster->subscription_context, spec, &declarations[i].handler);
        list_append(&roster->posts, &post->link);
    }
    return is_complete;
}

static void roster_start_newest(struct roster *roster)
{
    bool is_ready = roster_subscribe(roster);
    LIST_EACH (link, &roster->posts) {
        is_ready = is_ready && subscription_is_ready(post_of(link)->subscription);
    }
    if (is_ready && roster->newest->state == EDITION_STARTING) {
        roster->newest->state = EDITION_STARTED;
        roster->has_been_ready = true;
        generation_start(roster->newest->generation);
    }
}

static void edition_on_stopped(void *data)
{
    struct edition *edition = data;
    struct roster *roster = edition->roster;
    if (edition == roster->newest) {
        roster->newest = NULL;
        roster->notifier.wanted = 0;
    }
    generation_free(edition->generation);
    list_remove(&edition->link);
    free(edition->version);
    free(edition);
    timer_soon(&roster->review);
}

/* The newest edition gets the notices of every subscription, and so must outlast them all. */
static bool edition_is_needed(const struct edition *edition)
{
    const struct roster *roster = edition->roster;
    if (edition == roster->newest) {
        return roster->closed == NULL || !list_is_empty(&roster->posts);
    }
    LIST_EACH (link, &roster->posts) {
        if (post_of(link)->edition == edition) {
            return true;
        }
    }
    return false;
}

static void edition_stop(struct edition *edition)
{
    const struct roster *roster = edition->roster;
    int64_t left_ms = roster->is_draining ? roster->drain_by_ms - loop_now_ms(roster->context.loop)
                                          : roster->context.settings->drain_timeout_ms;
    edition->state = EDITION_STOPPING;
    generation_stop(edition->generation,
                    left_ms > ROSTER_ON_STOP_MIN_MS ? left_ms : ROSTER_ON_STOP_MIN_MS,
                    edition_on_stopped, edition);
}

static void roster_on_review(void *data)
{
    struct roster *roster = data;
    LIST_EACH (link, &roster->posts) {
        /* One that the newest scripts have unsubscribed stays, to be seen in the status. */
        struct post *post = post_of(link);
        if (subscription_is_stopped(post->subscription) &&
            (post->edition != roster->newest || roster->closed)) {
            post_free(post);
        }
    }
    LIST_EACH (link, &roster->editions) {
        if (edition_of(link)->state != EDITION_STOPPING && !edition_is_needed(edition_of(link))) {
            edition_stop(edition_of(link));
        }
    }
    if (!roster->is_draining) {
        roster_start_newest(roster);
    } else if (roster->closed && list_is_empty(&roster->editions)) {
        roster->closed(roster->closed_data);
    }
}

/* Hands a running subscription over to the newest edition if it can, and stops it if not. */
static void roster_hand_over(struct roster *roster, struct post *post)
{
    const char *group = subscription_group(post->subscription);
    size_t count = 0;
    struct declaration *declaration = generation_declarations(roster->newest->generation, &count);
    for (; count > 0; count--, declaration++) {
        if (declaration->spec.group && strcmp(declaration->spec.group, group) == 0) {
            break;
        }
    }
    if (count > 0 &&
        subscription_update(post->subscription, &declaration->spec, &declaration->handler)) {
        post->edition = roster->newest;
        return;
    }
    LOG(LOG_INFO, count > 0 ? "subscription restarting" : "subscription removed",
        log_text("group", group));
    subscription_stop(post->subscription);
}

bool roster_load(struct roster *roster, const struct scripts *scripts, struct error *err)
{
    CHECK(!roster->is_draining);
    struct generation *generation = generation_new(&roster->generation_context, scripts, err);
    if (generation == NULL) {
        return false;
    }
    if (roster->newest) {
        generation_pause(roster->newest->generation);
    }
    struct edition *edition = memory_alloc(sizeof *edition);
    *edition = (struct edition){.roster = roster,
                                .generation = generation,
                                .version = memory_strdup(scripts->version ? scripts->version : "")};
    list_append(roster->editions.next, &edition->link);
    roster->newest = edition;
    roster->notifier.wanted = generation_notices_wanted(generation);
    LIST_EACH (link, &roster->posts) {
        roster_hand_over(roster, post_of(link));
    }
    roster_subscribe(roster);
    timer_soon(&roster->review);
    return true;
}

/* ---- Beginning and end ---- */

struct roster *roster_new(const struct roster_context *context)
{
    struct roster *roster = memory_zeroed(1, sizeof *roster);
    roster->context = *context;
    roster->notifier.notify = roster_on_notice;
    roster->generation_context = (struct generation_context){
        .loop = context->loop,
        .settings = context->settings,
        .commons = commons_new(),
        .transport = context->transport,
        .publisher = context->publisher,
        .notifier = &roster->notifier,
        .on_stop_request = roster_on_stop_request,
        .on_unsubscribe = roster_on_unsubscribe,
        .data = roster,
    };
    roster->subscription_context = (struct subscription_context){
        .loop = context->loop,
        .settings = context->settings,
        .transport = context->transport,
        .publisher = context->publisher,
        .notifier = &roster->notifier,
        .observer = context->observer,
        .on_change = roster_on_change,
        .on_failure = roster_on_failure,
        .data = roster,
    };
    list_init(&roster->editions);
    list_init(&roster->posts);
    timer_init(&roster->review, context->loop, roster_on_review, roster);
    return roster;
}

void roster_free(struct roster *roster)
{
    CHECK(list_is_empty(&roster->editions) && list_is_empty(&roster->posts));
    timer_stop(&roster->review);
    commons_free(roster->generation_context.commons);
    free(roster);
}

struct notifier *roster_notifier(struct roster *roster)
{
    return &roster->notifier;
}

void roster_drain(struct roster *roster)
{
    roster->is_draining = true;
    roster->drain_by_ms =
        loop_now_ms(roster->context.loop) + roster->context.settings->drain_timeout_ms;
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
    LIST_EACH (link, &roster->editions) {
        yyjson_mut_arr_add_strcpy(doc, versions, edition_of(link)->version);
    }
    yyjson_mut_val *subscriptions = yyjson_mut_obj_add_arr(doc, status, "subscriptions");
    LIST_EACH (link, &roster->posts) {
        yyjson_mut_arr_append(subscriptions, subscription_status(post_of(link)->subscription, doc));
    }
}
