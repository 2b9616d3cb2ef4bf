/* Measures a run by counting the ticks at which it is seen, never by a clock. However long the host
 * is frozen, that is one tick. */
#include "supervisor/watchdog.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/output.h"

enum {
    WATCHDOG_TICK_MS = 50,
    WATCHDOG_IDLE_MS = 250, /* While no run is under way. Waking is most of an idle host's work. */
    WATCHDOG_ASLEEP_MS = 1000, /* While the worker is to signal its next run, in case it cannot. */
    WATCHDOG_GRACE_MS = 1000,  /* From the interrupt to the kill. */
    WATCHDOG_LOAD_MS = 10000,  /* A top level may take as long as its trial allowed it. */
};

struct watchdog {
    const struct settings *settings;
    struct watchdog_page *page;
    struct child *child;
    struct timer tick;
    uint64_t run; /* As last seen. */
    int64_t run_ms;
    bool is_asleep;
    bool has_killed;
};

/* True if a signal or a debugger has stopped it, or if it may be waiting for the reader of the
 * host's output. Its own lines never wait, but those of a program that a script runs do. */
static bool process_is_held_up(int pid)
{
    char text[128];
    (void)snprintf(text, sizeof text, "/proc/%d/stat", pid);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        return false;
    }
    ssize_t size = read(fd, text, sizeof text - 1);
    close(fd);
    text[size > 0 ? size : 0] = '\0';
    const char *name_end = strrchr(text, ')'); /* "pid (name) state ..." */
    int state = name_end && name_end[1] == ' ' ? name_end[2] : '?';
    return state == 'T' || state == 't' || (state == 'S' && output_would_block());
}

int64_t watchdog_limit_ms(const struct watchdog *watchdog)
{
    int64_t stall_ms = watchdog->settings->script_stall_ms;
    enum run_kind kind = watchdog->page->kind;
    bool may_be_slow = kind == RUN_LOAD || kind == RUN_UPKEEP;
    return may_be_slow && stall_ms < WATCHDOG_LOAD_MS ? WATCHDOG_LOAD_MS : stall_ms;
}

/* A worker may overlook a request to signal that is made just as its run begins. The request is
 * therefore relied upon only once it has stood for a whole tick. */
static void watchdog_doze(struct watchdog *watchdog, bool has_run)
{
    pid_t sleeper = atomic_exchange(&watchdog->page->sleeper, has_run ? 0 : getpid());
    watchdog->is_asleep = !has_run && sleeper != 0;
    timer_start_aligned(&watchdog->tick,
                        watchdog->is_asleep ? WATCHDOG_ASLEEP_MS : WATCHDOG_IDLE_MS);
}

void watchdog_wake(struct watchdog *watchdog)
{
    if (watchdog->is_asleep && watchdog->page->sleeper == 0) {
        watchdog->is_asleep = false;
        timer_start_aligned(&watchdog->tick, WATCHDOG_IDLE_MS);
    }
}

static void watchdog_on_tick(void *data)
{
    struct watchdog *watchdog = data;
    uint64_t run = watchdog->page->run;
    bool can_doze =
        !run_is_under_way(run) && watchdog->settings->script_stall_ms / 10 >= WATCHDOG_IDLE_MS;
    if (can_doze) {
        watchdog_doze(watchdog, run != watchdog->run);
    } else {
        watchdog->is_asleep = false;
        timer_start(&watchdog->tick, WATCHDOG_TICK_MS);
    }
    if (run != watchdog->run || !run_is_under_way(run)) {
        watchdog->run = run;
        watchdog->run_ms = 0;
        return;
    }
    if (process_is_held_up(child_pid(watchdog->child))) {
        return;
    }
    watchdog->run_ms += WATCHDOG_TICK_MS;
    int64_t over_ms = watchdog->run_ms - watchdog_limit_ms(watchdog);
    if (over_ms >= WATCHDOG_GRACE_MS) {
        watchdog->has_killed = true;
        timer_stop(&watchdog->tick);
        child_kill(watchdog->child);
    } else if (over_ms >= 0) {
        watchdog->page->overrun = run;
        child_signal(watchdog->child, WATCHDOG_PAGE_INTERRUPT_SIGNAL);
    }
}

struct watchdog *watchdog_new(struct loop *loop, const struct settings *settings,
                              int *watchdog_page_fd, struct error *err)
{
    struct watchdog_page *page = watchdog_page_new(watchdog_page_fd, err);
    if (page == NULL) {
        return NULL;
    }
    struct watchdog *watchdog = memory_alloc(sizeof *watchdog);
    *watchdog = (struct watchdog){.settings = settings, .page = page};
    timer_init(&watchdog->tick, loop, watchdog_on_tick, watchdog);
    return watchdog;
}

void watchdog_start(struct watchdog *watchdog, struct child *child)
{
    watchdog->child = child;
    if (watchdog->settings->script_stall_ms > 0) {
        timer_start(&watchdog->tick, WATCHDOG_TICK_MS);
    }
}

void watchdog_free(struct watchdog *watchdog)
{
    timer_stop(&watchdog->tick);
    watchdog_page_free(watchdog->page);
    free(watchdog);
}

const char *watchdog_cause(const struct watchdog *watchdog, const struct child_exit *outcome)
{
    return watchdog->has_killed
               ? "was killed, as its Lua ran past --script-stall and could not be interrupted"
               : outcome->text;
}

/* A stray write through ffi may have reached the page, so its strings need not end. */
static char *watchdog_verdict(const struct watchdog *watchdog, const struct child_exit *outcome)
{
    const char *line = watchdog->page->line;
    return memory_printf(
        "%.*s%sthis event ended a worker, then another that ran nothing else, which %s; look for "
        "%s",
        WATCHDOG_PAGE_NAME_BYTES, line, line[0] ? ": " : "", watchdog_cause(watchdog, outcome),
        watchdog->has_killed ? "an endless loop, a slow pattern or a call that blocks"
                             : "a faulty ffi call");
}

/* Nothing says which record of a batch was at fault, so each must show what it does alone. */
static const struct suspect *watchdog_blame_batch(const struct watchdog_page *page,
                                                  struct suspects *suspects)
{
    struct suspect *suspect = NULL;
    for (size_t i = 0; i < page->record_range_count && i < WATCHDOG_PAGE_RANGES_MAX; i++) {
        const struct place *noted = &page->ranges[i].first;
        struct place place =
            place_make(noted->group, noted->topic, noted->partition, noted->offset);
        suspect = suspects_add(suspects, &place);
        suspect->last_offset = page->ranges[i].last_offset;
    }
    return suspect;
}

const struct suspect *watchdog_blame(const struct watchdog *watchdog,
                                     const struct child_exit *outcome, struct suspects *suspects)
{
    const struct watchdog_page *page = watchdog->page;
    bool is_alone = page->kind == RUN_LONE_ATTEMPT;
    bool is_batch = page->kind == RUN_BATCH;
    bool is_attempt =
        run_is_under_way(page->run) && (is_alone || is_batch || page->kind == RUN_ATTEMPT);
    bool ended_in_time = watchdog->has_killed && page->run != watchdog->run;
    if (!is_attempt || ended_in_time) {
        return NULL;
    }
    if (is_batch) {
        return watchdog_blame_batch(page, suspects);
    }
    const struct place *noted = &page->place;
    struct place place = place_make(noted->group, noted->topic, noted->partition, noted->offset);
    struct suspect *suspect = suspects_find(suspects, &place);
    if (suspect == NULL) {
        return suspects_add(suspects, &place);
    }
    if (position_less(suspect->place.offset, suspect->last_offset)) {
        suspect = suspects_add(suspects, &place); /* A verdict is on one record. */
    }
    bool was_killed_by_another = outcome->signal == SIGKILL && !watchdog->has_killed;
    if (is_alone && !was_killed_by_another && suspect->verdict == NULL) {
        suspect->verdict = watchdog_verdict(watchdog, outcome);
    }
    return suspect;
}
