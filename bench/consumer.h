/* What the bare librdkafka clients share. Any failure ends the program. */
#pragma once

#include <err.h>
#include <librdkafka/rdkafka.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static inline const char *required_env(const char *name)
{
    const char *value = getenv(name);
    if (!value) {
        errx(2, "%s is not set; run this through bench/run", name);
    }
    return value;
}

static inline int64_t required_number(const char *name)
{
    return strtoll(required_env(name), NULL, 10);
}

static inline double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static inline void set(rd_kafka_conf_t *conf, const char *property, const char *value)
{
    char reason[512];
    if (rd_kafka_conf_set(conf, property, value, reason, sizeof reason) != RD_KAFKA_CONF_OK) {
        errx(2, "%s", reason);
    }
}

/* Each of `properties` is PROPERTY=VALUE. */
static inline rd_kafka_conf_t *conf_new(char **properties)
{
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    set(conf, "bootstrap.servers", required_env("BENCH_BROKERS"));
    set(conf, "group.id", required_env("BENCH_GROUP"));
    set(conf, "auto.offset.reset", "earliest");
    set(conf, "enable.auto.offset.store", "false");
    for (; *properties; properties++) {
        char *value = *properties;
        const char *name = strsep(&value, "=");
        set(conf, name, value);
    }
    return conf;
}

static inline rd_kafka_t *subscribe(rd_kafka_conf_t *conf, const char *topic)
{
    char reason[512];
    rd_kafka_t *consumer = rd_kafka_new(RD_KAFKA_CONSUMER, conf, reason, sizeof reason);
    if (!consumer) {
        errx(1, "%s", reason);
    }
    rd_kafka_poll_set_consumer(consumer);

    rd_kafka_topic_partition_list_t *topics = rd_kafka_topic_partition_list_new(1);
    rd_kafka_topic_partition_list_add(topics, topic, RD_KAFKA_PARTITION_UA);
    if (rd_kafka_subscribe(consumer, topics) != RD_KAFKA_RESP_ERR_NO_ERROR) {
        errx(1, "cannot subscribe to %s", topic);
    }
    rd_kafka_topic_partition_list_destroy(topics);
    return consumer;
}

/* With the settings that neap's producer defaults to, except for `linger_ms`. `on_delivery` may be
 * NULL. */
static inline rd_kafka_t *producer_new(const char *linger_ms,
                                       void (*on_delivery)(rd_kafka_t *, const rd_kafka_message_t *,
                                                           void *))
{
    char reason[512];
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    set(conf, "bootstrap.servers", required_env("BENCH_BROKERS"));
    set(conf, "enable.idempotence", "true");
    set(conf, "partitioner", "murmur2_random");
    set(conf, "linger.ms", linger_ms);
    set(conf, "socket.nagle.disable", "true");
    set(conf, "enable.metrics.push", "false");
    if (on_delivery) {
        rd_kafka_conf_set_dr_msg_cb(conf, on_delivery);
    }
    rd_kafka_t *producer = rd_kafka_new(RD_KAFKA_PRODUCER, conf, reason, sizeof reason);
    if (!producer) {
        errx(1, "%s", reason);
    }
    return producer;
}

/* Returns the size of its value. */
static inline size_t read_header(const rd_kafka_message_t *record, const char *name)
{
    rd_kafka_headers_t *headers = NULL;
    const void *value = NULL;
    size_t size = 0;
    if (rd_kafka_message_headers(record, &headers) != RD_KAFKA_RESP_ERR_NO_ERROR ||
        rd_kafka_header_get_last(headers, name, &value, &size) != RD_KAFKA_RESP_ERR_NO_ERROR) {
        errx(1, "a record has no %s header", name);
    }
    return size;
}
