/* The policies that apply to a topic, and whether they suit its purpose. */
#pragma once

#include "transport/pulsar/topic.h"

struct topic_policy {
    int64_t retention_ms; /* Of acknowledged records. These two are -1 for no limit. */
    int64_t retention_bytes;
    bool has_own_retention; /* It is set on the topic, and is not 0. */
    int64_t ttl_ms;         /* Of unacknowledged ones. These two are 0 for none. */
    int64_t subscription_expiry_ms;
    bool inherits_expiry; /* From the brokers' settings. */
    bool evicts_backlog;
    bool is_replicated;

    /* These are read only on request. */
    bool delays;
    int64_t tick_ms;
    int64_t delay_ms_max; /* 0 for no limit. */
    bool admits_only_shared;
};

/* A reading, which rest_cancel() on its `call` abandons. */
struct policy_reading {
    struct topic_policy policy;
    struct rest_call call;

    const struct pulsar_topic *topic;
    size_t step;
    size_t step_count;
    void (*done)(struct policy_reading *reading, const struct error *err);
};

void policy_read(struct policy_reading *reading, const struct pulsar_topic *topic, bool with_delay,
                 void (*done)(struct policy_reading *reading, const struct error *err));

/* Shows a policy as a topic's `config`: the retention under Kafka's names, and the rest under
 * Pulsar's. A topic that `is_kept` by a subscription has no limit to its retention. */
void policy_describe(const struct topic_policy *policy, bool is_kept, struct properties *config);

/* As in struct transport_ops. */
enum topic_verdict policy_judge(struct transport *transport, enum topic_purpose purpose,
                                const char *topic, const struct properties *config,
                                struct error *finding);

/* Fills in what the policy decides. The rest depends on each partition. */
void policy_judge_delay(const struct topic_policy *policy, struct delay_support *support);

/* Adds what one partition's statistics and its broker's clock show. `clock` may be NULL. */
void policy_judge_partition(yyjson_val *stats, const struct server_clock *clock,
                            struct delay_support *support);
