/* A page of memory in which a worker notes what its Lua is running. The supervisor can read it when
 * the worker no longer answers, and after it has died. */
#pragma once

#include <signal.h>
#include <stdatomic.h>

#include "runtime/record.h"

/* Asks a worker to interrupt the run in `overrun`. By default a process ignores this signal. */
#define WATCHDOG_PAGE_INTERRUPT_SIGNAL SIGURG

/* Tells the supervisor that a worker has Lua to run again. */
#define WATCHDOG_PAGE_WAKE_SIGNAL SIGURG

enum { WATCHDOG_PAGE_NAME_BYTES = 256, WATCHDOG_PAGE_RANGES_MAX = 64 };

/* A record as one group reads it. A retry has its place in the retry topic. */
struct place {
    char group[WATCHDOG_PAGE_NAME_BYTES]; /* Cut short if need be. */
    char topic[WATCHDOG_PAGE_NAME_BYTES];
    int32_t partition;
    struct position offset;
};

/* The records of one partition from `first` to `last_offset`. */
struct record_range {
    struct place first;
    struct position last_offset;
};

enum run_kind {
    RUN_LOAD,         /* The scripts' top level. */
    RUN_UPKEEP,       /* Collecting a whole VM, or closing it. */
    RUN_HOOK,         /* Or a notice, or a command. */
    RUN_ATTEMPT,      /* For the record at `place`. */
    RUN_LONE_ATTEMPT, /* Likewise, while no other handler is under way. */
    RUN_BATCH,        /* For records among the `ranges`. */
};

/* A run is one stretch of Lua, from entering the VM to leaving it. */
struct watchdog_page {
    _Atomic uint64_t run; /* Goes up as each begins and as it ends, and so is odd during one. */
    _Atomic enum run_kind kind;
    struct place place;
    char line[WATCHDOG_PAGE_NAME_BYTES]; /* In a lone attempt, the last one seen: "orders.lua:9". */

    /* The only fields that the supervisor writes. */
    _Atomic uint64_t overrun;
    _Atomic pid_t sleeper; /* Itself, if the next run must wake it. The worker then clears this. */

    size_t record_range_count;
    struct record_range ranges[WATCHDOG_PAGE_RANGES_MAX];
};

static inline bool run_is_under_way(uint64_t run)
{
    return run % 2 == 1;
}

/* ---- In the supervisor ---- */

/* The caller passes `*fd` to a worker, and closes it. Returns NULL on failure. */
struct watchdog_page *watchdog_page_new(int *fd, struct error *err);
void watchdog_page_free(struct watchdog_page *page);

/* ---- In a worker ---- */

/* This process's page. Until watchdog_page_attach(), nobody else sees it. */
extern struct watchdog_page *watchdog_page_own;

/* Borrows `fd` for the call. */
bool watchdog_page_attach(int fd);

/* The names are copied only when their addresses differ from the last call's, so
 * watchdog_page_forget_names() must come before either is freed. */
void watchdog_page_set_place(const char *group, const struct record *record);
void watchdog_page_forget_names(void);

void watchdog_page_set_ranges(const struct record_range *ranges, size_t count);

void watchdog_page_wake_sleeper(void);

/* Marks the beginning of a run, or its end. With one writer, that needs no locked instruction. */
static inline void watchdog_page_step(void)
{
    uint64_t run = atomic_load_explicit(&watchdog_page_own->run, memory_order_relaxed);
    atomic_store_explicit(&watchdog_page_own->run, run + 1, memory_order_release);
    if (atomic_load_explicit(&watchdog_page_own->sleeper, memory_order_relaxed) != 0) {
        watchdog_page_wake_sleeper();
    }
}
