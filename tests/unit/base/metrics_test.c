/* Changes on their way from workers' registries to the totals. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <float.h>
#include <stdio.h>

#include "base/log.h"
#include "base/metrics.h"

static struct {
    struct metrics *workers[2];
    struct metrics *totals;
} rig;

static int set_up(void **state)
{
    (void)state;
    log_configure(LOG_ERROR, LOG_TEXT, -1);
    rig.workers[0] = metrics_new();
    rig.workers[1] = metrics_new();
    rig.totals = metrics_new();
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    metrics_free(rig.workers[0]);
    metrics_free(rig.workers[1]);
    metrics_free(rig.totals);
    return 0;
}

static struct series *define(int worker, const char *name, enum metric_kind kind, int64_t loaded_ns)
{
    struct error err;
    struct metric_spec spec = {.name = name, .help = "h", .kind = kind, .loaded_ns = loaded_ns};
    struct metric *metric = metrics_define(rig.workers[worker], &spec, &err);
    assert_non_null(metric);
    return metric_series(metric, NULL);
}

/* As text, like the control socket. Returns how many metrics had changed. */
static size_t report(int worker)
{
    yyjson_mut_doc *sent = yyjson_mut_doc_new(NULL);
    char *line = yyjson_mut_val_write(metrics_take_changes(rig.workers[worker], sent), 0, NULL);
    assert_non_null(line);
    yyjson_doc *received = yyjson_read(line, strlen(line), 0);
    metrics_apply_changes(rig.totals, yyjson_doc_get_root(received), worker);
    size_t count = yyjson_arr_size(yyjson_doc_get_root(received));
    yyjson_doc_free(received);
    free(line);
    yyjson_mut_doc_free(sent);
    return count;
}

static void assert_page(const char *expected)
{
    struct buffer page = {0};
    metrics_write(rig.totals, &(struct properties){0}, &page);
    assert_string_equal(buffer_string(&page), expected);
    buffer_free(&page);
}

static void test_a_dead_worker_takes_its_gauges_and_leaves_its_counts(void **state)
{
    (void)state;
    for (int worker = 0; worker < 2; worker++) {
        series_add(define(worker, "c", METRIC_COUNTER, 1), worker == 0 ? 0.1 : 0.2);
        series_set(define(worker, "g", METRIC_GAUGE, 1), 5);
        assert_int_equal(report(worker), 2);
        assert_int_equal(report(worker), 0);
    }
    metrics_forget_worker(rig.totals, 0);
    assert_page("# HELP c h\n# TYPE c counter\nc 0.30000000000000004\n"
                "# HELP g h\n# TYPE g gauge\ng{worker=\"1\"} 5\n");
}

static void test_a_worker_with_older_scripts_cannot_undo_a_redefinition(void **state)
{
    (void)state;
    struct series *old = define(0, "x", METRIC_HISTOGRAM, 1);
    report(0);
    series_add(define(1, "x_count", METRIC_COUNTER, 2), 3);
    report(1);
    series_observe(old, 1);
    report(0);
    assert_page("# HELP x_count h\n# TYPE x_count counter\nx_count 3\n");
}

static void test_a_sum_that_overflows_is_still_sent(void **state)
{
    (void)state;
    struct series *series = define(0, "c", METRIC_COUNTER, 1);
    for (int round = 0; round < 2; round++) {
        series_add(series, DBL_MAX);
        series_add(series, DBL_MAX);
        report(0);
    }
    assert_page("# HELP c h\n# TYPE c counter\nc +Inf\n");
}

static void test_the_oldest_scripts_metric_makes_way_in_a_full_registry(void **state)
{
    (void)state;
    define(0, "own", METRIC_COUNTER, 0);
    for (int i = 0; i < METRICS_MAX; i++) {
        char name[16];
        (void)snprintf(name, sizeof name, "m%d", i);
        define(0, name, METRIC_COUNTER, i == 7 ? 1 : 2);
    }
    define(0, "new", METRIC_COUNTER, 3);
    assert_null(metrics_find(rig.workers[0], SLICE("m7")));
    assert_non_null(metrics_find(rig.workers[0], SLICE("own")));
    assert_int_equal(report(0), METRICS_MAX + 1);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(test_a_dead_worker_takes_its_gauges_and_leaves_its_counts),
        TEST(test_a_worker_with_older_scripts_cannot_undo_a_redefinition),
        TEST(test_a_sum_that_overflows_is_still_sent),
        TEST(test_the_oldest_scripts_metric_makes_way_in_a_full_registry),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
