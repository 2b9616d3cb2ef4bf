/* Who is woken when memory comes back, and which replies go on without any. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/budget.h"

enum { LARGE_BYTES = 1024 * 1024 };

static void count_wake(void *data)
{
    ++*(int *)data;
}

static void turn(struct loop *loop)
{
    while (loop_fire_next(loop, loop_now_ms(loop))) {
    }
}

static void test_each_waiter_wakes_once_there_is_slack_below_its_own_mark(void **state)
{
    (void)state;
    struct loop *loop = loop_new_virtual(0);
    struct budget_waiter reader;
    struct budget_waiter starter;
    int reads = 0;
    int starts = 0;
    budget_waiter_init(&reader, loop, count_wake, &reads);
    budget_waiter_init(&starter, loop, count_wake, &starts);
    budget_charge(BUDGET_START);
    budget_wait(&reader, BUDGET_READ);
    budget_wait(&starter, BUDGET_START);

    budget_release(BUDGET_SLACK_BYTES);
    turn(loop);
    assert_int_equal(starts, 0);
    budget_release(1);
    assert_int_equal(starts, 0); /* Never inside the release. */
    turn(loop);
    assert_int_equal(starts, 1);
    assert_int_equal(reads, 0);
    budget_release(budget.used_bytes);
    turn(loop);
    assert_int_equal(starts, 1);
    assert_int_equal(reads, 1);
    loop_free(loop);
}

static void test_with_no_room_each_owners_large_replies_go_on_one_by_one(void **state)
{
    (void)state;
    struct loop *loop = loop_new_virtual(0);
    struct budget_reply replies[4];
    int wakes[4] = {0};
    const char *owners[4] = {"a", NULL, NULL, "b"};
    owners[1] = owners[2] = owners[0];
    budget_charge(BUDGET_RECEIVE);
    for (int i = 0; i < 4; i++) {
        budget_reply_init(&replies[i], owners[i], loop, count_wake, &wakes[i]);
        assert_true(budget_reply_may_grow(&replies[i])); /* It is still small. */
        budget_reply_grow(&replies[i], LARGE_BYTES);
        assert_int_equal(budget_reply_may_grow(&replies[i]), i == 0 || i == 3);
    }
    assert_true(budget_reply_may_grow(&replies[0]));

    for (int i = 0; i < 2; i++) {
        budget_reply_end(&replies[i]);
        turn(loop);
        assert_int_equal(wakes[1] + wakes[2], i + 1);
        assert_true(budget_reply_may_grow(&replies[i + 1]));
    }
    budget_reply_end(&replies[2]);
    budget_reply_end(&replies[3]);
    budget_release(BUDGET_RECEIVE);
    assert_int_equal(budget.used_bytes, 0);
    loop_free(loop);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_waiter_wakes_once_there_is_slack_below_its_own_mark),
        cmocka_unit_test(test_with_no_room_each_owners_large_replies_go_on_one_by_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
