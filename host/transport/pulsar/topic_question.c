/* The steps run from the bottom of this file to the top: look, create, read the policies, set those
 * of a new topic, add the keeper, try the right to read, and judge delayed delivery. Each passes on
 * to the next when the question does not call for it. */
#include "transport/pulsar/topic_question.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/random.h"
#include "base/text.h"
#include "base/units.h"
#include "transport/pulsar/handle.h"
#include "transport/pulsar/policy.h"
#include "transport/pulsar/question.h"

enum {
    MINUTE_MS = 60 * 1000,
    MIB = 1024 * 1024,
    EVENTS_RETENTION_MS = 7 * 24 * 60 * MINUTE_MS, /* As Kafka's default. */
    DENIED_PAUSE_MS = 10 * MINUTE_MS,              /* Brokers log each denial. */
    BODY_BYTES = 128,
};

struct topic_inquiry {
    struct question base;
    struct pulsar_topic *topic;
    struct topic_spec spec;
    topic_callback *done;
    void *data;

    struct topic_info info;
    bool has_asked_to_create;
    bool is_new;
    struct error refusal; /* Why it could not be created, if the message is not empty. */
    struct handle maker;
    struct policy_reading reading;
    bool has_policy;
    bool is_kept;
    struct request *rights;
    struct delay_support delay;
    int32_t judged_count;
};

static struct topic_inquiry *question_of(struct rest_call *call)
{
    return CONTAINER_OF(call, struct topic_inquiry, base.call);
}

#define CALL(question, done, method, body, ...)                                           \
    rest_start(&(question)->base.call, (question)->base.pulsar, (done), (method), (body), \
               __VA_ARGS__)

static void question_fail(struct topic_inquiry *question, const struct error *err)
{
    question->done(question->data, NULL, err);
    question_free(&question->base.request);
}

static void question_answer(struct topic_inquiry *question)
{
    struct properties config = {0};
    if (question->is_new) {
        question->topic->is_half_made = false;
    }
    if (question->has_policy) {
        policy_describe(&question->reading.policy, question->is_kept, &config);
        question->info.config = question->info.overrides = &config;
    }
    if (question->spec.checks_delay) {
        question->info.delay = &question->delay;
        question->topic->holds_delayed = question->delay.obstacle == NULL;
    }
    question->done(question->data, &question->info, NULL);
    properties_free(&config);
    question_free(&question->base.request);
}

/* ---- Delayed delivery ---- */

/* The broker that owns a partition answers for it, and its clock is the one that counts. */
static void question_on_stats(struct rest_call *call, yyjson_val *stats, const struct error *err)
{
    struct topic_inquiry *question = question_of(call);
    if (err && err->code != ERROR_MISSING) {
        question_fail(question, err);
        return;
    }
    policy_judge_partition(stats, call->clock, &question->delay);
    if (++question->judged_count == question->info.partitions) {
        question_answer(question);
    } else {
        CALL(question, question_on_stats, "GET", NULL, "persistent/%s/stats",
             PARTITION_PATH(question->topic, question->judged_count));
    }
}

static void question_judge_delay(struct topic_inquiry *question)
{
    if (!question->spec.checks_delay) {
        question_answer(question);
        return;
    }
    policy_judge_delay(&question->reading.policy, &question->delay);
    if (!question->has_policy) {
        question->delay.obstacle = "this role may not read the topic's policies; it must be an "
                                   "admin of the tenant, and the broker must have topic policies";
    } else if (!topic_id_is_known(&question->info.id)) {
        question->delay.obstacle = "the topic has no identity; give it a property neap.id";
    }
    CALL(question, question_on_stats, "GET", NULL, "persistent/%s/stats",
         PARTITION_PATH(question->topic, 0));
}

/* ---- The right to read ---- */

static void question_on_rights(void *data, const struct end_offset *ends, size_t count,
                               const struct error *err)
{
    (void)ends, (void)count;
    struct topic_inquiry *question = data;
    question->rights = NULL;
    question->info.denies_read = err && err->code == ERROR_DENIED;
    question_judge_delay(question);
}

static void question_try_rights(struct topic_inquiry *question)
{
    if (question->spec.checks_rights) {
        question->rights =
            transport_all_end_offsets(&question->base.pulsar->transport, question->topic->name, 1,
                                      question_on_rights, question);
    } else {
        question_judge_delay(question);
    }
}

/* ---- The keeper ---- */

static void question_on_kept(struct rest_call *call, yyjson_val *body, const struct error *cause)
{
    (void)body;
    struct topic_inquiry *question = question_of(call);
    if (cause == NULL || call->status == HTTP_CONFLICT) {
        question->topic->kept_id = topic_keep_id(question->topic, &question->info.id);
        question->topic->kept_partitions = question->info.partitions;
        question_try_rights(question);
        return;
    }
    struct error err = *cause;
    error_wrap(&err, "%s keeps its records only with a subscription " KEEPER_SUBSCRIPTION "%s",
               question->topic->name,
               err.code == ERROR_DENIED ? ", which takes the right to consume to create" : "");
    question_fail(question, &err);
}

/* A role that may only produce can see that somebody else has made it. */
static void question_on_subscriptions(struct rest_call *call, yyjson_val *names,
                                      const struct error *err)
{
    yyjson_arr_iter iter = yyjson_arr_iter_with(names);
    for (yyjson_val *name; (name = yyjson_arr_iter_next(&iter));) {
        if (yyjson_equals_str(name, KEEPER_SUBSCRIPTION)) {
            question_on_kept(call, NULL, NULL);
            return;
        }
    }
    question_on_kept(call, NULL, err ? err : &(struct error){ERROR_DENIED, "this role lacks it"});
}

static void question_on_keeper(struct rest_call *call, yyjson_val *body, const struct error *err)
{
    struct topic_inquiry *question = question_of(call);
    if (err && err->code == ERROR_DENIED) {
        CALL(question, question_on_subscriptions, "GET", NULL, "persistent/%s/subscriptions",
             question->topic->path);
    } else {
        question_on_kept(call, body, err);
    }
}

static int64_t question_wanted(const struct topic_inquiry *question, const char *name,
                               int64_t fallback)
{
    int64_t number = 0;
    return text_to_integer(slice_of(properties_get(&question->spec.config, name)), &number)
               ? number
               : fallback;
}

static void question_keep(struct topic_inquiry *question)
{
    const struct pulsar_topic *topic = question->topic;
    enum topic_purpose purpose = question->spec.purpose;
    bool has_chosen_limit = purpose == TOPIC_FOR_FAILURES && question->has_policy &&
                            question->reading.policy.has_own_retention;
    question->is_kept = purpose != TOPIC_FOR_EVENTS && purpose != TOPIC_FOR_HISTORY &&
                        !has_chosen_limit && (question->is_new || !question->spec.skips_config);
    bool is_done = !question->is_new && topic->kept_id == topic->id &&
                   topic->kept_partitions == question->info.partitions;
    if (question->is_kept && !is_done) {
        CALL(question, question_on_keeper, "PUT", "{\"ledgerId\":-1,\"entryId\":-1}",
             "persistent/%s/subscription/" KEEPER_SUBSCRIPTION, topic->path);
    } else {
        question_try_rights(question);
    }
}

/* ---- The policies of a new topic ---- */

static void question_on_policy_set(struct rest_call *call, yyjson_val *body,
                                   const struct error *err)
{
    (void)body;
    struct topic_inquiry *question = question_of(call);
    if (err && err->code == ERROR_UNAVAILABLE) {
        question_fail(question, err);
        return;
    }
    if (err) {
        LOG(LOG_WARN, "a new topic keeps its namespace's retention and TTL",
            log_text("topic", question->topic->name), log_text("cause", err->message));
        question->has_policy = false;
    }
    question_keep(question);
}

static int64_t units_for(int64_t amount, int64_t unit)
{
    return amount < 0 ? -1 : (amount / unit) + (amount % unit != 0 || amount == 0);
}

/* Pulsar's default is to keep nothing that no subscription waits for, so a group that began later
 * than its topic would miss records. A namespace's own choice stands. */
static void question_set_policy(struct topic_inquiry *question)
{
    struct topic_policy *policy = &question->reading.policy;
    enum topic_purpose purpose = question->spec.purpose;
    int64_t retention_ms = 0;
    if (purpose == TOPIC_FOR_HISTORY) {
        retention_ms = question->base.pulsar->settings->history_retention_ms;
    } else if (purpose == TOPIC_FOR_EVENTS && policy->retention_ms == 0) {
        retention_ms = EVENTS_RETENTION_MS;
    }
    int64_t bytes = question_wanted(question, "retention.bytes", -1);
    bool is_wanted = retention_ms != 0 || bytes >= 0 ||
                     question_wanted(question, "retention.ms", -1) >= 0 ||
                     (purpose == TOPIC_FOR_EVENTS && question->spec.config.count > 0);
    if (is_wanted) {
        char body[BODY_BYTES];
        policy->retention_ms =
            question_wanted(question, "retention.ms", retention_ms ? retention_ms : -1);
        policy->retention_bytes = bytes;
        policy->has_own_retention = true;
        (void)snprintf(body, sizeof body,
                       "{\"retentionTimeInMinutes\":%" PRId64 ",\"retentionSizeInMB\":%" PRId64 "}",
                       units_for(policy->retention_ms, MINUTE_MS), units_for(bytes, MIB));
        CALL(question, question_on_policy_set, "POST", body, "persistent/%s/retention",
             question->topic->path);
    } else if (purpose != TOPIC_FOR_EVENTS && policy->ttl_ms > 0) {
        policy->ttl_ms = 0;
        CALL(question, question_on_policy_set, "POST", "", "persistent/%s/messageTTL?messageTTL=0",
             question->topic->path);
    } else {
        question_keep(question);
    }
}

static void question_on_policy(struct policy_reading *reading, const struct error *err)
{
    struct topic_inquiry *question = CONTAINER_OF(reading, struct topic_inquiry, reading);
    question->has_policy = err == NULL;
    if (err && err->code == ERROR_UNAVAILABLE) {
        question_fail(question, err);
        return;
    }
    if (err && err->code == ERROR_DENIED) {
        question->topic->denied_until_ms =
            loop_now_ms(question->base.pulsar->loop) + DENIED_PAUSE_MS;
    }
    if (question->is_new && question->has_policy) {
        question_set_policy(question);
    } else {
        question_keep(question);
    }
}

/* ---- Looking and creating ---- */

static void question_on_look(struct topic_waiter *waiter, const struct error *err);

static void question_look(void *data)
{
    struct topic_inquiry *question = data;
    topic_look(question->topic, &question->base.waiter, question_on_look);
}

static void question_fail_to_create(struct topic_inquiry *question, const struct error *cause)
{
    struct error err = question->refusal.message[0] ? question->refusal : *cause;
    question->topic->is_half_made = err.code == ERROR_UNAVAILABLE;
    if (question->spec.mode == TOPIC_ON_DEMAND && err.code == ERROR_MISSING) {
        error_set(
            &err, ERROR_MISSING,
            "the topic persistent://%s does not exist; create it, or declare it with neap.topic",
            question->topic->path);
    } else {
        error_wrap(&err, "cannot create persistent://%s", question->topic->path);
    }
    question_fail(question, &err);
}

static void maker_on_open(struct handle *maker)
{
    handle_close(maker);
    question_look(CONTAINER_OF(maker, struct topic_inquiry, maker));
}

static void maker_on_failure(struct handle *maker, const struct error *err)
{
    question_fail_to_create(CONTAINER_OF(maker, struct topic_inquiry, maker), err);
}

/* A namespace that makes topics on first use does so for a producer, whatever its role. */
static void question_on_demanded(struct rest_call *call, yyjson_val *body, const struct error *err)
{
    static const struct handle_ops ops = {
        .creates_topic = true, .on_open = maker_on_open, .on_failure = maker_on_failure};
    (void)body;
    struct topic_inquiry *question = question_of(call);
    if (err) {
        question_fail_to_create(question, err);
    } else {
        handle_init(&question->maker, question->topic, 0, &ops);
        handle_open(&question->maker);
    }
}

static void question_demand(struct topic_inquiry *question)
{
    CALL(question, question_on_demanded, "GET", NULL,
         "persistent/%s/partitions?checkAllowAutoCreation=true", question->topic->path);
}

static void question_on_created(struct rest_call *call, yyjson_val *body, const struct error *err)
{
    (void)body;
    struct topic_inquiry *question = question_of(call);
    if (err == NULL) {
        LOG(LOG_INFO, "topic created", log_text("topic", question->topic->name),
            log_integer("partitions", question->spec.partitions));
    }
    if (err == NULL || call->status == HTTP_CONFLICT) {
        question_look(question);
    } else if (err->code == ERROR_DENIED) {
        question->refusal = *err;
        question_demand(question);
    } else {
        question_fail_to_create(question, err);
    }
}

static void question_create(struct topic_inquiry *question)
{
    char body[BODY_BYTES];
    (void)snprintf(body, sizeof body,
                   "{\"partitions\":%" PRId32 ",\"properties\":{\"neap.id\":\"%016" PRIx64 "\"}}",
                   question->spec.partitions, (uint64_t)random_integer());
    CALL(question, question_on_created, "PUT", body, "persistent/%s/partitions",
         question->topic->path);
}

static void question_on_look(struct topic_waiter *waiter, const struct error *err)
{
    struct topic_inquiry *question = CONTAINER_OF(waiter, struct topic_inquiry, base.waiter);
    struct pulsar_topic *topic = question->topic;
    const struct topic_spec *spec = &question->spec;
    bool may_create = spec->mode == TOPIC_CREATE || spec->mode == TOPIC_ON_DEMAND;
    if (err && err->code == ERROR_MISSING && may_create && !question->has_asked_to_create) {
        question->has_asked_to_create = topic->is_half_made = true;
        topic->made_for = spec->purpose;
        (spec->mode == TOPIC_CREATE ? question_create : question_demand)(question);
        return;
    }
    if (err) {
        question_fail(question, err);
        return;
    }
    question->is_new = question->has_asked_to_create ||
                       (may_create && topic->is_half_made && topic->made_for == spec->purpose);
    /* Pulsar's retention goes by the broker's clock, so no timestamp is too old. */
    question->info = (struct topic_info){
        .id = *topic->id, .partitions = topic->partitions, .kept_ms = 2 * DURATION_MS_MAX};
    bool shows_config =
        !spec->skips_config && (spec->purpose != TOPIC_FOR_EVENTS || spec->config.count > 0);
    bool is_denied = loop_now_ms(topic->pulsar->loop) < topic->denied_until_ms;
    if (spec->checks_delay || ((question->is_new || shows_config) && !is_denied)) {
        policy_read(&question->reading, topic, spec->checks_delay, question_on_policy);
    } else {
        question_keep(question);
    }
}

static void question_release(struct question *base)
{
    struct topic_inquiry *question = CONTAINER_OF(base, struct topic_inquiry, base);
    if (question->maker.topic) {
        handle_close(&question->maker);
    }
    rest_cancel(&question->reading.call);
    transport_abandon(&base->pulsar->transport, question->rights);
    properties_free(&question->spec.config);
}

struct request *topic_question_ask(struct transport *transport, const struct topic_spec *spec,
                                   topic_callback *done, void *data)
{
    struct topic_inquiry *question = question_new(transport, sizeof *question, question_look);
    question->base.release = question_release;
    question->topic = topic_get(question->base.pulsar, spec->name);
    topic_spec_copy(&question->spec, spec, question->topic->name);
    question->done = done;
    question->data = data;
    return &question->base.request;
}

bool topic_question_check_config(const char *name, const char *value, struct error *err)
{
    int64_t number = 0;
    if (strcmp(name, "retention.ms") != 0 && strcmp(name, "retention.bytes") != 0) {
        return FAIL(err, ERROR_INVALID,
                    "%s means nothing on Pulsar, where only retention.ms and retention.bytes "
                    "apply; remove it",
                    name);
    }
    return (text_to_integer(slice_of(value), &number) && number >= -1) ||
           FAIL(err, ERROR_INVALID, "%s must be a whole number, or -1 for no limit", name);
}
