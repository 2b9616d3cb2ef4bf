/* Drives a subscription through what one broker cannot be made to do. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "consume/subscription.h"
#include "engine/quarantine.h"

#include "support/at.h"
#include "support/fake_transport.h"

enum { RECORDS = 5, QUIET_TURNS = 8 };

static struct {
    struct settings settings;
    struct loop *loop;
    struct timer turn;
    struct timer changed;
    struct fake fake;
    struct notifier notifier;
    struct runtime runtime;
    struct subscription *subscription;
    struct attempt *running[RECORDS]; /* By offset, in a ring. */
    int64_t stored;
    bool is_paused;
} rig;

static void on_start(struct handler *handler, struct attempt *attempt,
                     const struct cloudevent *event)
{
    (void)handler;
    (void)event;
    assert_null(rig.running[attempt_record(attempt, 0)->record.offset.index % RECORDS]);
    rig.running[attempt_record(attempt, 0)->record.offset.index % RECORDS] = attempt;
}

static void on_cancel(struct attempt *attempt)
{
    rig.running[attempt_record(attempt, 0)->record.offset.index % RECORDS] = NULL;
}

static void on_change(void *data)
{
    (void)data;
}

static void on_pause(struct consumer *consumer, struct partition *partition, bool paused)
{
    (void)consumer;
    (void)partition;
    rig.is_paused = paused;
}

static void on_store(struct consumer *consumer, struct partition *partition, struct position offset)
{
    (void)consumer;
    partition->committed = offset;
    rig.stored = offset.index;
}

static void stop_loop(void *data)
{
    loop_stop(data);
}

static void settle(void)
{
    for (int quiet = 0; quiet < QUIET_TURNS;) {
        timer_soon(&rig.turn);
        loop_run(rig.loop);
        quiet = fake_step(&rig.fake) ? 0 : quiet + 1;
    }
}

static void ack(int64_t offset)
{
    struct attempt *attempt = rig.running[offset % RECORDS];
    assert_non_null(attempt);
    rig.running[offset % RECORDS] = NULL;
    attempt_finish(attempt, &(struct outcome){.disposition = DISPOSITION_ACK});
}

/* Leaves a handler running on each record. */
static int set_up(void **state)
{
    (void)state;
    static const struct consumer_ops ops = {.pause = on_pause,
                                            .store = on_store,
                                            .release = fake_release,
                                            .close = fake_close_consumer};
    static struct handler handler = {.start = on_start, .cancel = on_cancel};
    memset(&rig, 0, sizeof rig);
    rig.settings.create_topics = true;
    rig.loop = loop_new();
    timer_init(&rig.turn, rig.loop, stop_loop, rig.loop);
    timer_init(&rig.changed, rig.loop, on_change, NULL);
    fake_init(&rig.fake);
    rig.fake.consumer.ops = &ops;
    rig.runtime = (struct runtime){
        .loop = rig.loop,
        .settings = &rig.settings,
        .transport = &rig.fake.transport,
        .notifier = &rig.notifier,
        .metrics = metrics_new(),
    };
    rig.runtime.publisher = publisher_new(rig.loop, &rig.fake.transport, &rig.settings);
    struct subscription_spec spec = {.group = memory_strdup("group"),
                                     .topics = memory_alloc(sizeof(char *)),
                                     .topic_count = 1,
                                     .engine.reading.codec = &codec_cloudevents,
                                     .engine.ordering = ORDERING_NONE,
                                     .engine.concurrency = RECORDS};
    spec.topics[0] = memory_strdup("in");
    rig.subscription = subscription_open(&rig.runtime, &spec, &handler, &rig.changed);

    struct record record = {
        .value = SLICE("{\"specversion\":\"1.0\",\"id\":\"a\",\"source\":\"s\",\"type\":\"t\"}")};
    for (int i = 0; i < RECORDS; i++) {
        fake_append(fake_topic(&rig.fake, "in"), &record);
    }
    settle();
    fake_assign_all(&rig.fake);
    settle();
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    fake_revoke_all(&rig.fake, 0);
    subscription_stop(rig.subscription);
    settle();
    subscription_free(rig.subscription);
    publisher_free(rig.runtime.publisher);
    fake_free(&rig.fake);
    metrics_free(rig.runtime.metrics);
    loop_free(rig.loop);
    return 0;
}

static void go_back_to(int64_t offset)
{
    rig.fake.spec.callbacks->on_reset(rig.fake.spec.data, &rig.fake.partitions[0], AT(RECORDS),
                                      AT(offset));
    rig.fake.positions[0] = offset;
    settle();
}

static void test_a_log_that_is_cut_back_commits_nothing_unsettled_below_the_cut(void **state)
{
    (void)state;
    ack(0);
    ack(4);
    go_back_to(3);
    assert_int_equal(rig.stored, 1);
    ack(1);
    ack(2);
    assert_int_equal(rig.stored, 3);
    ack(3);
    assert_int_equal(rig.stored, 4);
    ack(4);
    assert_int_equal(rig.stored, RECORDS);
}

static void test_a_log_that_is_replaced_takes_the_commit_back(void **state)
{
    (void)state;
    ack(0);
    ack(1);
    go_back_to(0);
    assert_int_equal(rig.stored, 0);
    ack(0);
    assert_int_equal(rig.stored, 1);
}

static void on_notice(struct notifier *notifier, const struct notice *notice)
{
    (void)notifier;
    (void)notice;
}

static void test_notices_that_await_a_commit_pause_their_partition(void **state)
{
    (void)state;
    const struct consumer_spec *spec = &rig.fake.spec;
    struct partition *partition = &rig.fake.partitions[0];
    rig.notifier = (struct notifier){1U << NOTICE_COMMITTED, on_notice};
    struct record record = attempt_record(rig.running[0], 0)->record;
    record.value = SLICE("{\"specversion\":\"1.0\",\"id\":\"a\",\"source\":\"s\",\"type\":\"t\"}");
    record.key = record.headers = SLICE_NULL;
    for (int i = 0; i < RECORDS; i++) {
        ack(i);
    }
    for (record.offset = AT(RECORDS); record.offset.index < 1000000 && !rig.is_paused;
         record.offset.index++) {
        spec->callbacks->on_record(spec->data, partition, &record);
        ack(record.offset.index);
    }
    assert_true(rig.is_paused);
    spec->callbacks->on_committed(spec->data, partition);
    assert_false(rig.is_paused);
}

/* A second subscription, on a transport of its own. */
static struct {
    struct fake fake;
    struct runtime runtime;
    struct subscription *subscription;
    struct attempt *running;
} broadcast;

static void on_broadcast(struct handler *handler, struct attempt *attempt,
                         const struct cloudevent *event)
{
    (void)handler;
    (void)event;
    broadcast.running = attempt;
}

static void settle_both(void)
{
    for (int quiet = 0; quiet < QUIET_TURNS;) {
        settle();
        quiet = fake_step(&broadcast.fake) ? 0 : quiet + 1;
    }
}

static void broadcast_open(void)
{
    static struct handler handler = {.start = on_broadcast};
    fake_init(&broadcast.fake);
    broadcast.fake.consumer.ops = rig.fake.consumer.ops;
    broadcast.runtime = rig.runtime;
    broadcast.runtime.transport = &broadcast.fake.transport;
    struct subscription_spec spec = {.group = memory_strdup("answers"),
                                     .is_broadcast = true,
                                     .topics = memory_alloc(sizeof(char *)),
                                     .topic_count = 1,
                                     .engine.reading.codec = &codec_cloudevents,
                                     .engine.concurrency = 1};
    spec.topics[0] = memory_strdup("in");
    broadcast.subscription = subscription_open(&broadcast.runtime, &spec, &handler, &rig.changed);
    settle_both();
    fake_assign_all(&broadcast.fake);
}

static void broadcast_ack(void)
{
    struct attempt *attempt = broadcast.running;
    assert_non_null(attempt);
    broadcast.running = NULL;
    attempt_finish(attempt, &(struct outcome){.disposition = DISPOSITION_ACK});
    settle_both();
}

static void broadcast_close(void)
{
    subscription_stop(broadcast.subscription);
    settle_both();
    subscription_free(broadcast.subscription);
    fake_free(&broadcast.fake);
}

static void send_to(struct fake *fake)
{
    fake_append(fake_topic(fake, "in"), fake_topic(&rig.fake, "in")->records[0]);
    settle_both();
}

static void suspect(int64_t offset)
{
    struct suspects suspects = {0};
    struct place place = place_make("group", "in", 0, AT(offset));
    suspects_add(&suspects, &place);
    yyjson_mut_doc *written = yyjson_mut_doc_new(NULL);
    yyjson_doc *doc = yyjson_mut_val_imut_copy(suspects_to_json(&suspects, written), NULL);
    quarantine_set_suspects(yyjson_doc_get_root(doc));
    yyjson_doc_free(doc);
    yyjson_mut_doc_free(written);
    suspects_clear(&suspects);
}

static void test_a_suspect_holds_back_no_broadcast_that_a_handler_may_wait_for(void **state)
{
    (void)state;
    quarantine_open(rig.loop, NULL, NULL);
    broadcast_open();
    suspect(RECORDS);
    ack(0);
    send_to(&rig.fake);
    assert_null(rig.running[0]); /* It waits for the other handlers, and they for a broadcast. */
    send_to(&broadcast.fake);
    assert_non_null(broadcast.running);

    for (int i = 1; i < RECORDS; i++) {
        ack(i);
    }
    settle_both();
    assert_true(rig.running[0] && rig.running[0]->is_alone);
    broadcast_ack();
    send_to(&broadcast.fake);
    broadcast_ack();
    send_to(&rig.fake);
    assert_null(rig.running[1]);

    ack(RECORDS);
    settle_both();
    assert_non_null(rig.running[1]);
    broadcast_close();
    quarantine_close();
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_a_log_that_is_cut_back_commits_nothing_unsettled_below_the_cut),
        TEST(test_a_log_that_is_replaced_takes_the_commit_back),
        TEST(test_notices_that_await_a_commit_pause_their_partition),
        TEST(test_a_suspect_holds_back_no_broadcast_that_a_handler_may_wait_for),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
