/* How long the publisher trusts a topic's id, on a virtual clock. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "scheduler/schedule.h"
#include "scheduler/schedule_writer.h"
#include "support/fake_transport.h"

static const struct topic_id old_id = {"old"};
static const struct topic_id new_id = {"new"};

static struct {
    struct loop *loop;
    struct settings settings;
    struct fake fake;
    struct publisher *publisher;
    struct schedule_writer *schedule_writer;
    struct fake_topic *target;
    size_t footprint; /* Of the last write, when it was sent. */
    size_t refused;
} rig;

static void pass(int64_t duration_ms)
{
    int64_t until_ms = loop_now_ms(rig.loop) + duration_ms;
    while (fake_step(&rig.fake) || loop_fire_next(rig.loop, until_ms)) {
    }
    loop_skip_to(rig.loop, until_ms);
}

static void on_written(struct write *write, const struct error *err)
{
    assert_int_equal(write_footprint(write),
                     rig.footprint); /* Senders take back what they added. */
    rig.refused += err && error_is_permanent(err);
}

static void send_write(struct write *write)
{
    rig.footprint = write_footprint(write);
    publisher_send(rig.publisher, write, on_written);
    pass(1);
}

static void deliver(const struct topic_id *id)
{
    struct write *write = write_new(
        &(struct record){.topic = "target", .partition = PARTITION_ANY, .value = SLICE("v")});
    write->send.topic_id = id;
    send_write(write);
}

static void assert_stamps(const struct topic_id *id)
{
    struct schedule schedule = {
        .id = SLICE("a"),
        .record = {.topic = "target", .partition = PARTITION_ANY, .value = SLICE("v")},
    };
    struct buffer headers = {0};
    struct record put;
    schedule_write(&schedule, "schedules", &headers, &put);
    struct write *write = write_new_schedule(&put, "target", SLICE_NULL, WRITE_IS_UNIQUE);
    send_write(write);
    const struct fake_topic *schedules = fake_topic(&rig.fake, "schedules");
    struct error err;
    assert_true(schedule_read(&schedule, schedules->records[schedules->count - 1], &headers, &err));
    assert_string_equal(schedule.target_id.text, id->text);
    assert_int_equal(schedule.record.headers.size, 0);
    buffer_free(&headers);
}

static int set_up(void **state)
{
    (void)state;
    memset(&rig, 0, sizeof rig);
    rig.settings = (struct settings){
        .schedules_topic = "schedules", .history_topic = "history", .create_topics = true};
    rig.loop = loop_new_virtual(0);
    fake_init(&rig.fake);
    rig.publisher = publisher_new(rig.loop, &rig.fake.transport, &rig.settings);
    rig.schedule_writer =
        schedule_writer_new(rig.loop, &rig.fake.transport, &rig.settings, rig.publisher);
    rig.target = fake_topic(&rig.fake, "target");
    rig.target->exists = true;
    rig.target->id = old_id;
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    publisher_free(rig.publisher);
    schedule_writer_free(rig.schedule_writer);
    fake_free(&rig.fake);
    loop_free(rig.loop);
    return 0;
}

static void test_a_writer_stops_stamping_an_id_that_has_aged(void **state)
{
    (void)state;
    assert_stamps(&old_id);
    rig.target->id = new_id;
    pass(METADATA_TRUST_MS);
    assert_stamps(&new_id);
    pass(METADATA_TRUST_MS);
    assert_false(loop_fire_next(rig.loop, INT64_MAX)); /* Idle, it asks nothing. */
}

static void test_a_write_for_the_new_topic_is_not_refused_by_a_stale_id(void **state)
{
    (void)state;
    deliver(&old_id);
    rig.target->id = new_id;
    deliver(&new_id);
    assert_int_equal(rig.target->count, 2);
    assert_int_equal(rig.refused, 0);
}

static void test_a_write_for_the_old_topic_is_refused_once_its_id_has_aged(void **state)
{
    (void)state;
    deliver(&old_id);
    rig.target->id = new_id;
    pass(METADATA_TRUST_MS);
    deliver(&old_id);
    deliver(NULL);
    assert_int_equal(rig.target->count, 2);
    assert_int_equal(rig.refused, 1);
}

static void test_a_write_that_waits_for_a_deleted_topic_is_refused_by_the_next(void **state)
{
    (void)state;
    deliver(&old_id);
    rig.target->exists = false;
    pass(METADATA_TRUST_MS);
    deliver(&old_id);
    pass(METADATA_TRUST_MS);
    assert_int_equal(rig.refused, 0);
    rig.target->exists = true;
    rig.target->id = new_id;
    pass(METADATA_TRUST_MS);
    assert_int_equal(rig.target->count, 1);
    assert_int_equal(rig.refused, 1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_a_writer_stops_stamping_an_id_that_has_aged),
        TEST(test_a_write_for_the_new_topic_is_not_refused_by_a_stale_id),
        TEST(test_a_write_for_the_old_topic_is_refused_once_its_id_has_aged),
        TEST(test_a_write_that_waits_for_a_deleted_topic_is_refused_by_the_next),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
