/* Finds a topic: describes it, creates it if need be, and then learns what it will refuse. */
#include <stdio.h>

#include "base/memory.h"
#include "base/text.h"
#include "transport/kafka/kafka_topic.h"
#include "transport/kafka/topic_offer.h"

/* A batch's own header, and the varints of the record that ends it. */
enum { BATCH_OVERHEAD_BYTES = 128 };

struct topic_request {
    struct kafka_request request;
    struct topic_question question;
    struct topic_spec spec;
    struct topic_info info;
    struct properties config;
    struct properties overrides;
    bool tried_to_create;
    bool tried_to_grow;
    bool has_grown; /* The controller says so, but a broker may not know it yet. */
    struct topic_config wanted;
    struct topic_offer offer;
    struct error refusal; /* The cluster's words for the first offer that it refused. */
    topic_callback *done;
    void *data;
    char name[TOPIC_NAME_BYTES_MAX + 1];
};

static bool topic_on_described(struct topic_question *question, rd_kafka_event_t *result,
                               const void *found);

static struct topic_request *topic_request_of(struct kafka_request *request)
{
    return CONTAINER_OF(request, struct topic_request, request);
}

/* The steps below return true when they have asked a further question. */

static bool topic_fail(struct topic_request *topic, const struct error *err)
{
    topic->done(topic->data, NULL, err);
    return false;
}

static bool topic_succeed(struct topic_request *topic)
{
    topic->done(topic->data, &topic->info, NULL);
    return false;
}

static bool topic_describe(struct topic_request *topic)
{
    topic->question.on_answer = topic_on_described;
    topic_batch_ask(&topic->question,
                    topic->spec.checks_rights ? BATCH_DESCRIBE_RIGHTS : BATCH_DESCRIBE);
    return true;
}

/* A broker may refuse to show a configuration, and the topic is usable all the same. But one that
 * is down, or has not heard of the topic yet, may show it next time. */
static bool topic_config_may_come(rd_kafka_resp_err_t code)
{
    switch (code) {
    case RD_KAFKA_RESP_ERR__UNSUPPORTED_FEATURE:
    case RD_KAFKA_RESP_ERR__BAD_MSG:
    case RD_KAFKA_RESP_ERR__UNDERFLOW:
        return false;
    default: /* The library's other local errors all mean that no answer came. */
        return code < RD_KAFKA_RESP_ERR__END || code == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
    }
}

static void topic_note_limits(struct topic_request *topic)
{
    const struct client *producer = &topic->request.kafka->producer;
    struct topic_info *info = &topic->info;
    const char *policy = properties_get(&topic->config, "cleanup.policy");
    info->needs_keys = policy && strstr(policy, "compact");

    int64_t limit = TOPIC_DEFAULT_RECORD_BYTES_MAX;
    bool is_known =
        text_to_integer(slice_of(properties_get(&topic->config, "max.message.bytes")), &limit);
    info->has_own_limit = limit == RECORD_WRAPPED_BYTES_MAX;
    info->kept_ms = topic_config_kept_ms(&topic->config);
    (void)text_to_integer(slice_of(properties_get(&topic->config, "delete.retention.ms")),
                          &info->tombstone_life_ms);
    info->record_bytes_max =
        limit > BATCH_OVERHEAD_BYTES ? (size_t)(limit - BATCH_OVERHEAD_BYTES) : 1;
    if (is_known && limit < client_integer_property(producer, "batch.size")) {
        info->in_flight_bytes_max = info->record_bytes_max;
    }
    const char *codec =
        properties_get(&topic->request.kafka->settings->properties, "compression.type");
    info->needs_compression = is_known && (codec == NULL || strcmp(codec, "none") == 0);
}

static bool topic_on_configured(struct topic_question *question, rd_kafka_event_t *result,
                                const void *resource)
{
    struct topic_request *topic = topic_request_of(question->request);
    size_t count = 0;
    const rd_kafka_ConfigEntry_t **entries =
        resource ? rd_kafka_ConfigResource_configs(resource, &count) : NULL;
    rd_kafka_resp_err_t code =
        resource ? rd_kafka_ConfigResource_error(resource) : rd_kafka_event_error(result);
    if (topic_config_may_come(code)) {
        struct error err;
        error_set(&err, ERROR_UNAVAILABLE, "cannot read the settings of the topic %s yet: %s",
                  topic->name, rd_kafka_err2str(code));
        return topic_fail(topic, &err);
    }
    for (size_t i = 0; entries && i < count; i++) {
        const char *name = rd_kafka_ConfigEntry_name(entries[i]);
        const char *value = rd_kafka_ConfigEntry_value(entries[i]);
        if (value == NULL) {
            continue;
        }
        properties_set(&topic->config, name, value);
        if (rd_kafka_ConfigEntry_source(entries[i]) ==
            RD_KAFKA_CONFIG_SOURCE_DYNAMIC_TOPIC_CONFIG) {
            properties_set(&topic->overrides, name, value);
        }
        topic->info.config = &topic->config;
        topic->info.overrides = &topic->overrides;
    }
    topic_note_limits(topic);
    return topic_succeed(topic);
}

static bool topic_read_config(struct topic_request *topic)
{
    struct kafka *kafka = topic->request.kafka;
    topic->info.is_imitation = kafka->cluster == CLUSTER_MOCK;
    if (topic->info.is_imitation || topic->spec.skips_config) {
        return topic_succeed(topic);
    }
    topic->question.on_answer = topic_on_configured;
    topic_batch_ask(&topic->question, BATCH_CONFIG);
    return true;
}

/* ---- Creating ---- */

/* Each setting is mentioned once, however many topics do without it. */
static void topic_log_concession(const struct topic_request *topic, const char *name,
                                 const char *wanted, const char *accepted)
{
    struct properties *conceded = &topic->request.kafka->conceded;
    if (!slice_equal(slice_of(wanted), slice_of(accepted)) && !properties_get(conceded, name)) {
        properties_set(conceded, name, "");
        char *message = memory_printf("the cluster refuses topics with %s=%s, so neap creates them "
                                      "with %s",
                                      name, wanted, accepted ? accepted : "the broker's default");
        LOG(LOG_WARN, message, log_text("setting", name), log_text("wanted", wanted),
            log_text("accepted", accepted), log_text("topic", topic->name));
        free(message);
    }
}

static void topic_log_creation(const struct topic_request *topic)
{
    const struct topic_offer *offer = &topic->offer;
    LOG(LOG_INFO, "topic created", log_text("topic", topic->name),
        log_integer("partitions", topic->spec.partitions));
    for (size_t i = 0; i < topic->wanted.preferred_count; i++) {
        const struct property *preferred = &topic->wanted.config.items[i];
        topic_log_concession(topic, preferred->name, topic_offer_wanted(offer, preferred),
                             properties_get(&offer->config, preferred->name));
    }
    if (offer->replication_factor != offer->possible_replication_factor) {
        char wanted[12];
        char accepted[12];
        (void)snprintf(wanted, sizeof wanted, "%d", offer->possible_replication_factor);
        (void)snprintf(accepted, sizeof accepted, "%d", offer->replication_factor);
        topic_log_concession(topic, "replication.factor", wanted,
                             offer->replication_factor > 0 ? accepted : NULL);
    }
}

static bool topic_fail_to_create(struct topic_request *topic, struct error *err)
{
    error_wrap(err, "cannot create the topic %s", topic->name);
    return topic_fail(topic, err);
}

static bool topic_make_offer(struct topic_request *topic);

static bool topic_on_offer_answered(struct kafka_request *request, rd_kafka_event_t *result)
{
    struct topic_request *topic = topic_request_of(request);
    struct error err;
    if (!request_succeeded(result, &err)) {
        return topic_fail_to_create(topic, &err);
    }
    size_t count = 0;
    const rd_kafka_topic_result_t **topics = rd_kafka_CreateTopics_result_topics(result, &count);
    CHECK(count == 1);
    rd_kafka_resp_err_t code = rd_kafka_topic_result_error(topics[0]);
    client_error(&err, code, rd_kafka_topic_result_error_string(topics[0]));
    enum offer_answer answer = OFFER_REFUSED;
    switch (code) {
    case RD_KAFKA_RESP_ERR_NO_ERROR:
        if (!topic->offer.is_validation) {
            topic_log_creation(topic);
            return topic_describe(topic);
        }
        answer = OFFER_ACCEPTED;
        break;
    case RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS:
        return topic_describe(topic);
    case RD_KAFKA_RESP_ERR_INVALID_REPLICATION_FACTOR:
        answer = OFFER_TOO_FEW_BROKERS;
        break;
    case RD_KAFKA_RESP_ERR_POLICY_VIOLATION:
    case RD_KAFKA_RESP_ERR_INVALID_CONFIG:
    case RD_KAFKA_RESP_ERR_INVALID_REQUEST:
        err.code = ERROR_INVALID;
        /* What is held against a plain topic is what cannot be given up. */
        if (topic->offer.is_validation && topic->refusal.message[0] == '\0') {
            topic->refusal = err;
        }
        break;
    default:
        return topic_fail_to_create(topic, &err);
    }
    if (topic_offer_next(&topic->offer, answer)) {
        return topic_make_offer(topic);
    }
    bool has_better_cause = topic->offer.is_validation && topic->refusal.message[0] != '\0';
    return topic_fail_to_create(topic, has_better_cause ? &topic->refusal : &err);
}

static bool topic_make_offer(struct topic_request *topic)
{
    struct client *client = &topic->request.kafka->producer;
    const struct topic_offer *offer = &topic->offer;
    struct error err = {.code = ERROR_INVALID};
    rd_kafka_NewTopic_t *wanted =
        rd_kafka_NewTopic_new(topic->name, topic->spec.partitions,
                              offer->replication_factor > 0 ? offer->replication_factor : -1,
                              err.message, sizeof err.message);
    if (wanted == NULL) {
        return topic_fail_to_create(topic, &err);
    }
    for (size_t i = 0; i < offer->config.count; i++) {
        rd_kafka_NewTopic_set_config(wanted, offer->config.items[i].name,
                                     offer->config.items[i].value);
    }
    rd_kafka_AdminOptions_t *options = request_options(&topic->request, REQUEST_TIMEOUT_MS);
    CHECK(rd_kafka_AdminOptions_set_validate_only(options, offer->is_validation, NULL, 0) == 0);
    topic->request.on_result = topic_on_offer_answered;
    rd_kafka_CreateTopics(client->rk, &wanted, 1, options, client->queue);
    rd_kafka_AdminOptions_destroy(options);
    rd_kafka_NewTopic_destroy(wanted);
    return true;
}

/* Lets the broker make the topic, if it makes them on first use. False until it has been asked. */
static bool topic_demand(struct topic_request *topic)
{
    struct error ignored;
    struct kafka *side = side_producer_get(topic->request.kafka, SIDE_AUTO_CREATE, &ignored);
    if (side) {
        kafka_topic_find(side, topic->name);
    }
    return side == NULL || side->cluster != CLUSTER_UNKNOWN || list_is_empty(&side->probes);
}

static bool topic_on_missing(struct topic_request *topic)
{
    bool may_create = topic->spec.mode == TOPIC_CREATE || topic->spec.mode == TOPIC_GROW;
    if (may_create && !topic->tried_to_create) {
        topic->tried_to_create = true;
        if (topic->request.kafka->cluster == CLUSTER_MOCK) {
            topic_demand(topic); /* It makes topics on first use, and only so. */
            return topic_describe(topic);
        }
        topic->wanted = topic_config_for(&topic->spec, topic->request.kafka->settings);
        topic_offer_init(&topic->offer, &topic->wanted);
        return topic_make_offer(topic);
    }
    struct error err;
    if (topic->tried_to_create || (topic->spec.mode == TOPIC_ON_DEMAND && !topic_demand(topic))) {
        error_set(&err, ERROR_UNAVAILABLE, "the topic %s does not exist yet", topic->name);
    } else {
        error_set(&err, ERROR_MISSING,
                  "the topic %s does not exist; create it, or correct the name", topic->name);
    }
    return topic_fail(topic, &err);
}

/* ---- Altering ---- */

static bool topic_on_altered(struct kafka_request *request, rd_kafka_event_t *result)
{
    struct topic_request *topic = topic_request_of(request);
    struct error err;
    rd_kafka_resp_err_t code = rd_kafka_event_error(result);
    if (request_succeeded(result, &err)) {
        size_t count = 0;
        const rd_kafka_ConfigResource_t **resources =
            rd_kafka_IncrementalAlterConfigs_result_resources(result, &count);
        code =
            count == 1 ? rd_kafka_ConfigResource_error(resources[0]) : RD_KAFKA_RESP_ERR__PARTIAL;
        if (code == RD_KAFKA_RESP_ERR_NO_ERROR) {
            return topic_describe(topic);
        }
        client_error(&err, code,
                     count == 1 ? rd_kafka_ConfigResource_error_string(resources[0]) : NULL);
    }
    if (err.code == ERROR_UNAVAILABLE && !topic_config_may_come(code)) {
        err.code = ERROR_INVALID; /* Such as a broker that has no such request. */
    }
    error_wrap(&err, "cannot alter the topic %s", topic->name);
    return topic_fail(topic, &err);
}

static void topic_alter(struct topic_request *topic)
{
    struct client *client = &topic->request.kafka->producer;
    rd_kafka_ConfigResource_t *resource =
        rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, topic->name);
    for (size_t i = 0; i < topic->spec.config.count; i++) {
        const struct property *setting = &topic->spec.config.items[i];
        CHECK(rd_kafka_ConfigResource_add_incremental_config(resource, setting->name,
                                                             RD_KAFKA_ALTER_CONFIG_OP_TYPE_SET,
                                                             setting->value) == NULL);
    }
    rd_kafka_AdminOptions_t *options = request_options(&topic->request, REQUEST_TIMEOUT_MS);
    topic->request.on_result = topic_on_altered;
    rd_kafka_IncrementalAlterConfigs(client->rk, &resource, 1, options, client->queue);
    rd_kafka_AdminOptions_destroy(options);
    rd_kafka_ConfigResource_destroy(resource);
}

/* If it is refused, the asker learns how many partitions there are. Another host may have been
 * first. */
static bool topic_on_grown(struct kafka_request *request, rd_kafka_event_t *result)
{
    struct topic_request *topic = topic_request_of(request);
    size_t count = 0;
    const rd_kafka_topic_result_t **answers =
        request_succeeded(result, &(struct error){0})
            ? rd_kafka_CreatePartitions_result_topics(result, &count)
            : NULL;
    if (count == 1) {
        const char *refusal = rd_kafka_topic_result_error_string(answers[0]);
        topic->has_grown =
            rd_kafka_topic_result_error(answers[0]) == RD_KAFKA_RESP_ERR_NO_ERROR ||
            (refusal && (strstr(refusal, "already has") || strstr(refusal, "currently has")));
    }
    return topic_describe(topic);
}

static bool topic_grow(struct topic_request *topic)
{
    struct client *client = &topic->request.kafka->producer;
    rd_kafka_NewPartitions_t *wanted =
        rd_kafka_NewPartitions_new(topic->name, (size_t)topic->spec.partitions, NULL, 0);
    CHECK(wanted);
    rd_kafka_AdminOptions_t *options = request_options(&topic->request, REQUEST_TIMEOUT_MS);
    topic->tried_to_grow = true;
    topic->request.on_result = topic_on_grown;
    rd_kafka_CreatePartitions(client->rk, &wanted, 1, options, client->queue);
    rd_kafka_AdminOptions_destroy(options);
    rd_kafka_NewPartitions_destroy(wanted);
    return true;
}

/* ---- Describing ---- */

/* In the spelling of Kafka's own tools, which is base64 for URLs. */
static struct topic_id topic_id_of(const struct kafka *kafka,
                                   const rd_kafka_TopicDescription_t *description)
{
    struct topic_id id = {0};
    const rd_kafka_Uuid_t *uuid = rd_kafka_TopicDescription_topic_id(description);
    bool is_known = uuid && (rd_kafka_Uuid_most_significant_bits(uuid) != 0 ||
                             rd_kafka_Uuid_least_significant_bits(uuid) != 0);
    if (is_known && kafka->cluster != CLUSTER_MOCK) {
        (void)snprintf(id.text, sizeof id.text, "%s", rd_kafka_Uuid_base64str(uuid));
    }
    for (char *at = id.text; (at = strpbrk(at, "+/"));) {
        *at = *at == '+' ? '-' : '_';
    }
    return id;
}

/* A broker that lists rights at all lists the one to describe the topic, which it has just done. */
static bool topic_denies(const rd_kafka_TopicDescription_t *found, rd_kafka_AclOperation_t wanted)
{
    size_t count = 0;
    const rd_kafka_AclOperation_t *rights =
        rd_kafka_TopicDescription_authorized_operations(found, &count);
    bool is_listed = false;
    for (size_t i = 0; i < count; i++) {
        if (rights[i] == wanted) {
            return false;
        }
        is_listed |= rights[i] == RD_KAFKA_ACL_OPERATION_DESCRIBE;
    }
    return is_listed;
}

static bool topic_on_described(struct topic_question *question, rd_kafka_event_t *result,
                               const void *found)
{
    struct topic_request *topic = topic_request_of(question->request);
    struct error err;
    if (request_succeeded(result, &err)) {
        size_t count = 0;
        rd_kafka_resp_err_t code = found
                                       ? rd_kafka_error_code(rd_kafka_TopicDescription_error(found))
                                       : RD_KAFKA_RESP_ERR__PARTIAL;
        if (code == RD_KAFKA_RESP_ERR_NO_ERROR) {
            const rd_kafka_TopicPartitionInfo_t **partitions =
                rd_kafka_TopicDescription_partitions(found, &count);
            topic->info.partitions = (int32_t)count;
            if (topic->spec.mode == TOPIC_GROW && topic->info.partitions < topic->spec.partitions &&
                !topic->tried_to_grow && topic->request.kafka->cluster == CLUSTER_REAL) {
                return topic_grow(topic);
            }
            if (topic->has_grown && topic->info.partitions < topic->spec.partitions) {
                error_set(&err, ERROR_UNAVAILABLE,
                          "the topic %s does not have its new partitions yet", topic->name);
                return topic_fail(topic, &err);
            }
            if (count > 0) {
                rd_kafka_TopicPartitionInfo_replicas(partitions[0], &count);
                topic->info.replication_factor = (int32_t)count;
            }
            topic->info.id = topic_id_of(topic->request.kafka, found);
            topic->info.denies_read = topic_denies(found, RD_KAFKA_ACL_OPERATION_READ);
            topic->info.denies_write = topic_denies(found, RD_KAFKA_ACL_OPERATION_WRITE);
            return topic_read_config(topic);
        }
        client_error(&err, code, NULL);
        if (err.code == ERROR_MISSING) {
            return topic_on_missing(topic);
        }
    }
    error_wrap(&err, "cannot look up the topic %s", topic->name);
    return topic_fail(topic, &err);
}

static void topic_ask(struct kafka_request *request)
{
    struct topic_request *topic = topic_request_of(request);
    if (topic->spec.mode == TOPIC_ALTER) {
        topic_alter(topic);
    } else {
        topic_describe(topic);
    }
}

static void topic_release(struct kafka_request *request)
{
    struct topic_request *topic = topic_request_of(request);
    topic_offer_free(&topic->offer);
    properties_free(&topic->wanted.config);
    properties_free(&topic->spec.config);
    properties_free(&topic->config);
    properties_free(&topic->overrides);
}

struct request *topic_request(struct transport *transport, const struct topic_spec *spec,
                              topic_callback *done, void *data)
{
    struct topic_request *topic = request_new(kafka_of(transport), sizeof *topic, NULL);
    CHECK((size_t)snprintf(topic->name, sizeof topic->name, "%s", spec->name) < sizeof topic->name);
    topic->request.release = topic_release;
    topic->question = (struct topic_question){.request = &topic->request, .topic = topic->name};
    topic_spec_copy(&topic->spec, spec, topic->name);
    topic->done = done;
    topic->data = data;
    request_ask_when_connected(&topic->request, topic_ask);
    return &topic->request.base;
}
