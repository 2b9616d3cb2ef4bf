/* A broker that refuses a producer's first batch, and would accept the one behind it. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <librdkafka/rdkafka.h>
#include <librdkafka/rdkafka_mock.h>

#include "transport/kafka/kafka.h"

enum { DEADLINE_MS = 60000, LOOK_MS = 5, API_PRODUCE = 0, WRITES = 3, ANSWER_DELAY_MS = 1000 };

static struct {
    rd_kafka_t *owner;
    rd_kafka_mock_cluster_t *cluster;
    struct settings settings;
    struct loop *loop;
    struct timer deadline;
    struct timer look;
    struct transport *transport;
    struct transport_write writes[WRITES];
    int reports;
} world;

static void on_deadline(void *data)
{
    (void)data;
    fail_msg("nothing happened");
}

static void on_news(void *data)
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
    assert_int_equal(write->record.offset, write - world.writes);
    world.reports++;
    loop_stop(world.loop);
}

/* Broker 1 leads the topic, and is slow to refuse the first batch. */
static int set_up(void **state)
{
    (void)state;
    memset(&world, 0, sizeof world);
    world.owner = rd_kafka_new(RD_KAFKA_PRODUCER, NULL, NULL, 0);
    world.cluster = rd_kafka_mock_cluster_new(world.owner, 2);
    assert_int_equal(rd_kafka_mock_topic_create(world.cluster, "t", 1, 2), 0);
    assert_int_equal(rd_kafka_mock_partition_set_leader(world.cluster, "t", 0, 1), 0);
    rd_kafka_mock_broker_push_request_error_rtts(world.cluster, 1, API_PRODUCE, 1,
                                                 RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION,
                                                 ANSWER_DELAY_MS);
    world.settings.brokers = (char *)rd_kafka_mock_cluster_bootstraps(world.cluster);
    properties_set(&world.settings.kafka, "batch.num.messages", "1");
    /* So that broker 2 tells of a new leader while broker 1 is silent. */
    properties_set(&world.settings.kafka, "enable.sparse.connections", "false");
    properties_set(&world.settings.kafka, "topic.metadata.refresh.interval.ms", "50");
    properties_set(&world.settings.kafka, "metadata.max.age.ms", "60000");

    struct error err;
    world.loop = loop_new();
    timer_init(&world.look, world.loop, on_news, NULL);
    timer_init(&world.deadline, world.loop, on_deadline, NULL);
    timer_start(&world.deadline, DEADLINE_MS);
    world.transport = kafka_open(world.loop, &world.settings, &err);
    world.transport->on_outage = on_outage;
    world.transport->on_failure = on_failure;
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    transport_close(world.transport, on_news, NULL);
    loop_run(world.loop);
    timer_stop(&world.look);
    timer_stop(&world.deadline);
    loop_free(world.loop);
    properties_free(&world.settings.kafka);
    rd_kafka_mock_cluster_destroy(world.cluster);
    rd_kafka_destroy(world.owner);
    return 0;
}

static void write_range(int first, int end)
{
    for (int i = first; i < end; i++) {
        struct error err;
        world.writes[i] = (struct transport_write){.record = {.topic = "t"}, .done = on_written};
        assert_true(transport_write(world.transport, &world.writes[i], &err));
    }
}

static void wait_for_refusal(void)
{
    for (size_t unused = 1; unused > 0;) {
        timer_start(&world.look, LOOK_MS);
        loop_run(world.loop);
        assert_int_equal(
            rd_kafka_mock_broker_error_stack_cnt(world.cluster, 1, API_PRODUCE, &unused), 0);
    }
}

static void wait_for_reports(void)
{
    while (world.reports < WRITES) {
        loop_run(world.loop);
    }
}

static void test_no_batch_overtakes_a_refused_one(void **state)
{
    (void)state;
    write_range(0, WRITES);
    wait_for_reports();
}

static void test_no_batch_overtakes_by_way_of_a_new_leader(void **state)
{
    (void)state;
    write_range(0, 1);
    wait_for_refusal();
    assert_int_equal(rd_kafka_mock_partition_set_leader(world.cluster, "t", 0, 2), 0);
    timer_start(&world.look, ANSWER_DELAY_MS / 2); /* The client learns of it meanwhile. */
    loop_run(world.loop);
    write_range(1, WRITES);
    wait_for_reports();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_no_batch_overtakes_a_refused_one, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_no_batch_overtakes_by_way_of_a_new_leader, set_up,
                                        tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
