/* The ceiling for the read workload: an at-least-once member of a consumer group that finds each
 * event's type and id in place, and does nothing else. Its arguments are PROPERTY=VALUE.
 * With BENCH_FROM_HEADERS set, it takes the two from the record's headers. */
#include <err.h>
#include <inttypes.h>
#include <librdkafka/rdkafka.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { FIELD_ID = 1, FIELD_TYPE = 4, WIRE_BYTES = 2, PARTITIONS_MAX = 64, STORE_EVERY = 1024 };

static const char *required_env(const char *name)
{
    const char *value = getenv(name);
    if (!value) {
        errx(2, "%s is not set; run this through bench/run", name);
    }
    return value;
}

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void set(rd_kafka_conf_t *conf, const char *property, const char *value)
{
    char reason[512];
    if (rd_kafka_conf_set(conf, property, value, reason, sizeof reason) != RD_KAFKA_CONF_OK) {
        errx(2, "%s", reason);
    }
}

static rd_kafka_t *subscribe(const char *topic, char **properties)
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

/* Returns the summed lengths of the envelope's type and id. It knows only what the benchmark
 * writes: length-delimited fields with one-byte tags and lengths. */
static size_t read_type_and_id(const unsigned char *envelope, size_t size)
{
    size_t read_bytes = 0;
    for (size_t at = 0; at + 2 <= size; at += 2 + (size_t)envelope[at + 1]) {
        unsigned tag = envelope[at];
        if (tag == (FIELD_ID << 3 | WIRE_BYTES) || tag == (FIELD_TYPE << 3 | WIRE_BYTES)) {
            read_bytes += envelope[at + 1];
        }
    }
    return read_bytes;
}

static size_t read_header(const rd_kafka_message_t *record, const char *name)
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

/* Offers the handled records to the next commit. */
static void store(rd_kafka_t *consumer, const char *topic, const int64_t *next_offsets)
{
    rd_kafka_topic_partition_list_t *offsets = rd_kafka_topic_partition_list_new(1);
    for (int32_t partition = 0; partition < PARTITIONS_MAX; partition++) {
        if (next_offsets[partition] > 0) {
            rd_kafka_topic_partition_list_add(offsets, topic, partition)->offset =
                next_offsets[partition];
        }
    }
    if (rd_kafka_offsets_store(consumer, offsets) != RD_KAFKA_RESP_ERR_NO_ERROR) {
        errx(1, "cannot store offsets");
    }
    rd_kafka_topic_partition_list_destroy(offsets);
}

int main(int argc, char **argv)
{
    (void)argc;
    const char *topic = required_env("BENCH_TOPIC");
    const int64_t expected = strtoll(required_env("BENCH_EVENTS"), NULL, 10);
    const bool from_headers = getenv("BENCH_FROM_HEADERS") != NULL;
    rd_kafka_t *consumer = subscribe(topic, argv + 1);

    int64_t next_offsets[PARTITIONS_MAX] = {0};
    int64_t handled = 0;
    size_t read_bytes = 0;
    double first_s = 0;
    while (handled < expected) {
        rd_kafka_message_t *record = rd_kafka_consumer_poll(consumer, 1000);
        if (!record) {
            continue;
        }
        if (record->err || record->partition >= PARTITIONS_MAX) {
            errx(1, "partition %d: %s", record->partition, rd_kafka_err2str(record->err));
        }
        if (handled++ == 0) {
            first_s = now_s();
        }
        read_bytes += from_headers ? read_header(record, "ce-type") + read_header(record, "ce-id")
                                   : read_type_and_id(record->payload, record->len);
        next_offsets[record->partition] = record->offset + 1;
        rd_kafka_message_destroy(record);
        if (handled % STORE_EVERY == 0) {
            store(consumer, topic, next_offsets);
        }
    }
    printf("%" PRId64 " %zu %.6f\n", handled, read_bytes, now_s() - first_s);

    store(consumer, topic, next_offsets);
    rd_kafka_consumer_close(consumer);
    rd_kafka_destroy(consumer);
    return 0;
}
