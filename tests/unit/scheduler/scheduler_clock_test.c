/* What one real scheduler does when its clock is wrong, on simulated time. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "scheduler/clock.h"

#include "support/simulated_cluster.h"

#define SECOND_MS INT64_C(1000)
#define HOUR_MS (3600 * SECOND_MS)

enum { PROMPT_MS = 200 }; /* Time enough for the round trips of a delivery. */

static struct host *const only = &cluster.hosts[0];
static int deliveries;

static void on_delivery(const struct record *record, int client)
{
    (void)record;
    (void)client;
    deliveries++;
}

static void start(int64_t margin_ms, int64_t ahead_ms)
{
    deliveries = 0;
    cluster_init(1, margin_ms, 16);
    cluster.broker.on_delivery = on_delivery;
    loop_step_wall(only->loop, ahead_ms);
    host_start(only);
    cluster_run(PROMPT_MS);
}

static int tear_down(void **state)
{
    (void)state;
    cluster_free();
    return 0;
}

/* By the host's clock. */
static void put(int id, int64_t delay_ms)
{
    cluster_write(id, "target", "value", loop_wall_ms(only->loop) + delay_ms);
}

static void cancel_unseen(int id, int64_t unseen_ms)
{
    only->client.stalled_until_ms[id % PARTITIONS] = cluster.broker.now_ms + unseen_ms;
    cluster_write(id, NULL, NULL, 0);
}

static void assert_fires_between(int64_t least_ms, int64_t most_ms)
{
    int before = deliveries;
    cluster_run(least_ms - TICK_MS);
    assert_int_equal(deliveries, before);
    cluster_run(most_ms - least_ms + PROMPT_MS);
    assert_int_equal(deliveries, before + 1);
}

static void test_a_schedule_waits_out_the_margin(void **state)
{
    (void)state;
    start(2 * SECOND_MS, 0);
    put(0, SECOND_MS);
    assert_fires_between(3 * SECOND_MS, 3 * SECOND_MS);
}

static void test_a_cancel_within_the_margin_holds(void **state)
{
    (void)state;
    start(2 * SECOND_MS, 0);
    put(0, 0);
    cluster_run(2 * SECOND_MS - TICK_MS);
    cancel_unseen(0, SECOND_MS);
    cluster_run(5 * SECOND_MS);
    assert_int_equal(deliveries, 0);
}

static void test_a_step_back_delays_what_is_pending_and_repeats_nothing(void **state)
{
    (void)state;
    start(0, 0);
    put(0, SECOND_MS);
    put(1, 3 * SECOND_MS);
    cluster_run(2 * SECOND_MS);
    assert_int_equal(deliveries, 1);
    loop_step_wall(only->loop, -20 * SECOND_MS);
    assert_fires_between(21 * SECOND_MS, 21 * SECOND_MS);
}

/* The schedule has passed the barrier once, and is waiting for its target when the clock steps. */
static void test_a_cancel_made_timely_by_a_step_back_holds(void **state)
{
    (void)state;
    start(0, 0);
    cluster.broker.targets_missing_until_ms = INT64_MAX;
    only->settings.delivery_retry_delay_ms = 10 * SECOND_MS;
    put(0, 0);
    cluster_run(3 * SECOND_MS);
    loop_step_wall(only->loop, -5 * SECOND_MS);
    cancel_unseen(0, 20 * SECOND_MS);
    cluster.broker.targets_missing_until_ms = 0;
    cluster_run(30 * SECOND_MS);
    assert_int_equal(deliveries, 0);
}

static void test_a_step_forward_that_is_undone_in_time_fires_nothing_early(void **state)
{
    (void)state;
    start(0, 0);
    put(0, 60 * SECOND_MS);
    put(1, 2 * SECOND_MS);
    loop_step_wall(only->loop, HOUR_MS);
    assert_fires_between(2 * SECOND_MS, 2 * SECOND_MS);
    cluster_run(CLOCK_DOUBT_MS - 2 * SECOND_MS - PROMPT_MS);
    loop_step_wall(only->loop, -HOUR_MS);
    assert_fires_between(50 * SECOND_MS, 50 * SECOND_MS);
}

static void test_a_step_forward_that_lasts_is_followed(void **state)
{
    (void)state;
    start(0, 0);
    put(0, HOUR_MS);
    cluster_run(PROMPT_MS);
    loop_step_wall(only->loop, HOUR_MS);
    assert_fires_between(CLOCK_DOUBT_MS, CLOCK_DOUBT_MS + SECOND_MS);
}

static void test_a_clock_that_keeps_stepping_forward_is_followed(void **state)
{
    (void)state;
    start(0, 0);
    put(0, HOUR_MS);
    for (int64_t spent_ms = 0; spent_ms <= CLOCK_DOUBT_MS; spent_ms += 3 * SECOND_MS) {
        loop_step_wall(only->loop, HOUR_MS);
        cluster_run(3 * SECOND_MS);
    }
    assert_int_equal(deliveries, 1);
}

static void test_cancels_hold_again_once_a_fast_clock_is_set_right(void **state)
{
    (void)state;
    start(0, HOUR_MS);
    loop_step_wall(only->loop, -HOUR_MS);
    put(0, 2 * SECOND_MS);
    cluster_run(SECOND_MS);
    cancel_unseen(0, 5 * SECOND_MS);
    cluster_run(10 * SECOND_MS);
    assert_int_equal(deliveries, 0);
}

/* In milliseconds, after one more delivery. */
static int64_t measure_ahead(void)
{
    put(0, -2 * HOUR_MS);
    cluster_run(30 * SECOND_MS);
    struct metric *metric = metrics_find(only->metrics, SLICE("neap_clock_ahead_seconds"));
    return metric ? (int64_t)(metric_series(metric, NULL)->values[0] * 1000) : INT64_MIN;
}

static void test_the_clock_is_measured_against_the_brokers_once_that_is_known(void **state)
{
    (void)state;
    start(0, 5 * SECOND_MS);
    assert_int_equal(measure_ahead(), INT64_MIN);
    cluster.broker.stamps_history = true;
    assert_in_range(measure_ahead(), 5 * SECOND_MS - PROMPT_MS, 5 * SECOND_MS);
    loop_step_wall(only->loop, -8 * SECOND_MS);
    assert_in_range(-measure_ahead(), 3 * SECOND_MS - PROMPT_MS, 3 * SECOND_MS);
}

static void test_a_slow_write_is_not_taken_for_a_wrong_clock(void **state)
{
    (void)state;
    start(0, 0);
    cluster.broker.stamps_history = true;
    cluster.broker.latency_ms_max = 4 * SECOND_MS;
    for (int i = 0; i < 10; i++) {
        assert_int_equal(measure_ahead(), 0);
    }
}

/* How many times three deliveries make it log that its clock is ahead. */
static int count_warnings(int64_t margin_ms, int64_t ahead_ms)
{
    FILE *log = tmpfile();
    int original = dup(STDERR_FILENO);
    CHECK(log && original >= 0 && dup2(fileno(log), STDERR_FILENO) >= 0);
    start(margin_ms, ahead_ms);
    cluster.broker.stamps_history = true;
    for (int i = 0; i < 3; i++) {
        measure_ahead();
    }
    CHECK(dup2(original, STDERR_FILENO) >= 0 && close(original) == 0);
    CHECK(fseek(log, 0, SEEK_SET) == 0);
    int count = 0;
    for (char line[512]; fgets(line, sizeof line, log);) {
        count += strstr(line, "clock is ahead of the broker's") && strstr(line, "--clock-margin");
    }
    CHECK(fclose(log) == 0);
    return count;
}

static void test_it_warns_once_when_ahead_by_more_than_the_margin_and_a_second(void **state)
{
    (void)state;
    assert_int_equal(count_warnings(2 * SECOND_MS, 3 * SECOND_MS), 0);
    cluster_free();
    assert_int_equal(count_warnings(2 * SECOND_MS, 3 * SECOND_MS + PROMPT_MS), 1);
}

#define TEST(name) cmocka_unit_test_teardown(name, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_a_schedule_waits_out_the_margin),
        TEST(test_a_cancel_within_the_margin_holds),
        TEST(test_a_step_back_delays_what_is_pending_and_repeats_nothing),
        TEST(test_a_cancel_made_timely_by_a_step_back_holds),
        TEST(test_a_step_forward_that_is_undone_in_time_fires_nothing_early),
        TEST(test_a_step_forward_that_lasts_is_followed),
        TEST(test_a_clock_that_keeps_stepping_forward_is_followed),
        TEST(test_cancels_hold_again_once_a_fast_clock_is_set_right),
        TEST(test_the_clock_is_measured_against_the_brokers_once_that_is_known),
        TEST(test_a_slow_write_is_not_taken_for_a_wrong_clock),
        TEST(test_it_warns_once_when_ahead_by_more_than_the_margin_and_a_second),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
