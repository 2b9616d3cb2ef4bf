/* Routes writes to the topic queue of their topic. */
#include "produce/publisher.h"

#include "base/memory.h"
#include "base/text.h"
#include "produce/topic_queue.h"
#include "produce/topics.h"

struct publisher {
    struct loop *loop;
    struct transport *transport;
    const struct settings *settings;
    struct publisher *model; /* May be NULL. */
    struct topic_gate *gate;
    struct declared_topics *declared_topics;
    struct table queues;
};

static struct topic_queue *topic_queue_of(struct table_node *node)
{
    return CONTAINER_OF(node, struct topic_queue, node);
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
    write_free(write);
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
    if (write->writer_data) {
        return write->writer->is_refused && write->writer->is_refused(write->writer);
    }
    const struct topic_queue *queue = write->queue;
    return queue && transport_outage(queue->transport) == NULL && queue->is_blocked &&
           queue->blocked_reason.code != ERROR_UNAVAILABLE;
}

static struct topic_queue *publisher_add_queue(struct publisher *publisher,
                                               const struct topic_spec *spec)
{
    struct topic_queue *queue = topic_queue_new(publisher->loop, publisher->transport, spec);
    queue->gate = publisher->gate;
    table_insert(&publisher->queues, &queue->node, slice_of(queue->name));
    return queue;
}

static struct topic_queue *publisher_queue(struct publisher *publisher, const char *topic)
{
    struct table_node *node = table_find(&publisher->queues, slice_of(topic));
    if (node) {
        return topic_queue_of(node);
    }
    if (publisher->model) {
        const struct topic_queue *model = publisher_queue(publisher->model, topic);
        struct topic_queue *queue = publisher_add_queue(publisher, &model->spec);
        queue->writer = model->writer;
        return queue;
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
    struct topic_queue *queue = publisher_add_queue(publisher, &spec);
    properties_free(&spec.config);
    return queue;
}

struct publisher *publisher_new(struct loop *loop, struct transport *transport,
                                const struct settings *settings)
{
    struct publisher *publisher = memory_alloc(sizeof *publisher);
    *publisher = (struct publisher){.loop = loop, .transport = transport, .settings = settings};
    publisher->declared_topics = declared_topics_new(loop, transport, settings);
    return publisher;
}

struct publisher *publisher_new_like(struct publisher *model, struct transport *transport)
{
    struct publisher *publisher = publisher_new(model->loop, transport, model->settings);
    publisher->model = model;
    publisher->gate = model->gate;
    return publisher;
}

void publisher_set_gate(struct publisher *publisher, struct topic_gate *gate)
{
    CHECK(publisher->queues.count == 0);
    publisher->gate = gate;
}

void publisher_route(struct publisher *publisher, const char *topic, struct writer *writer)
{
    publisher_queue(publisher, topic)->writer = writer;
}

void publisher_free(struct publisher *publisher)
{
    for (struct table_node *node = table_next(&publisher->queues, NULL); node;) {
        struct topic_queue *queue = topic_queue_of(node);
        node = table_next(&publisher->queues, node);
        topic_queue_free(queue);
    }
    table_free(&publisher->queues);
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
    struct topic_queue *queue = NULL;
    if (write->writer == NULL) {
        queue = publisher_queue(publisher, write->send.record.topic);
        write->writer = queue->writer;
    }
    write->done = done;
    write->publisher = publisher;
    if (write->writer) {
        write->writer->send(write->writer, write);
    } else {
        topic_queue_push(queue, write);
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
