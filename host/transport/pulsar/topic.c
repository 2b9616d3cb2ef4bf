/* A look is one call for a topic that neap created, and up to three for another. */
#include "transport/pulsar/topic.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#include "base/timestamp.h"

struct kept_id {
    struct list member;
    struct topic_id id;
};

const struct topic_id *topic_keep_id(struct pulsar_topic *topic, const struct topic_id *id)
{
    for (struct list *member = topic->ids.prev; member != &topic->ids; member = member->prev) {
        const struct kept_id *kept = CONTAINER_OF(member, struct kept_id, member);
        if (strcmp(kept->id.text, id->text) == 0) {
            return &kept->id;
        }
    }
    struct kept_id *kept = memory_alloc(sizeof *kept);
    kept->id = *id;
    list_append(&topic->ids, &kept->member);
    return &kept->id;
}

const char *topic_partition_path(const struct pulsar_topic *topic, int32_t partition, char *text)
{
    (void)snprintf(text, TOPIC_PATH_BYTES, topic->is_partitioned ? "%s-partition-%" PRId32 : "%s",
                   topic->path, partition);
    return text;
}

/* ---- Looking ---- */

static struct pulsar_topic *topic_of(struct rest_call *call)
{
    return CONTAINER_OF(call, struct pulsar_topic, call);
}

static void topic_end_look(struct pulsar_topic *topic, const struct topic_id *id,
                           const struct error *cause)
{
    struct error err;
    if (id) {
        topic->is_partitioned = topic->seen_partitions > 0;
        topic->partitions = topic->is_partitioned ? topic->seen_partitions : 1;
        topic->id = topic_keep_id(topic, id);
    } else if (cause->code == ERROR_MISSING) {
        topic->partitions = 0;
        error_set(&err, ERROR_MISSING, "the topic persistent://%s does not exist", topic->path);
    } else {
        err = *cause;
        error_wrap(&err, "looking at persistent://%s", topic->path);
    }
    timer_soon(&topic->step);
    for (struct list *member; (member = list_shift(&topic->served));) {
        struct topic_waiter *waiter = CONTAINER_OF(member, struct topic_waiter, member);
        waiter->done(waiter, id ? NULL : &err);
    }
}

static void topic_on_creation(struct rest_call *call, yyjson_val *body, const struct error *err)
{
    struct pulsar_topic *topic = topic_of(call);
    struct topic_id id = {0};
    struct timestamp time;
    struct error ignored;
    const char *date = yyjson_get_str(yyjson_obj_get(body, "creationDate"));
    if (date && timestamp_parse(slice_of(date), &time, &ignored) && time.seconds > 0) {
        (void)snprintf(id.text, sizeof id.text, "t%" PRId64, timestamp_ceil_ms(time));
    }
    /* A broker may make a partition only when it is first used. */
    bool exists = err == NULL || (err->code == ERROR_MISSING && topic->seen_partitions > 0);
    topic_end_look(topic, exists ? &id : NULL, err);
}

static void topic_on_properties(struct rest_call *call, yyjson_val *properties,
                                const struct error *err)
{
    struct pulsar_topic *topic = topic_of(call);
    struct slice text = slice_of(yyjson_get_str(yyjson_obj_get(properties, "neap.id")));
    struct topic_id id = {0};
    struct error ignored;
    if (err) {
        topic_end_look(topic, NULL, err);
    } else if (text.size == 0) {
        rest_start(call, topic->pulsar, topic_on_creation, "GET", NULL,
                   "persistent/%s%s/internal-info", topic->path,
                   topic->seen_partitions > 0 ? "-partition-0" : "");
    } else {
        if (text.size < sizeof id.text && topic_name_check(text, &ignored)) {
            memcpy(id.text, text.data, text.size);
        } else {
            (void)snprintf(id.text, sizeof id.text, "h%016" PRIx64, XXH64(text.data, text.size, 0));
        }
        topic_end_look(topic, &id, NULL);
    }
}

static void topic_on_partitions(struct rest_call *call, yyjson_val *body, const struct error *err)
{
    static const struct error foreign = {ERROR_INVALID,
                                         "the answer is not Pulsar's; check the admin URL"};
    struct pulsar_topic *topic = topic_of(call);
    yyjson_val *partitions = yyjson_obj_get(body, "partitions");
    topic->seen_partitions = yyjson_get_int(partitions);
    if (!yyjson_is_int(partitions)) {
        topic_end_look(topic, NULL, err ? err : &foreign);
    } else if (yyjson_get_bool(yyjson_obj_get(body, "deleted"))) {
        topic_end_look(topic, NULL, &(struct error){.code = ERROR_MISSING});
    } else if (topic->seen_partitions > 0) {
        topic_on_properties(call, yyjson_obj_get(body, "properties"), NULL);
    } else {
        rest_start(call, topic->pulsar, topic_on_properties, "GET", NULL,
                   "persistent/%s/properties", topic->path);
    }
}

static void topic_on_step(void *data)
{
    struct pulsar_topic *topic = data;
    if (topic->call.pulsar || list_is_empty(&topic->waiting)) {
        return;
    }
    for (struct list *member; (member = list_shift(&topic->waiting));) {
        list_append(&topic->served, member);
    }
    rest_start(&topic->call, topic->pulsar, topic_on_partitions, "GET", NULL,
               "persistent/%s/partitions", topic->path);
}

void topic_look(struct pulsar_topic *topic, struct topic_waiter *waiter,
                void (*done)(struct topic_waiter *waiter, const struct error *err))
{
    topic_waiter_stop(waiter);
    waiter->done = done;
    list_append(&topic->waiting, &waiter->member);
    timer_soon(&topic->step);
}

void topic_waiter_stop(struct topic_waiter *waiter)
{
    if (waiter->member.next) {
        list_remove(&waiter->member);
    }
}

/* ---- The table ---- */

struct pulsar_topic *topic_get(struct pulsar *pulsar, const char *name)
{
    struct table_node *node = table_find(&pulsar->topics, slice_of(name));
    if (node) {
        return CONTAINER_OF(node, struct pulsar_topic, node);
    }
    struct pulsar_topic *topic = memory_zeroed(1, sizeof *topic);
    const char *scheme_end = strstr(name, "://");
    topic->pulsar = pulsar;
    topic->name = memory_strdup(name);
    topic->path = strchr(name, '/') ? memory_strdup(scheme_end ? scheme_end + strlen("://") : name)
                                    : memory_printf("%s/%s", pulsar->config.namespace, name);
    list_init(&topic->ids);
    list_init(&topic->waiting);
    list_init(&topic->served);
    timer_init(&topic->step, pulsar->loop, topic_on_step, topic);
    topic->id = topic_keep_id(topic, &(struct topic_id){0});
    table_insert(&pulsar->topics, &topic->node, slice_of(topic->name));
    return topic;
}

void topic_free(struct pulsar_topic *topic)
{
    CHECK(list_is_empty(&topic->waiting) && list_is_empty(&topic->served));
    table_remove(&topic->pulsar->topics, &topic->node);
    rest_cancel(&topic->call);
    timer_stop(&topic->step);
    for (struct list *member; (member = list_shift(&topic->ids));) {
        free(CONTAINER_OF(member, struct kept_id, member));
    }
    free(topic->name);
    free(topic->path);
    free(topic);
}
