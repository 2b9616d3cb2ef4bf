/* Topics, writes and questions. Each takes effect inside its call, and is answered by a timer. */
#include "base/memory.h"
#include "transport/memory/internal.h"
#include "transport/metadata.h"
#include "transport/placement.h"

/* A write or a question, and its answer. One of the three callbacks is set. */
struct memory_request {
    struct request base;
    struct transport_write *write;
    topic_callback *on_topic;
    end_offsets_callback *on_ends;
    void *data;

    struct error *failure; /* NULL for success. */
    struct topic_info info;
    size_t end_count;
    struct end_offset ends[];
};

/* ---- Topics ---- */

static void record_list_add(struct record_list *list, struct record *record)
{
    if (list->count == list->capacity) {
        list->capacity = list->capacity * 2 + 8;
        list->records =
            memory_resize((void *)list->records, list->capacity * sizeof(struct record *));
    }
    list->records[list->count++] = record;
}

static struct memory_topic *broker_find(const struct broker *broker, const char *name)
{
    LIST_EACH (link, &broker->topics) {
        struct memory_topic *topic = CONTAINER_OF(link, struct memory_topic, link);
        if (strcmp(topic->name, name) == 0) {
            return topic;
        }
    }
    return NULL;
}

static struct memory_topic *broker_find_or_create(struct broker *broker, const char *name,
                                                  int32_t partitions)
{
    struct memory_topic *topic = broker_find(broker, name);
    if (topic == NULL) {
        topic = memory_zeroed(1, sizeof *topic);
        topic->name = memory_strdup(name);
        topic->partition_count = partitions > 0 ? partitions : broker->default_partitions;
        topic->partitions =
            memory_zeroed((size_t)topic->partition_count, sizeof(struct record_list));
        list_init(&topic->groups);
        list_append(&broker->topics, &topic->link);
    }
    return topic;
}

struct memory_topic *broker_topic(struct broker *broker, const char *name)
{
    return broker_find_or_create(broker, name, 0);
}

static void topic_free(struct memory_topic *topic)
{
    for (struct list *link; (link = list_shift(&topic->groups));) {
        struct group_offsets *offsets = CONTAINER_OF(link, struct group_offsets, link);
        for (int32_t i = 0; i < topic->partition_count; i++) {
            finished_free(&offsets->commits[i].finished);
        }
        free(offsets->group);
        free(offsets);
    }
    for (int32_t i = 0; i < topic->partition_count; i++) {
        free((void *)topic->partitions[i].records);
    }
    free(topic->partitions);
    free(topic->name);
    free(topic);
}

static bool topic_check_partition(const struct memory_topic *topic, int32_t partition,
                                  struct error *err)
{
    return (partition >= 0 && partition < topic->partition_count) ||
           FAIL(err, ERROR_MISSING, "%s has no partition %d; it has 0 to %d", topic->name,
                partition, topic->partition_count - 1);
}

static int32_t topic_place(struct memory_topic *topic, const struct record *record)
{
    if (record->partition != PARTITION_ANY) {
        return record->partition;
    }
    if (record->key.data) {
        return placement_of_key(record->key, topic->partition_count);
    }
    topic->next_unkeyed = (topic->next_unkeyed + 1) % topic->partition_count;
    return topic->next_unkeyed;
}

const struct record *memory_transport_append(struct transport *transport,
                                             const struct record *record, struct error *err)
{
    struct broker *broker = broker_of(transport);
    struct memory_topic *topic = broker_topic(broker, record->topic);
    int32_t partition = topic_place(topic, record);
    if (!topic_check_partition(topic, partition, err)) {
        return NULL;
    }
    struct record *copy = memory_alloc(sizeof *copy + record_size(record));
    record_copy(copy, record, (char *)(copy + 1));
    copy->topic = topic->name;
    copy->partition = partition;
    copy->offset = position_of_number((int64_t)topic->partitions[partition].count);
    copy->timestamp_ms = record->timestamp_ms ? record->timestamp_ms : loop_wall_ms(broker->loop);
    record_list_add(&topic->partitions[partition], copy);
    record_list_add(&broker->landed, copy);
    broker_wake_members(broker);
    return copy;
}

size_t memory_transport_count(const struct transport *transport)
{
    return broker_of(transport)->landed.count;
}

const struct record *memory_transport_at(const struct transport *transport, size_t index)
{
    CHECK(index < memory_transport_count(transport));
    return broker_of(transport)->landed.records[index];
}

/* ---- Requests ---- */

static struct memory_request *request_new(struct broker *broker, size_t end_count)
{
    struct memory_request *request =
        memory_zeroed(1, sizeof *request + end_count * sizeof(struct end_offset));
    request->end_count = end_count;
    list_append(&broker->requests, &request->base.link);
    timer_soon(&broker->step);
    return request;
}

static void request_fail(struct memory_request *request, const struct error *err)
{
    request->failure = memory_alloc(sizeof *err);
    *request->failure = *err;
}

static void request_free(struct memory_request *request)
{
    list_remove(&request->base.link);
    free(request->failure);
    free(request);
}

static void request_abandon(struct request *request)
{
    request_free(CONTAINER_OF(request, struct memory_request, base));
}

static void request_answer(const struct memory_request *request)
{
    if (request->write) {
        request->write->done(request->write, request->failure);
    } else if (request->on_topic) {
        request->on_topic(request->data, &request->info, NULL);
    } else {
        request->on_ends(request->data, request->failure ? NULL : request->ends, request->end_count,
                         request->failure);
    }
}

static bool broker_write(struct transport *transport, struct transport_write *write,
                         struct error *err)
{
    struct memory_request *request = request_new(broker_of(transport), 0);
    request->write = write;
    const struct record *landed = memory_transport_append(transport, &write->record, err);
    if (landed) {
        write->record.partition = landed->partition;
        write->record.offset = landed->offset;
    } else {
        request_fail(request, err);
    }
    return true;
}

static struct request *broker_find_topic(struct transport *transport, const struct topic_spec *spec,
                                         topic_callback *done, void *data)
{
    struct broker *broker = broker_of(transport);
    int32_t partitions = spec->mode == TOPIC_CREATE ? spec->partitions : 0;
    struct memory_request *request = request_new(broker, 0);
    request->on_topic = done;
    request->data = data;
    request->info.is_imitation = true;
    request->info.partitions =
        broker_find_or_create(broker, spec->name, partitions)->partition_count;
    return &request->base;
}

static struct request *broker_end_offsets(struct transport *transport, const char *topic,
                                          const int32_t *partitions, size_t count,
                                          end_offsets_callback *done, void *data)
{
    const struct memory_topic *found = broker_topic(broker_of(transport), topic);
    struct memory_request *request = request_new(broker_of(transport), count);
    request->on_ends = done;
    request->data = data;
    for (size_t i = 0; i < count; i++) {
        struct error err;
        if (!topic_check_partition(found, partitions[i], &err)) {
            request_fail(request, &err);
            break;
        }
        request->ends[i] = (struct end_offset){
            partitions[i], position_of_number((int64_t)found->partitions[partitions[i]].count)};
    }
    return &request->base;
}

/* ---- The transport ---- */

static void broker_finish(struct broker *broker)
{
    CHECK(list_is_empty(&broker->members));
    for (struct list *link; (link = list_shift(&broker->topics));) {
        topic_free(CONTAINER_OF(link, struct memory_topic, link));
    }
    for (size_t i = 0; i < broker->landed.count; i++) {
        free(broker->landed.records[i]);
    }
    free((void *)broker->landed.records);
    void (*closed)(void *data) = broker->closed;
    void *closed_data = broker->closed_data;
    free(broker);
    closed(closed_data);
}

/* One answer a turn, so that a callback which asks again cannot keep the loop to itself. */
static void broker_on_step(void *data)
{
    struct broker *broker = data;
    struct list *link = list_shift(&broker->requests);
    if (link) {
        struct memory_request *request = CONTAINER_OF(link, struct memory_request, base.link);
        timer_soon(&broker->step);
        request_answer(request);
        request_free(request);
    } else if (broker->closed) {
        broker_finish(broker);
    }
}

static const char *broker_outage(const struct transport *transport)
{
    (void)transport;
    return NULL;
}

static void broker_close(struct transport *transport, void (*closed)(void *data), void *data)
{
    struct broker *broker = broker_of(transport);
    metadata_free(transport);
    broker->closed = closed;
    broker->closed_data = data;
    timer_soon(&broker->step);
}

static struct transport *broker_open(struct loop *loop, const struct settings *settings,
                                     struct error *err)
{
    (void)err;
    static const struct transport_ops ops = {
        .write = broker_write,
        .find_topic = broker_find_topic,
        .end_offsets = broker_end_offsets,
        .abandon = request_abandon,
        .consume = broker_consume,
        .outage = broker_outage,
        .close = broker_close,
    };
    CHECK(settings->partitions > 0);
    struct broker *broker = memory_zeroed(1, sizeof *broker);
    broker->transport.ops = &ops;
    broker->loop = loop;
    broker->default_partitions = (int32_t)settings->partitions;
    list_init(&broker->topics);
    list_init(&broker->requests);
    list_init(&broker->members);
    timer_init(&broker->step, loop, broker_on_step, broker);
    return &broker->transport;
}

const struct driver memory_driver = {
    .name = "memory",
    .schemes = (const char *const[]){NULL},
    .open = broker_open,
    .check_topic_name = topic_name_check,
};
