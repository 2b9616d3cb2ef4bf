/* Tells a group's topics from later ones of the same name. librdkafka does not: it carries its
 * position over to the new topic, and commits it there.
 *
 * A member learns each id before it reads, and stamps its commits with it. So an offset in the old
 * topic is known for what it is, however late it is committed, and looking now and then is enough.
 */
#include <stdio.h>

#include "base/memory.h"
#include "transport/kafka/kafka_consumer.h"

#define STAMP_PREFIX "neap.topic.id="

enum { IDENTITY_INTERVAL_MS = 2000 };

struct identity_request {
    struct request request;
    struct kafka_consumer *consumer;
    identity_callback *done;
};

struct topic_identity *identity_find(const struct kafka_consumer *consumer, const char *topic)
{
    for (size_t i = 0; consumer->identities && i < consumer->spec.topic_count; i++) {
        if (strcmp(consumer->spec.topics[i], topic) == 0) {
            return &consumer->identities[i];
        }
    }
    return NULL;
}

static void identity_report(struct kafka_consumer *consumer, const char *topic,
                            const struct topic_id *old_id, const struct topic_id *new_id)
{
    identity_find(consumer, topic)->is_obsolete = true;
    consumer->spec.callbacks->on_replaced(consumer->spec.data, topic, old_id, new_id);
}

/* Returns false, having asked for a restart, if a replacement has been reported. */
static bool identity_all_hold(struct kafka_consumer *consumer)
{
    for (size_t i = 0; i < consumer->spec.topic_count; i++) {
        if (consumer->identities[i].is_obsolete) {
            assignment_ask_restart(consumer);
            return false;
        }
    }
    return true;
}

/* ---- Asking the broker ---- */

static void identity_learn(struct kafka_consumer *consumer,
                           const rd_kafka_TopicDescription_t *description)
{
    const char *topic = rd_kafka_TopicDescription_name(description);
    struct topic_identity *identity = topic ? identity_find(consumer, topic) : NULL;
    if (identity == NULL || rd_kafka_error_code(rd_kafka_TopicDescription_error(description))) {
        return; /* A topic that is missing keeps its id, for when it comes back. */
    }
    struct topic_id id = topic_id_of(consumer->kafka, description);
    if (topic_ids_conflict(&identity->id, &id)) {
        identity_report(consumer, topic, &identity->id, &id);
    } else if (topic_id_is_known(&id)) {
        identity->id = id;
    }
}

static bool identity_on_described(struct request *request, rd_kafka_event_t *result)
{
    struct identity_request *asked = CONTAINER_OF(request, struct identity_request, request);
    struct kafka_consumer *consumer = asked->consumer;
    struct error err;
    bool succeeded = request_succeeded(result, &err);
    size_t count = 0;
    const rd_kafka_TopicDescription_t **found =
        succeeded ? rd_kafka_DescribeTopics_result_topics(result, &count) : NULL;
    for (size_t i = 0; i < count; i++) {
        identity_learn(consumer, found[i]);
    }
    if (!identity_all_hold(consumer)) {
        return false;
    }
    /* Even with no id yet: the broker that answered may not have heard of a new topic. */
    timer_start(&consumer->watch, IDENTITY_INTERVAL_MS);
    asked->done(consumer, succeeded ? NULL : &err);
    return false;
}

struct request *identity_ask(struct kafka_consumer *consumer, identity_callback *done)
{
    struct client *client = &consumer->kafka->producer;
    struct identity_request *asked =
        request_new(consumer->kafka, sizeof *asked, identity_on_described);
    asked->consumer = consumer;
    asked->done = done;
    rd_kafka_TopicCollection_t *names = rd_kafka_TopicCollection_of_topic_names(
        (const char **)consumer->spec.topics, consumer->spec.topic_count);
    rd_kafka_AdminOptions_t *options =
        request_metadata_options(&asked->request, REQUEST_TIMEOUT_MS);
    rd_kafka_DescribeTopics(client->rk, names, options, client->queue);
    rd_kafka_AdminOptions_destroy(options);
    rd_kafka_TopicCollection_destroy(names);
    return &asked->request;
}

static void identity_on_watched(struct kafka_consumer *consumer, const struct error *err)
{
    (void)err; /* The next look may do better. */
    consumer->watch_request = NULL;
}

static void identity_on_watch(void *data)
{
    struct kafka_consumer *consumer = data;
    if (consumer->watch_request == NULL) {
        consumer->watch_request = identity_ask(consumer, identity_on_watched);
    }
}

void identity_init(struct kafka_consumer *consumer, const struct properties *replaced)
{
    timer_init(&consumer->watch, consumer->kafka->loop, identity_on_watch, consumer);
    if (consumer->spec.group == NULL || consumer->spec.callbacks->on_replaced == NULL ||
        consumer->kafka->cluster == CLUSTER_MOCK) {
        return;
    }
    consumer->identities = memory_zeroed(consumer->spec.topic_count, sizeof *consumer->identities);
    for (size_t i = 0; replaced && i < consumer->spec.topic_count; i++) {
        consumer->identities[i].is_successor =
            properties_get(replaced, consumer->spec.topics[i]) != NULL;
    }
}

void identity_stop_watching(struct kafka_consumer *consumer)
{
    timer_stop(&consumer->watch);
    transport_abandon(&consumer->kafka->transport, consumer->watch_request);
    consumer->watch_request = NULL;
}

/* ---- Stamps ---- */

void identity_stamp(const struct topic_identity *identity, rd_kafka_topic_partition_t *commit)
{
    if (identity && topic_id_is_known(&identity->id)) {
        char stamp[sizeof STAMP_PREFIX + sizeof identity->id.text];
        (void)snprintf(stamp, sizeof stamp, STAMP_PREFIX "%s", identity->id.text);
        commit->metadata_size = strlen(stamp);
        commit->metadata =
            rd_kafka_mem_malloc(NULL, commit->metadata_size); /* Its list frees it. */
        memcpy(commit->metadata, stamp, commit->metadata_size);
    }
}

/* Not known for a commit that another kind of client made. */
static struct topic_id identity_read_stamp(const rd_kafka_topic_partition_t *commit)
{
    struct topic_id id = {0};
    struct slice stamp = {commit->metadata, commit->metadata_size};
    size_t prefix_bytes = strlen(STAMP_PREFIX);
    if (commit->offset >= 0 && slice_starts_with(stamp, SLICE(STAMP_PREFIX)) &&
        stamp.size - prefix_bytes < sizeof id.text) {
        memcpy(id.text, (const char *)commit->metadata + prefix_bytes, stamp.size - prefix_bytes);
    }
    return id;
}

bool identity_vet(struct kafka_consumer *consumer, rd_kafka_topic_partition_list_t *commits)
{
    if (consumer->identities == NULL) {
        return true;
    }
    for (int i = 0; i < commits->cnt; i++) {
        rd_kafka_topic_partition_t *commit = &commits->elems[i];
        struct topic_identity *identity = identity_find(consumer, commit->topic);
        if (identity == NULL || identity->is_obsolete) {
            continue;
        }
        struct topic_id stamp = identity_read_stamp(commit);
        if (!topic_id_is_known(&identity->id)) {
            identity->id = stamp; /* The topic is missing, and the position belongs to this one. */
        }
        bool conflicts = topic_ids_conflict(&stamp, &identity->id);
        if (identity->is_successor && (conflicts || !topic_id_is_known(&stamp))) {
            commit->offset = RD_KAFKA_OFFSET_INVALID;
        } else if (conflicts) {
            identity_report(consumer, commit->topic, &stamp, &identity->id);
        }
    }
    return identity_all_hold(consumer);
}
