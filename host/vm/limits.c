/* Neither a signal handler nor an allocator may raise an error or collect garbage. Each only sets a
 * debug hook, which does the rest at the next interpreted instruction. */
#include "vm/limits.h"

#include <stdio.h>

#include "base/memory.h"
#include "vm/vm.h"

enum {
    /* A block is refused outright only if it takes the VM to this many times its limit, which
     * garbage alone cannot do. Small ones never are, so that the failure can be reported. */
    LIMITS_CEILING_FACTOR = 2,
    LIMITS_SMALL_BLOCK_BYTES = 64 * 1024,

    /* The part of the limit that may always be allocated between two forced collections. */
    LIMITS_MARGIN_DIVISOR = 8,

    /* Following lines is slow, and must not be what makes a suspect stall. */
    LIMITS_TRACED_LINES_MAX = 20000,
};

enum breach { BREACH_NONE, BREACH_STALL, BREACH_MEMORY };

struct limits {
    lua_State *L;
    const struct settings *settings;
    lua_Alloc allocate;
    void *allocate_data;

    size_t allowed_bytes; /* The limit, or a little more in a VM that is full. */
    size_t collect_at_bytes;
    bool must_collect;
    int step_percent; /* The collector's own, while `must_collect` has it hurry. */
    bool has_run_out; /* In this run. */
    bool is_full;
    bool is_unprotected;

    volatile sig_atomic_t is_hooked;
    volatile sig_atomic_t breach;
    char breach_line[WATCHDOG_PAGE_NAME_BYTES]; /* Empty until the error has been raised. */
    int lines_to_trace;
};

static struct limits *volatile running;
static void (*full_callback)(void *data);
static void *full_data;

static void limits_on_hook(lua_State *L, lua_Debug *frame);

static void limits_set_hook(struct limits *limits, int mask)
{
    limits->is_hooked = true;
    lua_sethook(limits->L, limits_on_hook, mask, 1);
}

/* An interrupt that lands in here is lost, and the supervisor repeats it. */
static void limits_relax_hook(struct limits *limits)
{
    if (limits->breach == BREACH_NONE && !limits->must_collect) {
        limits_set_hook(limits, limits->lines_to_trace > 0 ? LUA_MASKLINE : 0);
    }
}

/* ---- Memory ---- */

static size_t limits_used_bytes(const struct limits *limits)
{
    return (size_t)lua_gc(limits->L, LUA_GCCOUNT, 0) * 1024;
}

static size_t limits_margin_bytes(const struct limits *limits)
{
    return (size_t)limits->settings->script_memory_bytes / LIMITS_MARGIN_DIVISOR;
}

static void limits_run_out(struct limits *limits)
{
    limits->has_run_out = true;
    limits->breach = BREACH_MEMORY;
    limits_set_hook(limits, LUA_MASKCOUNT);
}

/* Compiled code calls no hook, but does return to the interpreter for the end of a collection. So
 * the collector is told to start now and to take one step of no limit; that only sets numbers. */
static void limits_collect_soon(struct limits *limits)
{
    limits->must_collect = true;
    limits->step_percent = lua_gc(limits->L, LUA_GCSETSTEPMUL, 0);
    if (lua_gc(limits->L, LUA_GCISRUNNING, 0)) { /* In a finalizer it must stay stopped. */
        lua_gc(limits->L, LUA_GCRESTART, 0);
    }
    limits_set_hook(limits, LUA_MASKCOUNT);
}

/* Returns the bytes that are left in use. A finalizer may raise. */
static size_t limits_collect(struct limits *limits, lua_State *L)
{
    if (limits->must_collect) {
        lua_gc(L, LUA_GCSETSTEPMUL, limits->step_percent);
        limits->must_collect = false;
    }
    lua_gc(L, LUA_GCCOLLECT, 0);
    size_t used_bytes = limits_used_bytes(limits);
    size_t next_bytes = used_bytes + limits_margin_bytes(limits);
    limits->collect_at_bytes =
        next_bytes > limits->allowed_bytes ? next_bytes : limits->allowed_bytes;
    return used_bytes;
}

static void *limits_allocate(void *data, void *memory, size_t old_size, size_t size)
{
    struct limits *limits = data;
    if (size > old_size && limits == running) {
        size_t wanted_bytes = limits_used_bytes(limits) + (size - old_size);
        if (size > LIMITS_SMALL_BLOCK_BYTES &&
            wanted_bytes / LIMITS_CEILING_FACTOR > limits->allowed_bytes &&
            !(limits->is_unprotected && lua_gc(limits->L, LUA_GCISRUNNING, 0))) {
            limits_run_out(limits);
            return NULL;
        }
        if (wanted_bytes > limits->collect_at_bytes && !limits->must_collect) {
            limits_collect_soon(limits);
        }
    }
    return limits->allocate(limits->allocate_data, memory, old_size, size);
}

void limits_set_unprotected(struct limits *limits, bool is_unprotected)
{
    limits->is_unprotected = is_unprotected;
}

/* If the memory did not come back with the run's end, the handlers that follow are not to blame
 * for it, and get a margin to work in until the VM is replaced. */
static int limits_review(lua_State *L)
{
    struct limits *limits = lua_touserdata(L, 1);
    size_t needed_bytes = limits_collect(limits, L) + limits_margin_bytes(limits);
    if (needed_bytes > limits->allowed_bytes && !limits->is_full && full_callback) {
        limits->is_full = true;
        limits->allowed_bytes = needed_bytes;
        full_callback(full_data);
    }
    return 0;
}

static void limits_review_safely(struct limits *limits)
{
    if (lua_cpcall(limits->L, limits_review, limits) != LUA_OK) {
        lua_pop(limits->L, 1);
    }
}

/* ---- The hook ---- */

static void limits_push_breach(const struct limits *limits, lua_State *L)
{
    const struct settings *settings = limits->settings;
    const char *colon = limits->breach_line[0] ? ": " : "";
    if (limits->breach == BREACH_STALL && watchdog_page_own->kind == RUN_LOAD) {
        lua_pushfstring(L,
                        "%s%sthe scripts took too long to load; look for an endless loop at the "
                        "top level, and move slow work to neap.on_start",
                        limits->breach_line, colon);
    } else if (limits->breach == BREACH_STALL) {
        lua_pushfstring(L,
                        "%s%sran for over %fs without waiting; look for an endless loop, call "
                        "neap.sleep(0) now and then, or raise --script-stall",
                        limits->breach_line, colon, (lua_Number)settings->script_stall_ms / 1000);
    } else {
        lua_pushfstring(L,
                        "%s%sout of memory: the scripts need more than %f MiB; keep less, or raise "
                        "--script-memory",
                        limits->breach_line, colon,
                        (lua_Number)settings->script_memory_bytes / (1024 * 1024));
    }
}

static bool frame_is_a_scripts(lua_State *L, lua_Debug *frame)
{
    return lua_getinfo(L, "Sl", frame) && frame->currentline > 0 &&
           strncmp(frame->source, "=neap", strlen("=neap")) != 0;
}

static void frame_write_line(const lua_Debug *frame, char line[WATCHDOG_PAGE_NAME_BYTES])
{
    (void)snprintf(line, WATCHDOG_PAGE_NAME_BYTES, "%s:%d", frame->short_src, frame->currentline);
}

static void limits_on_hook(lua_State *L, lua_Debug *frame)
{
    struct limits *limits = running;
    if (limits == NULL) {
        return;
    }
    if (limits->must_collect && limits->breach == BREACH_NONE &&
        limits_collect(limits, L) > limits->allowed_bytes) {
        limits_run_out(limits);
    }
    bool is_in_script = frame_is_a_scripts(L, frame);
    if (is_in_script && limits->breach != BREACH_NONE) {
        if (limits->breach_line[0] == '\0') {
            frame_write_line(frame, limits->breach_line);
        }
        limits_push_breach(limits, L);
        lua_error(L);
    }
    if (is_in_script && limits->lines_to_trace > 0) {
        limits->lines_to_trace--;
        frame_write_line(frame, watchdog_page_own->line);
    }
    /* Setting the hook abandons whatever is being compiled, so it is left alone if possible. */
    if (frame->event != LUA_HOOKLINE || limits->lines_to_trace == 0) {
        limits_relax_hook(limits);
    }
}

static void limits_clear_breach(struct limits *limits)
{
    limits->breach = BREACH_NONE;
    limits->breach_line[0] = '\0';
    limits_relax_hook(limits);
}

int limits_take_breach(lua_State *L)
{
    struct limits *limits = vm_generation(L)->limits;
    if (limits->breach == BREACH_NONE) {
        return 0;
    }
    limits_push_breach(limits, L);
    limits_clear_breach(limits);
    return 1;
}

/* The supervisor sends this to the loop's thread, and the run may have ended since it looked. */
static void limits_on_interrupt(int number)
{
    (void)number;
    struct limits *limits = running;
    if (limits && watchdog_page_own->overrun == watchdog_page_own->run) {
        if (limits->breach == BREACH_NONE) {
            limits->breach = BREACH_STALL;
        }
        limits_set_hook(limits, LUA_MASKCOUNT); /* Lua allows this call in a signal handler. */
    }
}

/* ---- Runs ---- */

/* Finalizers are scripts too, so the supervisor watches whatever may call them. */
static void limits_do_upkeep(struct limits *limits, void (*work)(struct limits *limits))
{
    if (running) {
        work(limits);
        return;
    }
    watchdog_page_own->kind = RUN_UPKEEP;
    watchdog_page_step();
    work(limits);
    watchdog_page_step();
}

struct limits *limits_enter(struct limits *limits, enum run_kind kind)
{
    struct limits *outer = running;
    if (outer == NULL) {
        atomic_store_explicit(&watchdog_page_own->kind, kind, memory_order_relaxed);
        if (kind == RUN_LONE_ATTEMPT) {
            watchdog_page_own->line[0] = '\0';
            limits->lines_to_trace = LIMITS_TRACED_LINES_MAX;
            limits_relax_hook(limits);
        }
        watchdog_page_step();
    }
    running = limits;
    return outer;
}

void limits_leave(struct limits *limits, struct limits *outer)
{
    running = outer;
    if (outer == limits) {
        return;
    }
    if (outer == NULL) {
        watchdog_page_step();
    }
    if (limits->is_hooked) {
        limits->lines_to_trace = 0;
        limits_clear_breach(limits);
        limits->is_hooked = limits->must_collect;
    }
    if (limits->has_run_out && outer == NULL) {
        limits->has_run_out = false;
        if (watchdog_page_own->kind != RUN_LOAD) {
            limits_do_upkeep(limits, limits_review_safely);
        }
    }
}

/* ---- Beginning and end ---- */

struct limits *limits_new(lua_State *L, const struct settings *settings)
{
    struct limits *limits = memory_zeroed(1, sizeof *limits);
    limits->L = L;
    limits->settings = settings;
    limits->allowed_bytes = (size_t)settings->script_memory_bytes;
    limits->collect_at_bytes = limits->allowed_bytes;
    limits->allocate = lua_getallocf(L, &limits->allocate_data);
    if (settings->script_memory_bytes > 0) {
        lua_setallocf(L, limits_allocate, limits);
    }
    return limits;
}

/* lua_close() releases the VM's memory only if it finds the VM's own allocator in place. */
static void limits_close_now(struct limits *limits)
{
    lua_sethook(limits->L, NULL, 0, 0);
    lua_setallocf(limits->L, limits->allocate, limits->allocate_data);
    lua_close(limits->L);
}

void limits_close_vm(struct limits *limits)
{
    CHECK(running != limits);
    limits_do_upkeep(limits, limits_close_now);
    free(limits);
}

void limits_supervise(void (*on_full)(void *data), void *data)
{
    full_callback = on_full;
    full_data = data;
    const struct sigaction action = {.sa_handler = limits_on_interrupt, .sa_flags = SA_RESTART};
    CHECK(sigaction(WATCHDOG_PAGE_INTERRUPT_SIGNAL, &action, NULL) == 0);
}
