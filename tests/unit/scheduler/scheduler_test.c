/* Drives the scheduler and the real publisher over a transport that the test can stall. */
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cmocka.h>

#include "format/header_names.h"
#include "scheduler/schedule.h"
#include "scheduler/scheduler.h"

#include "support/fake_transport.h"

#define DAY_MS INT64_C(86400000)
#define SECOND_MS INT64_C(1000)

enum { DEADLINE_MS = 60000, QUIET_TURNS = 8, CONCURRENCY = 16 };

static struct {
    char folder[32];
    struct settings settings;
    struct loop *loop;
    struct timer turn;
    struct fake fake;
    struct publisher *publisher;
    struct metrics *metrics;
    struct notifier notifier;
    struct runtime runtime;
    struct scheduler *scheduler;
    struct fake_topic *schedules, *history, *parked, *target;
    size_t notices[NOTICE_KIND_COUNT];
    char last_notice[256];
    struct error failure;
    int64_t clock_step_s; /* Of the wall clock alone. */
    int64_t skipped_s;    /* Of every clock. */
} rig;

/* Takes the C library's place, so that the clocks can be moved. */
int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    int status = (int)syscall(SYS_clock_gettime, clock_id, tp);
    tp->tv_sec += rig.skipped_s + (clock_id == CLOCK_REALTIME ? rig.clock_step_s : 0);
    return status;
}

static void skip_seconds(int64_t seconds)
{
    rig.skipped_s += seconds;
    uv_update_time(loop_uv(rig.loop));
}

static void stop_loop(void *data)
{
    loop_stop(data);
}

static bool turn(int64_t wait_ms)
{
    timer_start(&rig.turn, wait_ms);
    loop_run(rig.loop);
    return fake_step(&rig.fake);
}

#define UNTIL(condition)                                                              \
    for (int64_t end_ms = loop_now_ms(rig.loop) + DEADLINE_MS; !(condition); turn(1)) \
    assert_true(loop_now_ms(rig.loop) < end_ms)

/* Runs until only the passing of time could make anything happen. */
static void settle(void)
{
    for (int quiet = 0; quiet < QUIET_TURNS;) {
        quiet = turn(0) ? 0 : quiet + 1;
    }
}

static void on_notice(struct notifier *notifier, const struct notice *notice)
{
    (void)notifier;
    rig.notices[notice->kind]++;
    (void)snprintf(rig.last_notice, sizeof rig.last_notice, "%.*s %.*s", SLICE_ARGS(notice->id),
                   SLICE_ARGS(notice->topic));
}

static void on_failure(void *data, const struct error *err)
{
    (void)data;
    rig.failure = *err;
}

static void on_closed(void *data)
{
    (void)data;
    rig.scheduler = NULL;
}

static void open_and_assign(void)
{
    rig.runtime = (struct runtime){.loop = rig.loop,
                                   .settings = &rig.settings,
                                   .transport = &rig.fake.transport,
                                   .publisher = rig.publisher,
                                   .notifier = &rig.notifier,
                                   .metrics = rig.metrics,
                                   .on_failure = on_failure};
    rig.scheduler = scheduler_open(&rig.runtime);
    UNTIL(rig.fake.consumed);
    assert_int_equal(rig.fake.spec.start, START_BEGINNING);
    fake_assign_all(&rig.fake);
}

static void start(void)
{
    open_and_assign();
    UNTIL(scheduler_is_ready(rig.scheduler));
}

static void stop(void)
{
    scheduler_close(rig.scheduler, on_closed, NULL);
    UNTIL(rig.scheduler == NULL);
}

static int set_up(void **state)
{
    (void)state;
    memset(&rig, 0, sizeof rig);
    (void)snprintf(rig.folder, sizeof rig.folder, "/tmp/neap-test-XXXXXX");
    rig.settings = (struct settings){
        .state_dir = mkdtemp(rig.folder),
        .drain_timeout_ms = DEADLINE_MS,
        .schedules_topic = "schedules",
        .history_topic = "history",
        .scheduler_group = "schedulers",
        .delivery_concurrency = CONCURRENCY,
        .delivery_retry_delay_ms = 10,
        .create_topics = true,
        .partitions = FAKE_PARTITIONS,
    };
    rig.loop = loop_new();
    timer_init(&rig.turn, rig.loop, stop_loop, rig.loop);
    fake_init(&rig.fake);
    rig.metrics = metrics_new();
    rig.publisher = publisher_new(rig.loop, &rig.fake.transport, &rig.settings);
    rig.notifier = (struct notifier){~0U, on_notice};
    rig.schedules = fake_topic(&rig.fake, "schedules");
    rig.history = fake_topic(&rig.fake, "history");
    rig.parked = fake_topic(&rig.fake, "schedules.__deadletter");
    rig.target = fake_topic(&rig.fake, "target");
    rig.target->exists = true;
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    rig.settings.drain_timeout_ms = 0;
    if (rig.scheduler) {
        stop();
    }
    publisher_free(rig.publisher);
    metrics_free(rig.metrics);
    fake_free(&rig.fake);
    loop_free(rig.loop);
    return rmdir(rig.folder); /* Fails if a store left anything there. */
}

static void put_to(const char *topic, const char *id, const char *value, int64_t delay_ms,
                   int32_t partition)
{
    struct schedule schedule = {
        .id = slice_of(id),
        .due_ms = loop_wall_ms(rig.loop) + delay_ms,
        .record = {.topic = topic, .partition = PARTITION_ANY, .value = slice_of(value)},
    };
    struct buffer headers = {0};
    struct record record;
    schedule_write(&schedule, "schedules", &headers, &record);
    record.partition = partition;
    fake_append(rig.schedules, &record);
    buffer_free(&headers);
}

static void put(const char *id, const char *value, int64_t delay_ms)
{
    put_to("target", id, value, delay_ms, 0);
}

static void put_many(const char *topic, int count)
{
    for (int i = 0; i < count; i++) {
        char id[64];
        (void)snprintf(id, sizeof id, "%s-%d", topic, i);
        put_to(topic, id, id, 0, 0);
    }
}

static void cancel(const char *id)
{
    fake_append(rig.schedules, &(struct record){.key = slice_of(id)});
}

static const struct record *last(const struct fake_topic *topic)
{
    CHECK(topic->count > 0);
    return topic->records[topic->count - 1];
}

#define ASSERT_SLICE(slice, text) assert_true(slice_equal((slice), slice_of(text)))
#define ASSERT_HEADER(record, name, text) \
    ASSERT_SLICE(headers_find((record)->headers, SLICE(name)), text)

static void assert_status(const char *ready, const char *partitions, int pending)
{
    char expected[128];
    (void)snprintf(expected, sizeof expected,
                   "{\"ready\":%s,\"partitions\":%s,\"group\":\"schedulers\",\"stalled\":[],"
                   "\"pending\":%d}",
                   ready, partitions, pending);
    yyjson_mut_doc *doc = yyjson_mut_doc_new(NULL);
    char *text = yyjson_mut_val_write(scheduler_status(rig.scheduler, doc), 0, NULL);
    assert_string_equal(text, expected);
    free(text);
    yyjson_mut_doc_free(doc);
}

static void test_history_follows_the_target_and_the_tombstone_follows_history(void **state)
{
    (void)state;
    rig.target->stalled = rig.history->stalled = true;
    put_to("target", "a", "one", 0, 1);
    start();
    settle();
    assert_status("true", "[0,1]", 1);
    assert_int_equal(rig.notices[NOTICE_RECOVERED], 1);

    rig.history->stalled = false;
    settle();
    assert_int_equal(rig.history->count, 0);
    rig.history->stalled = true;
    rig.target->stalled = false;
    settle();
    ASSERT_SLICE(last(rig.target)->value, "one");
    assert_int_equal(rig.notices[NOTICE_DELIVERED], 1);
    assert_int_equal(rig.schedules->count, 1);

    rig.history->stalled = false;
    settle();
    ASSERT_HEADER(last(rig.history), "neap-outcome", "delivered");
    assert_null(last(rig.schedules)->value.data);
    assert_int_equal(last(rig.schedules)->partition, 1);
    ASSERT_HEADER(last(rig.schedules), "neap-version", "0");
    assert_int_equal(rig.notices[NOTICE_TOMBSTONED], 1);
    assert_string_equal(rig.last_notice, "a target");
    assert_status("true", "[0,1]", 0);
}

static void test_a_timely_cancel_holds_however_far_behind_the_reader_is(void **state)
{
    (void)state;
    put("a", "one", 100 * SECOND_MS);
    put("b", "two", 100 * SECOND_MS);
    start();
    rig.fake.reader_stalled = true;
    cancel("a");
    rig.schedules->ends[0]++; /* A transaction's marker, which only on_end gets past. */
    size_t asked = rig.fake.ends_asked;
    skip_seconds(200);
    UNTIL(rig.fake.ends_asked > asked);
    settle();
    assert_int_equal(rig.target->count, 0);

    rig.fake.reader_stalled = false;
    settle();
    assert_int_equal(rig.target->count, 1);
    ASSERT_SLICE(last(rig.target)->value, "two");
    ASSERT_HEADER(rig.history->records[0], "neap-outcome", "cancelled");

    stop();
    start();
    settle();
    assert_int_equal(rig.history->count, 2);
}

static void test_a_distant_schedule_asks_nothing_until_it_is_due(void **state)
{
    (void)state;
    put("far", "far", 400 * DAY_MS);
    start();
    size_t asked = rig.fake.ends_asked;
    skip_seconds(399 * DAY_MS / SECOND_MS);
    put("other", "other", 2 * DAY_MS);
    settle();
    assert_int_equal(rig.fake.ends_asked, asked);

    skip_seconds(DAY_MS / SECOND_MS + 1);
    UNTIL(rig.target->count == 1);
    ASSERT_SLICE(last(rig.target)->value, "far");
}

static void test_a_queued_schedule_waits_again_when_the_clock_steps_back(void **state)
{
    (void)state;
    rig.target->stalled = true;
    put_many("target", CONCURRENCY);
    start();
    settle();
    rig.clock_step_s = -3600;
    rig.target->stalled = false;
    settle();
    assert_int_equal(rig.target->count, CONCURRENCY / 2);
    skip_seconds(3600);
    UNTIL(rig.target->count == CONCURRENCY);
}

static void test_a_replacement_made_during_delivery_is_repaired_and_fires(void **state)
{
    (void)state;
    rig.history->stalled = true;
    put("a", "one", 0);
    start();
    UNTIL(rig.target->count == 1);
    put("a", "two", 100 * SECOND_MS);
    rig.history->stalled = false;
    settle();
    assert_int_equal(rig.schedules->count, 4);
    ASSERT_SLICE(last(rig.schedules)->value, "two");
    ASSERT_HEADER(last(rig.schedules), "neap-version", "1");

    stop();
    struct record *kept = rig.schedules->records[--rig.schedules->count];
    while (rig.schedules->count > 0) {
        free(rig.schedules->records[--rig.schedules->count]);
    }
    rig.schedules->records[rig.schedules->count++] = kept;
    skip_seconds(200);
    start();
    settle();
    assert_int_equal(rig.target->count, 2);
    ASSERT_SLICE(last(rig.target)->value, "two");
    assert_status("true", "[0,1]", 0);
}

static void test_a_stuck_target_leaves_slots_for_the_others(void **state)
{
    (void)state;
    const char *names[] = {"stuck1", "stuck2", "stuck3", "stuck4"};
    start();
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        fake_topic(&rig.fake, names[i])->exists = true;
        fake_topic(&rig.fake, names[i])->stalled = true;
        put_many(names[i], 100);
        settle();
    }
    put_many("target", 100);
    UNTIL(rig.target->count == 100);
}

static void test_a_missing_target_backs_off_alone_and_loses_nothing(void **state)
{
    (void)state;
    struct fake_topic *absent = fake_topic(&rig.fake, "absent");
    put_many("absent", 50);
    put_many("target", 50);
    start();
    UNTIL(rig.target->count == 50 && rig.history->count == 50);
    cancel("absent-0"); /* Its write is waiting, or has failed. */
    UNTIL(rig.notices[NOTICE_DELIVERY_FAILED] > 0 && rig.history->count == 51);
    ASSERT_HEADER(last(rig.history), "neap-outcome", "cancelled");

    absent->exists = true;
    UNTIL(absent->count == 49);
    for (size_t i = 0; i < absent->count; i++) {
        char expected[32];
        (void)snprintf(expected, sizeof expected, "absent-%zu", i + 1);
        ASSERT_SLICE(absent->records[i]->value, expected);
    }
    assert_int_equal(rig.parked->count, 0);
}

static void test_what_cannot_be_read_or_delivered_is_parked_once(void **state)
{
    (void)state;
    fake_append(rig.schedules, &(struct record){.key = SLICE("junk"), .value = SLICE("?")});
    fake_append(rig.schedules, &(struct record){.value = SLICE("no key")});
    rig.target->value_bytes_max = rig.history->value_bytes_max = 8;
    put("big", "more than eight bytes", 0);
    start();
    UNTIL(rig.notices[NOTICE_TOMBSTONED] == 3);
    assert_int_equal(rig.notices[NOTICE_DELIVERY_FAILED], 3);
    assert_null(rig.parked->records[1]->key.data);
    ASSERT_SLICE(last(rig.parked)->value, "more than eight bytes");
    struct slice cause = headers_find(last(rig.parked)->headers, HEADER_OWN("error"));
    assert_non_null(memmem(cause.data, cause.size, "too large", strlen("too large")));
    ASSERT_HEADER(last(rig.history), "neap-outcome", "parked");
    ASSERT_SLICE(last(rig.history)->key, "big");

    stop();
    start();
    settle();
    assert_int_equal(rig.parked->count, 3);
}

static void test_what_cannot_be_parked_stays_pending(void **state)
{
    (void)state;
    rig.parked->value_bytes_max = 4;
    fake_append(rig.schedules, &(struct record){.key = SLICE("big"), .value = SLICE("garbage")});
    fake_append(rig.schedules, &(struct record){.key = SLICE("small"), .value = SLICE("?")});
    start();
    UNTIL(rig.notices[NOTICE_DELIVERY_FAILED] > 4);
    assert_int_equal(rig.notices[NOTICE_TOMBSTONED], 1);
    rig.parked->value_bytes_max = 0;
    UNTIL(rig.notices[NOTICE_TOMBSTONED] == 2);
}

static void test_a_clean_hand_over_repeats_nothing(void **state)
{
    (void)state;
    rig.history->stalled = true;
    put_many("target", 100);
    start();
    UNTIL(rig.target->count == CONCURRENCY);
    fake_revoke_all(&rig.fake, DEADLINE_MS);
    settle();
    assert_int_equal(rig.fake.releases, 0);
    rig.history->stalled = false;
    UNTIL(rig.fake.releases == 1);
    assert_int_equal(rig.target->count, CONCURRENCY);

    rig.history->stalled = true;
    fake_assign_all(&rig.fake);
    UNTIL(rig.target->count == (size_t)2 * CONCURRENCY);
    scheduler_close(rig.scheduler, on_closed, NULL);
    settle();
    assert_non_null(rig.scheduler);
    rig.history->stalled = false;
    UNTIL(rig.scheduler == NULL);

    start();
    UNTIL(rig.schedules->count == 200);
    settle();
    assert_int_equal(rig.target->count, 100);
}

static void test_a_partition_is_let_go_when_patience_ends(void **state)
{
    (void)state;
    rig.history->stalled = true;
    put("a", "one", 0);
    start();
    UNTIL(rig.target->count == 1);
    fake_revoke_all(&rig.fake, 20);
    UNTIL(rig.fake.releases == 1);
    rig.history->stalled = false;
    settle();
    assert_int_equal(rig.schedules->count, 1);
    assert_status("false", "[]", 0);
}

static void test_a_partition_with_no_end_offset_holds_up_no_other(void **state)
{
    (void)state;
    rig.fake.refuses_ends[0] = true;
    put_to("target", "a", "one", 0, 0);
    put_to("target", "b", "two", 0, 1);
    open_and_assign();
    UNTIL(rig.target->count == 1);
    ASSERT_SLICE(last(rig.target)->value, "two");
    assert_false(scheduler_is_ready(rig.scheduler));
    rig.fake.refuses_ends[0] = false;
    UNTIL(rig.target->count == 2);
}

static void test_a_full_disk_is_waited_out_and_loses_nothing(void **state)
{
    (void)state;
    enum { VALUE_BYTES = 64 * 1024, COUNT = 40, FILE_BYTES = 1024 * 1024 };
    char *value = memset(memory_zeroed(VALUE_BYTES + 1, 1), 'x', VALUE_BYTES);
    for (int i = 0; i < COUNT; i++) {
        put((char[]){(char)('A' + i), '\0'}, value, 0);
    }
    free(value);

    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    (void)signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){FILE_BYTES, usual.rlim_max}), 0);
    open_and_assign();
    UNTIL(rig.fake.consumed == NULL);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_string_equal(rig.failure.message, "");
    assert_false(scheduler_is_ready(rig.scheduler));

    UNTIL(rig.fake.consumed);
    fake_assign_all(&rig.fake);
    UNTIL(rig.target->count == COUNT);
}

static void test_a_log_that_is_cut_back_keeps_the_schedules_below_the_cut(void **state)
{
    (void)state;
    put("a", "one", DAY_MS);
    put("b", "two", DAY_MS);
    start();
    rig.fake.positions[0] = 1;
    settle();
    assert_non_null(strstr(rig.failure.message, "cut back"));

    stop();
    start();
    assert_status("true", "[0,1]", 2);
}

static void test_a_log_that_is_replaced_is_read_afresh(void **state)
{
    (void)state;
    put("a", "one", DAY_MS);
    put("b", "two", DAY_MS);
    start();
    rig.fake.positions[0] = 0;
    settle();
    assert_string_equal(rig.failure.message, "");
    assert_status("true", "[0,1]", 2);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_history_follows_the_target_and_the_tombstone_follows_history),
        TEST(test_a_timely_cancel_holds_however_far_behind_the_reader_is),
        TEST(test_a_distant_schedule_asks_nothing_until_it_is_due),
        TEST(test_a_queued_schedule_waits_again_when_the_clock_steps_back),
        TEST(test_a_replacement_made_during_delivery_is_repaired_and_fires),
        TEST(test_a_stuck_target_leaves_slots_for_the_others),
        TEST(test_a_missing_target_backs_off_alone_and_loses_nothing),
        TEST(test_what_cannot_be_read_or_delivered_is_parked_once),
        TEST(test_what_cannot_be_parked_stays_pending),
        TEST(test_a_clean_hand_over_repeats_nothing),
        TEST(test_a_partition_is_let_go_when_patience_ends),
        TEST(test_a_partition_with_no_end_offset_holds_up_no_other),
        TEST(test_a_full_disk_is_waited_out_and_loses_nothing),
        TEST(test_a_log_that_is_cut_back_keeps_the_schedules_below_the_cut),
        TEST(test_a_log_that_is_replaced_is_read_afresh),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
