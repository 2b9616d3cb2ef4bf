/* Runs real subscriptions with state on a simulated Kafka, through evictions, crashes, wiped
 * folders, unknown outcomes and expired offsets. SEEDS sets how many runs there are. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <inttypes.h>
#include <stdio.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "consume/subscription.h"
#include "engine/keyed_state.h"
#include "engine/timers.h"
#include "produce/control_topic.h"
#include "produce/publisher.h"
#include "runtime/settings.h"
#include "support/simulated_kafka.h"
#include "transport/memory/memory.h"

enum { KEYS = 8, EVENTS = 600, EVENT_MS = 25, CALM_MS = 60000, SEEDS = 40 };

struct worker {
    struct settings settings;
    struct runtime runtime;
    struct notifier notifier;
    struct subscription *subscription;
    struct timer on_change;
    bool must_wipe;
};

static struct {
    char folder[32];
    struct transport *memory; /* For the control topic. */
    struct publisher *memory_publisher;
    struct control_topic *control;
    struct worker workers[SIM_CLIENTS];
    bool is_over;
} rig;

/* ---- The handler. An event's value is its number. It counts, and emits "NUMBER COUNT". ---- */

struct running {
    struct attempt *attempt;
    struct timer timer;
    int64_t number; /* 0 for a timer. */
    int64_t count;
};

static bool sets_timer(int64_t number)
{
    return number % 16 == 1;
}

static void handler_on_done(void *data)
{
    struct running running = *(struct running *)data;
    struct attempt *attempt = running.attempt;
    struct error err;
    char text[64];
    free(data);
    (void)snprintf(text, sizeof text, "%" PRId64, running.count);
    keyed_state_save(attempt, slice_of(text));
    if (sets_timer(running.number)) {
        assert_true(
            timers_set(attempt, SLICE("t"), loop_wall_ms(sim.loop) + 300, SLICE("0"), &err));
    }
    (void)snprintf(text, sizeof text, "%" PRId64 " %" PRId64, running.number, running.count);
    struct write *write = write_new(&(struct record){.topic = "out",
                                                     .partition = PARTITION_ANY,
                                                     .key = attempt_record(attempt, 0)->record.key,
                                                     .value = slice_of(text)});
    assert_true(attempt_emit(attempt, 0, write, &err));
    attempt_finish(attempt, &(struct outcome){.disposition = sim_roll(12) == 0 ? DISPOSITION_RETRY
                                                                               : DISPOSITION_ACK,
                                              .retry = {sim_roll(400), true}});
}

static void handler_start(struct handler *handler, struct attempt *attempt,
                          const struct cloudevent *event)
{
    (void)handler;
    struct running *running = attempt->task = memory_zeroed(1, sizeof *running);
    struct slice state;
    assert_true(keyed_state_load(attempt, &state, &(struct error){0}));
    assert_true(state.data == NULL || text_to_integer(state, &running->count));
    assert_true(text_to_integer(event->data, &running->number));
    running->attempt = attempt;
    running->count++;
    timer_init(&running->timer, sim.loop, handler_on_done, running);
    timer_start(&running->timer, sim_roll(sim_roll(20) == 0 ? 600 : 5));
}

static void handler_cancel(struct attempt *attempt)
{
    timer_stop(&((struct running *)attempt->task)->timer);
    free(attempt->task);
}

/* ---- Workers ---- */

static void worker_subscribe(struct worker *worker)
{
    static struct handler handler = {handler_start, handler_cancel};
    struct subscription_spec spec = {
        .group = memory_strdup("g"),
        .topics = (char **)memory_zeroed(2, sizeof(char *)),
        .topic_count = 2,
        .engine = {.reading.codec = &codec_raw,
                   .ordering = ORDERING_KEY,
                   .concurrency = 4,
                   .retries_in_log = true,
                   .is_transactional = true,
                   .has_state = true},
    };
    spec.topics[0] = memory_strdup("left");
    spec.topics[1] = memory_strdup("right");
    properties_set(&spec.engine.timers, "t", "");
    worker->subscription = subscription_open(&worker->runtime, &spec, &handler, &worker->on_change);
}

static void worker_on_change(void *data)
{
    struct worker *worker = data;
    if (worker->subscription == NULL || !subscription_is_stopped(worker->subscription)) {
        return;
    }
    subscription_free(worker->subscription);
    worker->subscription = NULL;
    sim.clients[worker - rig.workers].is_dead = false;
    if (worker->must_wipe && worker->settings.copies_dir) {
        folder_remove(worker->settings.copies_dir);
    }
    if (!rig.is_over) {
        worker_subscribe(worker);
    }
}

static void worker_start(int index)
{
    struct worker *worker = &rig.workers[index];
    sim_client_init(&sim.clients[index]);
    worker->settings = (struct settings){
        .host_id = index + 1,
        .state_dir = rig.folder,
        /* A copy that is kept would have the checkpoints that its owner wrote. */
        .copies_dir = sim.hides_checkpoints ? NULL : memory_printf("%s/%d", rig.folder, index),
        .drain_timeout_ms = 400,
        .create_topics = true,
    };
    worker->runtime = (struct runtime){
        .loop = sim.loop,
        .settings = &worker->settings,
        .metrics = metrics_new(),
        .notifier = &worker->notifier,
        .transport = &sim.clients[index].main.transport,
        .control = rig.control,
    };
    worker->runtime.publisher =
        publisher_new(sim.loop, worker->runtime.transport, &worker->settings);
    timer_init(&worker->on_change, sim.loop, worker_on_change, worker);
    worker_subscribe(worker);
}

static void disturb(void)
{
    int64_t index = sim_roll(SIM_CLIENTS);
    struct sim_client *client = &sim.clients[index];
    struct worker *worker = &rig.workers[index];
    switch (sim_roll(6)) {
    case 0:
        sim.turn++;
        break;
    case 1:
        memset(sim.offsets, 0, sizeof sim.offsets);
        break;
    case 2:
        subscription_stop(worker->subscription);
        break;
    case 3:
        client->is_dead = true;
        worker->must_wipe = sim_roll(2);
        sim_evict(client);
        subscription_stop_within(worker->subscription, 0);
        break;
    default:
        client->deaf_until_ms = sim_now_ms() + sim_roll(2000);
        sim_evict(client);
    }
}

/* ---- A run ---- */

static void run_for(int64_t duration_ms)
{
    int64_t until_ms = sim_now_ms() + duration_ms;
    while (loop_fire_next(sim.loop, until_ms)) {
    }
    loop_skip_to(sim.loop, until_ms);
}

/* What a reader of committed records has seen so far. */
struct tally {
    int violations;
    int events;
    int timers_owed;
};

static struct tally tally_output(void)
{
    struct tally tally = {0};
    int64_t counts[KEYS] = {0};
    int64_t lasts[KEYS][2] = {0};
    bool has_timer[KEYS] = {0};
    for (int partition = 0; partition < SIM_PARTITIONS; partition++) {
        const struct sim_log *log = &sim.logs[SIM_OUT][partition];
        for (int64_t offset = 0; offset < log->end; offset++) {
            struct slice value = log->records[offset]->value;
            int key = log->records[offset]->key.data[0] - 'a';
            int64_t number = 0;
            int64_t count = 0;
            if (!sim_is_committed(log, offset)) {
                continue;
            }
            assert_true(text_to_integer(slice_take(&value, ' '), &number));
            assert_true(text_to_integer(value, &count));
            tally.violations += count != ++counts[key];
            tally.violations += number == 0 ? !has_timer[key] : number <= lasts[key][number % 2];
            tally.events += number > 0;
            lasts[key][number % 2] = number > 0 ? number : lasts[key][0];
            tally.timers_owed -= has_timer[key];
            has_timer[key] = number > 0 && (has_timer[key] || sets_timer(number));
            tally.timers_owed += has_timer[key];
        }
    }
    return tally;
}

static void on_closed(void *data)
{
    (void)data;
}

static void rig_free(void)
{
    rig.is_over = true;
    for (int i = 0; i < SIM_CLIENTS; i++) {
        subscription_stop(rig.workers[i].subscription);
    }
    run_for(10000);
    control_topic_stop(rig.control, on_closed, NULL);
    for (int i = 0; i < SIM_CLIENTS; i++) {
        assert_null(rig.workers[i].subscription);
        publisher_free(rig.workers[i].runtime.publisher);
        metadata_free(rig.workers[i].runtime.transport);
        metrics_free(rig.workers[i].runtime.metrics);
        free(rig.workers[i].settings.copies_dir);
    }
    run_for(100);
    control_topic_free(rig.control);
    publisher_free(rig.memory_publisher);
    transport_close(rig.memory, on_closed, NULL);
    run_for(100);
    sim_free();
    loop_free(sim.loop);
    folder_remove(rig.folder);
}

/* Returns how many promises were broken. */
static int simulate(uint64_t seed, bool ignores_generations, bool hides_checkpoints)
{
    static const struct settings memory_settings = {.partitions = 1};
    memset(&sim, 0, sizeof sim);
    memset(&rig, 0, sizeof rig);
    sim.random = seed;
    sim.ignores_generations = ignores_generations;
    sim.hides_checkpoints = hides_checkpoints;
    sim.loop = loop_new_virtual(INT64_C(1800000000000));
    (void)snprintf(rig.folder, sizeof rig.folder, "/tmp/neap-state-XXXXXX");
    assert_non_null(mkdtemp(rig.folder));
    rig.memory = memory_driver.open(sim.loop, &memory_settings, &(struct error){0});
    rig.memory_publisher = publisher_new(sim.loop, rig.memory, &memory_settings);
    rig.control = control_topic_new(sim.loop, rig.memory, rig.memory_publisher,
                                    &(struct topic_spec){.name = "control"});
    for (int i = 0; i < SIM_CLIENTS; i++) {
        worker_start(i);
    }
    for (int number = 1; number <= EVENTS; number++) {
        char text[16];
        (void)snprintf(text, sizeof text, "%d", number);
        sim_append(&(struct record){.topic = sim_topics[number % 2],
                                    .partition = PARTITION_ANY,
                                    .key = {&(char){(char)('a' + sim_roll(KEYS))}, 1},
                                    .value = slice_of(text)},
                   NULL);
        if (sim_roll(30) == 0) {
            disturb();
        }
        run_for(EVENT_MS);
    }
    sim.is_calm = true;
    struct tally tally = {0};
    for (int waited_ms = 0; waited_ms < CALM_MS && (tally.events < EVENTS || tally.timers_owed);
         waited_ms += 1000) {
        run_for(1000);
        tally = tally_output();
    }
    run_for(SIM_TRANSACTION_TIMEOUT_MS); /* For whatever should not come. */
    tally = tally_output();
    rig_free();
    return tally.violations + tally.timers_owed + abs(tally.events - EVENTS);
}

static void test_each_event_and_timer_counts_once_and_in_order_through_random_faults(void **state)
{
    (void)state;
    int64_t seeds = SEEDS;
    int fenced_count = 0;
    (void)text_to_integer(slice_of(getenv("SEEDS")), &seeds);
    for (int64_t seed = 1; seed <= seeds; seed++) {
        int broken = simulate((uint64_t)seed, false, false);
        fenced_count += sim.fenced_count;
        if (broken > 0) {
            fail_msg("seed %" PRId64 " broke %d promises", seed, broken);
        }
    }
    assert_true(fenced_count > 0);
}

static void expect_broken(bool ignores_generations, bool hides_checkpoints)
{
    int failed_count = 0;
    for (uint64_t seed = 1; seed <= 10; seed++) {
        failed_count += simulate(seed, ignores_generations, hides_checkpoints) > 0;
    }
    print_message("%d of 10 seeds fail\n", failed_count);
    assert_true(failed_count > 0);
}

static void test_without_fencing_a_former_owner_counts_again(void **state)
{
    (void)state;
    expect_broken(true, false);
}

static void test_without_the_checkpoint_finished_events_count_again(void **state)
{
    (void)state;
    expect_broken(false, true);
}

int main(void)
{
    log_configure(LOG_ERROR, LOG_TEXT, -1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_event_and_timer_counts_once_and_in_order_through_random_faults),
        cmocka_unit_test(test_without_fencing_a_former_owner_counts_again),
        cmocka_unit_test(test_without_the_checkpoint_finished_events_count_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
