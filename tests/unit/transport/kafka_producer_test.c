/* A broker that refuses a producer's first batch, and would accept the one behind it. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <librdkafka/rdkafka.h>
#include <librdkafka/rdkafka_mock.h>

#include "transport/kafka/kafka.h"

enum { DEADLINE_MS = 60000, API_PRODUCE = 0, WRITES = 3, ANSWER_DELAY_MS = 500 };

static struct {
    struct loop *loop;
    struct transport_write writes[WRITES];
    int reports;
} world;

static void on_deadline(void *data)
{
    (void)data;
    fail_msg("nothing happened");
}

static void on_closed(void *data)
{
    (void)data;
    loop_stop(world.loop);
}

static void on_outage(void *data, const struct outage *outage)
{
    (void)data, (void)outage;
}

static void on_failure(void *data, const struct error *err)
{
    (void)data;
    fail_msg("%s", err->message);
}

static void on_written(struct transport_write *write, const struct error *err)
{
    assert_null(err);
    assert_int_equal(write->record.offset.index, write - world.writes);
    world.reports++;
    loop_stop(world.loop);
}

static void test_no_batch_overtakes_a_refused_one(void **state)
{
    (void)state;
    rd_kafka_t *owner = rd_kafka_new(RD_KAFKA_PRODUCER, NULL, NULL, 0);
    rd_kafka_mock_cluster_t *cluster = rd_kafka_mock_cluster_new(owner, 1);
    assert_int_equal(rd_kafka_mock_topic_create(cluster, "t", 1, 1), 0);
    rd_kafka_mock_broker_push_request_error_rtts(
        cluster, 1, API_PRODUCE, 1, RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION, ANSWER_DELAY_MS);
    struct settings settings = {.brokers = (char *)rd_kafka_mock_cluster_bootstraps(cluster)};
    properties_set(&settings.properties, "batch.num.messages", "1");

    struct error err;
    struct timer deadline;
    world.loop = loop_new();
    timer_init(&deadline, world.loop, on_deadline, NULL);
    timer_start(&deadline, DEADLINE_MS);
    struct transport *transport = kafka_driver.open(world.loop, &settings, &err);
    transport->on_outage = on_outage;
    transport->on_failure = on_failure;

    for (int i = 0; i < WRITES; i++) {
        world.writes[i] = (struct transport_write){.record = {.topic = "t"}, .done = on_written};
        assert_true(transport_write(transport, &world.writes[i], &err));
    }
    while (world.reports < WRITES) {
        loop_run(world.loop);
    }

    transport_close(transport, on_closed, NULL);
    loop_run(world.loop);
    timer_stop(&deadline);
    loop_free(world.loop);
    properties_free(&settings.properties);
    rd_kafka_mock_cluster_destroy(cluster);
    rd_kafka_destroy(owner);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_no_batch_overtakes_a_refused_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
