#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/loop.h"

static void count_call(void *data)
{
    ++*(int *)data;
}

static void test_a_virtual_timer_fires_at_its_very_millisecond(void **state)
{
    (void)state;
    struct loop *loop = loop_new_virtual(5000);
    int64_t start_ms = loop_now_ms(loop);
    int fired = 0;
    struct timer timer;
    timer_init(&timer, loop, count_call, &fired);
    timer_start(&timer, 250);

    assert_false(loop_fire_next(loop, start_ms + 249));
    assert_int_equal(loop_wall_ms(loop), 5000);
    assert_true(loop_fire_next(loop, start_ms + 250));
    assert_int_equal(fired, 1);
    assert_int_equal(loop_wall_ceil_ms(loop), 5250);
    loop_free(loop);
}

static void test_aligned_timers_fire_together_whenever_they_were_started(void **state)
{
    (void)state;
    struct loop *loop = loop_new_virtual(0);
    int fired = 0;
    struct timer timers[2];
    timer_init(&timers[0], loop, count_call, &fired);
    timer_init(&timers[1], loop, count_call, &fired);
    loop_skip_to(loop, 1000);
    timer_start_aligned(&timers[0], 1000);
    loop_skip_to(loop, 1789);
    timer_start_aligned(&timers[1], 250);

    assert_false(loop_fire_next(loop, 1999));
    assert_true(loop_fire_next(loop, 2000) && loop_fire_next(loop, 2000));
    assert_int_equal(fired, 2);
    loop_free(loop);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_virtual_timer_fires_at_its_very_millisecond),
        cmocka_unit_test(test_aligned_timers_fire_together_whenever_they_were_started),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
