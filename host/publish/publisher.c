/* Routes writes to the outlet of their topic. */
#include "publish/publisher.h"

#include "base/memory.h"
#include "base/text.h"
#include "codec/schedule.h"
#include "publish/outlet.h"
#include "publish/schedule_writer.h"
#include "publish/topics.h"

#define DATE_HEADER SLICE("neap-published-at")

enum { DATE_HEADER_BYTES_MAX = 48 };

struct publisher {
    struct loop *loop;
    struct transport *transport;
    const struct settings *settings;
    struct topology *topology;
    struct catalog *catalog;
    struct schedule_writer *schedule_writer;
    struct table outlets;
};

static struct outlet *outlet_of(struct table_node *node)
{
    return CONTAINER_OF(node, struct outlet, node);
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
    if (write->carried) {
        write->carrier->abandon(write->carrier, write);
    } else if (write->outlet) {
        outlet_withdraw(write->outlet, write);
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

static const char *outlet_obstacle(const struct outlet *outlet)
{
    const char *outage = transport_outage(outlet->transport);
    return outage == NULL && outlet->is_obstructed ? outlet->obstacle.message : outage;
}

const char *write_obstacle(const struct write *write)
{
    if (write->carried) {
        return write->carrier->obstacle(write->carrier, write);
    }
    return write->outlet ? outlet_obstacle(write->outlet) : NULL;
}

bool write_is_refused(const struct write *write)
{
    const struct outlet *outlet = write->outlet;
    return outlet && transport_outage(outlet->transport) == NULL && outlet->is_obstructed &&
           outlet->obstacle.code != ERROR_UNAVAILABLE;
}

static struct outlet *publisher_outlet(struct publisher *publisher, const char *topic)
{
    struct table_node *node = table_find(&publisher->outlets, slice_of(topic));
    if (node) {
        return outlet_of(node);
    }
    const struct settings *settings = publisher->settings;
    struct topic_spec spec = {
        .name = topic,
        .mode = settings->create_topics ? TOPIC_ON_DEMAND : TOPIC_FIND,
    };
    /* Left to the broker, one of ours would get a retention that deletes what waits in it. */
    if (topic_purpose_of(settings, topic) != TOPIC_FOR_EVENTS ||
        catalog_find(publisher->catalog, topic)) {
        spec = publisher_topic_spec(publisher, TOPIC_FOR_EVENTS, topic);
    }
    struct outlet *outlet =
        outlet_new(publisher->loop, publisher->transport, settings, publisher->topology, &spec);
    table_insert(&publisher->outlets, &outlet->node, slice_of(outlet->name));
    properties_free(&spec.config);
    return outlet;
}

struct publisher *publisher_new(struct loop *loop, struct transport *transport,
                                const struct settings *settings)
{
    struct publisher *publisher = memory_alloc(sizeof *publisher);
    *publisher = (struct publisher){.loop = loop, .transport = transport, .settings = settings};
    publisher->topology = topology_new(loop, transport, settings);
    publisher->catalog = catalog_new(loop, transport, settings);
    publisher->schedule_writer = schedule_writer_new(loop, transport, settings, publisher);
    return publisher;
}

struct schedule_writer *publisher_schedule_writer(const struct publisher *publisher)
{
    return publisher->schedule_writer;
}

struct topology *publisher_topology(const struct publisher *publisher)
{
    return publisher->topology;
}

void publisher_free(struct publisher *publisher)
{
    for (struct table_node *node = table_next(&publisher->outlets, NULL); node;) {
        struct outlet *outlet = outlet_of(node);
        node = table_next(&publisher->outlets, node);
        outlet_free(outlet);
    }
    table_free(&publisher->outlets);
    schedule_writer_free(publisher->schedule_writer);
    topology_free(publisher->topology);
    catalog_free(publisher->catalog);
    free(publisher);
}

void publisher_adopt(struct publisher *publisher, const struct declared_topic *topics, size_t count)
{
    catalog_replace(publisher->catalog, topics, count);
    for (size_t i = 0; i < count; i++) {
        /* Left to wait as it was, an outlet could have the broker make the topic its own way. */
        struct table_node *node = table_find(&publisher->outlets, slice_of(topics[i].name));
        if (node) {
            outlet_declare(outlet_of(node), catalog_find(publisher->catalog, topics[i].name));
        }
    }
}

const struct catalog *publisher_catalog(const struct publisher *publisher)
{
    return publisher->catalog;
}

struct topic_spec publisher_topic_spec(const struct publisher *publisher,
                                       enum topic_purpose purpose, const char *name)
{
    const struct topic_spec *declared = catalog_find(publisher->catalog, name);
    if (declared == NULL) {
        return topic_spec_for(publisher->settings, purpose, name);
    }
    struct topic_spec spec;
    topic_spec_copy(&spec, declared, name);
    return spec;
}

void publisher_declare(struct publisher *publisher, const struct topic_spec *spec)
{
    outlet_declare(publisher_outlet(publisher, spec->name), spec);
}

void publisher_own(struct publisher *publisher, enum topic_purpose purpose, const char *topic)
{
    struct outlet *outlet = publisher_outlet(publisher, topic);
    if (outlet->spec.mode == TOPIC_ON_DEMAND) {
        struct topic_spec spec = topic_spec_for(publisher->settings, purpose, topic);
        outlet_declare(outlet, &spec);
        properties_free(&spec.config);
    }
}

void publisher_review_retention(struct publisher *publisher, const char *topic)
{
    outlet_review_retention(publisher_outlet(publisher, topic), NULL);
}

void publisher_expect(struct publisher *publisher, const char *topic)
{
    struct outlet *outlet = publisher_outlet(publisher, topic);
    if (!outlet->is_declared) {
        outlet_declare(outlet, &(struct topic_spec){.name = topic, .mode = TOPIC_FIND});
    }
}

void publisher_send(struct publisher *publisher, struct write *write, write_callback *done)
{
    if (write->carrier == NULL) {
        write->carrier = schedule_writer_carrier(publisher->schedule_writer, &write->send.record);
    }
    if (write->carrier) {
        write->done = done;
        write->carrier->send(write->carrier, write);
    } else {
        publisher_send_direct(publisher, write, done);
    }
}

void publisher_send_direct(struct publisher *publisher, struct write *write, write_callback *done)
{
    write->done = done;
    outlet_push(publisher_outlet(publisher, write->send.record.topic), write);
}

yyjson_mut_val *publisher_status(const struct publisher *publisher, yyjson_mut_doc *doc)
{
    yyjson_mut_val *blocked = yyjson_mut_arr(doc);
    const struct table *outlets = &publisher->outlets;
    for (struct table_node *node = table_next(outlets, NULL); node;
         node = table_next(outlets, node)) {
        const struct outlet *outlet = outlet_of(node);
        const char *obstacle = outlet_obstacle(outlet);
        if (obstacle && outlet->write_count > 0) {
            yyjson_mut_val *entry = yyjson_mut_arr_add_obj(doc, blocked);
            yyjson_mut_obj_add_strcpy(doc, entry, "topic", outlet->name);
            yyjson_mut_obj_add_uint(doc, entry, "writes", outlet->write_count);
            yyjson_mut_obj_add_val(doc, entry, "reason", text_to_json(doc, slice_of(obstacle)));
        }
    }
    return blocked;
}
