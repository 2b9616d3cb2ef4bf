/* Reads policies one call at a time, each as it applies after those of the namespace and broker. */
#include "transport/pulsar/policy.h"

#include <inttypes.h>

#include "base/text.h"
#include "base/units.h"

enum { MINUTE_MS = 60 * 1000, MIB = 1024 * 1024 };

/* ---- Reading ---- */

/* A negative one is -1. */
static int64_t json_scaled(yyjson_val *value, int64_t unit)
{
    double scaled = yyjson_get_num(value) * (double)unit;
    return scaled < 0 ? -1 : scaled < (double)(INT64_MAX / 4) ? (int64_t)scaled : INT64_MAX / 4;
}

static bool type_is_shared(yyjson_val *type)
{
    return yyjson_equals_str(type, "Shared") || yyjson_equals_str(type, "Key_Shared");
}

/* An empty list leaves the choice to the next level. */
static void policy_take_types(struct topic_policy *policy, yyjson_val *types)
{
    for (size_t i = 0; i < yyjson_arr_size(types); i++) {
        policy->admits_only_shared =
            (i == 0 || policy->admits_only_shared) && type_is_shared(yyjson_arr_get(types, i));
    }
}

static void policy_take_namespace(struct topic_policy *policy, yyjson_val *body)
{
    yyjson_val *expiry = yyjson_obj_get(body, "subscription_expiration_time_minutes");
    policy->subscription_expiry_ms = json_scaled(expiry, MINUTE_MS);
    policy->inherits_expiry = !yyjson_is_num(expiry);
    policy_take_types(policy, yyjson_obj_get(body, "subscription_types_enabled"));
}

static void policy_take_retention(struct topic_policy *policy, yyjson_val *body)
{
    policy->retention_ms = json_scaled(yyjson_obj_get(body, "retentionTimeInMinutes"), MINUTE_MS);
    policy->retention_bytes = json_scaled(yyjson_obj_get(body, "retentionSizeInMB"), MIB);
}

static void policy_take_own_retention(struct topic_policy *policy, yyjson_val *body)
{
    policy->has_own_retention = yyjson_get_num(yyjson_obj_get(body, "retentionTimeInMinutes")) != 0;
}

static void policy_take_ttl(struct topic_policy *policy, yyjson_val *body)
{
    policy->ttl_ms = json_scaled(body, 1000);
}

static void policy_take_quotas(struct topic_policy *policy, yyjson_val *body)
{
    static const char *const kinds[][2] = {{"destination_storage", "limitSize"},
                                           {"message_age", "limitTime"}};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        yyjson_val *quota = yyjson_obj_get(body, kinds[i][0]);
        policy->evicts_backlog |=
            yyjson_equals_str(yyjson_obj_get(quota, "policy"), "consumer_backlog_eviction") &&
            yyjson_get_num(yyjson_obj_get(quota, kinds[i][1])) >= 0;
    }
}

static void policy_take_clusters(struct topic_policy *policy, yyjson_val *body)
{
    policy->is_replicated = yyjson_arr_size(body) > 1;
}

static void policy_take_delay(struct topic_policy *policy, yyjson_val *body)
{
    policy->delays = yyjson_get_bool(yyjson_obj_get(body, "active"));
    policy->tick_ms = json_scaled(yyjson_obj_get(body, "tickTime"), 1);
    policy->delay_ms_max = json_scaled(yyjson_obj_get(body, "maxDeliveryDelayInMillis"), 1);
}

enum { DELAY_STEP_COUNT = 2 };

static const struct {
    const char *name; /* NULL for the whole namespace's. */
    void (*take)(struct topic_policy *policy, yyjson_val *body);
} steps[] = {
    {NULL, policy_take_namespace},
    {"retention?applied=true", policy_take_retention},
    {"retention", policy_take_own_retention},
    {"messageTTL?applied=true", policy_take_ttl},
    {"backlogQuotaMap?applied=true", policy_take_quotas},
    {"replication?applied=true", policy_take_clusters},
    {"delayedDelivery?applied=true", policy_take_delay},
    {"subscriptionTypesEnabled", policy_take_types},
};

/* Only a superuser may see the brokers' settings, and this one takes a restart to change. */
static void reading_on_settings(struct rest_call *call, yyjson_val *body, const struct error *err)
{
    struct policy_reading *reading = CONTAINER_OF(call, struct policy_reading, call);
    struct pulsar *pulsar = reading->topic->pulsar;
    int64_t minutes = 0;
    if (text_to_integer(
            slice_of(yyjson_get_str(yyjson_obj_get(body, "subscriptionExpirationTimeMinutes"))),
            &minutes) &&
        minutes > 0 && minutes <= INT32_MAX) {
        pulsar->default_expiry_ms = minutes * MINUTE_MS;
    }
    bool is_answered = err == NULL || err->code != ERROR_UNAVAILABLE;
    pulsar->has_asked_expiry |= is_answered;
    reading->policy.subscription_expiry_ms = pulsar->default_expiry_ms;
    reading->done(reading, is_answered ? NULL : err);
}

static void reading_on_answer(struct rest_call *call, yyjson_val *body, const struct error *err)
{
    struct policy_reading *reading = CONTAINER_OF(call, struct policy_reading, call);
    const struct pulsar_topic *topic = reading->topic;
    if (err == NULL) {
        steps[reading->step++].take(&reading->policy, body);
    }
    if (err == NULL && reading->step < reading->step_count) {
        rest_start(call, topic->pulsar, reading_on_answer, "GET", NULL, "persistent/%s/%s",
                   topic->path, steps[reading->step].name);
    } else if (err || !reading->policy.inherits_expiry) {
        reading->done(reading, err);
    } else if (topic->pulsar->has_asked_expiry) {
        reading_on_settings(call, NULL, NULL);
    } else {
        rest_start(call, topic->pulsar, reading_on_settings, "GET", NULL,
                   "brokers/configuration/runtime");
    }
}

void policy_read(struct policy_reading *reading, const struct pulsar_topic *topic, bool with_delay,
                 void (*done)(struct policy_reading *reading, const struct error *err))
{
    *reading = (struct policy_reading){
        .topic = topic,
        .step_count = COUNT_OF(steps) - (with_delay ? 0 : DELAY_STEP_COUNT),
        .done = done,
    };
    rest_start(&reading->call, topic->pulsar, reading_on_answer, "GET", NULL, "namespaces/%.*s",
               (int)(strrchr(topic->path, '/') - topic->path), topic->path);
}

/* ---- Judging a topic for its purpose ---- */

static void config_set_number(struct properties *config, const char *name, int64_t number)
{
    char *digits = memory_printf("%" PRId64, number);
    properties_set(config, name, digits);
    free(digits);
}

void policy_describe(const struct topic_policy *policy, bool is_kept, struct properties *config)
{
    config_set_number(config, "retention.ms", is_kept ? -1 : policy->retention_ms);
    config_set_number(config, "retention.bytes", is_kept ? -1 : policy->retention_bytes);
    config_set_number(config, "messageTTL", policy->ttl_ms > 0 ? policy->ttl_ms / 1000 : 0);
    config_set_number(config, "subscriptionExpiry", policy->subscription_expiry_ms > 0);
    config_set_number(config, "backlogEviction", policy->evicts_backlog);
    config_set_number(config, "replicated", policy->is_replicated);
}

static bool config_is_set(const struct properties *config, const char *name)
{
    const char *value = properties_get(config, name);
    return value && strcmp(value, "0") != 0 && strcmp(value, "-1") != 0;
}

enum topic_verdict policy_judge(struct transport *transport, enum topic_purpose purpose,
                                const char *topic, const struct properties *config,
                                struct error *finding)
{
    const char *path = topic_get(pulsar_of(transport), topic)->path;
    if (purpose == TOPIC_FOR_HISTORY &&
        slice_equal(slice_of(properties_get(config, "retention.ms")), SLICE("0"))) {
        error_set(finding, ERROR_INVALID,
                  "%s has no retention, so Pulsar soon deletes the history; run: pulsar-admin "
                  "topicPolicies set-retention --time 7d --size -1 %s",
                  topic, path);
        return TOPIC_WEAK;
    }
    if (purpose != TOPIC_FOR_SCHEDULES && purpose != TOPIC_FOR_FAILURES) {
        return TOPIC_SOUND;
    }
    static const struct {
        const char *name;
        const char *harm;
        const char *remedy;
        bool is_of_namespace;
    } harms[] = {
        {"retention.ms", "a retention", "topicPolicies remove-retention", false},
        {"messageTTL", "a message TTL", "topicPolicies set-message-ttl --ttl 0", false},
        {"backlogEviction", "a backlog quota that evicts",
         "topicPolicies set-backlog-quota --limit -1 --policy producer_request_hold", false},
        {"subscriptionExpiry", "subscriptions that expire",
         "namespaces set-subscription-expiration-time --time 0", true},
        {"replicated", "geo-replication, where each cluster has other positions",
         "topics set-replication-clusters --clusters THIS_CLUSTER", false},
    };
    struct buffer found = {0};
    struct buffer remedies = {0};
    for (size_t i = 0; i < COUNT_OF(harms) - (purpose == TOPIC_FOR_FAILURES); i++) {
        if (config_is_set(config, harms[i].name)) {
            size_t size =
                harms[i].is_of_namespace ? (size_t)(strrchr(path, '/') - path) : strlen(path);
            buffer_printf(&remedies, "%spulsar-admin %s %.*s", found.size > 0 ? " && " : "",
                          harms[i].remedy, (int)size, path);
            buffer_printf(&found, "%s%s", found.size > 0 ? ", and " : "", harms[i].harm);
        }
    }
    bool is_sound = found.size == 0;
    error_set(finding, ERROR_INVALID, "%s could lose what waits in it, for it has %s; run: %s",
              topic, buffer_string(&found), buffer_string(&remedies));
    buffer_free(&found);
    buffer_free(&remedies);
    return is_sound ? TOPIC_SOUND : TOPIC_LOSSY;
}

/* ---- Judging delayed delivery ---- */

static void support_limit(struct delay_support *support, int64_t limit_ms)
{
    if (limit_ms > 0 && limit_ms < support->hold_ms_max) {
        support->hold_ms_max = limit_ms;
    }
}

void policy_judge_delay(const struct topic_policy *policy, struct delay_support *support)
{
    *support = (struct delay_support){.tick_ms = policy->tick_ms, .hold_ms_max = DURATION_MS_MAX};
    support_limit(support, policy->delay_ms_max);
    /* The other half is for its consumers to take it in. */
    support_limit(support, policy->ttl_ms / 2);
    support_limit(support, policy->subscription_expiry_ms / 2);
    if (!policy->delays) {
        support->obstacle = "delayed delivery is turned off for the topic";
    } else if (!policy->admits_only_shared) {
        support->obstacle = "the topic admits Exclusive or Failover subscriptions, which get "
                            "delayed messages at once; enable only Shared and Key_Shared";
    } else if (policy->evicts_backlog) {
        support->obstacle = "the topic's backlog quota evicts messages that are waiting";
    } else if (policy->is_replicated) {
        support->obstacle =
            "the topic is replicated to a cluster whose policies and clock are unknown";
    }
}

static const char *subscriptions_obstacle(yyjson_val *subscriptions)
{
    bool has_durable = false;
    yyjson_obj_iter iter = yyjson_obj_iter_with(subscriptions);
    for (yyjson_val *name; (name = yyjson_obj_iter_next(&iter));) {
        yyjson_val *subscription = yyjson_obj_iter_get_val(name);
        if (slice_starts_with(slice_of(yyjson_get_str(name)), SLICE("__"))) {
            continue; /* It is the broker's own. */
        }
        if (yyjson_arr_size(yyjson_obj_get(subscription, "consumers")) > 0 &&
            !type_is_shared(yyjson_obj_get(subscription, "type"))) {
            return "a consumer that is neither Shared nor Key_Shared is connected to the topic";
        }
        has_durable |= yyjson_get_bool(yyjson_obj_get(subscription, "isDurable"));
    }
    return has_durable ? NULL : "the topic has no durable subscription to hold messages for";
}

void policy_judge_partition(yyjson_val *stats, const struct server_clock *clock,
                            struct delay_support *support)
{
    const char *obstacle = clock ? subscriptions_obstacle(yyjson_obj_get(stats, "subscriptions"))
                                 : "the admin API's answers have no Date, so its clock is unknown";
    support->obstacle = support->obstacle ? support->obstacle : obstacle;
    if (clock) {
        if (!support->has_clock || clock->ahead_ms_min < support->ahead_ms_min) {
            support->ahead_ms_min = clock->ahead_ms_min;
        }
        if (!support->has_clock || clock->ahead_ms_max > support->ahead_ms_max) {
            support->ahead_ms_max = clock->ahead_ms_max;
        }
        support->has_clock = true;
    }
}
