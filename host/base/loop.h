/* Time and timers for everything that runs on an event loop.
 *
 * Modules take their time from here and never from the system. Unlike libuv's, these timers stop
 * at once, so their owners can be freed without waiting for a close callback. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <uv.h>

struct loop;

struct timer {
    struct loop *loop;
    void (*fire)(void *data);
    void *data;
    int64_t due_ms;
    uint64_t order; /* Timers due together fire in the order they were started. */
    size_t slot;    /* Its place in the loop's heap; 0 while it is stopped. */
};

struct loop *loop_new(void);

/* First lets closing handles and pending requests call back. Every handle must be closed. */
void loop_free(struct loop *loop);

/* Runs until loop_stop(). */
void loop_run(struct loop *loop);
void loop_stop(struct loop *loop);

/* For sockets, signals and processes. */
uv_loop_t *loop_uv(struct loop *loop);

/* Monotonic, and cheap: it is read once a turn. */
int64_t loop_now_ms(const struct loop *loop);

/* The same clock, read at the call. */
int64_t loop_precise_ns(const struct loop *loop);

/* Since the Unix epoch, read at the call. It may step in either direction. */
int64_t loop_wall_ns(const struct loop *loop);
int64_t loop_wall_ms(const struct loop *loop);

/* Rounded up, for a due time that must not be early. */
int64_t loop_wall_ceil_ms(const struct loop *loop);

/* False for a virtual loop, whose two clocks move as one, until loop_step_wall(). */
bool loop_wall_can_step(const struct loop *loop);

/* True once this turn has run for a few milliseconds. Whoever has more to do should then start a
 * timer of 0 and return, so that sockets and other timers get their share. */
bool loop_turn_is_over(const struct loop *loop);

/* Goes up as each timer fires. */
uint64_t loop_turn(const struct loop *loop);

/* ---- Virtual time ---- */

/* A loop whose clocks stand still until they are moved, and whose timers are exact. It does no I/O,
 * and no turn of it is ever over. Drive it with the calls below, not with loop_run(). */
struct loop *loop_new_virtual(int64_t wall_ms);

/* Fires the first timer, moving the clocks on to it. Returns false and does nothing if none is due
 * by `until_ms`, a time of loop_now_ms(). */
bool loop_fire_next(struct loop *loop, int64_t until_ms);

/* Moves the clocks on, and fires nothing. */
void loop_skip_to(struct loop *loop, int64_t now_ms);

/* Moves the wall clock alone, in either direction. */
void loop_step_wall(struct loop *loop, int64_t step_ms);

/* ---- Timers ---- */

void timer_init(struct timer *timer, struct loop *loop, void (*fire)(void *data), void *data);

/* Fires once, no sooner than `delay_ms` from now and never inside this call. Replaces any earlier
 * start. A delay of 0 or less means after the loop has next polled. */
void timer_start(struct timer *timer, int64_t delay_ms);

/* Likewise, at a time of loop_now_ms(). Timers with the same time fire together. */
void timer_start_at(struct timer *timer, int64_t due_ms);

/* Likewise, at the next multiple of `period_ms`, which may be very soon. Periodic work that starts
 * its timer this way shares one wake-up with all whose periods divide its own. */
void timer_start_aligned(struct timer *timer, int64_t period_ms);

/* Makes the timer fire as a delay of 0 would, keeping its place if it already will. */
void timer_soon(struct timer *timer);

/* Harmless when it is not running. */
void timer_stop(struct timer *timer);

static inline bool timer_is_running(const struct timer *timer)
{
    return timer->slot != 0;
}
