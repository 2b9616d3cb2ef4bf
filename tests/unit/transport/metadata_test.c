/* Lookups, watches and the cache, on a virtual clock. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/recent_errors.h"
#include "support/fake_transport.h"
#include "transport/metadata.h"

static void on_answer(void *data, const struct topic_info *info, const struct error *err)
{
    (void)data, (void)info;
    assert_non_null(err);
}

static void pass(struct loop *loop, struct fake *fake, int64_t duration_ms)
{
    int64_t until_ms = loop_now_ms(loop) + duration_ms;
    while (fake_step(fake) || loop_fire_next(loop, until_ms)) {
    }
}

static int complaint_count(void)
{
    yyjson_mut_doc *doc = yyjson_mut_doc_new(NULL);
    yyjson_mut_val *newest = yyjson_mut_arr_get_first(recent_errors_to_json(doc));
    int count = yyjson_mut_get_int(yyjson_mut_obj_get(newest, "count"));
    yyjson_mut_doc_free(doc);
    return count;
}

static void test_a_topic_that_stays_unavailable_with_no_outage_is_logged_once(void **state)
{
    (void)state;
    static struct fake fake;
    struct loop *loop = loop_new_virtual(0);
    fake_init(&fake);
    fake_topic(&fake, "t")->is_unavailable = true;
    struct lookup *lookup =
        lookup_new(loop, &fake.transport, &(struct topic_spec){.name = "t"}, on_answer, NULL);

    pass(loop, &fake, 10000);
    assert_int_equal(complaint_count(), 0);
    pass(loop, &fake, 600000);
    assert_int_equal(complaint_count(), 1);

    lookup_free(lookup);
    fake_free(&fake);
    loop_free(loop);
}

static void on_wake(void *data)
{
    (void)data;
}

static void test_an_answer_to_an_earlier_question_does_not_pass_a_mark(void **state)
{
    (void)state;
    static struct fake fake;
    struct loop *loop = loop_new_virtual(0);
    struct timer wake;
    struct metadata_reader reader;
    fake_init(&fake);
    timer_init(&wake, loop, on_wake, NULL);
    metadata_reader_init(&reader, &fake.transport, &wake);
    fake_topic(&fake, "t")->exists = true;

    metadata_prefetch(&reader, "t");
    uint64_t mark = metadata_mark(&fake.transport);
    assert_null(metadata_find(&reader, "t", mark));
    fake_step(&fake);
    assert_true(timer_is_running(&wake));
    assert_non_null(metadata_find(&reader, "t", 0));
    assert_null(metadata_find(&reader, "t", mark));
    pass(loop, &fake, 1);
    assert_non_null(metadata_find(&reader, "t", mark));

    metadata_reader_close(&reader);
    fake_free(&fake);
    loop_free(loop);
}

static void test_watches_that_start_apart_tick_together(void **state)
{
    (void)state;
    static struct fake fake;
    struct loop *loop = loop_new_virtual(0);
    struct topic_watch watches[] = {{.spec.name = "a"}, {.spec.name = "b"}};
    fake_init(&fake);
    int64_t began_ms = (loop_now_ms(loop) / 2000 + 1) * 2000;
    for (size_t i = 0; i < COUNT_OF(watches); i++) {
        loop_skip_to(loop, began_ms + 700 * (int64_t)i);
        topic_watch_init(&watches[i], loop, &fake.transport);
        topic_watch_start(&watches[i], 2000);
    }

    assert_false(loop_fire_next(loop, began_ms + 1999));
    while (loop_fire_next(loop, began_ms + 2000)) {
    }
    for (size_t i = 0; i < COUNT_OF(watches); i++) {
        assert_non_null(watches[i].request);
        topic_watch_stop(&watches[i]);
    }
    fake_free(&fake);
    loop_free(loop);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_topic_that_stays_unavailable_with_no_outage_is_logged_once),
        cmocka_unit_test(test_an_answer_to_an_earlier_question_does_not_pass_a_mark),
        cmocka_unit_test(test_watches_that_start_apart_tick_together),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
