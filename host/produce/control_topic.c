/* Each round serves the syncs that came before it: it finds the topic, waits for our writes, asks
 * for the end, and reads up to it with a consumer that lasts only that long. */
#include "produce/control_topic.h"

#include "base/memory.h"
#include "base/table.h"

#define CONTROL_FORMAT "\"format\":1"

/* A login that loses its right to read the topic gets no records, and no error either. */
enum {
    CONTROL_AGAIN_MS = 100,
    CONTROL_SILENCE_MS = 20000,
    CONTROL_POLL_MS = 1000,
    CONTROL_MEND_MS = 10000
};

struct control_entry {
    struct table_node node;
    struct list link;
    yyjson_doc *value;
    char key[];
};

struct control_topic {
    struct transport *transport;
    struct publisher *publisher;
    struct topic_spec spec;
    struct table by_key;
    struct list entries; /* In the order that their keys were first seen. */
    struct topic_id id;
    struct position position;
    struct position end;
    struct error fault;
    bool has_fault;
    bool has_been_read;
    bool is_mending; /* This round tries the topic in spite of the fault. */
    int64_t mend_at_ms;
    bool is_imitation;
    bool is_read_only;

    struct list queued;  /* Syncs for the next round. */
    struct list serving; /* For this one. */
    struct list writes;
    struct timer step;
    struct timer silence;
    struct request *request;
    struct consumer *consumer; /* Also while it is closing. */
    bool is_reading;
    bool is_synced;

    struct list watchers;
    struct timer poll;
    struct request *poll_request;
    struct control_sync catch_up;

    void (*stopped)(void *data);
    void *stopped_data;
    char name[];
};

/* ---- The copy ---- */

static struct control_entry *control_topic_find(const struct control_topic *topic, struct slice key)
{
    struct table_node *node = table_find(&topic->by_key, key);
    return node ? CONTAINER_OF(node, struct control_entry, node) : NULL;
}

static void control_entry_free(struct control_topic *topic, struct control_entry *entry)
{
    table_remove(&topic->by_key, &entry->node);
    list_remove(&entry->link);
    yyjson_doc_free(entry->value);
    free(entry);
}

static void control_topic_forget(struct control_topic *topic)
{
    LIST_EACH (link, &topic->entries) {
        control_entry_free(topic, CONTAINER_OF(link, struct control_entry, link));
    }
    topic->position = POSITION_FIRST;
}

static void control_topic_apply(struct control_topic *topic, const struct record *record)
{
    if (record->key.size == 0 || memchr(record->key.data, '\0', record->key.size)) {
        return;
    }
    struct control_entry *entry = control_topic_find(topic, record->key);
    yyjson_doc *value = yyjson_read(record->value.data, record->value.size, 0);
    if (value == NULL) {
        if (entry) {
            control_entry_free(topic, entry);
        }
        return;
    }
    if (entry == NULL) {
        entry = memory_zeroed(1, sizeof *entry + record->key.size + 1);
        table_insert(&topic->by_key, &entry->node, slice_copy(record->key, &(char *){entry->key}));
        list_append(&topic->entries, &entry->link);
    }
    yyjson_doc_free(entry->value);
    entry->value = value;
}

yyjson_val *control_topic_get(const struct control_topic *topic, const char *key)
{
    const struct control_entry *entry = control_topic_find(topic, slice_of(key));
    return entry ? yyjson_doc_get_root(entry->value) : NULL;
}

const char *control_topic_next(const struct control_topic *topic, const char *prefix,
                               const char *key)
{
    const struct list *link =
        key ? &control_topic_find(topic, slice_of(key))->link : &topic->entries;
    for (link = link->next; link != &topic->entries; link = link->next) {
        const struct control_entry *entry = CONTAINER_OF(link, struct control_entry, link);
        if (slice_starts_with(entry->node.key, slice_of(prefix))) {
            return entry->key;
        }
    }
    return NULL;
}

const struct error *control_topic_fault(const struct control_topic *topic)
{
    return topic->has_fault ? &topic->fault : NULL;
}

bool control_topic_is_writable(const struct control_topic *topic)
{
    return !topic->has_fault && !topic->is_read_only;
}

/* ---- Writing ---- */

static void control_topic_give_up(struct control_topic *topic, const struct error *err)
{
    topic->is_mending = false;
    topic->mend_at_ms = loop_now_ms(topic->poll.loop) + CONTROL_MEND_MS;
    if (!topic->has_fault) {
        topic->has_fault = true;
        topic->fault = *err;
    }
}

static void control_topic_lack_right(struct control_topic *topic, const char *right)
{
    struct error err;
    error_set(&err, ERROR_DENIED, "this user lacks %s on %s", right, topic->name);
    control_topic_give_up(topic, &err);
}

static void control_topic_on_written(struct write *write, const struct error *err)
{
    struct control_topic *topic = write->data;
    list_remove(&write->link);
    if (err) {
        control_topic_give_up(topic, err);
    }
    if (topic->has_fault) {
        control_topic_apply(topic, &write->send.record);
    }
    timer_soon(&topic->step);
}

/* Takes `value`, which may be NULL. */
static void control_topic_write(struct control_topic *topic, const char *key, char *value)
{
    struct record record = {
        .topic = topic->name, .key = slice_of(key), .value = slice_of(value), .headers = SLICE("")};
    if (topic->is_read_only) { /* To try would stop a worker whose login may write nowhere. */
        control_topic_lack_right(topic, "Write");
    }
    if (topic->has_fault || topic->is_imitation) {
        control_topic_apply(topic, &record);
    } else {
        struct write *write = write_new(&record);
        write->data = topic;
        write->impatient = true;
        list_append(&topic->writes, &write->link);
        publisher_declare(topic->publisher, &topic->spec);
        publisher_send(topic->publisher, write, control_topic_on_written);
    }
    free(value);
}

void control_topic_set(struct control_topic *topic, const char *key, const char *members)
{
    control_topic_write(
        topic, key,
        members ? memory_printf("{" CONTROL_FORMAT "%s%s}", *members ? "," : "", members) : NULL);
}

void control_topic_copy(struct control_topic *topic, const char *key, yyjson_val *value)
{
    control_topic_write(topic, key, yyjson_val_write(value, 0, NULL));
}

/* ---- Reading ---- */

/* A callback may cancel any other sync, or ask for the next round. */
static void control_topic_end_round(struct control_topic *topic)
{
    topic->is_synced = true;
    topic->has_been_read = topic->has_been_read || !topic->has_fault;
    topic->has_fault = topic->has_fault && !topic->is_mending;
    topic->is_mending = false;
    LIST_EACH (link, &topic->watchers) {
        timer_soon(CONTAINER_OF(link, struct control_watcher, link)->on_change);
    }
    timer_soon(&topic->step);
    for (struct list *link; (link = list_shift(&topic->serving));) {
        struct control_sync *sync = CONTAINER_OF(link, struct control_sync, link);
        sync->done(sync->data);
    }
}

static void control_topic_on_consumer_closed(void *data)
{
    struct control_topic *topic = data;
    topic->consumer = NULL;
    timer_soon(&topic->step);
}

static void control_topic_stop_reading(struct control_topic *topic)
{
    if (topic->is_reading) {
        topic->is_reading = false;
        timer_stop(&topic->silence);
        consumer_close(topic->consumer, control_topic_on_consumer_closed, topic);
    }
}

static void control_topic_on_end(void *data, struct partition *partition,
                                 struct position end_offset)
{
    (void)partition;
    struct control_topic *topic = data;
    topic->position = end_offset;
    timer_start(&topic->silence, CONTROL_SILENCE_MS);
    if (!position_less(topic->position, topic->end)) {
        control_topic_stop_reading(topic);
        control_topic_end_round(topic);
    }
}

static void control_topic_on_record(void *data, struct partition *partition,
                                    const struct record *record)
{
    control_topic_apply(data, record);
    control_topic_on_end(data, partition, position_next(record->offset));
}

static void control_topic_on_assign(void *data, struct partition **partitions, size_t count)
{
    (void)data;
    (void)partitions;
    (void)count;
}

static void control_topic_on_unreadable(void *data, struct partition *partition)
{
    struct error err;
    error_set(&err, ERROR_FAILED, "%s", partition->unreadable);
    control_topic_give_up(data, &err);
    control_topic_stop_reading(data);
}

static void control_topic_on_silence(void *data)
{
    struct control_topic *topic = data;
    control_topic_stop_reading(topic);
    if (transport_outage(topic->transport) == NULL) {
        struct error err;
        error_set(&err, ERROR_DENIED, "the broker sends no records of %s", topic->name);
        control_topic_give_up(topic, &err);
    }
}

/* Returns true, having arranged what comes next, if the question failed. */
static bool control_topic_has_failed(struct control_topic *topic, const struct error *err)
{
    topic->request = NULL;
    if (err && err->code != ERROR_UNAVAILABLE) {
        control_topic_give_up(topic, err);
        timer_soon(&topic->step);
    } else if (err) {
        timer_start(&topic->step, CONTROL_AGAIN_MS);
    }
    return err != NULL;
}

static void control_topic_on_ends(void *data, const struct end_offset *ends, size_t count,
                                  const struct error *err)
{
    static const struct consumer_callbacks callbacks = {
        .on_assign = control_topic_on_assign,
        .on_record = control_topic_on_record,
        .on_end = control_topic_on_end,
        .on_unreadable = control_topic_on_unreadable,
    };
    /* The topic was there a moment ago. If that has changed, the next look will say how. */
    static const struct error passing = {.code = ERROR_UNAVAILABLE};
    (void)count;
    struct control_topic *topic = data;
    if (control_topic_has_failed(topic, err ? &passing : NULL)) {
        return;
    }
    topic->end = ends[0].offset;
    if (!position_less(topic->position, topic->end)) {
        control_topic_end_round(topic);
        return;
    }
    struct consumer_spec spec = {
        .start = START_BEGINNING,
        .positions = &(struct partition_offset){.topic = topic->name,
                                                .partition = 0,
                                                .offset = topic->position},
        .position_count = 1,
        .callbacks = &callbacks,
        .data = topic,
    };
    struct error failure;
    topic->consumer = transport_consume(topic->transport, &spec, &failure);
    if (!control_topic_has_failed(topic, topic->consumer ? NULL : &failure)) {
        topic->is_reading = true;
        timer_start(&topic->silence, CONTROL_SILENCE_MS);
    }
}

static bool control_topic_is_out_of_reach(const struct control_topic *topic)
{
    return (topic->has_fault && !topic->is_mending) || topic->is_imitation;
}

static void control_topic_on_found(void *data, const struct topic_info *info,
                                   const struct error *err)
{
    struct control_topic *topic = data;
    if (control_topic_has_failed(topic, err)) {
        return;
    }
    if (topic_ids_conflict(&topic->id, &info->id)) {
        control_topic_forget(topic);
    }
    topic->id = info->id;
    topic->is_imitation = info->is_imitation;
    topic->is_read_only = info->denies_write;
    if (info->denies_read) {
        control_topic_lack_right(topic, "Read");
    }
    if (control_topic_is_out_of_reach(topic)) {
        control_topic_end_round(topic);
    } else {
        topic->request = transport_end_offsets(topic->transport, topic->name, &(int32_t){0}, 1,
                                               control_topic_on_ends, topic);
    }
}

static void control_topic_on_step(void *data)
{
    struct control_topic *topic = data;
    if (topic->request || topic->consumer || !list_is_empty(&topic->writes)) {
        return;
    }
    if (topic->stopped) {
        topic->stopped(topic->stopped_data);
        return;
    }
    for (struct list *link; (link = list_shift(&topic->queued));) {
        list_append(&topic->serving, link);
    }
    if (list_is_empty(&topic->serving)) {
        return;
    }
    if (control_topic_is_out_of_reach(topic)) {
        control_topic_end_round(topic);
    } else {
        topic->request =
            transport_find_topic(topic->transport, &topic->spec, control_topic_on_found, topic);
    }
}

void control_topic_sync(struct control_topic *topic, struct control_sync *sync,
                        void (*done)(void *data), void *data)
{
    *sync = (struct control_sync){.done = done, .data = data};
    list_append(&topic->queued, &sync->link);
    timer_soon(&topic->step);
}

void control_sync_cancel(struct control_sync *sync)
{
    if (sync->done) {
        list_remove(&sync->link);
    }
}

bool control_topic_is_synced(const struct control_topic *topic)
{
    return topic->is_synced;
}

/* ---- Following. To ask for the end costs far less than a consumer that stays open ---- */

static void control_topic_on_caught_up(void *data)
{
    struct control_topic *topic = data;
    topic->catch_up.done = NULL;
}

static void control_topic_on_polled(void *data, const struct end_offset *ends, size_t count,
                                    const struct error *err)
{
    (void)count;
    struct control_topic *topic = data;
    topic->poll_request = NULL;
    if (err == NULL && !position_equal(ends[0].offset, topic->end)) {
        control_topic_sync(topic, &topic->catch_up, control_topic_on_caught_up, topic);
    }
}

static void control_topic_on_poll(void *data)
{
    struct control_topic *topic = data;
    if (list_is_empty(&topic->watchers) || topic->is_imitation ||
        (topic->has_fault && !topic->has_been_read)) {
        return;
    }
    timer_start_aligned(&topic->poll, CONTROL_POLL_MS);
    if (!topic->is_synced || topic->poll_request || topic->catch_up.done) {
        return;
    }
    if (!topic->has_fault) {
        topic->poll_request = transport_end_offsets(topic->transport, topic->name, &(int32_t){0}, 1,
                                                    control_topic_on_polled, topic);
    } else if (loop_now_ms(topic->poll.loop) >= topic->mend_at_ms &&
               list_is_empty(&topic->serving)) {
        topic->is_mending = true; /* Or a fault that passes would leave a group paused. */
        control_topic_sync(topic, &topic->catch_up, control_topic_on_caught_up, topic);
    }
}

void control_topic_watch(struct control_topic *topic, struct control_watcher *watcher,
                         struct timer *on_change)
{
    watcher->on_change = on_change;
    list_append(&topic->watchers, &watcher->link);
    timer_start_aligned(&topic->poll, CONTROL_POLL_MS);
}

void control_watcher_stop(struct control_watcher *watcher)
{
    list_remove(&watcher->link);
}

/* ---- Beginning and end ---- */

struct control_topic *control_topic_new(struct loop *loop, struct transport *transport,
                                        struct publisher *publisher, const struct topic_spec *spec)
{
    size_t name_bytes = strlen(spec->name) + 1;
    struct control_topic *topic = memory_zeroed(1, sizeof *topic + name_bytes);
    topic_spec_copy(&topic->spec, spec, memcpy(topic->name, spec->name, name_bytes));
    topic->spec.checks_rights = true;
    topic->transport = transport;
    topic->publisher = publisher;
    list_init(&topic->entries);
    list_init(&topic->queued);
    list_init(&topic->serving);
    list_init(&topic->writes);
    list_init(&topic->watchers);
    timer_init(&topic->poll, loop, control_topic_on_poll, topic);
    timer_init(&topic->step, loop, control_topic_on_step, topic);
    timer_init(&topic->silence, loop, control_topic_on_silence, topic);
    return topic;
}

void control_topic_stop(struct control_topic *topic, void (*stopped)(void *data), void *data)
{
    control_sync_cancel(&topic->catch_up);
    timer_stop(&topic->poll);
    transport_abandon(topic->transport, topic->poll_request);
    CHECK(list_is_empty(&topic->queued) && list_is_empty(&topic->serving));
    topic->stopped = stopped;
    topic->stopped_data = data;
    for (struct list *link; (link = list_shift(&topic->writes));) {
        write_abandon(CONTAINER_OF(link, struct write, link));
    }
    transport_abandon(topic->transport, topic->request);
    topic->request = NULL;
    control_topic_stop_reading(topic);
    timer_soon(&topic->step);
}

void control_topic_free(struct control_topic *topic)
{
    timer_stop(&topic->poll);
    control_topic_forget(topic);
    table_free(&topic->by_key);
    properties_free(&topic->spec.config);
    free(topic);
}
