/* Questions about a group, put to a broker that is down or is no longer its coordinator. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <librdkafka/rdkafka.h>
#include <librdkafka/rdkafka_mock.h>

#include "transport/admin.h"
#include "transport/kafka/kafka.h"

enum { DEADLINE_MS = 60000, API_OFFSET_FETCH = 9, COMMITTED = 7 };

static const struct partition_offset partition = {.topic = "t", .offset = {.index = COMMITTED}};

static struct {
    rd_kafka_t *owner;
    rd_kafka_mock_cluster_t *cluster;
    struct settings settings;
    struct loop *loop;
    struct timer deadline;
    struct transport *transport;
    int64_t answer;
} world;

static void on_deadline(void *data)
{
    (void)data;
    fail_msg("nothing happened");
}

static void on_done(void *data)
{
    (void)data;
    loop_stop(world.loop);
}

static void on_outage(void *data, const struct outage *outage)
{
    (void)data, (void)outage;
}

static void on_positions(void *data, const struct partition_offset *positions, size_t count,
                         const struct error *err)
{
    world.answer = err || count == 0 ? POSITION_NONE.index : positions[0].offset.index;
    on_done(data);
}

static void on_assign(void *data, struct partition **partitions, size_t count)
{
    assert_int_equal(count, 1);
    world.answer = partitions[0]->committed.index;
    on_done(data);
}

static void on_end(void *data, struct partition *reached, struct position end_offset)
{
    (void)data, (void)reached, (void)end_offset;
}

static void on_reset(void *data, struct partition *reached, struct position lost_offset,
                     struct position offset)
{
    (void)data, (void)reached, (void)lost_offset, (void)offset;
}

/* The group has a commit, and the next question about it is turned away. */
static int set_up(void **state)
{
    (void)state;
    struct error err;
    world.owner = rd_kafka_new(RD_KAFKA_PRODUCER, NULL, NULL, 0);
    world.cluster = rd_kafka_mock_cluster_new(world.owner, 2);
    assert_int_equal(rd_kafka_mock_coordinator_set(world.cluster, "group", "g", 1), 0);
    assert_int_equal(rd_kafka_mock_topic_create(world.cluster, partition.topic, 1, 1), 0);
    world.settings.brokers = (char *)rd_kafka_mock_cluster_bootstraps(world.cluster);
    world.loop = loop_new();
    timer_init(&world.deadline, world.loop, on_deadline, NULL);
    timer_start(&world.deadline, DEADLINE_MS);
    world.transport = kafka_driver.open(world.loop, &world.settings, &err);
    world.transport->on_outage = on_outage;
    world.transport->ops->admin->store(world.transport, "g", &partition, 1, on_positions, NULL);
    loop_run(world.loop);
    assert_int_equal(world.answer, COMMITTED);
    world.answer = 0;
    rd_kafka_mock_push_request_errors(world.cluster, API_OFFSET_FETCH, 1,
                                      RD_KAFKA_RESP_ERR_NOT_COORDINATOR);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    transport_close(world.transport, on_done, NULL);
    loop_run(world.loop);
    timer_stop(&world.deadline);
    loop_free(world.loop);
    rd_kafka_mock_cluster_destroy(world.cluster);
    rd_kafka_destroy(world.owner);
    return 0;
}

static void test_a_consumer_still_finds_where_to_start(void **state)
{
    (void)state;
    static const struct consumer_callbacks callbacks = {
        .on_assign = on_assign,
        .on_end = on_end,
        .on_reset = on_reset,
    };
    struct consumer_spec spec = {
        .group = "g",
        .positions = &partition,
        .position_count = 1,
        .callbacks = &callbacks,
    };
    struct error err;
    struct consumer *consumer = transport_consume(world.transport, &spec, &err);
    loop_run(world.loop);
    consumer_close(consumer, on_done, NULL);
    loop_run(world.loop);
    assert_int_equal(world.answer, COMMITTED);
}

static void test_a_admin_fails_and_may_ask_again(void **state)
{
    (void)state;
    const struct admin_ops *admin = world.transport->ops->admin;
    admin->positions(world.transport, "g", &partition, 1, on_positions, NULL);
    loop_run(world.loop);
    assert_int_equal(world.answer, POSITION_NONE.index);
    admin->positions(world.transport, "g", &partition, 1, on_positions, NULL);
    loop_run(world.loop);
    assert_int_equal(world.answer, COMMITTED);
}

static void test_a_admin_may_time_out_before_its_coordinator_returns(void **state)
{
    (void)state;
    const struct admin_ops *admin = world.transport->ops->admin;
    rd_kafka_mock_clear_request_errors(world.cluster, API_OFFSET_FETCH);
    assert_int_equal(rd_kafka_mock_broker_set_down(world.cluster, 1), 0);
    admin->positions(world.transport, "g", &partition, 1, on_positions, NULL);
    loop_run(world.loop);
    assert_int_equal(world.answer, POSITION_NONE.index);

    assert_int_equal(rd_kafka_mock_broker_set_up(world.cluster, 1), 0);
    while (world.answer != COMMITTED) {
        admin->positions(world.transport, "g", &partition, 1, on_positions, NULL);
        loop_run(world.loop);
    }
}

static void test_a_admin_follows_a_coordinator_that_has_moved(void **state)
{
    (void)state;
    const struct admin_ops *admin = world.transport->ops->admin;
    rd_kafka_mock_clear_request_errors(world.cluster, API_OFFSET_FETCH);
    for (int32_t broker = 1; broker <= 2; broker++) {
        assert_int_equal(rd_kafka_mock_coordinator_set(world.cluster, "group", "g", broker), 0);
        admin->positions(world.transport, "g", &partition, 1, on_positions, NULL);
        loop_run(world.loop);
        assert_int_equal(world.answer, COMMITTED);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_a_consumer_still_finds_where_to_start, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(test_a_admin_fails_and_may_ask_again, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_a_admin_may_time_out_before_its_coordinator_returns,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_a_admin_follows_a_coordinator_that_has_moved, set_up,
                                        tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
