/* Several hosts, each with its own clock and the real scheduler and publisher, in one group on the
 * simulated broker. */
#pragma once

#include <stdio.h>
#include <unistd.h>

#include "scheduler/schedule.h"
#include "scheduler/scheduler.h"

#include "support/simulated_broker.h"

#define EPOCH_MS INT64_C(1800000000000)

enum { HOSTS = 3, TICK_MS = 10, PATIENCE_MS = 600000 };

struct host {
    struct loop *loop;
    struct settings settings;
    struct client client;
    struct metrics *metrics;
    struct publisher *publisher; /* NULL while the host is down. */
    struct runtime runtime;
    struct scheduler *scheduler;
    bool is_stopping;
    int64_t evicted_until_ms; /* When it learns that its partitions are gone. 0 if they are not. */
};

static struct {
    char folder[32];
    struct broker broker;
    struct host hosts[HOSTS];
    struct notifier notifier;
    int preferred[PARTITIONS]; /* Each goes to the first member from this host on. */

    /* The host has lost its partitions with no time to drain. May be NULL. */
    void (*on_ousted)(int host);
} cluster;

#define EACH_HOST(name) \
    for (struct host * (name) = cluster.hosts; (name) < cluster.hosts + HOSTS; (name)++)

/* ---- Hosts ---- */

static void host_on_failure(void *data, const struct error *err)
{
    (void)data;
    (void)fprintf(stderr, "%s\n", err->message);
    abort();
}

static void host_on_closed(void *data)
{
    ((struct host *)data)->scheduler = NULL;
}

static void host_start(struct host *host)
{
    client_init(&host->client, &cluster.broker, (int)(host - cluster.hosts));
    host->settings.drain_timeout_ms = PATIENCE_MS;
    host->metrics = metrics_new();
    host->publisher = publisher_new(host->loop, &host->client.transport, &host->settings);
    host->runtime = (struct runtime){
        .loop = host->loop,
        .settings = &host->settings,
        .transport = &host->client.transport,
        .publisher = host->publisher,
        .notifier = &cluster.notifier,
        .metrics = host->metrics,
        .on_failure = host_on_failure,
    };
    host->scheduler = scheduler_open(&host->runtime);
}

static void host_stop(struct host *host)
{
    if (host->scheduler && !host->is_stopping) {
        host->is_stopping = true;
        scheduler_close(host->scheduler, host_on_closed, host);
    }
}

static void host_oust(struct host *host)
{
    host->evicted_until_ms = 0;
    if (cluster.on_ousted) {
        cluster.on_ousted(host->client.index);
    }
}

/* Brings it up to the broker's time, and clears up after a scheduler that has closed. */
static void host_run(struct host *host)
{
    int64_t now_ms = cluster.broker.now_ms - EPOCH_MS + 1;
    loop_skip_to(host->loop, now_ms);
    while (loop_fire_next(host->loop, now_ms)) {
    }
    if (host->client.closed) {
        host->client.closed(host->client.closed_data);
        host->client.closed = NULL;
    }
    if (host->publisher && host->scheduler == NULL) {
        if (host->evicted_until_ms) {
            host_oust(host);
        }
        publisher_free(host->publisher);
        client_close(&host->client);
        metrics_free(host->metrics);
        host->publisher = NULL;
        host->is_stopping = false;
    }
}

/* To the broker this is a kill: the closing that frees the scheduler's memory is never heard. One
 * that is draining has a deadline already, which cannot be brought forward. */
static void host_crash(struct host *host)
{
    CHECK(host->scheduler && !host->is_stopping);
    host->client.is_cut_off = true;
    host->settings.drain_timeout_ms = 0;
    host_stop(host);
    host_run(host);
    CHECK(host->publisher == NULL);
    host_oust(host);
}

/* ---- The group ---- */

static bool host_is_in_group(const struct host *host)
{
    return host->client.is_member && host->evicted_until_ms == 0;
}

static const struct host *group_choice(int32_t partition)
{
    for (int i = 0; i < HOSTS; i++) {
        const struct host *host = &cluster.hosts[(cluster.preferred[partition] + i) % HOSTS];
        if (host_is_in_group(host)) {
            return host;
        }
    }
    return NULL;
}

static bool group_has_lent(int32_t partition)
{
    bool lent = false;
    EACH_HOST (host) {
        lent |= host_is_in_group(host) && host->client.holds[partition] != HOLD_NONE;
    }
    return lent;
}

static void group_revoke(struct host *host, bool is_lost)
{
    struct client *client = &host->client;
    struct partition *partitions[PARTITIONS];
    size_t count = 0;
    for (int32_t i = 0; i < PARTITIONS; i++) {
        if (client->holds[i] == HOLD_READING && group_choice(i) != host) {
            client->holds[i] = HOLD_REVOKED;
            partitions[count++] = &client->partitions[i];
        }
    }
    if (count > 0) {
        client->owes_release = true;
        client->spec.callbacks->on_revoke(client->spec.data, partitions, count,
                                          is_lost ? 0 : PATIENCE_MS);
    }
}

static void group_assign(struct host *host)
{
    struct client *client = &host->client;
    for (int32_t i = 0; i < PARTITIONS; i++) {
        if (group_choice(i) == host && !group_has_lent(i)) {
            struct partition *partition = &client->partitions[i];
            *partition = (struct partition){.topic = SCHEDULES, .index = i};
            client->holds[i] = HOLD_READING;
            /* A cursor may roll back, so a replay begins anywhere up to it. */
            int64_t cursor = cluster.broker.logs[i].cursor;
            client->positions[i] = cursor > 0 && broker_draw(&cluster.broker, 2)
                                       ? broker_draw(&cluster.broker, cursor)
                                       : cursor;
            client->spec.callbacks->on_assign(client->spec.data, &partition, 1);
        }
    }
}

static void group_step(struct host *host)
{
    if (!host->client.is_member || host->client.owes_release) {
        return;
    }
    if (host_is_in_group(host)) {
        group_revoke(host, false);
        if (!host->client.owes_release) {
            group_assign(host);
        }
    } else if (cluster.broker.now_ms >= host->evicted_until_ms) {
        group_revoke(host, true);
        host_run(host);
        host_oust(host);
    }
}

/* ---- The cluster ---- */

static void cluster_run(int64_t duration_ms)
{
    for (; duration_ms > 0; duration_ms -= TICK_MS) {
        cluster.broker.now_ms += TICK_MS;
        EACH_HOST (host) {
            host_run(host);
        }
        broker_step(&cluster.broker);
        EACH_HOST (host) {
            group_step(host);
            client_fetch(&host->client);
        }
    }
}

/* A client's write, acknowledged at once. A NULL `value` cancels. */
static void cluster_write(int id, const char *topic, const char *value, int64_t due_ms)
{
    char text[16];
    (void)snprintf(text, sizeof text, "id-%d", id);
    struct schedule schedule = {
        .id = slice_of(text),
        .due_ms = due_ms,
        .record = {.topic = topic, .partition = PARTITION_ANY, .value = slice_of(value)},
    };
    struct buffer headers = {0};
    struct record record;
    if (value) {
        schedule_write(&schedule, SCHEDULES, &headers, &record);
    } else {
        schedule_write_cancel(schedule.id, SCHEDULES, &headers, &record);
    }
    record.partition = id % PARTITIONS;
    broker_append(&cluster.broker, record);
    buffer_free(&headers);
}

/* Every host is down, and has the true time. */
static void cluster_init(uint64_t seed, int64_t margin_ms, int64_t concurrency)
{
    memset(&cluster, 0, sizeof cluster);
    (void)snprintf(cluster.folder, sizeof cluster.folder, "/tmp/neap-test-XXXXXX");
    CHECK(mkdtemp(cluster.folder) != NULL);
    cluster.broker.random = seed * UINT64_C(0x9e3779b97f4a7c15);
    cluster.broker.now_ms = EPOCH_MS;
    cluster.broker.stride = 1;
    list_init(&cluster.broker.requests);
    EACH_HOST (host) {
        client_init(&host->client, &cluster.broker, (int)(host - cluster.hosts));
        host->loop = loop_new_virtual(EPOCH_MS);
        loop_step_wall(host->loop, 0); /* So that the scheduler watches for steps. */
        host->settings = (struct settings){
            .state_dir = cluster.folder,
            .schedules_topic = SCHEDULES,
            .history_topic = HISTORY,
            .scheduler_group = "schedulers",
            .delivery_concurrency = concurrency,
            .delivery_retry_delay_ms = 200,
            .clock_margin_ms = margin_ms,
            .create_topics = true,
            .partitions = PARTITIONS,
        };
    }
}

static void cluster_free(void)
{
    EACH_HOST (host) {
        if (host->scheduler && !host->is_stopping) {
            host_crash(host);
        }
    }
    EACH_HOST (host) {
        while (host->publisher) {
            cluster_run(TICK_MS);
        }
    }
    EACH_HOST (host) {
        loop_free(host->loop);
    }
    LIST_EACH (link, &cluster.broker.requests) {
        request_free(request_of(link));
    }
    for (struct log *log = cluster.broker.logs; log < cluster.broker.logs + PARTITIONS; log++) {
        while (log->end > 0) {
            free(log->records[--log->end]);
        }
    }
    CHECK(rmdir(cluster.folder) == 0);
}
