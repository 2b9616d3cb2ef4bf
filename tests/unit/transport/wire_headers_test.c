/* Our own reading and writing of headers, held against librdkafka's. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "transport/kafka/wire_headers.h"

#include <librdkafka/rdkafka_mock.h>

enum { RECORDS = 100, TIMEOUT_MS = 60000 };

static char filler[20000];

/* Null, empty, and on both sides of where a varint grows. */
static struct slice bytes_for(size_t n)
{
    static const size_t sizes[] = {5, 0, 63, 64, 8191, 8192};
    size_t choice = n % (COUNT_OF(sizes) + 1);
    return choice == COUNT_OF(sizes) ? SLICE_NULL : (struct slice){filler + n, sizes[choice]};
}

static void headers_for(size_t n, struct buffer *packed)
{
    packed->size = 0;
    for (size_t i = 0; i < (n % 50 == 49 ? 70 : (n + 2) % 5); i++) {
        headers_append(packed, (struct slice){filler + 1000 + i, (n + i) % 3 * 40},
                       bytes_for(n + i));
    }
}

static rd_kafka_t *client_new(rd_kafka_type_t type, const char *name, const char *value)
{
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    assert_int_equal(rd_kafka_conf_set(conf, name, value, NULL, 0), RD_KAFKA_CONF_OK);
    assert_int_equal(rd_kafka_conf_set(conf, "log_level", "3", NULL, 0), RD_KAFKA_CONF_OK);
    return rd_kafka_new(type, conf, NULL, 0);
}

typedef rd_kafka_headers_t *headers_new_fn(struct slice packed);

static rd_kafka_headers_t *librdkafka_headers_new(struct slice packed)
{
    rd_kafka_headers_t *headers = rd_kafka_headers_new(0);
    for (struct header header; headers_next(&packed, &header);) {
        rd_kafka_header_add(headers, header.name.data, (ssize_t)header.name.size, header.value.data,
                            (ssize_t)header.value.size);
    }
    return headers;
}

static void produce(rd_kafka_t *producer, size_t n, headers_new_fn *headers_new)
{
    struct buffer packed = {0};
    headers_for(n, &packed);
    rd_kafka_headers_t *headers = headers_new(buffer_slice(&packed));
    struct slice key = bytes_for(n / 7);
    struct slice value = bytes_for(n);
    assert_int_equal(rd_kafka_producev(producer, RD_KAFKA_V_TOPIC("t"), RD_KAFKA_V_PARTITION(0),
                                       RD_KAFKA_V_KEY(key.data, key.size),
                                       RD_KAFKA_V_VALUE((void *)value.data, value.size),
                                       RD_KAFKA_V_HEADERS(headers), RD_KAFKA_V_END),
                     0);
    buffer_free(&packed);
}

static void read_back(const char *compression, headers_new_fn *headers_new)
{
    for (size_t i = 0; i < sizeof filler; i++) {
        filler[i] = (char)(i % 251);
    }
    rd_kafka_t *producer = client_new(RD_KAFKA_PRODUCER, "compression.type", compression);
    rd_kafka_mock_cluster_t *cluster = rd_kafka_mock_cluster_new(producer, 1);
    const char *brokers = rd_kafka_mock_cluster_bootstraps(cluster);
    rd_kafka_brokers_add(producer, brokers);
    for (size_t n = 0; n < RECORDS; n++) {
        produce(producer, n, headers_new);
    }
    assert_int_equal(rd_kafka_flush(producer, TIMEOUT_MS), 0);

    rd_kafka_t *consumer = client_new(RD_KAFKA_CONSUMER, "bootstrap.servers", brokers);
    rd_kafka_topic_t *topic = rd_kafka_topic_new(consumer, "t", NULL);
    assert_int_equal(rd_kafka_consume_start(topic, 0, RD_KAFKA_OFFSET_BEGINNING), 0);
    struct buffer packed = {0};
    struct buffer expected = {0};
    for (size_t n = 0; n < RECORDS; n++) {
        rd_kafka_message_t *message = rd_kafka_consume(topic, 0, TIMEOUT_MS);
        assert_non_null(message);
        assert_int_equal(message->offset, n);
        headers_for(n, &expected);
        assert_true(slice_equal(wire_headers_read(&packed, message), buffer_slice(&expected)));
        rd_kafka_message_destroy(message);
    }

    buffer_free(&expected);
    buffer_free(&packed);
    rd_kafka_consume_stop(topic, 0);
    rd_kafka_topic_destroy(topic);
    rd_kafka_destroy(consumer);
    rd_kafka_mock_cluster_destroy(cluster);
    rd_kafka_destroy(producer);
}

static void test_headers_are_exact_whatever_the_key_and_value(void **state)
{
    (void)state;
    read_back("none", librdkafka_headers_new);
}

static void test_headers_are_exact_in_a_compressed_batch(void **state)
{
    (void)state;
    read_back("lz4", librdkafka_headers_new);
}

static void test_headers_that_we_write_read_as_librdkafkas_do(void **state)
{
    (void)state;
    read_back("none", wire_headers_new);
    read_back("lz4", wire_headers_new);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_headers_are_exact_whatever_the_key_and_value),
        cmocka_unit_test(test_headers_are_exact_in_a_compressed_batch),
        cmocka_unit_test(test_headers_that_we_write_read_as_librdkafkas_do),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
