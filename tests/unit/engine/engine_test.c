/* The pure engine: lanes, the commit window and the retry policy. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "engine/lanes.h"
#include "engine/retry.h"
#include "engine/window.h"
#include "support/at.h"

enum { SEEDS = 200, ITEMS = 300, KEYS = 7 };

static size_t pick(uint64_t *state, size_t count)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (size_t)(*state >> 33) % count;
}

#define EXPECT(condition, seed)                          \
    do {                                                 \
        if (!(condition)) {                              \
            fail_msg("seed %d: %s", (seed), #condition); \
        }                                                \
    } while (0)

static void test_commit_waits_for_the_earliest_unsettled_record(void **state)
{
    (void)state;
    struct window window;
    struct window_entry entries[3];
    window_init(&window);
    assert_int_equal(window_commit_offset(&window).index, -1);
    window_open(&window, &entries[0], AT(10), 1);
    window_open(&window, &entries[1], AT(11), 1);
    window_open(&window, &entries[2], AT(20), 1);

    window_settle(&window, &entries[1]);
    assert_int_equal(window_commit_offset(&window).index, 10);
    window_settle(&window, &entries[0]);
    assert_int_equal(window_commit_offset(&window).index, 20);
    window_skip_to(&window, AT(25));
    assert_int_equal(window_commit_offset(&window).index, 20);
    window_settle(&window, &entries[2]);
    assert_int_equal(window_commit_offset(&window).index, 25);
}

static void test_commit_never_passes_a_retracted_record(void **state)
{
    (void)state;
    struct window window;
    struct window_entry entries[3];
    window_init(&window);
    for (int i = 0; i < 3; i++) {
        window_open(&window, &entries[i], AT(5 + i), 1);
    }
    window_settle(&window, &entries[2]);
    window_retract(&window, &entries[1]);
    window_settle(&window, &entries[0]);
    assert_int_equal(window_commit_offset(&window).index, 6);
}

static void test_window_fills_by_count_bytes_or_span_and_reopens_at_half(void **state)
{
    (void)state;
    struct window window;
    struct window_entry entries[8];
    window_init(&window);
    for (int i = 0; i < 8; i++) {
        window_open(&window, &entries[i], AT((int64_t)i * 1000), 10);
    }
    assert_false(window_is_full(&window, (struct window_limits){9, 81, 9}));
    assert_true(window_is_full(&window, (struct window_limits){8, 81, 9}));
    assert_true(window_is_full(&window, (struct window_limits){9, 80, 9}));

    struct window_limits limits = {8, 1000, 100};
    for (int i = 1; i < 5; i++) {
        window_settle(&window, &entries[i]);
    }
    assert_false(window_has_room(&window, limits));
    window_settle(&window, &entries[5]);
    assert_true(window_has_room(&window, limits));
    assert_true(window_is_full(&window, (struct window_limits){8, 1000, 8}));
}

static void test_commit_is_the_lowest_unsettled_offset_in_any_order(void **state)
{
    (void)state;
    for (int seed = 0; seed < SEEDS; seed++) {
        uint64_t chance = (uint64_t)seed;
        struct window window;
        struct window_entry entries[ITEMS];
        bool is_open[ITEMS] = {false};
        int64_t next = 0;
        window_init(&window);
        for (size_t opened = 0; opened < ITEMS || window.open_count > 0;) {
            size_t chosen = pick(&chance, ITEMS);
            if (is_open[chosen]) {
                is_open[chosen] = false;
                window_settle(&window, &entries[chosen]);
            } else if (opened < ITEMS) {
                next += (int64_t)pick(&chance, 3); /* Holes. */
                window_open(&window, &entries[opened], AT(next++), 1);
                is_open[opened++] = true;
            }
            size_t first = 0;
            while (first < opened && !is_open[first]) {
                first++;
            }
            int64_t expected = first < opened ? entries[first].offset.index : next;
            EXPECT(window_commit_offset(&window).index == expected, seed);
        }
    }
}

struct keyed {
    struct lane_item item;
    char key;
    bool is_queued;
    bool may_run;
};

static void expect_only_the_oldest_of_each_key_may_run(const struct keyed *items, int seed)
{
    bool is_taken[KEYS] = {false};
    for (size_t i = 0; i < ITEMS; i++) {
        if (items[i].is_queued) {
            EXPECT(items[i].may_run == !is_taken[(size_t)items[i].key], seed);
            is_taken[(size_t)items[i].key] = true;
        }
    }
}

static void test_lanes_release_each_key_in_order_whatever_is_removed(void **state)
{
    (void)state;
    for (int seed = 0; seed < SEEDS / 10; seed++) {
        uint64_t chance = (uint64_t)seed;
        struct lanes lanes = {0};
        struct keyed items[ITEMS] = {0};
        for (size_t pushed = 0, removed = 0; removed < ITEMS;) {
            struct keyed *chosen = &items[pick(&chance, ITEMS)];
            if (chosen->is_queued) {
                struct lane_item *next = lanes_remove(&lanes, &chosen->item);
                chosen->is_queued = false;
                removed++;
                if (next) {
                    CONTAINER_OF(next, struct keyed, item)->may_run = true;
                }
            } else if (pushed < ITEMS) {
                struct keyed *added = &items[pushed++];
                added->key = (char)pick(&chance, KEYS);
                added->is_queued = true;
                added->may_run = lanes_push(&lanes, &added->item, (struct slice){&added->key, 1});
            }
            expect_only_the_oldest_of_each_key_may_run(items, seed);
        }
        lanes_free(&lanes);
    }
}

static const struct retry_policy policy = {
    .max_attempts = 5, .min_ms = 1000, .max_ms = 6000, .factor = 2, .jitter = 0.2};
static const struct retry_request backoff = {RETRY_DELAY_BACKOFF, true};

static void test_backoff_grows_within_its_jitter_up_to_the_maximum(void **state)
{
    (void)state;
    assert_int_equal(retry_decide(&policy, 1, backoff, 0.5).delay_ms, 1000);
    assert_int_equal(retry_decide(&policy, 3, backoff, 0.5).delay_ms, 4000);
    assert_int_equal(retry_decide(&policy, 3, backoff, 0).delay_ms, 3200);
    assert_int_equal(retry_decide(&policy, 4, backoff, 0.99).delay_ms, 6000);

    struct retry_policy endless = policy;
    endless.max_attempts = 0;
    struct retry_action action = retry_decide(&endless, INT32_MAX, backoff, 0.5);
    assert_int_equal(action.kind, RETRY_LATER);
    assert_int_equal(action.attempt, INT32_MAX);
    assert_int_equal(action.delay_ms, 6000);
    endless.min_ms = 0;
    assert_int_equal(retry_decide(&endless, INT32_MAX, backoff, 0.5).delay_ms, 0);
}

static void test_only_a_counted_retry_spends_the_last_attempt(void **state)
{
    (void)state;
    assert_int_equal(retry_decide(&policy, 4, backoff, 0).attempt, 5);
    assert_int_equal(retry_decide(&policy, 5, backoff, 0).kind, RETRY_GIVE_UP);

    struct retry_action action = retry_decide(&policy, 5, (struct retry_request){90000, false}, 0);
    assert_int_equal(action.kind, RETRY_LATER);
    assert_int_equal(action.attempt, 5);
    assert_int_equal(action.delay_ms, 90000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_commit_waits_for_the_earliest_unsettled_record),
        cmocka_unit_test(test_commit_never_passes_a_retracted_record),
        cmocka_unit_test(test_window_fills_by_count_bytes_or_span_and_reopens_at_half),
        cmocka_unit_test(test_commit_is_the_lowest_unsettled_offset_in_any_order),
        cmocka_unit_test(test_lanes_release_each_key_in_order_whatever_is_removed),
        cmocka_unit_test(test_backoff_grows_within_its_jitter_up_to_the_maximum),
        cmocka_unit_test(test_only_a_counted_retry_spends_the_last_attempt),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
