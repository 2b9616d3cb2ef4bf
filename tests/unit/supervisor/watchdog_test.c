/* How often the watchdog looks at an idle worker, on simulated time. This process plays both. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <unistd.h>

#include "supervisor/watchdog.h"

static volatile sig_atomic_t signal_count;

static void on_signal(int number)
{
    (void)number;
    signal_count++;
}

static int looks_within(struct loop *loop, int64_t span_ms)
{
    int64_t until_ms = loop_now_ms(loop) + span_ms;
    int count = 0;
    while (loop_fire_next(loop, until_ms)) {
        count++;
    }
    loop_skip_to(loop, until_ms);
    return count;
}

static void test_it_sleeps_until_the_worker_runs_lua_again(void **state)
{
    (void)state;
    assert_int_equal(
        sigaction(WATCHDOG_PAGE_WAKE_SIGNAL, &(struct sigaction){.sa_handler = on_signal}, NULL),
        0);
    struct loop *loop = loop_new_virtual(0);
    const struct settings settings = {.script_stall_ms = 5000};
    struct error err;
    int fd = -1;
    struct watchdog *watchdog = watchdog_new(loop, &settings, &fd, &err);
    assert_true(watchdog && watchdog_page_attach(fd));
    close(fd);
    watchdog_start(watchdog, NULL);
    looks_within(loop, 1000);

    watchdog_wake(watchdog); /* For another worker. */
    assert_int_equal(looks_within(loop, 10000), 10);

    /* Only the first run signals, and the looks are frequent for as long as runs follow. */
    watchdog_page_step();
    watchdog_page_step();
    assert_int_equal(signal_count, 1);
    watchdog_wake(watchdog);
    for (int i = 0; i < 8; i++) {
        assert_int_equal(looks_within(loop, 250), 1);
        watchdog_page_step();
        watchdog_page_step();
    }
    assert_int_equal(signal_count, 1);

    looks_within(loop, 1000);
    assert_int_equal(looks_within(loop, 10000), 10);
    watchdog_free(watchdog);
    loop_free(loop);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_it_sleeps_until_the_worker_runs_lua_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
