/* What the patient search for a topic logs, on a virtual clock. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/recent_errors.h"
#include "produce/topics.h"
#include "support/fake_transport.h"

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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_topic_that_stays_unavailable_with_no_outage_is_logged_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
