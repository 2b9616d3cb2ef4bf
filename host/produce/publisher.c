/* Routes writes to the topic queue of their topic. */
#include "produce/publisher.h"

#include "base/memory.h"
#include "base/text.h"
#include "format/schedule.h"
#include "produce/schedule_writer.h"
#include "produce/topic_queue.h"
#include "produce/topics.h"

#define DATE_HEADER SLICE("neap-published-at")

enum { DATE_HEADER_BYTES_MAX = 48 };

struct publisher {
    struct loop *loop;
    struct transport *transport;
    const struct settings *settings;
    struct topic_check *topic_check;
    struct declared_topics *declared_topics;
    struct schedule_writer *schedule_writer;
    struct table queues;
};

static struct topic_queue *topic_queue_of(struct table_node *node)
{
    return CONTAINER_OF(node, struct topic_queue, node);
}

/* `spare_bytes` are left free after the record's. */
static struct write *write_alloc(const struct record *record, size_t spare_bytes)
{
    size_t topic_bytes = strlen(record->topic) + 1;
    size_t footprint = sizeof(struct write) + record_size(record) + spare_bytes;
    struct write *write = memory_alloc(footprint + topic_bytes);
    *write = (struct write){.footprint = footprint};
    char *memory = (char *)(write + 1);
    record_copy(&write->send.record, record, memory + topic_bytes);
    write->send.record.topic = memcpy(memory, record->topic, topic_bytes);
    list_init(&write->link);
    return write;
}

struct write *write_new(const struct record *record)
{
    return write_alloc(record, 0);
}

/* The spare bytes follow the headers, so that those can grow. */
static char *write_spare(struct write *write)
{
    struct record *record = &write->send.record;
    char *end = (char *)(write + 1) + strlen(record->topic) + 1 + record_size(record);
    if (record->headers.size == 0) {
        record->headers.data = end;
    }
    CHECK(record->headers.data + record->headers.size == end);
    return end;
}

struct write *write_new_schedule(const struct record *put, const char *target)
{
    size_t target_bytes = strlen(target) + 1;
    struct write *write = write_alloc(put, SCHEDULE_STAMP_BYTES_MAX + target_bytes);
    write->unstamped_target =
        memcpy(write_spare(write) + SCHEDULE_STAMP_BYTES_MAX, target, target_bytes);
    return write;
}

struct write *write_new_dated(const struct record *record)
{
    struct write *write = write_alloc(record, DATE_HEADER_BYTES_MAX);
    write->is_dated = true;
    return write;
}

void write_redate(struct write *write, int64_t now_ms)
{
    struct record *record = &write->send.record;
    CHECK(write->is_dated);
    /* One that was redated before keeps its first time. */
    if (headers_find(record->headers, DATE_HEADER).data == NULL) {
        struct buffer header = {0};
        headers_append_integer(&header, DATE_HEADER, record->timestamp_ms);
        CHECK(header.size <= DATE_HEADER_BYTES_MAX);
        memcpy(write_spare(write), header.data, header.size);
        record->headers.size += header.size;
        buffer_free(&header);
    }
    record->timestamp_ms = now_ms;
    write->is_dated = false;
}

void write_abandon(struct write *write)
{
    if (write->in_flight) {
        write->done = NULL;
        return;
    }
    if (write->writer_data) {
        write->writer->abandon(write->writer, write);
    } else if (write->queue) {
        topic_queue_withdraw(write->queue, write);
    }
    free(write);
}

void write_finish(struct write *write, const struct error *err)
{
    if (write->done) {
        write->done(write, err);
    }
    free(write);
}

static const char *topic_queue_blocked_reason(const struct topic_queue *queue)
{
    const char *outage = transport_outage(queue->transport);
    return outage == NULL && queue->is_blocked ? queue->blocked_reason.message : outage;
}

const char *write_blocked_reason(const struct write *write)
{
    if (write->writer_data) {
        return write->writer->blocked_reason(write->writer, write);
    }
    return write->queue ? topic_queue_blocked_reason(write->queue) : NULL;
}

bool write_is_refused(const struct write *write)
{
    const struct topic_queue *queue = write->queue;
    return queue && transport_outage(queue->transport) == NULL && queue->is_blocked &&
           queue->blocked_reason.code != ERROR_UNAVAILABLE;
}

static struct topic_queue *publisher_queue(struct publisher *publisher, const char *topic)
{
    struct table_node *node = table_find(&publisher->queues, slice_of(topic));
    if (node) {
        return topic_queue_of(node);
    }
    const struct settings *settings = publisher->settings;
    struct topic_spec spec = {
        .name = topic,
        .mode = settings->create_topics ? TOPIC_ON_DEMAND : TOPIC_FIND,
    };
    /* Left to the broker, one of ours would get a retention that deletes what waits in it. */
    if (topic_purpose_of(settings, topic) != TOPIC_FOR_EVENTS ||
        declared_topics_find(publisher->declared_topics, topic)) {
        spec = publisher_topic_spec(publisher, TOPIC_FOR_EVENTS, topic);
    }
    struct topic_queue *queue =
        topic_queue_new(publisher->loop, publisher->transport, publisher->topic_check, &spec);
    table_insert(&publisher->queues, &queue->node, slice_of(queue->name));
    properties_free(&spec.config);
    return queue;
}

struct publisher *publisher_new(struct loop *loop, struct transport *transport,
                                const struct settings *settings)
{
    struct publisher *publisher = memory_alloc(sizeof *publisher);
    *publisher = (struct publisher){.loop = loop, .transport = transport, .settings = settings};
    publisher->topic_check = topic_check_new(loop, transport, settings);
    publisher->declared_topics = declared_topics_new(loop, transport, settings);
    publisher->schedule_writer = schedule_writer_new(loop, transport, settings, publisher);
    return publisher;
}

struct schedule_writer *publisher_schedule_writer(const struct publisher *publisher)
{
    return publisher->schedule_writer;
}

struct topic_check *publisher_topic_check(const struct publisher *publisher)
{
    return publisher->topic_check;
}

void publisher_free(struct publisher *publisher)
{
    for (struct table_node *node = table_next(&publisher->queues, NULL); node;) {
        struct topic_queue *queue = topic_queue_of(node);
        node = table_next(&publisher->queues, node);
        topic_queue_free(queue);
    }
    table_free(&publisher->queues);
    schedule_writer_free(publisher->schedule_writer);
    topic_check_free(publisher->topic_check);
    declared_topics_free(publisher->declared_topics);
    free(publisher);
}

void publisher_adopt(struct publisher *publisher, const struct declared_topic *topics, size_t count)
{
    declared_topics_replace(publisher->declared_topics, topics, count);
    for (size_t i = 0; i < count; i++) {
        /* Left to wait as it was, a topic queue could have the broker make the topic its own way.
         */
        struct table_node *node = table_find(&publisher->queues, slice_of(topics[i].name));
        if (node) {
            topic_queue_declare(topic_queue_of(node),
                                declared_topics_find(publisher->declared_topics, topics[i].name));
        }
    }
}

const struct declared_topics *publisher_declared_topics(const struct publisher *publisher)
{
    return publisher->declared_topics;
}

struct topic_spec publisher_topic_spec(const struct publisher *publisher,
                                       enum topic_purpose purpose, const char *name)
{
    const struct topic_spec *declared = declared_topics_find(publisher->declared_topics, name);
    if (declared == NULL) {
        return topic_spec_for(publisher->settings, purpose, name);
    }
    struct topic_spec spec;
    topic_spec_copy(&spec, declared, name);
    return spec;
}

void publisher_declare(struct publisher *publisher, const struct topic_spec *spec)
{
    topic_queue_declare(publisher_queue(publisher, spec->name), spec);
}

void publisher_own(struct publisher *publisher, enum topic_purpose purpose, const char *topic)
{
    struct topic_queue *queue = publisher_queue(publisher, topic);
    if (queue->spec.mode == TOPIC_ON_DEMAND) {
        struct topic_spec spec = topic_spec_for(publisher->settings, purpose, topic);
        topic_queue_declare(queue, &spec);
        properties_free(&spec.config);
    }
}

void publisher_review_retention(struct publisher *publisher, const char *topic)
{
    topic_queue_review_retention(publisher_queue(publisher, topic), NULL);
}

void publisher_expect(struct publisher *publisher, const char *topic)
{
    struct topic_queue *queue = publisher_queue(publisher, topic);
    if (!queue->is_declared) {
        topic_queue_declare(queue, &(struct topic_spec){.name = topic, .mode = TOPIC_FIND});
    }
}

void publisher_send(struct publisher *publisher, struct write *write, write_callback *done)
{
    if (write->writer == NULL) {
        write->writer = schedule_writer_writer(publisher->schedule_writer, &write->send.record);
    }
    if (write->writer) {
        write->done = done;
        write->writer->send(write->writer, write);
    } else {
        publisher_send_direct(publisher, write, done);
    }
}

void publisher_send_direct(struct publisher *publisher, struct write *write, write_callback *done)
{
    write->done = done;
    topic_queue_push(publisher_queue(publisher, write->send.record.topic), write);
}

yyjson_mut_val *publisher_status(const struct publisher *publisher, yyjson_mut_doc *doc)
{
    yyjson_mut_val *blocked = yyjson_mut_arr(doc);
    const struct table *queues = &publisher->queues;
    for (struct table_node *node = table_next(queues, NULL); node;
         node = table_next(queues, node)) {
        const struct topic_queue *queue = topic_queue_of(node);
        const char *blocked_reason = topic_queue_blocked_reason(queue);
        if (blocked_reason && queue->write_count > 0) {
            yyjson_mut_val *entry = yyjson_mut_arr_add_obj(doc, blocked);
            yyjson_mut_obj_add_strcpy(doc, entry, "topic", queue->name);
            yyjson_mut_obj_add_uint(doc, entry, "writes", queue->write_count);
            yyjson_mut_obj_add_val(doc, entry, "reason",
                                   text_to_json(doc, slice_of(blocked_reason)));
        }
    }
    return blocked;
}
