/* Tells a group's topics from later ones of the same name. librdkafka does not: it carries its
 * position over to the new topic, and commits it there.
 *
 * A member learns each id before it reads, and stamps its commits with it. So an offset in the old
 * topic is known for what it is, however late it is committed, and looking now and then is enough.
 */
#include "transport/kafka/identity.h"

#include "base/memory.h"
#include "transport/kafka/commit_metadata.h"

enum { IDENTITY_INTERVAL_MS = 2000, IDENTITY_RETRY_MS = 250 };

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
            consumer->ask_restart(consumer);
            return false;
        }
    }
    return true;
}

/* ---- Asking the broker ---- */

static void identity_on_answer(void *data, const struct topic_info *info, const struct error *err)
{
    struct topic_identity *identity = data;
    struct kafka_consumer *consumer = identity->consumer;
    /* A topic that is missing keeps its id, for when it comes back. */
    if (info && !identity->is_obsolete && topic_id_is_known(&info->id)) {
        if (topic_ids_conflict(&identity->id, &info->id)) {
            identity_report(consumer, identity->watch.spec.name, &identity->id, &info->id);
        } else {
            identity->id = info->id;
        }
    }
    identity->is_awaited = identity->is_awaited && err && err->code == ERROR_UNAVAILABLE;
    topic_watch_start(&identity->watch,
                      identity->is_awaited ? IDENTITY_RETRY_MS : IDENTITY_INTERVAL_MS);
    timer_soon(&consumer->identity_review); /* After the answers that came with this one. */
}

static void identity_on_review(void *data)
{
    struct kafka_consumer *consumer = data;
    identity_callback *done = identity_all_hold(consumer) ? consumer->on_identities : NULL;
    for (size_t i = 0; done && i < consumer->spec.topic_count; i++) {
        done = consumer->identities[i].is_awaited ? NULL : done;
    }
    if (done) {
        consumer->on_identities = NULL;
        done(consumer);
    }
}

void identity_ask(struct kafka_consumer *consumer, identity_callback *done)
{
    consumer->on_identities = done;
    for (size_t i = 0; i < consumer->spec.topic_count; i++) {
        consumer->identities[i].is_awaited = true;
        topic_watch_ask(&consumer->identities[i].watch);
    }
}

void identity_init(struct kafka_consumer *consumer, const struct properties *replaced,
                   void (*ask_restart)(struct kafka_consumer *consumer))
{
    struct kafka *kafka = consumer->kafka;
    timer_init(&consumer->identity_review, kafka->loop, identity_on_review, consumer);
    consumer->ask_restart = ask_restart;
    if (consumer->spec.group == NULL || consumer->spec.callbacks->on_replaced == NULL ||
        kafka->cluster == CLUSTER_MOCK) {
        return;
    }
    consumer->identities = memory_zeroed(consumer->spec.topic_count, sizeof *consumer->identities);
    for (size_t i = 0; i < consumer->spec.topic_count; i++) {
        const char *topic = consumer->spec.topics[i];
        struct topic_identity *identity = &consumer->identities[i];
        identity->consumer = consumer;
        identity->is_successor = replaced && properties_get(replaced, topic);
        identity->watch = (struct topic_watch){
            .spec = {.name = topic, .skips_config = true},
            .answered = identity_on_answer,
            .data = identity,
        };
        topic_watch_init(&identity->watch, kafka->loop, &kafka->transport);
    }
}

void identity_stop_watching(struct kafka_consumer *consumer)
{
    timer_stop(&consumer->identity_review);
    for (size_t i = 0; consumer->identities && i < consumer->spec.topic_count; i++) {
        topic_watch_stop(&consumer->identities[i].watch);
    }
}

/* ---- Stamps ---- */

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
        struct topic_id stamp = commit_metadata_read_id(
            (struct slice){commit->metadata, commit->offset >= 0 ? commit->metadata_size : 0});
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
