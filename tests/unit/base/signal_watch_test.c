/* Signals that arrive once nobody watches for them. */
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/signal_watch.h"

static void count_signal(void *data, int number)
{
    (void)number;
    ++*(int *)data;
}

static void *take_sigterm(void *data)
{
    sigset_t none;
    sigemptyset(&none);
    *(bool *)data = pthread_sigmask(SIG_SETMASK, &none, NULL) == 0 && raise(SIGTERM) == 0;
    return NULL;
}

/* The embedded broker's thread and libuv's pool block no signals. */
static void test_a_late_signal_on_another_thread_does_not_end_the_process(void **state)
{
    (void)state;
    struct loop *loop = loop_new();
    int signals = 0;
    signal_watch_close(signal_watch_open(loop, SIGTERM, count_signal, &signals));

    pthread_t thread;
    bool survived = false;
    assert_int_equal(pthread_create(&thread, NULL, take_sigterm, &survived), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    loop_free(loop);
    assert_true(survived);
    assert_int_equal(signals, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_late_signal_on_another_thread_does_not_end_the_process),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
