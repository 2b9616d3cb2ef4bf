/* Lays each declaration over neap's own settings for a topic, and compares it with what exists. */
#include "produce/declared_topics.h"

#include <inttypes.h>

#include "base/memory.h"
#include "base/text.h"

#define IN_SYNC "min.insync.replicas"

struct declared_entry {
    struct declared_topics *declared_topics;
    struct declared_topic wanted; /* As the options have left it. */
    struct topic_spec spec;       /* Borrows from `wanted`. */
    struct lookup *lookup;
    bool is_answered;
};

struct declared_topics {
    struct loop *loop;
    struct transport *transport;
    const struct settings *settings;
    struct declared_entry *entries;
    size_t count;
    size_t unanswered_count;
    bool has_been_ready;
};

/* ---- Comparing ---- */

static void differ_in_number(struct buffer *found, const char *name, int32_t is, int32_t wanted)
{
    if (wanted > 0 && is > 0 && is != wanted) {
        buffer_printf(found, "%s%s is %" PRId32 ", not %" PRId32, found->size > 0 ? "; " : "", name,
                      is, wanted);
    }
}

static void entry_compare(const struct declared_entry *entry, const struct topic_info *info)
{
    const struct declared_topic *wanted = &entry->wanted;
    struct buffer found = {0};
    differ_in_number(&found, "partitions", info->partitions, wanted->partitions);
    if (!info->is_imitation) {
        differ_in_number(&found, "replication_factor", info->replication_factor,
                         wanted->replication_factor);
    }
    for (size_t i = 0; info->config && i < wanted->config.count; i++) {
        const struct property *setting = &wanted->config.items[i];
        const char *is = properties_get(info->config, setting->name);
        if (is == NULL || strcmp(is, setting->value) != 0) {
            buffer_printf(&found, "%s%s is %s, not %s", found.size > 0 ? "; " : "", setting->name,
                          is ? is : "unknown to the broker", setting->value);
        }
    }
    if (found.size > 0) {
        LOG(LOG_WARN, "a topic differs from its declaration, and is left as it is",
            log_text("topic", wanted->name), log_text("differences", buffer_string(&found)));
    }
    buffer_free(&found);
}

static void entry_on_answer(void *data, const struct topic_info *info, const struct error *err)
{
    struct declared_entry *entry = data;
    if (info) {
        entry_compare(entry, info);
    }
    if (!entry->is_answered && (info || err->code != ERROR_UNAVAILABLE)) {
        entry->is_answered = true;
        entry->declared_topics->unanswered_count--;
    }
}

/* ---- Declaring ---- */

static void wanted_fit_replicas(struct declared_topic *wanted, int32_t factor)
{
    int64_t in_sync = 0;
    wanted->replication_factor = factor;
    if (text_to_integer(slice_of(properties_get(&wanted->config, IN_SYNC)), &in_sync) &&
        in_sync > factor) {
        char *digits = memory_printf("%" PRId32, factor);
        properties_set(&wanted->config, IN_SYNC, digits);
        free(digits);
    }
}

static void entry_init(struct declared_entry *entry, struct declared_topics *declared_topics,
                       const struct declared_topic *topic)
{
    struct declared_topic *wanted = &entry->wanted;
    *entry = (struct declared_entry){.declared_topics = declared_topics, .wanted = *topic};
    wanted->name = memory_strdup(topic->name);
    wanted->config = (struct properties){0};
    properties_set_all(&wanted->config, &topic->config);

    struct settings settings = *declared_topics->settings;
    if (settings.replication_factor > 0) {
        wanted_fit_replicas(wanted, (int32_t)settings.replication_factor);
    }
    settings.replication_factor = wanted->replication_factor;
    settings.partitions = wanted->partitions > 0 ? wanted->partitions : settings.partitions;
    entry->spec = topic_spec_for(&settings, wanted->purpose, wanted->name);
    entry->spec.config = wanted->config;
    entry->lookup = lookup_new(declared_topics->loop, declared_topics->transport, &entry->spec,
                               entry_on_answer, entry);
}

static void declared_topics_clear(struct declared_topics *declared_topics)
{
    for (size_t i = 0; i < declared_topics->count; i++) {
        struct declared_entry *entry = &declared_topics->entries[i];
        lookup_free(entry->lookup);
        properties_free(&entry->wanted.config);
        free(entry->wanted.name);
    }
    free(declared_topics->entries);
}

void declared_topics_replace(struct declared_topics *declared_topics,
                             const struct declared_topic *topics, size_t count)
{
    declared_topics->has_been_ready =
        declared_topics->entries != NULL && declared_topics_is_ready(declared_topics);
    declared_topics_clear(declared_topics);
    declared_topics->entries = memory_zeroed(count + 1, sizeof *declared_topics->entries);
    declared_topics->count = count;
    declared_topics->unanswered_count = count;
    for (size_t i = 0; i < count; i++) {
        entry_init(&declared_topics->entries[i], declared_topics, &topics[i]);
    }
}

const struct topic_spec *declared_topics_find(const struct declared_topics *declared_topics,
                                              const char *name)
{
    for (size_t i = 0; i < declared_topics->count; i++) {
        if (strcmp(declared_topics->entries[i].spec.name, name) == 0) {
            return &declared_topics->entries[i].spec;
        }
    }
    return NULL;
}

bool declared_topics_is_ready(const struct declared_topics *declared_topics)
{
    return declared_topics->has_been_ready || declared_topics->unanswered_count == 0;
}

struct declared_topics *declared_topics_new(struct loop *loop, struct transport *transport,
                                            const struct settings *settings)
{
    struct declared_topics *declared_topics = memory_alloc(sizeof *declared_topics);
    *declared_topics =
        (struct declared_topics){.loop = loop, .transport = transport, .settings = settings};
    return declared_topics;
}

void declared_topics_free(struct declared_topics *declared_topics)
{
    declared_topics_clear(declared_topics);
    free(declared_topics);
}
