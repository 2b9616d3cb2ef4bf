/* A sink with store-and-forward, on a real queue and a broker that the test can stall. */
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/file.h"
#include "base/text.h"
#include "sink/sink.h"
#include "support/fake_transport.h"

enum { DEADLINE_MS = 60000, FOREVER_MS = 10 * DEADLINE_MS };

static struct {
    struct loop *loop;
    struct timer tick;
    struct settings settings;
    struct fake fake;
    struct fake_topic *topic;
    struct metrics *metrics;
    struct publisher *publisher;
    struct connections *connections;
    struct runtime runtime;
    struct sinks *sinks;
    struct sink_spec spec;
    char folder[32];
    int sent;
    int stored; /* Done, with no position. */
    int placed;
    int failed;
    bool has_closed;
} rig;

static void on_tick(void *data)
{
    (void)data;
    loop_stop(rig.loop);
}

static void turn(void)
{
    fake_step(&rig.fake);
    timer_start(&rig.tick, 1);
    loop_run(rig.loop);
}

#define RUN_UNTIL(condition)                                                           \
    for (int64_t end_ms = loop_now_ms(rig.loop) + DEADLINE_MS; !(condition); turn()) { \
        assert_true(loop_now_ms(rig.loop) < end_ms);                                   \
    }

static void on_written(struct write *write, const struct error *err)
{
    if (err) {
        rig.failed++;
    } else if (!position_is_known(write->send.record.offset)) {
        rig.stored++;
    } else {
        rig.placed++;
    }
}

/* Each record's key is its number. */
static void send_sized(size_t value_bytes, bool impatient)
{
    char *key = memory_printf("%d", rig.sent++);
    char *value = memory_zeroed(1, value_bytes);
    struct write *write = write_new(&(struct record){.topic = "out",
                                                     .partition = PARTITION_ANY,
                                                     .key = slice_of(key),
                                                     .value = {value, value_bytes}});
    write->impatient = impatient;
    write->writer = sinks_writer(rig.sinks, SLICE("out"));
    publisher_send(rig.publisher, write, on_written);
    free(key);
    free(value);
}

static void send_some(int count)
{
    while (count-- > 0) {
        send_sized(10, false);
    }
}

static void adopt(const char *folder_name)
{
    struct error err;
    rig.spec.forward.path = folder_name ? memory_printf("%s/%s", rig.folder, folder_name) : NULL;
    assert_true(sinks_adopt(rig.sinks, &rig.spec, 1, &err));
    free(rig.spec.forward.path);
}

/* Whether the status of the sink has this text. */
static bool shows(const char *text)
{
    yyjson_mut_doc *doc = yyjson_mut_doc_new(NULL);
    char *status = yyjson_mut_val_write(sinks_status(rig.sinks, doc), 0, NULL);
    bool is_there = strstr(status, text) != NULL;
    free(status);
    yyjson_mut_doc_free(doc);
    return is_there;
}

/* Its first `repeated` records landed, and then every record did, in order. */
static void assert_landed(int repeated)
{
    assert_int_equal(rig.topic->count, repeated + rig.sent);
    for (int i = 0; i < repeated + rig.sent; i++) {
        int64_t number = -1;
        assert_true(text_to_integer(rig.topic->records[i]->key, &number));
        assert_int_equal(number, i < repeated ? i : i - repeated);
    }
}

/* Leaves that many records in the queue, and their first copies in the transport. */
static void stall_with(int count)
{
    rig.topic->stalled = true;
    send_some(count);
    RUN_UNTIL(rig.stored == count);
}

static int set_up(void **state)
{
    (void)state;
    memset(&rig, 0, sizeof rig);
    assert_non_null(mkdtemp(memcpy(rig.folder, "/tmp/neap-forward-XXXXXX", 25)));
    rig.loop = loop_new();
    timer_init(&rig.tick, rig.loop, on_tick, NULL);
    rig.settings = (struct settings){.host_id = 1, .schedules_topic = "", .history_topic = ""};
    fake_init(&rig.fake);
    rig.topic = fake_topic(&rig.fake, "out");
    rig.topic->exists = true;
    rig.metrics = metrics_new();
    rig.publisher = publisher_new(rig.loop, &rig.fake.transport, &rig.settings);
    rig.connections = connections_open(rig.loop, &rig.settings, &rig.fake.transport);
    rig.runtime = (struct runtime){.loop = rig.loop,
                                   .settings = &rig.settings,
                                   .connections = rig.connections,
                                   .publisher = rig.publisher,
                                   .metrics = rig.metrics};
    rig.sinks = sinks_open(&rig.runtime);
    rig.spec = (struct sink_spec){
        .name = "out",
        .topic = "out",
        .forward = {.max_bytes = 1 << 24,
                    .retry_ms = 10,
                    .accept_ms = FOREVER_MS,
                    .deliver_ms = 20},
    };
    adopt("first");
    return 0;
}

static void on_closed(void *data)
{
    (void)data;
    rig.has_closed = true;
}

static int tear_down(void **state)
{
    (void)state;
    sinks_close(rig.sinks, on_closed, NULL);
    RUN_UNTIL(rig.has_closed);
    rig.has_closed = false;
    connections_close(rig.connections, on_closed, NULL);
    RUN_UNTIL(rig.has_closed);
    publisher_free(rig.publisher);
    fake_free(&rig.fake);
    metrics_free(rig.metrics);
    loop_free(rig.loop);
    folder_remove(rig.folder);
    return 0;
}

static void test_late_writes_land_before_the_replay(void **state)
{
    (void)state;
    stall_with(3);
    send_some(2);
    RUN_UNTIL(rig.stored == 5);
    assert_true(shows("\"pending\":3")); /* Nothing is replayed while those three may land. */
    rig.topic->stalled = false;
    RUN_UNTIL(shows("\"records\":0"));
    assert_landed(3);
}

static void test_direct_writes_resume_under_steady_load(void **state)
{
    (void)state;
    stall_with(3);
    rig.spec.forward.deliver_ms = FOREVER_MS;
    adopt("first");
    rig.topic->stalled = false;
    while (rig.placed == 0) {
        assert_true(rig.sent < FAKE_RECORDS_MAX - 3);
        send_some(1);
        turn();
    }
    RUN_UNTIL(rig.stored + rig.placed == rig.sent);
    assert_landed(3);
}

static void test_a_missing_topic_and_a_permanent_failure_are_not_stored(void **state)
{
    (void)state;
    rig.spec.forward.deliver_ms = FOREVER_MS;
    adopt("first");
    rig.topic->exists = false;
    send_sized(10, true);
    RUN_UNTIL(shows("no such topic") || rig.failed == 1);
    rig.spec.forward.accept_ms = 1;
    adopt("first");
    RUN_UNTIL(rig.failed + rig.stored == 1);
    rig.spec.forward.accept_ms = FOREVER_MS;
    adopt("first");
    rig.topic->exists = true;
    rig.topic->value_bytes_max = 100;
    send_sized(200, false);
    RUN_UNTIL(rig.failed + rig.stored == 2);
    assert_int_equal(rig.stored, 0);
}

static void test_a_record_stays_queued_until_it_is_parked(void **state)
{
    (void)state;
    struct fake_topic *letters = fake_topic(&rig.fake, "out.__deadletter");
    letters->exists = letters->stalled = true;
    rig.topic->value_bytes_max = 100;
    stall_with(1);
    send_sized(200, false);
    send_some(1);
    RUN_UNTIL(rig.stored == 3);
    rig.topic->stalled = false;
    RUN_UNTIL(rig.topic->count == 3 && shows("\"records\":2"));
    letters->stalled = false;
    RUN_UNTIL(shows("\"records\":0"));
    assert_int_equal(letters->count, 1);
    assert_int_equal(letters->records[0]->value.size, 200);
}

static void test_a_record_above_the_limit_is_stored_alone(void **state)
{
    (void)state;
    rig.spec.forward.max_bytes = 100;
    adopt("first");
    rig.topic->stalled = true;
    send_sized(1000, false);
    send_some(1);
    RUN_UNTIL(rig.stored == 1 && shows("is full"));
    rig.topic->stalled = false;
    RUN_UNTIL(rig.stored + rig.placed == 2 && shows("\"records\":0"));
    assert_landed(2);
}

static void test_a_failing_disk_holds_writes_even_when_they_may_be_dropped(void **state)
{
    (void)state;
    rig.spec.forward.drops_when_full = true;
    adopt("first");
    stall_with(1);
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    (void)signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 21, usual.rlim_max}), 0);
    send_sized(1 << 23, false);
    send_some(2);
    RUN_UNTIL(shows("\"blocked\":true"));
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_int_equal(rig.stored + rig.placed + rig.failed, 1);
    RUN_UNTIL(rig.stored == 4);
    rig.topic->stalled = false;
    RUN_UNTIL(shows("\"records\":0"));
    assert_landed(1);
}

static void test_a_new_path_is_used_once_the_old_queue_is_empty(void **state)
{
    (void)state;
    stall_with(2);
    adopt("second");
    send_some(2);
    RUN_UNTIL(rig.stored == 4);
    assert_true(shows("/first") && shows("\"records\":4"));
    rig.topic->stalled = false;
    RUN_UNTIL(shows("/second"));
    assert_landed(2);
}

static void test_a_queue_waits_for_the_broker_after_a_change_to_fire_and_forget(void **state)
{
    (void)state;
    stall_with(2);
    rig.spec.is_fire_and_forget = true; /* With no buffer, it drops all that it may. */
    adopt(NULL);
    rig.topic->stalled = false;
    RUN_UNTIL(!shows("\"queue\""));
    assert_landed(2);
}

static void test_a_replayed_record_has_the_time_of_its_publish(void **state)
{
    (void)state;
    int64_t before_ms = loop_wall_ms(rig.loop);
    stall_with(1);
    int64_t stored_ms = loop_wall_ms(rig.loop);
    RUN_UNTIL(loop_wall_ms(rig.loop) > stored_ms);
    rig.topic->stalled = false;
    RUN_UNTIL(shows("\"records\":0"));
    assert_landed(1);
    assert_in_range(rig.topic->records[1]->timestamp_ms, before_ms, stored_ms);
    assert_int_equal(rig.topic->records[0]->timestamp_ms, rig.topic->records[1]->timestamp_ms);
}

static void test_a_queue_can_be_opened_as_soon_as_it_is_let_go(void **state)
{
    (void)state;
    /* The refusal of the second sink lets the first one's queue go. */
    char *path = memory_printf("%s/second", rig.folder);
    struct sink_spec rivals[] = {rig.spec, rig.spec};
    rivals[0].forward.path = rivals[1].forward.path = path;
    rivals[1].name = "rival";
    struct error err;
    assert_false(sinks_adopt(rig.sinks, rivals, 2, &err));
    free(path);
    adopt("second");
    RUN_UNTIL(shows("/second"));
    stall_with(2);
    rig.topic->stalled = false;
    RUN_UNTIL(shows("\"records\":0"));
    assert_landed(2);
}

/* One turn, in which a stalled topic answers at most one write. */
static void trickle(void)
{
    rig.topic->stalled = false;
    fake_answer_one(&rig.fake);
    rig.topic->stalled = true;
    turn();
}

static void test_a_slow_replay_does_not_keep_new_records_from_the_disk(void **state)
{
    (void)state;
    enum { QUEUED = 2000 };
    stall_with(QUEUED);
    rig.topic->stalled = false;
    fake_step(&rig.fake); /* The first copies land. */
    while (rig.topic->count < QUEUED + 10) {
        trickle();
    }
    send_some(1);
    while (rig.stored + rig.placed == QUEUED) {
        trickle();
    }
    assert_int_equal(rig.stored, QUEUED + 1);
    rig.topic->stalled = false;
    RUN_UNTIL(shows("\"records\":0"));
    assert_landed(QUEUED);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_late_writes_land_before_the_replay),
        TEST(test_direct_writes_resume_under_steady_load),
        TEST(test_a_missing_topic_and_a_permanent_failure_are_not_stored),
        TEST(test_a_record_stays_queued_until_it_is_parked),
        TEST(test_a_record_above_the_limit_is_stored_alone),
        TEST(test_a_failing_disk_holds_writes_even_when_they_may_be_dropped),
        TEST(test_a_new_path_is_used_once_the_old_queue_is_empty),
        TEST(test_a_queue_waits_for_the_broker_after_a_change_to_fire_and_forget),
        TEST(test_a_replayed_record_has_the_time_of_its_publish),
        TEST(test_a_queue_can_be_opened_as_soon_as_it_is_let_go),
        TEST(test_a_slow_replay_does_not_keep_new_records_from_the_disk),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
