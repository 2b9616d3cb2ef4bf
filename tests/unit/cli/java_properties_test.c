/* The syntax of .properties files. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/buffer.h"
#include "cli/java_properties.h"

static bool on_entry(void *data, const char *name, const char *value, struct error *err)
{
    buffer_printf(data, "[%s|%s]", name, value);
    return strcmp(name, "bad") != 0 || FAIL(err, ERROR_INVALID, "refused");
}

static void test_entries_read_as_java_reads_them(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", ""},
        {"a=1\nb : 2\n  c\t3\nd\ne=", "[a|1][b|2][c|3][d|][e|]"},
        {"\r\n\r\na=1\r\nb=2\rc=3\r\n \r\n", "[a|1][b|2][c|3]"},
        {"# a=1 \\\nb=2\n  ! c=3\nd=#4", "[b|2][d|#4]"},
        {"a=1, \\\r\n    2\\\n  #3\nb=4\\", "[a|1, 2#3][b|4]"},
        {"a=c:\\\\\nb=2", "[a|c:\\][b|2]"},
        {"a\\=b\\ c==x:y", "[a=b c|=x:y]"},
        {"a=x\\ty\\n\\q  \t\nb=\\ z\\ ", "[a|x\ty\nq][b| z ]"},
        {"a=\\u0041\\u00e9\\u20AC\\ud83d\\ude00é", "[a|Aé€😀é]"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer seen = {0};
        struct error err;
        assert_true(java_properties_parse(cases[i][0], "f", on_entry, &seen, &err));
        assert_string_equal(buffer_string(&seen), cases[i][1]);
        buffer_free(&seen);
    }
}

static void test_errors_give_the_line_where_the_entry_starts(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"a=\\\r\n1\r\n\r\n# note\r\nbad=\\\r\n2", "f:5: refused"},
        {"\na=c:\\users", "f:2: \\u must"},
        {"a=\\u00", "f:1: \\u must"},
        {"a=\\u0000", "f:1: \\u must"},
        {"a=\\ud83d!", "f:1: \\u must"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer seen = {0};
        struct error err;
        assert_false(java_properties_parse(cases[i][0], "f", on_entry, &seen, &err));
        assert_memory_equal(err.message, cases[i][1], strlen(cases[i][1]));
        buffer_free(&seen);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_entries_read_as_java_reads_them),
        cmocka_unit_test(test_errors_give_the_line_where_the_entry_starts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
