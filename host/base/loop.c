/* A heap of timers over a libuv loop. One libuv timer bounds the wait in each poll, and due timers
 * fire after it, so a timer that restarts itself cannot starve I/O. A virtual loop
 * is the same heap with no poll. */
#include "base/loop.h"

#include <time.h>

#include "base/memory.h"
#include "base/units.h"

enum { LOOP_TURN_MS = 4 };

struct loop {
    uv_loop_t uv;
    uv_prepare_t before_poll;
    uv_check_t after_poll;
    uv_timer_t alarm;
    uint64_t turn;
    int64_t turn_began_ms; /* By the coarse clock. */
    struct timer **heap;   /* From index 1. */
    size_t count;
    size_t capacity;
    uint64_t next_order;

    bool is_virtual;
    bool has_stepped;
    int64_t virtual_now_ms;
    int64_t virtual_epoch_ms; /* The wall clock when `virtual_now_ms` was 0. */
};

static int64_t clock_ns(clockid_t clock)
{
    struct timespec now;
    CHECK(clock_gettime(clock, &now) == 0);
    return (int64_t)now.tv_sec * 1000 * NS_PER_MS + now.tv_nsec;
}

static bool timer_precedes(const struct timer *a, const struct timer *b)
{
    return a->due_ms != b->due_ms ? a->due_ms < b->due_ms : a->order < b->order;
}

static void heap_put(struct loop *loop, size_t slot, struct timer *timer)
{
    loop->heap[slot] = timer;
    timer->slot = slot;
}

/* Fills the vacant `slot`, moving `timer` up or down to where it belongs. */
static void heap_place(struct loop *loop, size_t slot, struct timer *timer)
{
    for (; slot > 1 && timer_precedes(timer, loop->heap[slot / 2]); slot /= 2) {
        heap_put(loop, slot, loop->heap[slot / 2]);
    }
    for (size_t child = slot * 2; child <= loop->count; slot = child, child *= 2) {
        if (child < loop->count && timer_precedes(loop->heap[child + 1], loop->heap[child])) {
            child++;
        }
        if (!timer_precedes(loop->heap[child], timer)) {
            break;
        }
        heap_put(loop, slot, loop->heap[child]);
    }
    heap_put(loop, slot, timer);
}

static void loop_on_alarm(uv_timer_t *alarm)
{
    (void)alarm; /* Ending the poll was its whole job. */
}

static void loop_on_before_poll(uv_prepare_t *handle)
{
    struct loop *loop = handle->data;
    if (loop->count == 0) {
        uv_timer_stop(&loop->alarm);
        return;
    }
    uv_update_time(&loop->uv);
    int64_t wait_ms = loop->heap[1]->due_ms - loop_now_ms(loop);
    uv_timer_start(&loop->alarm, loop_on_alarm, wait_ms > 0 ? (uint64_t)wait_ms : 0, 0);
}

static void loop_on_after_poll(uv_check_t *handle)
{
    struct loop *loop = handle->data;
    uv_update_time(&loop->uv);
    int64_t now_ms = loop_now_ms(loop);
    uint64_t first_new = loop->next_order;
    while (loop->count > 0 && loop->heap[1]->due_ms <= now_ms && loop->heap[1]->order < first_new) {
        struct timer *timer = loop->heap[1];
        timer_stop(timer);
        loop->turn++;
        loop->turn_began_ms = clock_ns(CLOCK_MONOTONIC_COARSE) / NS_PER_MS;
        timer->fire(timer->data);
    }
}

struct loop *loop_new(void)
{
    struct loop *loop = memory_zeroed(1, sizeof *loop);
    CHECK(uv_loop_init(&loop->uv) == 0);
    uv_prepare_init(&loop->uv, &loop->before_poll);
    uv_check_init(&loop->uv, &loop->after_poll);
    uv_timer_init(&loop->uv, &loop->alarm);
    loop->before_poll.data = loop;
    loop->after_poll.data = loop;
    uv_prepare_start(&loop->before_poll, loop_on_before_poll);
    uv_check_start(&loop->after_poll, loop_on_after_poll);
    return loop;
}

struct loop *loop_new_virtual(int64_t wall_ms)
{
    struct loop *loop = loop_new();
    loop->is_virtual = true;
    loop->virtual_now_ms = 1; /* As on a real loop, 0 can stand for "never". */
    loop->virtual_epoch_ms = wall_ms - loop->virtual_now_ms;
    return loop;
}

bool loop_fire_next(struct loop *loop, int64_t until_ms)
{
    if (loop->count == 0 || loop->heap[1]->due_ms > until_ms) {
        return false;
    }
    struct timer *timer = loop->heap[1];
    loop_skip_to(loop, timer->due_ms);
    timer_stop(timer);
    timer->fire(timer->data);
    return true;
}

void loop_skip_to(struct loop *loop, int64_t now_ms)
{
    CHECK(loop->is_virtual);
    if (now_ms > loop->virtual_now_ms) {
        loop->virtual_now_ms = now_ms;
    }
}

void loop_step_wall(struct loop *loop, int64_t step_ms)
{
    CHECK(loop->is_virtual);
    loop->has_stepped = true;
    loop->virtual_epoch_ms += step_ms;
}

void loop_free(struct loop *loop)
{
    uv_close((uv_handle_t *)&loop->before_poll, NULL);
    uv_close((uv_handle_t *)&loop->after_poll, NULL);
    uv_close((uv_handle_t *)&loop->alarm, NULL);
    while (uv_run(&loop->uv, UV_RUN_DEFAULT) != 0) {
        /* A late loop_stop() ends one run early. */
    }
    CHECK(uv_loop_close(&loop->uv) == 0);
    free((void *)loop->heap);
    free(loop);
}

void loop_run(struct loop *loop)
{
    CHECK(!loop->is_virtual);
    uv_run(&loop->uv, UV_RUN_DEFAULT);
}

void loop_stop(struct loop *loop)
{
    uv_stop(&loop->uv);
}

uv_loop_t *loop_uv(struct loop *loop)
{
    return &loop->uv;
}

int64_t loop_now_ms(const struct loop *loop)
{
    return loop->is_virtual ? loop->virtual_now_ms : (int64_t)uv_now(&loop->uv);
}

int64_t loop_precise_ns(const struct loop *loop)
{
    return loop->is_virtual ? loop->virtual_now_ms * NS_PER_MS : clock_ns(CLOCK_MONOTONIC);
}

int64_t loop_wall_ns(const struct loop *loop)
{
    return loop->is_virtual ? (loop->virtual_epoch_ms + loop->virtual_now_ms) * NS_PER_MS
                            : clock_ns(CLOCK_REALTIME);
}

int64_t loop_wall_ms(const struct loop *loop)
{
    return loop_wall_ns(loop) / NS_PER_MS;
}

int64_t loop_wall_ceil_ms(const struct loop *loop)
{
    return (loop_wall_ns(loop) + NS_PER_MS - 1) / NS_PER_MS;
}

bool loop_wall_can_step(const struct loop *loop)
{
    return !loop->is_virtual || loop->has_stepped;
}

uint64_t loop_turn(const struct loop *loop)
{
    return loop->turn;
}

bool loop_turn_is_over(const struct loop *loop)
{
    return !loop->is_virtual &&
           clock_ns(CLOCK_MONOTONIC_COARSE) / NS_PER_MS - loop->turn_began_ms >= LOOP_TURN_MS;
}

void timer_init(struct timer *timer, struct loop *loop, void (*fire)(void *data), void *data)
{
    *timer = (struct timer){.loop = loop, .fire = fire, .data = data};
}

void timer_start(struct timer *timer, int64_t delay_ms)
{
    const struct loop *loop = timer->loop;
    if (delay_ms > 0 && !loop->is_virtual) {
        /* libuv's time may be stale or coarse, and is rounded down: each would fire it early. */
        timer_start_at(timer, loop_precise_ns(loop) / NS_PER_MS + delay_ms + 1);
    } else {
        timer_start_at(timer, loop_now_ms(loop) + (delay_ms > 0 ? delay_ms : 0));
    }
}

void timer_start_at(struct timer *timer, int64_t due_ms)
{
    struct loop *loop = timer->loop;
    timer_stop(timer);
    timer->due_ms = due_ms;
    timer->order = loop->next_order++;
    if (++loop->count >= loop->capacity) {
        loop->capacity = loop->count * 2;
        loop->heap = memory_resize((void *)loop->heap, loop->capacity * sizeof(struct timer *));
    }
    heap_place(loop, loop->count, timer);
}

void timer_start_aligned(struct timer *timer, int64_t period_ms)
{
    timer_start_at(timer, (loop_now_ms(timer->loop) / period_ms + 1) * period_ms);
}

void timer_soon(struct timer *timer)
{
    if (!timer_is_running(timer) || timer->due_ms > loop_now_ms(timer->loop)) {
        timer_start(timer, 0);
    }
}

void timer_stop(struct timer *timer)
{
    if (!timer_is_running(timer)) {
        return;
    }
    struct loop *loop = timer->loop;
    struct timer *last = loop->heap[loop->count--];
    if (last != timer) {
        heap_place(loop, timer->slot, last);
    }
    timer->slot = 0;
}
