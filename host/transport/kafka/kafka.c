/* Opens and closes the Kafka transport, and watches whether the cluster can be reached. */
#include "transport/kafka/kafka.h"

#include "base/log.h"
#include "base/memory.h"
#include "transport/kafka/diagnosis.h"
#include "transport/kafka/kafka_topic.h"

enum {
    PROBE_TIMEOUT_MS = 1500,
    PROBE_INTERVAL_MS = 500,
    REFUSAL_MEMORY_MS = 45000, /* The library repeats an error that lasts every 30 s. */
};

static void kafka_report_outage(struct kafka *kafka)
{
    const struct outage *outage = &kafka->outage;
    if (outage_is_news(outage, &kafka->reported)) {
        kafka->reported = *outage;
        kafka->transport.on_outage(kafka->transport.outage_data, outage);
    }
}

static void kafka_reset_outage(struct kafka *kafka)
{
    diagnose_connection(&kafka->outage, kafka->producer.rk, kafka->settings->brokers, NULL, 0);
}

/* An answer on a connection that outlived a refusal says nothing about new connections. */
static void kafka_note_answer(struct kafka *kafka)
{
    kafka_reset_outage(kafka);
    if (kafka->reported.problem[0] == '\0') {
        return;
    }
    if (!kafka->unreachable && loop_now_ms(kafka->loop) - kafka->refused_ms < REFUSAL_MEMORY_MS) {
        timer_start(&kafka->probe_again, PROBE_INTERVAL_MS);
        return;
    }
    kafka->reported = (struct outage){0};
    kafka->transport.on_outage(kafka->transport.outage_data, NULL);
}

static bool kafka_on_probed(struct request *request, rd_kafka_event_t *result)
{
    struct kafka *kafka = request->kafka;
    bool unreachable = rd_kafka_event_error(result) != RD_KAFKA_RESP_ERR_NO_ERROR;
    kafka->probe = NULL;
    if (unreachable) {
        timer_start(&kafka->probe_again, PROBE_INTERVAL_MS);
        kafka_report_outage(kafka);
    } else {
        kafka_note_answer(kafka);
    }
    kafka->unreachable = unreachable;
    atomic_store(&kafka->producer.hushed, unreachable);
    return false;
}

static void kafka_ask_probe(struct request *request)
{
    rd_kafka_AdminOptions_t *options = request_metadata_options(request, PROBE_TIMEOUT_MS);
    rd_kafka_DescribeCluster(request->kafka->producer.rk, options, request->kafka->producer.queue);
    rd_kafka_AdminOptions_destroy(options);
}

static void kafka_probe(void *data)
{
    struct kafka *kafka = data;
    if (kafka->probe || timer_is_running(&kafka->probe_again)) {
        return;
    }
    kafka->probe = request_new(kafka, sizeof *kafka->probe, kafka_on_probed);
    request_ask_when_connected(kafka->probe, kafka_ask_probe);
}

/* The producer asks for its id as soon as it connects, and is broken for good if its user may
 * write nowhere. It can still ask questions, so that matters only once something is written. */
static bool kafka_may_only_read(rd_kafka_t *rk)
{
    char cause[ERROR_MESSAGE_BYTES];
    return rd_kafka_type(rk) == RD_KAFKA_PRODUCER &&
           rd_kafka_fatal_error(rk, cause, sizeof cause) ==
               RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED;
}

static void kafka_fail(struct kafka *kafka, rd_kafka_t *rk)
{
    struct error err = {.code = ERROR_FAILED};
    if (kafka_may_only_read(rk)) {
        error_set(&err, ERROR_DENIED,
                  "the cluster's ACLs deny every write; grant this user Write on the topics that "
                  "it writes to");
    } else {
        rd_kafka_fatal_error(rk, err.message, sizeof err.message);
        error_wrap(&err, "the Kafka client has failed");
    }
    kafka->transport.on_failure(kafka->transport.data, &err);
}

static void kafka_on_fail_timer(void *data)
{
    struct kafka *kafka = data;
    kafka_fail(kafka, kafka->producer.rk);
}

static void kafka_note_fault(struct kafka *kafka, rd_kafka_t *rk, const char *reason)
{
    struct client *client = rd_kafka_opaque(rk);
    const char *brokers = kafka->settings->brokers;
    struct outage outage;
    diagnose_connection(&outage, rk, brokers, reason, atomic_load(&client->certificate_fault));
    kafka->has_fault = true;
    if (outage.kind == OUTAGE_MISMATCH && kafka->cluster != CLUSTER_UNKNOWN) {
        return; /* The protocol has worked before. A broker that dies hangs up too. */
    }
    if (outage.kind >= kafka->outage.kind) {
        kafka->outage = outage;
    }
    if (outage.kind == OUTAGE_REFUSAL) {
        kafka->refused_ms = loop_now_ms(kafka->loop);
        kafka_report_outage(kafka);
    }
}

void kafka_note_error(struct kafka *kafka, rd_kafka_t *rk, rd_kafka_resp_err_t code,
                      const char *reason)
{
    if (code == RD_KAFKA_RESP_ERR__FATAL) {
        if (!kafka_may_only_read(rk)) {
            kafka_fail(kafka, rk);
        }
        return;
    }
    LOG(LOG_DEBUG, reason, log_text("kafka", rd_kafka_err2name(code)));
    if (code == RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN) { /* It says that, but not why. */
        struct client *client = rd_kafka_opaque(rk);
        reason = kafka->cluster == CLUSTER_UNKNOWN ? atomic_exchange(&client->hang_up, NULL) : NULL;
    }
    if (reason) {
        kafka_note_fault(kafka, rk, reason);
    }
    kafka_probe(kafka);
}

/* Returns false when the producer's queue is empty. */
static bool kafka_serve_one(struct kafka *kafka)
{
    rd_kafka_event_t *event = rd_kafka_queue_poll(kafka->producer.queue, 0);
    if (event == NULL) {
        return false;
    }
    switch (rd_kafka_event_type(event)) {
    case RD_KAFKA_EVENT_DR:
        producer_on_reports(event);
        break;
    case RD_KAFKA_EVENT_ERROR:
        if (kafka->closed == NULL) {
            kafka_note_error(kafka, kafka->producer.rk,
                             rd_kafka_event_error_is_fatal(event) ? RD_KAFKA_RESP_ERR__FATAL
                                                                  : rd_kafka_event_error(event),
                             rd_kafka_event_error_string(event));
        }
        break;
    default:
        request_on_result(event);
        break;
    }
    rd_kafka_event_destroy(event);
    return true;
}

static void kafka_on_client_closed(void *data)
{
    struct kafka *kafka = data;
    void (*closed)(void *data) = kafka->closed;
    void *closed_data = kafka->closed_data;
    request_free_all(kafka);
    properties_free(&kafka->conceded);
    free(kafka);
    closed(closed_data);
}

static void kafka_on_admin_client_closed(void *data)
{
    struct kafka *kafka = data;
    kafka->admin_client.rk = NULL;
    timer_soon(&kafka->producer.serve);
}

static void kafka_serve(void *data)
{
    struct kafka *kafka = data;
    if (kafka->closed && !side_producers_close(kafka)) {
        return;
    }
    if (kafka->closed && kafka->admin_client.rk) {
        if (kafka->admin_client.closed == NULL) {
            client_close(&kafka->admin_client, kafka_on_admin_client_closed);
        }
        return;
    }
    if (kafka->closed) {
        /* Each purged write gets its report, on which its owner frees it. */
        rd_kafka_purge(kafka->producer.rk, RD_KAFKA_PURGE_F_QUEUE | RD_KAFKA_PURGE_F_INFLIGHT);
        while (kafka_serve_one(kafka)) {
        }
        kafka_topic_free_all(kafka);
        client_close(&kafka->producer, kafka_on_client_closed);
        return;
    }
    while (kafka_serve_one(kafka)) {
        if (loop_turn_is_over(kafka->loop)) {
            timer_soon(&kafka->producer.serve);
            break;
        }
    }
}

static const char *kafka_outage(const struct transport *transport)
{
    const struct kafka *kafka = kafka_of(transport);
    bool has_only_failed = kafka->has_fault && kafka->cluster == CLUSTER_UNKNOWN && kafka->probe;
    return kafka->unreachable || has_only_failed ? kafka->outage.problem : NULL;
}

static void kafka_close(struct transport *transport, void (*closed)(void *data), void *data)
{
    struct kafka *kafka = kafka_of(transport);
    kafka->closed = closed;
    kafka->closed_data = data;
    transport_abandon(transport, kafka->probe);
    timer_stop(&kafka->probe_again);
    timer_stop(&kafka->fail);
    metadata_free(transport);
    topic_batchers_close(kafka);
    password_close(kafka);
    timer_soon(&kafka->producer.serve);
}

static const struct transport_ops kafka_ops = {
    .write = producer_write,
    .place = partitioner_place_key,
    .find_topic = topic_request,
    .end_offsets = offset_request_topic_ends,
    .trim = trim_request,
    .abandon = request_abandon,
    .consume = kafka_consume,
    .outage = kafka_outage,
    .close = kafka_close,
    .connect = kafka_open,
    .admin = &kafka_admin_ops,
};

struct transport *kafka_open(struct loop *loop, const struct settings *settings, struct error *err)
{
    return kafka_open_with(loop, settings, &(struct properties){0}, err);
}

struct transport *kafka_open_with(struct loop *loop, const struct settings *settings,
                                  const struct properties *own, struct error *err)
{
    rd_kafka_conf_t *conf =
        client_conf_new(RD_KAFKA_PRODUCER, settings->brokers, &settings->kafka, own, err);
    if (conf == NULL) {
        return NULL;
    }
    partitioner_configure(conf);
    rd_kafka_conf_set_events(conf, RD_KAFKA_EVENT_DR | RD_KAFKA_EVENT_ERROR);
    if (properties_get(own, "allow.auto.create.topics") == NULL) { /* See SIDE_AUTO_CREATE. */
        client_conf_set(conf, "allow.auto.create.topics", "false");
    }

    struct kafka *kafka = memory_zeroed(1, sizeof *kafka);
    kafka->loop = loop;
    kafka->settings = settings;
    password_open(kafka);
    password_configure(kafka, conf);
    if (!client_open(&kafka->producer, loop, RD_KAFKA_PRODUCER, conf, kafka_serve, kafka, err)) {
        password_close(kafka);
        free(kafka);
        return NULL;
    }
    kafka->transport.ops = &kafka_ops;
    list_init(&kafka->requests);
    topic_batchers_init(kafka);
    kafka_reset_outage(kafka);
    timer_init(&kafka->fail, loop, kafka_on_fail_timer, kafka);
    timer_init(&kafka->probe_again, loop, kafka_probe, kafka);
    kafka_probe(kafka); /* An address that swallows packets raises no error for a long time. */
    return &kafka->transport;
}

bool kafka_try_properties(bool is_producer, const struct properties *host,
                          const struct properties *own, struct error *err)
{
    rd_kafka_type_t type = is_producer ? RD_KAFKA_PRODUCER : RD_KAFKA_CONSUMER;
    rd_kafka_conf_t *conf = client_conf_new(type, "", host, own, err);
    return conf && client_try(type, conf, err);
}

const char *kafka_library_version(void)
{
    return rd_kafka_version_str();
}
