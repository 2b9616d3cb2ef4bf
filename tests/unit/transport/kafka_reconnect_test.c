/* An admin request waits for a broker that refuses connections. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>

#include <cmocka.h>
#include <librdkafka/rdkafka.h>
#include <librdkafka/rdkafka_mock.h>
#include <uv.h>

enum {
    DEADLINE_MS = 60000,
    REQUEST_TIMEOUT_MS = 1000,
    BACKOFF_MS = 100,         /* librdkafka's default. */
    CONNECTS_PER_BACKOFF = 4, /* The broker is also a bootstrap server, and backoffs have jitter. */
};

static atomic_uint connects;

static int on_connect(int socket, const struct sockaddr *address, int address_bytes, const char *id,
                      void *data)
{
    (void)id, (void)data;
    connects++;
    bool begun = connect(socket, address, (socklen_t)address_bytes) == 0 || errno == EINPROGRESS;
    return begun ? 0 : errno;
}

static rd_kafka_t *client_new(const char *brokers)
{
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    assert_int_equal(rd_kafka_conf_set(conf, "bootstrap.servers", brokers, NULL, 0), 0);
    assert_int_equal(rd_kafka_conf_set(conf, "log_level", "0", NULL, 0), 0);
    rd_kafka_conf_set_connect_cb(conf, on_connect);
    return rd_kafka_new(RD_KAFKA_PRODUCER, conf, NULL, 0);
}

static rd_kafka_resp_err_t describe_topic(rd_kafka_t *client)
{
    rd_kafka_queue_t *queue = rd_kafka_queue_new(client);
    rd_kafka_ConfigResource_t *topic = rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, "t");
    rd_kafka_AdminOptions_t *options = rd_kafka_AdminOptions_new(client, RD_KAFKA_ADMIN_OP_ANY);
    rd_kafka_AdminOptions_set_request_timeout(options, REQUEST_TIMEOUT_MS, NULL, 0);
    rd_kafka_AdminOptions_set_broker(options, 1, NULL, 0);
    rd_kafka_DescribeConfigs(client, &topic, 1, options, queue);

    rd_kafka_event_t *answer = rd_kafka_queue_poll(queue, DEADLINE_MS);
    assert_non_null(answer);
    rd_kafka_resp_err_t code = rd_kafka_event_error(answer);

    rd_kafka_event_destroy(answer);
    rd_kafka_AdminOptions_destroy(options);
    rd_kafka_ConfigResource_destroy(topic);
    rd_kafka_queue_destroy(queue);
    return code;
}

/* Asks until a request times out, or until one does not. */
static void ask_until(rd_kafka_t *client, bool times_out)
{
    uint64_t began_ns = uv_hrtime();
    while ((describe_topic(client) == RD_KAFKA_RESP_ERR__TIMED_OUT) != times_out) {
        assert_true((uv_hrtime() - began_ns) / 1000000 < DEADLINE_MS);
    }
}

static void test_it_backs_off_until_the_broker_is_back(void **state)
{
    (void)state;
    rd_kafka_t *owner = rd_kafka_new(RD_KAFKA_PRODUCER, NULL, NULL, 0);
    rd_kafka_mock_cluster_t *cluster = rd_kafka_mock_cluster_new(owner, 1);
    rd_kafka_t *client = client_new(rd_kafka_mock_cluster_bootstraps(cluster));
    const rd_kafka_metadata_t *metadata;
    assert_int_equal(rd_kafka_metadata(client, 0, NULL, &metadata, DEADLINE_MS), 0);
    rd_kafka_metadata_destroy(metadata);
    assert_int_equal(rd_kafka_mock_broker_set_down(cluster, 1), 0);
    ask_until(client, true); /* This request may have gone out before the client noticed. */

    uint64_t began_ns = uv_hrtime();
    connects = 0;
    ask_until(client, true);
    unsigned count = connects;
    uint64_t elapsed_ms = (uv_hrtime() - began_ns) / 1000000;

    assert_int_equal(rd_kafka_mock_broker_set_up(cluster, 1), 0);
    ask_until(client, false);

    rd_kafka_destroy(client);
    rd_kafka_mock_cluster_destroy(cluster);
    rd_kafka_destroy(owner);
    assert_in_range(count, 1, elapsed_ms / BACKOFF_MS * CONNECTS_PER_BACKOFF);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_it_backs_off_until_the_broker_is_back)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
