/* The list of suspects, and its journey to a worker. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/memory.h"
#include "runtime/suspects.h"
#include "support/at.h"

static struct suspect *add(struct suspects *suspects, const char *group, int32_t partition,
                           int64_t offset)
{
    struct place place = place_make(group, "orders", partition, AT(offset));
    return suspects_add(suspects, &place);
}

static struct suspect *find(const struct suspects *suspects, const char *group, int32_t partition,
                            int64_t offset)
{
    struct place place = place_make(group, "orders", partition, AT(offset));
    return suspects_find(suspects, &place);
}

static void test_a_full_list_forgets_its_oldest(void **state)
{
    (void)state;
    struct suspects suspects = {0};
    for (int64_t offset = 0; offset <= SUSPECTS_MAX; offset++) {
        add(&suspects, "a", 0, offset)->verdict = memory_strdup("crashed");
    }
    assert_int_equal(suspects.count, SUSPECTS_MAX);
    assert_null(find(&suspects, "a", 0, 0));
    assert_non_null(find(&suspects, "a", 0, SUSPECTS_MAX));
    suspects_clear(&suspects);
}

static void test_a_commit_clears_only_what_it_has_passed(void **state)
{
    (void)state;
    struct suspects suspects = {0};
    add(&suspects, "a", 0, 4);
    add(&suspects, "a", 0, 5);
    add(&suspects, "a", 1, 4);
    add(&suspects, "b", 0, 4);
    struct place committed = place_make("a", "orders", 0, AT(5));
    assert_true(suspects_forget_before(&suspects, &committed));
    assert_false(suspects_forget_before(&suspects, &committed));
    assert_int_equal(suspects.count, 3);
    assert_null(find(&suspects, "a", 0, 4));
    suspects_clear(&suspects);
}

static void test_a_copy_replaces_the_last_and_keeps_offsets_exact(void **state)
{
    (void)state;
    struct suspects sent = {0};
    struct suspects received = {0};
    add(&sent, "a", 7, INT64_MAX - 1)->verdict = memory_strdup("crashed");
    add(&sent, "a", 7, 0);
    add(&received, "stale", 0, 0);

    yyjson_mut_doc *doc = yyjson_mut_doc_new(NULL);
    yyjson_doc *copy = yyjson_mut_val_imut_copy(suspects_to_json(&sent, doc), NULL);
    suspects_from_json(&received, yyjson_doc_get_root(copy));
    assert_int_equal(received.count, 2);
    assert_string_equal(find(&received, "a", 7, INT64_MAX - 1)->verdict, "crashed");
    assert_null(find(&received, "a", 7, 0)->verdict);

    yyjson_doc_free(copy);
    yyjson_mut_doc_free(doc);
    suspects_clear(&sent);
    suspects_clear(&received);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_full_list_forgets_its_oldest),
        cmocka_unit_test(test_a_commit_clears_only_what_it_has_passed),
        cmocka_unit_test(test_a_copy_replaces_the_last_and_keeps_offsets_exact),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
