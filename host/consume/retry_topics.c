/* Keeps the list of a subscription's retry topics, and searches the cluster for former ones. */
#include "consume/retry_topics.h"

#include "base/memory.h"
#include "transport/admin.h"
#include "transport/placement.h"

/* The search is repeated, because another host of the group may run other options for a while. */
enum {
    SEARCH_AFTER_FAULT_MS = 2000,
    SEARCH_AGAIN_MS = 30000,
    SEARCH_AFTER_DENIAL_MS = 600000, /* The broker logs each one. */
};

enum {
    INSTANCE_ID_KEPT_BYTES_MAX = 235
}; /* With its mark, it is no longer than a user's may be. */

static bool names_include(char *const *names, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++) {
        if (strcmp(names[i], name) == 0) {
            return true;
        }
    }
    return false;
}

void retry_topics_add(struct retry_topics *topics, const char *name)
{
    if (names_include(topics->names, topics->count, name)) {
        return;
    }
    topics->names =
        (char **)memory_resize((void *)topics->names, (topics->count + 1) * sizeof(char *));
    topics->names[topics->count++] = memory_strdup(name);
    topics->on_change(topics->data, true);
}

/* A topic that the subscription now uses for something else no longer holds its retries. */
static bool retry_topics_lack(const struct retry_topics *topics, const char *name)
{
    const struct subscription_spec *spec = topics->spec;
    return !names_include(topics->names, topics->count, name) &&
           !subscription_spec_has_topic(spec, name) &&
           !slice_equal(slice_of(spec->engine.dead_letter_topic), slice_of(name));
}

static void retry_topics_add_former(struct retry_topics *topics, const char *name)
{
    if (retry_topics_lack(topics, name)) {
        LOG(LOG_INFO, "reading a former retry topic", log_text("group", topics->spec->group),
            log_text("topic", name));
        retry_topics_add(topics, name);
    }
}

static void retry_topics_end_search(struct retry_topics *topics, const struct error *err)
{
    int64_t pause_ms = SEARCH_AGAIN_MS;
    if (err && err->code == ERROR_DENIED) {
        pause_ms = SEARCH_AFTER_DENIAL_MS;
    } else if (err && err->code == ERROR_UNAVAILABLE) {
        pause_ms = SEARCH_AFTER_FAULT_MS;
    }
    if (err && err->code != ERROR_MISSING) {
        LOG(LOG_DEBUG, "cannot look for former retry topics",
            log_text("group", topics->spec->group), log_text("cause", err->message));
    }
    topics->request = NULL;
    timer_start(&topics->search, pause_ms);
    topics->are_searched = true;
    topics->on_change(topics->data, false);
}

static void retry_topics_on_default(void *data, const struct topic_info *info,
                                    const struct error *err)
{
    struct retry_topics *topics = data;
    if (info) {
        retry_topics_add_former(topics, topics->retry_group);
    }
    retry_topics_end_search(topics, err);
}

static void retry_topics_on_commits(void *data, const struct partition_offset *commits,
                                    size_t count, const struct error *err)
{
    struct retry_topics *topics = data;
    for (size_t i = 0; i < count; i++) {
        retry_topics_add_former(topics, commits[i].topic);
    }
    /* Commits expire, and a group may have been stopped before its first. */
    struct topic_spec usual = {.name = topics->retry_group, .skips_config = true};
    struct error ignored;
    if (err == NULL && retry_topics_lack(topics, usual.name) &&
        topic_name_check(slice_of(usual.name), &ignored)) {
        topics->request = transport_find_topic(topics->engine->source->transport, &usual,
                                               retry_topics_on_default, topics);
    } else {
        retry_topics_end_search(topics, err);
    }
}

static void retry_topics_search(void *data)
{
    struct retry_topics *topics = data;
    struct transport *transport = topics->engine->source->transport;
    topics->request = transport->ops->admin->positions(transport, topics->retry_group, NULL, 0,
                                                       retry_topics_on_commits, topics);
}

void retry_topics_init(struct retry_topics *topics, const struct subscription_spec *spec,
                       const struct engine *engine, retry_topics_callback *on_change, void *data)
{
    *topics = (struct retry_topics){
        .spec = spec,
        .engine = engine,
        .on_change = on_change,
        .data = data,
        .retry_group = memory_printf("%s" RETRY_SUFFIX, spec->group),
    };
    timer_init(&topics->search, engine->runtime->loop, retry_topics_search, topics);
    /* A broadcast has no group, and a transport in memory has no past. */
    topics->are_searched =
        spec->is_broadcast || !transport_can(engine->source->transport, TRANSPORT_ADMINISTERS);
    if (!topics->are_searched) {
        timer_soon(&topics->search);
    }
}

/* A static member that comes back gets the partitions that it had, even if it now subscribes to
 * more topics. So it goes by another name for each set of them. */
void retry_topics_configure(const struct retry_topics *topics, struct properties *properties)
{
    const char *id = properties_get(properties, "group.instance.id");
    if (id == NULL && !source_is_remote(&topics->spec->source)) {
        id = properties_get(&topics->engine->runtime->settings->kafka, "group.instance.id");
    }
    if (id == NULL || topics->count == 1) {
        return;
    }
    int32_t mark = 0;
    for (size_t i = 0; i < topics->count; i++) {
        mark ^= placement_of_key(slice_of(topics->names[i]), UINT16_MAX + 1);
    }
    size_t size = strlen(id);
    size_t cut = size > INSTANCE_ID_KEPT_BYTES_MAX ? size - INSTANCE_ID_KEPT_BYTES_MAX : 0;
    char *marked = memory_printf("%s.%04x", id + cut, (unsigned)mark);
    properties_set(properties, "group.instance.id", marked);
    free(marked);
}

void retry_topics_stop_searching(struct retry_topics *topics)
{
    transport_abandon(topics->engine->source->transport, topics->request);
    topics->request = NULL;
    timer_stop(&topics->search);
}

void retry_topics_free(struct retry_topics *topics)
{
    for (size_t i = 0; i < topics->count; i++) {
        free(topics->names[i]);
    }
    free((void *)topics->names);
    free(topics->retry_group);
}
