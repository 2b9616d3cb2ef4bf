/* Workers with real subscriptions, in one group on the simulated Kafka, and what befalls them. */
#pragma once

#include <stdio.h>

#include "base/file.h"
#include "consume/subscription.h"
#include "produce/control_topic.h"
#include "produce/publisher.h"
#include "runtime/settings.h"
#include "support/simulated_kafka.h"
#include "transport/memory/memory.h"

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
    struct handler *handler;
    void (*describe)(struct subscription_spec *spec);
    bool is_over;
} rig;

/* ---- Workers ---- */

static void worker_subscribe(struct worker *worker)
{
    struct subscription_spec spec = {
        .group = memory_strdup("g"),
        .topics = (char **)memory_zeroed(2, sizeof(char *)),
        .topic_count = 1,
        .engine = {.reading.codec = &codec_raw,
                   .ordering = ORDERING_KEY,
                   .concurrency = 4,
                   .retries_in_log = true},
    };
    spec.topics[0] = memory_strdup("left");
    rig.describe(&spec);
    worker->subscription =
        subscription_open(&worker->runtime, &spec, rig.handler, &worker->on_change);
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

static void worker_crash(int64_t index)
{
    sim.clients[index].is_dead = true;
    rig.workers[index].must_wipe = sim_roll(2);
    sim_evict(&sim.clients[index]);
    subscription_stop_within(rig.workers[index].subscription, 0);
}

/* The group goes on without it, and it hears of that late. */
static void worker_evict(int64_t index)
{
    sim.clients[index].deaf_until_ms = sim_now_ms() + sim_roll(2000);
    sim_evict(&sim.clients[index]);
}

/* ---- A run ---- */

static void run_for(int64_t duration_ms)
{
    int64_t until_ms = sim_now_ms() + duration_ms;
    while (loop_fire_next(sim.loop, until_ms)) {
    }
    loop_skip_to(sim.loop, until_ms);
}

/* Its value is its number, and its key is a letter. */
static void send_event(int topic, int number, char key)
{
    char text[16];
    (void)snprintf(text, sizeof text, "%d", number);
    sim_append(&(struct record){.topic = sim_topics[topic],
                                .partition = PARTITION_ANY,
                                .key = {&key, 1},
                                .value = slice_of(text)},
               NULL);
}

/* `sim` has been cleared and seeded. `describe` changes each worker's spec. */
static void rig_start(struct handler *handler, void (*describe)(struct subscription_spec *spec))
{
    static const struct settings memory_settings = {.partitions = 1};
    memset(&rig, 0, sizeof rig);
    rig.handler = handler;
    rig.describe = describe;
    sim.loop = loop_new_virtual(INT64_C(1800000000000));
    (void)snprintf(rig.folder, sizeof rig.folder, "/tmp/neap-state-XXXXXX");
    CHECK(mkdtemp(rig.folder) != NULL);
    rig.memory = memory_driver.open(sim.loop, &memory_settings, &(struct error){0});
    rig.memory_publisher = publisher_new(sim.loop, rig.memory, &memory_settings);
    rig.control = control_topic_new(sim.loop, rig.memory, rig.memory_publisher,
                                    &(struct topic_spec){.name = "control"});
    for (int i = 0; i < SIM_CLIENTS; i++) {
        worker_start(i);
    }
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
        CHECK(rig.workers[i].subscription == NULL);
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
