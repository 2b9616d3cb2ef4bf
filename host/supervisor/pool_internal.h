/* What pool.c and pool_status.c share. */
#pragma once

#include "base/signal_watch.h"
#include "supervisor/pool.h"
#include "supervisor/watchdog.h"

/* Each worker has a slot, which outlasts its processes. */
struct slot {
    struct pool *pool;
    int index;
    struct child *child;       /* NULL between processes. */
    struct watchdog *watchdog; /* The child's. */
    int memberships_fd;        /* -1 until its first process. */
    yyjson_mut_doc *status;    /* NULL until this process has sent one. */
    bool asked;                /* For status, with no answer yet. */
    bool has_run;              /* Some process in this slot got as far as sending status. */
    bool is_replacement;       /* That was so before this process began. */
    bool refused;              /* This process has said why it is about to exit. */
    bool cut_off;              /* This process cannot connect to Kafka. */
    int reloads_pending;       /* Sent to this process, and not yet answered. */
    bool owes_probation;  /* Its next process is to judge the scripts, and has yet to say so. */
    int probation_deaths; /* Since the last reload, outside any handler. */
    int64_t spawns;
    int64_t spawned_ms;
    int64_t heard_ms;
    int64_t restart_delay_ms;
    struct timer spawn_timer;
};

struct pool {
    struct loop *loop;
    const struct settings *settings;
    const struct scripts *scripts;
    const struct pool_callbacks *callbacks;
    void *data;
    bool stopping;
    bool clean;
    struct outage outage; /* The last one reported. Its problem is empty if none. */
    struct suspects suspects;
    struct metrics *metrics;
    struct signal_watch *wake;
    struct timer drain_deadline;
    struct timer stopped_timer;
    size_t count;
    struct slot slots[];
};
