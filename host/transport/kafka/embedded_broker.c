/* librdkafka's mock cluster. It picks its own port, so a proxy gives it a known one. */
#include "transport/kafka/embedded_broker.h"

#include <signal.h>

#include <librdkafka/rdkafka.h>
#include <librdkafka/rdkafka_mock.h>

#include "base/memory.h"
#include "transport/kafka/proxy.h"

struct embedded_broker {
    rd_kafka_t *owner; /* The cluster needs a client to belong to. It never connects. */
    rd_kafka_mock_cluster_t *cluster;
    struct proxy *proxy;
};

static bool embedded_broker_start(struct embedded_broker *broker, struct error *err)
{
    char cause[ERROR_MESSAGE_BYTES];
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    rd_kafka_conf_set_log_cb(conf, NULL);
    broker->owner = rd_kafka_new(RD_KAFKA_PRODUCER, conf, cause, sizeof cause);
    if (broker->owner == NULL) {
        rd_kafka_conf_destroy(conf);
        return FAIL(err, ERROR_FAILED, "%s", cause);
    }
    sigset_t all;
    sigset_t usual;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &usual); /* A signal would end the cluster's thread. */
    broker->cluster = rd_kafka_mock_cluster_new(broker->owner, 1);
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    if (broker->cluster == NULL) {
        return FAIL(err, ERROR_FAILED, "it cannot listen on the loopback interface");
    }
    rd_kafka_mock_group_initial_rebalance_delay_ms(broker->cluster, 0);
    return true;
}

struct embedded_broker *embedded_broker_open(struct loop *loop, const struct listener *listener,
                                             struct error *err)
{
    struct embedded_broker *broker = memory_zeroed(1, sizeof *broker);
    if (embedded_broker_start(broker, err)) {
        broker->proxy = proxy_open(loop, listener, embedded_broker_address(broker), err);
    }
    if (broker->proxy == NULL) {
        error_wrap(err, "starting the embedded broker");
        embedded_broker_close(broker);
        return NULL;
    }
    return broker;
}

void embedded_broker_close(struct embedded_broker *broker)
{
    if (broker->proxy) {
        proxy_close(broker->proxy);
    }
    if (broker->cluster) {
        rd_kafka_mock_cluster_destroy(broker->cluster);
    }
    if (broker->owner) {
        rd_kafka_destroy(broker->owner);
    }
    free(broker);
}

void embedded_broker_create_topic(struct embedded_broker *broker, const char *name, int partitions)
{
    (void)rd_kafka_mock_topic_create(broker->cluster, name, partitions, 1);
}

const char *embedded_broker_address(const struct embedded_broker *broker)
{
    return rd_kafka_mock_cluster_bootstraps(broker->cluster);
}

void embedded_broker_tune(struct properties *properties)
{
    static const char *const quick[][2] = {
        {"session.timeout.ms", "2000"}, /* The mock spends all but a second of it on a rebalance. */
        {"heartbeat.interval.ms", "200"},
        {"fetch.wait.max.ms", "10"}, /* The mock waits this long even when a record arrives. */
    };
    properties_set(properties, "group.protocol", "classic"); /* Which those are for. */
    for (size_t i = 0; i < COUNT_OF(quick); i++) {
        if (properties_get(properties, quick[i][0]) == NULL) {
            properties_set(properties, quick[i][0], quick[i][1]);
        }
    }
}
