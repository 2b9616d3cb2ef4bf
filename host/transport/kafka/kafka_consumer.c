/* Opens and closes librdkafka's consumer, and answers its owner's calls. */
#include <inttypes.h>
#include <stdio.h>

#include "base/memory.h"
#include "runtime/memberships.h"
#include "transport/kafka/assignment.h"
#include "transport/kafka/commit.h"
#include "transport/kafka/commit_metadata.h"
#include "transport/kafka/fetch.h"
#include "transport/kafka/identity.h"
#include "transport/kafka/property.h"
#include "transport/kafka/record_batch.h"
#include "transport/kafka/watermark.h"

enum {
    KAFKA_CONSUMER_CLOSE_TICK_MS = 2,

    /* After this many ticks with no record and no partition paused, each fetch waits at least this
       long. */
    KAFKA_CONSUMER_IDLE_TICKS = 4,
    KAFKA_CONSUMER_IDLE_FETCH_WAIT_MS = 1000,
};

/* A fetch returns as soon as there is a record, so a long wait delays none, unless it is for more
 * bytes or on the mock. But a partition that is resumed or assigned is not in that fetch, and so
 * the wait is short while there is work. The library reads the property for each request. */
static void kafka_consumer_review_fetch_wait(struct kafka_consumer *consumer)
{
    const struct client *client = &consumer->client;
    if (kafka_partition_any_paused(consumer)) {
        consumer->quiet_ticks = 0;
    }
    bool is_idle = consumer->quiet_ticks++ >= KAFKA_CONSUMER_IDLE_TICKS;
    if (is_idle == consumer->is_idle) {
        return;
    }
    consumer->is_idle = is_idle;
    bool may_wait_long = is_idle && consumer->kafka->cluster == CLUSTER_REAL &&
                         client_integer_property(client, "fetch.min.bytes") == 1 &&
                         consumer->fetch_wait_ms < KAFKA_CONSUMER_IDLE_FETCH_WAIT_MS;
    int64_t wait_ms = may_wait_long ? KAFKA_CONSUMER_IDLE_FETCH_WAIT_MS : consumer->fetch_wait_ms;
    LOG(LOG_DEBUG, "fetch wait changed", log_text("group", consumer->spec.group),
        log_integer("wait_ms", wait_ms));
    char digits[24];
    (void)snprintf(digits, sizeof digits, "%" PRId64, wait_ms);
    client_conf_set((rd_kafka_conf_t *)rd_kafka_conf(client->rk), "fetch.wait.max.ms", digits);
}

static void kafka_consumer_on_error(rd_kafka_t *rk, int code, const char *reason, void *opaque)
{
    (void)rk;
    struct kafka_consumer *consumer = kafka_consumer_of_opaque(opaque);
    if (consumer->closed == NULL) {
        kafka_consumer_note_error(consumer, (rd_kafka_resp_err_t)code, reason);
    }
}

static void kafka_consumer_pause(struct consumer *base, struct partition *partition, bool paused)
{
    kafka_partition_set_paused(kafka_consumer_of(base), kafka_partition_of(partition), paused);
}

static void kafka_consumer_hold(struct consumer *base, bool held)
{
    struct kafka_consumer *consumer = kafka_consumer_of(base);
    if (consumer->is_held && !held && consumer->closed == NULL) {
        timer_soon(&consumer->client.serve);
    }
    consumer->is_held = held;
}

static void kafka_consumer_store(struct consumer *base, struct partition *partition,
                                 struct position offset)
{
    struct kafka_consumer *consumer = kafka_consumer_of(base);
    struct kafka_partition *assigned = kafka_partition_of(partition);
    CHECK(consumer->spec.start == START_COMMITTED && position_is_known(offset));
    assigned->stored = position_number(offset);
    commit_restate(consumer, assigned);
}

/* Where a broker leaves no room for such a list, handlers go on as if it did. */
static bool kafka_consumer_can_record(struct consumer *base, size_t open_count,
                                      struct position from, struct position end)
{
    const struct kafka_consumer *consumer = kafka_consumer_of(base);
    return !kafka_consumer_commits(consumer) ||
           consumer->metadata_bytes_max < COMMIT_METADATA_BYTES_MIN ||
           commit_metadata_fits(consumer->metadata_bytes_max, open_count,
                                position_number(end) - position_number(from));
}

static void kafka_consumer_on_commit(rd_kafka_t *rk, rd_kafka_resp_err_t code,
                                     rd_kafka_topic_partition_list_t *offsets, void *opaque)
{
    (void)rk;
    struct kafka_consumer *consumer = kafka_consumer_of_opaque(opaque);
    if (!commit_on_result(consumer, code, offsets) && consumer->closed == NULL) {
        assignment_on_evicted(consumer);
    }
}

static void kafka_consumer_release(struct consumer *base)
{
    assignment_release(kafka_consumer_of(base));
}

static void kafka_consumer_add(struct consumer *base, const struct partition_offset *positions,
                               size_t count)
{
    assignment_add(kafka_consumer_of(base), positions, count);
}

static void kafka_consumer_drop(struct consumer *base, struct partition *partition)
{
    assignment_drop(kafka_consumer_of(base), kafka_partition_of(partition));
}

static int64_t kafka_consumer_lag(struct consumer *base, struct partition *partition,
                                  struct position from)
{
    return watermark_lag(kafka_consumer_of(base), kafka_partition_of(partition), from);
}

/* ---- Opening and closing ---- */

static void kafka_consumer_free(void *data)
{
    struct kafka_consumer *consumer = data;
    for (size_t i = 0; i < consumer->spec.topic_count; i++) {
        free((void *)consumer->spec.topics[i]);
    }
    free((void *)consumer->spec.topics);
    free((void *)consumer->spec.group);
    free(consumer->identities);
    membership_release(consumer->membership);
    free(consumer);
}

static void kafka_consumer_on_client_closed(void *data)
{
    struct kafka_consumer *consumer = data;
    void (*closed)(void *data) = consumer->closed;
    void *closed_data = consumer->closed_data;
    kafka_consumer_free(consumer);
    closed(closed_data);
}

static void kafka_consumer_on_client_abandoned(void *data)
{
    struct kafka_consumer *consumer = data;
    consumer->closed(consumer->closed_data);
}

static void kafka_consumer_serve_close_queue(struct kafka_consumer *consumer)
{
    for (rd_kafka_event_t *event; (event = rd_kafka_queue_poll(consumer->close_queue, 0));) {
        if (rd_kafka_event_type(event) == RD_KAFKA_EVENT_REBALANCE && !consumer->has_let_go) {
            assignment_on_rebalance(consumer->client.rk, rd_kafka_event_error(event),
                                    rd_kafka_event_topic_partition_list(event), &consumer->client);
        } else if (rd_kafka_event_type(event) == RD_KAFKA_EVENT_OFFSET_COMMIT &&
                   rd_kafka_event_error(event) == RD_KAFKA_RESP_ERR_NO_ERROR) {
            commit_strike_confirmed(consumer->owed, rd_kafka_event_topic_partition_list(event));
        }
        rd_kafka_event_destroy(event);
    }
}

static void kafka_consumer_continue_closing(struct kafka_consumer *consumer)
{
    struct client *client = &consumer->client;
    int64_t now_ms = loop_now_ms(consumer->kafka->loop);
    if (consumer->close_by_ms == 0) {
        consumer->close_by_ms = now_ms + KAFKA_CONSUMER_CLOSE_PATIENCE_MS;
        consumer->owed = commit_list_owed(consumer);
        assignment_close(consumer);
        client_drop_queue(client);
        consumer->close_queue = rd_kafka_queue_new(client->rk);
        rd_kafka_error_destroy(rd_kafka_consumer_close_queue(client->rk, consumer->close_queue));
        if (consumer->owes_answer) {
            /* Once it is closing, the library takes this for the answer to any rebalance. */
            rd_kafka_assign(client->rk, NULL);
            consumer->has_let_go = true;
        }
    }
    bool has_left = rd_kafka_consumer_closed(client->rk);
    kafka_consumer_serve_close_queue(consumer);
    if ((!has_left && now_ms < consumer->close_by_ms) || commit_is_asking(consumer)) {
        timer_start(&consumer->tick, KAFKA_CONSUMER_CLOSE_TICK_MS);
        return;
    }
    if (consumer->owed->cnt > 0) {
        LOG(LOG_WARN, "the last commit was not confirmed; events may be delivered again",
            log_text("group", consumer->spec.group));
    }
    rd_kafka_topic_partition_list_destroy(consumer->owed);
    rd_kafka_queue_destroy(consumer->close_queue);
    membership_end(consumer->membership);
    if (has_left) {
        client_close(client, kafka_consumer_on_client_closed);
    } else {
        /* The library keeps a commit that it cannot send for a whole session timeout. */
        client_abandon(client, kafka_consumer_on_client_abandoned, kafka_consumer_free);
    }
}

static void kafka_consumer_on_tick(void *data)
{
    struct kafka_consumer *consumer = data;
    atomic_store(&consumer->client.hushed, consumer->kafka->unreachable);
    if (consumer->closed) {
        kafka_consumer_continue_closing(consumer);
        return;
    }
    password_apply(consumer->kafka, &consumer->client);
    consumer->is_held = false;
    timer_soon(&consumer->client.serve);
    timer_start_aligned(&consumer->tick, KAFKA_CONSUMER_TICK_MS);
    kafka_consumer_review_fetch_wait(consumer);
    commit_renew(consumer);
    assignment_on_tick(consumer);
}

/* Work ends the long fetches at once, and not at the next tick. */
static void kafka_consumer_on_wake(void *data)
{
    struct kafka_consumer *consumer = data;
    fetch_serve(consumer);
    if (consumer->is_idle && consumer->quiet_ticks == 0) {
        kafka_consumer_review_fetch_wait(consumer);
    }
}

static void kafka_consumer_close(struct consumer *base, void (*closed)(void *data), void *data)
{
    struct kafka_consumer *consumer = kafka_consumer_of(base);
    consumer->closed = closed;
    consumer->closed_data = data;
    transport_abandon(&consumer->kafka->transport, consumer->request);
    transport_abandon(&consumer->kafka->transport, consumer->ends_request);
    transport_abandon(&consumer->kafka->transport, consumer->lost_ends_request);
    timer_stop(&consumer->retry);
    identity_stop_watching(consumer);
    timer_soon(&consumer->tick); /* This may be inside one of the library's callbacks. */
}

static const struct consumer_ops kafka_consumer_ops = {
    .pause = kafka_consumer_pause,
    .hold = kafka_consumer_hold,
    .store = kafka_consumer_store,
    .can_record = kafka_consumer_can_record,
    .lag = kafka_consumer_lag,
    .release = kafka_consumer_release,
    .add = kafka_consumer_add,
    .drop = kafka_consumer_drop,
    .close = kafka_consumer_close,
};

/* Static members with one name would fence each other. */
static void kafka_consumer_conf_number_instance(rd_kafka_conf_t *conf,
                                                const struct settings *settings)
{
    char name[KAFKA_INSTANCE_ID_BYTES_MAX + 2] = "";
    size_t size = sizeof name - 1;
    if (settings->worker_index > 0 &&
        rd_kafka_conf_get(conf, "group.instance.id", name, &size) == RD_KAFKA_CONF_OK && *name) {
        char *numbered = memory_printf("%s.%d", name, (int)settings->worker_index);
        client_conf_set(conf, "group.instance.id", numbered);
        free(numbered);
    }
}

static rd_kafka_conf_t *kafka_consumer_conf_new(const struct settings *settings,
                                                const struct consumer_spec *spec, struct error *err)
{
    rd_kafka_conf_t *conf = client_conf_new(RD_KAFKA_CONSUMER, settings->brokers,
                                            &settings->properties, spec->properties, err);
    if (conf == NULL) {
        return NULL;
    }
    client_conf_set(conf, "group.id", spec->group ? spec->group : GROUP_IN_NAME_ONLY);
    /* We store what is settled. The library commits it, for it alone knows when that can work. */
    client_conf_set(conf, "enable.auto.offset.store", "false");
    client_conf_set(conf, "enable.auto.commit",
                    spec->group && spec->start == START_COMMITTED && !spec->is_dynamic ? "true"
                                                                                       : "false");
    if (spec->is_dynamic || (spec->group && spec->start != START_COMMITTED)) {
        /* These read neap's own logs, or for a transaction. Offsets are then stable ones too. */
        client_conf_set(conf, "isolation.level", "read_committed");
    }
    client_conf_set(conf, "auto.offset.reset", "earliest");
    client_conf_set(conf, "enable.partition.eof", "true");
    client_conf_set(conf, "allow.auto.create.topics", "false");
    kafka_consumer_conf_number_instance(conf, settings);
    rd_kafka_conf_set_batch_cb(conf, record_batch_is_valid);
    rd_kafka_conf_set_rebalance_cb(conf, assignment_on_rebalance);
    rd_kafka_conf_set_offset_commit_cb(conf, kafka_consumer_on_commit);
    rd_kafka_conf_set_error_cb(conf, kafka_consumer_on_error);
    return conf;
}

/* Has the consumer take the place of the member that this worker's dead predecessor had, if any. In
 * the classic protocol a static member does so by itself, and with no rebalance. */
static rd_kafka_member_t *kafka_consumer_conf_inherit(rd_kafka_conf_t *conf, const char *brokers,
                                                      const char *group)
{
    _Static_assert(sizeof(rd_kafka_member_t) == MEMBERSHIP_BYTES, "its last byte must end the id");
    char protocol[16] = "";
    char instance[KAFKA_INSTANCE_ID_BYTES_MAX + 16] = "";
    (void)rd_kafka_conf_get(conf, "group.protocol", protocol, &(size_t){sizeof protocol});
    (void)rd_kafka_conf_get(conf, "group.instance.id", instance, &(size_t){sizeof instance - 1});
    if (*instance && strcmp(protocol, "classic") == 0) {
        return NULL;
    }
    char *name = memory_printf("%s\n%s\n%s\n%s", brokers, protocol, instance, group);
    rd_kafka_member_t *membership = membership_take(name);
    free(name);
    rd_kafka_conf_set_member(conf, membership);
    return membership;
}

static void kafka_consumer_subscribe(struct kafka_consumer *consumer)
{
    rd_kafka_topic_partition_list_t *topics = rd_kafka_topic_partition_list_new(0);
    for (size_t i = 0; i < consumer->spec.topic_count; i++) {
        rd_kafka_topic_partition_list_add(topics, consumer->spec.topics[i], RD_KAFKA_PARTITION_UA);
    }
    /* It refuses only empty, repeated and malformed names. */
    CHECK(rd_kafka_subscribe(consumer->client.rk, topics) == RD_KAFKA_RESP_ERR_NO_ERROR);
    rd_kafka_topic_partition_list_destroy(topics);
}

struct consumer *kafka_consume(struct transport *transport, const struct consumer_spec *spec,
                               struct error *err)
{
    struct kafka *kafka = kafka_of(transport);
    rd_kafka_conf_t *conf = kafka_consumer_conf_new(kafka->settings, spec, err);
    if (conf == NULL) {
        return NULL;
    }
    password_configure(kafka, conf);
    struct kafka_consumer *consumer = memory_zeroed(1, sizeof *consumer);
    if (spec->group && spec->position_count == 0 && !spec->is_dynamic) {
        consumer->membership =
            kafka_consumer_conf_inherit(conf, kafka->settings->brokers, spec->group);
    }
    if (!client_open(&consumer->client, kafka->loop, RD_KAFKA_CONSUMER, conf,
                     kafka_consumer_on_wake, consumer, err)) {
        kafka_consumer_free(consumer);
        return NULL;
    }
    const char **topics = memory_zeroed(spec->topic_count, sizeof(const char *));
    for (size_t i = 0; i < spec->topic_count; i++) {
        topics[i] = memory_strdup(spec->topics[i]);
    }
    consumer->base.ops = &kafka_consumer_ops;
    consumer->kafka = kafka;
    consumer->spec = *spec;
    consumer->spec.group = spec->group ? memory_strdup(spec->group) : NULL;
    consumer->spec.topics = topics;
    consumer->spec.positions = NULL;
    consumer->spec.properties = NULL;
    consumer->spec.replaced = NULL;
    consumer->fetch_wait_ms = client_integer_property(&consumer->client, "fetch.wait.max.ms");
    timer_init(&consumer->tick, kafka->loop, kafka_consumer_on_tick, consumer);
    timer_start(&consumer->tick, KAFKA_CONSUMER_TICK_MS);
    commit_init(consumer);
    assignment_init(consumer);
    identity_init(consumer, spec->replaced, assignment_ask_restart);
    if (kafka_consumer_joins_group(consumer)) {
        kafka_consumer_subscribe(consumer);
    } else if (!spec->is_dynamic) {
        assignment_take_all(consumer, spec->positions, spec->position_count);
    }
    return &consumer->base;
}
