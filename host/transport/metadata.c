/* Watches are the one way to ask. Lookups and the cache's entries are built on them. */
#include "transport/metadata.h"

#include "base/log.h"

enum {
    LOOKUP_PAUSE_MIN_MS = 20,
    LOOKUP_PAUSE_MAX_MS = 500,
    LOOKUP_REFUSED_PAUSE_MS = 2000, /* Each try to create a topic is then many requests. */
    LOOKUP_UNAVAILABLE_GRACE_MS = 30000,
    ENTRY_RENEW_AFTER_MS = METADATA_TRUST_MS / 2,
    ENTRY_UNANSWERED_PAUSE_MS = 250,
};

/* ---- The cache ---- */

struct metadata_entry {
    struct table_node node;
    struct topic_metadata answer;
    uint64_t question; /* The number of the one that was answered, from 1. 0 for none. */
    int64_t answered_ms;
    struct topic_watch watch; /* It ticks only to ask again in an outage. */
    struct list readers;
    char topic[];
};

static struct metadata_entry *entry_find(struct transport *transport, const char *topic)
{
    struct table_node *node = table_find(&transport->metadata.entries, slice_of(topic));
    return node ? CONTAINER_OF(node, struct metadata_entry, node) : NULL;
}

static void entry_learn(struct metadata_entry *entry, uint64_t question,
                        const struct topic_info *info)
{
    if (question > entry->question) {
        entry->answer = info ? (struct topic_metadata){true, info->id, info->partitions}
                             : (struct topic_metadata){0};
        entry->question = question;
        entry->answered_ms = loop_now_ms(entry->watch.tick.loop);
    }
    for (struct list *link; (link = list_shift(&entry->readers));) {
        timer_soon(CONTAINER_OF(link, struct metadata_reader, link)->wake);
    }
}

static void entry_on_answer(void *data, const struct topic_info *info, const struct error *err)
{
    (void)info, (void)err;
    struct metadata_entry *entry = data;
    if (list_is_empty(&entry->readers)) {
        topic_watch_stop(&entry->watch);
    } else {
        topic_watch_start(&entry->watch, ENTRY_UNANSWERED_PAUSE_MS);
    }
}

static bool entry_is_younger(const struct metadata_entry *entry, uint64_t mark, int64_t age_ms)
{
    return entry->question > mark &&
           loop_now_ms(entry->watch.tick.loop) - entry->answered_ms < age_ms;
}

/* An answer that is in use is renewed before it expires. */
static struct metadata_entry *entry_renew(const struct metadata_reader *reader, const char *topic,
                                          uint64_t mark)
{
    struct metadata_entry *entry = entry_find(reader->transport, topic);
    if (entry == NULL) {
        size_t topic_bytes = strlen(topic) + 1;
        entry = memory_zeroed(1, sizeof *entry + topic_bytes);
        entry->watch = (struct topic_watch){
            .spec = {.name = memcpy(entry->topic, topic, topic_bytes), .skips_config = true},
            .answered = entry_on_answer,
            .data = entry,
        };
        topic_watch_init(&entry->watch, reader->wake->loop, reader->transport);
        list_init(&entry->readers);
        table_insert(&reader->transport->metadata.entries, &entry->node, slice_of(entry->topic));
    }
    if (!entry_is_younger(entry, mark, ENTRY_RENEW_AFTER_MS) && entry->watch.request == NULL &&
        !topic_watch_is_running(&entry->watch)) {
        topic_watch_ask(&entry->watch);
    }
    return entry;
}

const struct topic_metadata *metadata_find(struct metadata_reader *reader, const char *topic,
                                           uint64_t mark)
{
    struct metadata_entry *entry = entry_renew(reader, topic, mark);
    if (entry_is_younger(entry, mark, METADATA_TRUST_MS)) {
        return &entry->answer;
    }
    list_remove(&reader->link);
    list_append(&entry->readers, &reader->link);
    return NULL;
}

void metadata_prefetch(const struct metadata_reader *reader, const char *topic)
{
    entry_renew(reader, topic, 0);
}

void metadata_forget(struct transport *transport, const char *topic)
{
    struct metadata_entry *entry = entry_find(transport, topic);
    if (entry) {
        entry->question = 0;
    }
}

void metadata_reader_init(struct metadata_reader *reader, struct transport *transport,
                          struct timer *wake)
{
    *reader = (struct metadata_reader){.transport = transport, .wake = wake};
    list_init(&reader->link);
}

void metadata_reader_close(struct metadata_reader *reader)
{
    list_remove(&reader->link);
}

void metadata_free(struct transport *transport)
{
    struct table *entries = &transport->metadata.entries;
    for (struct table_node *node = table_next(entries, NULL); node;) {
        struct metadata_entry *entry = CONTAINER_OF(node, struct metadata_entry, node);
        node = table_next(entries, node);
        CHECK(list_is_empty(&entry->readers));
        topic_watch_stop(&entry->watch);
        free(entry);
    }
    table_free(entries);
    *entries = (struct table){0};
}

/* ---- Watches ---- */

static void topic_watch_on_answer(void *data, const struct topic_info *info,
                                  const struct error *err)
{
    struct topic_watch *watch = data;
    watch->request = NULL;
    /* Any other question takes several steps, so its id may be old by the time that it comes. */
    bool is_plain = watch->spec.mode == TOPIC_FIND && watch->spec.skips_config;
    struct metadata_entry *entry = entry_find(watch->transport, watch->spec.name);
    if (entry && is_plain && (info || err->code != ERROR_UNAVAILABLE)) {
        entry_learn(entry, watch->question, info);
    }
    if (watch->answered) {
        watch->answered(watch->data, info, err);
    }
}

void topic_watch_ask(struct topic_watch *watch)
{
    transport_abandon(watch->transport, watch->request);
    watch->question = ++watch->transport->metadata.question_count;
    watch->request =
        transport_find_topic(watch->transport, &watch->spec, topic_watch_on_answer, watch);
}

static void topic_watch_on_tick(void *data)
{
    struct topic_watch *watch = data;
    topic_watch_start(watch, watch->interval_ms);
    if ((!watch->should_ask || watch->should_ask(watch->data)) && watch->request == NULL) {
        topic_watch_ask(watch);
    }
}

void topic_watch_init(struct topic_watch *watch, struct loop *loop, struct transport *transport)
{
    watch->transport = transport;
    timer_init(&watch->tick, loop, topic_watch_on_tick, watch);
}

void topic_watch_start(struct topic_watch *watch, int64_t interval_ms)
{
    watch->interval_ms = interval_ms;
    timer_start_aligned(&watch->tick, interval_ms);
}

void topic_watch_stop(struct topic_watch *watch)
{
    transport_abandon(watch->transport, watch->request);
    watch->request = NULL;
    timer_stop(&watch->tick);
}

/* ---- Lookups ---- */

struct lookup {
    struct topic_watch watch; /* Its spec is a copy. */
    int64_t pause_ms;
    int64_t began_ms;
    int64_t outage_ms; /* When it last failed in an outage. */
    bool has_complained;
    topic_callback *answered;
    void *data;
    char name[];
};

/* A new topic takes a moment to appear, and an outage has been reported already. */
static bool lookup_is_overdue(const struct lookup *lookup, const struct error *err, int64_t now_ms)
{
    if (err->code != ERROR_UNAVAILABLE) {
        return err->code == ERROR_INVALID || now_ms - lookup->began_ms >= TOPIC_GRACE_MS;
    }
    int64_t since_ms = lookup->outage_ms > lookup->began_ms ? lookup->outage_ms : lookup->began_ms;
    return now_ms - since_ms >= LOOKUP_UNAVAILABLE_GRACE_MS;
}

static void lookup_on_answer(void *data, const struct topic_info *info, const struct error *err)
{
    struct lookup *lookup = data;
    if (err) {
        int64_t now_ms = loop_now_ms(lookup->watch.tick.loop);
        if (transport_outage(lookup->watch.transport)) {
            lookup->outage_ms = now_ms;
        }
        if (!lookup->has_complained && lookup_is_overdue(lookup, err, now_ms)) {
            lookup->has_complained = true;
            LOG(LOG_ERROR, err->message, log_text("topic", lookup->name));
        }
        topic_watch_start(&lookup->watch,
                          err->code == ERROR_INVALID ? LOOKUP_REFUSED_PAUSE_MS : lookup->pause_ms);
        lookup->pause_ms =
            lookup->pause_ms * 2 < LOOKUP_PAUSE_MAX_MS ? lookup->pause_ms * 2 : LOOKUP_PAUSE_MAX_MS;
    } else {
        topic_watch_stop(&lookup->watch);
        if (lookup->has_complained) {
            LOG(LOG_INFO, "topic found", log_text("topic", lookup->name));
        }
    }
    lookup->answered(lookup->data, info, err);
}

struct lookup *lookup_new(struct loop *loop, struct transport *transport,
                          const struct topic_spec *spec, topic_callback *answered, void *data)
{
    size_t name_bytes = strlen(spec->name) + 1;
    struct lookup *lookup = memory_zeroed(1, sizeof *lookup + name_bytes);
    lookup->watch = (struct topic_watch){.answered = lookup_on_answer, .data = lookup};
    topic_spec_copy(&lookup->watch.spec, spec, memcpy(lookup->name, spec->name, name_bytes));
    lookup->pause_ms = LOOKUP_PAUSE_MIN_MS;
    lookup->began_ms = loop_now_ms(loop);
    lookup->answered = answered;
    lookup->data = data;
    topic_watch_init(&lookup->watch, loop, transport);
    topic_watch_ask(&lookup->watch);
    return lookup;
}

void lookup_repeat(struct lookup *lookup, int64_t interval_ms)
{
    lookup->watch.spec.mode = TOPIC_FIND;
    lookup->pause_ms = LOOKUP_PAUSE_MIN_MS;
    lookup->has_complained = false;
    topic_watch_start(&lookup->watch, interval_ms);
    lookup->began_ms = lookup->watch.tick.due_ms;
}

void lookup_free(struct lookup *lookup)
{
    if (lookup) {
        topic_watch_stop(&lookup->watch);
        properties_free(&lookup->watch.spec.config);
        free(lookup);
    }
}
