/* When the watcher reports a change: real files and file events, on simulated time. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "supervisor/state_dir.h"
#include "supervisor/watcher.h"

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

static const char *const folder = "app";
static struct state_dir scratch;
static struct error err;
static struct loop *loop;
static struct script_tree serving;
static struct watcher *watcher;

static struct {
    struct buffer reported; /* The contents of the last report's files, joined. */
    bool is_new;            /* That report has not served yet. */
    struct buffer served;   /* Each state that could have served, and a space. */
} seen;

static void on_change(void *data, struct script_tree *tree, bool forced)
{
    (void)data, (void)forced;
    seen.reported.size = 0;
    for (size_t i = 0; i < tree->file_count; i++) {
        buffer_append(&seen.reported, buffer_slice(&tree->files[i].contents));
    }
    script_tree_free(tree);
    seen.is_new = true;
}

static void on_settling(void *data, bool is_settling)
{
    (void)data;
    if (seen.is_new && !is_settling) {
        seen.is_new = false;
        buffer_printf(&seen.served, "%s ", buffer_string(&seen.reported));
    }
}

static void on_failure(void *data, const struct error *failure)
{
    (void)data;
    fail_msg("%s", failure->message);
}

/* Delivers the events that are waiting, and lets time pass. Returns how many timers fired later. */
static int pass(int64_t span_ms)
{
    uv_run(loop_uv(loop), UV_RUN_NOWAIT);
    int64_t until_ms = loop_now_ms(loop) + span_ms;
    int count = 0;
    while (loop_fire_next(loop, until_ms)) {
        count++;
    }
    loop_skip_to(loop, until_ms);
    return count;
}

static void put(const char *path, const char *text)
{
    assert_true(file_write(path, slice_of(text), &err));
}

static void save(const char *path, const char *text)
{
    put("app/new.tmp", text);
    assert_int_equal(rename("app/new.tmp", path), 0);
}

static void append(FILE *file, const char *text)
{
    assert_true(fputs(text, file) >= 0 && fflush(file) == 0);
}

#define assert_served(expected) assert_string_equal(buffer_string(&seen.served), expected)

static int set_up(void **state)
{
    (void)state;
    assert_true(state_dir_open_temporary(&scratch, NULL, &err) && chdir(scratch.path) == 0);
    put("app/a.lua", "a");
    put("app/lib/b.lua", "b");
    put("elsewhere/c.lua", "c");
    assert_int_equal(symlink("../elsewhere/c.lua", "app/z.lua"), 0);
    assert_true(script_tree_scan(&serving, &folder, 1, NULL, NULL, &err) &&
                script_tree_read(&serving, &err));
    loop = loop_new_virtual(0);
    watcher = watcher_new(&(struct watcher_spec){.loop = loop,
                                                 .polls = true,
                                                 .on_change = on_change,
                                                 .on_failure = on_failure,
                                                 .on_settling = on_settling},
                          &serving);
    pass(1000);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    watcher_free(watcher);
    loop_free(loop);
    script_tree_free(&serving);
    buffer_free(&seen.reported);
    buffer_free(&seen.served);
    seen.is_new = false;
    state_dir_close(&scratch);
    return chdir("/");
}

static void test_one_save_is_reported_early_and_serves_once_it_has_settled(void **state)
{
    (void)state;
    save("app/a.lua", "A");
    pass(79);
    assert_string_equal(buffer_string(&seen.reported), "Abc");
    assert_served("");
    pass(1);
    assert_served("Abc ");

    put("app/lib/b.lua", "BB");
    pass(80);
    assert_served("Abc ABBc ");
}

static void test_several_files_serve_together_after_a_longer_wait(void **state)
{
    (void)state;
    save("app/a.lua", "A");
    pass(79);
    save("app/lib/b.lua", "B");
    pass(199);
    save("app/lib/d.lua", "D");
    pass(199);
    assert_served("");
    pass(1);
    assert_served("ABDc ");
}

static void test_a_file_that_is_still_open_is_waited_for(void **state)
{
    (void)state;
    FILE *file = fopen("app/a.lua", "we");
    append(file, "half");
    pass(1400);
    assert_string_equal(buffer_string(&seen.reported), "");
    append(file, "-whole-");
    assert_int_equal(fclose(file), 0);
    pass(80);
    assert_served("half-whole-bc ");
}

static void test_a_file_that_is_never_closed_holds_nothing_up_for_ever(void **state)
{
    (void)state;
    FILE *file = fopen("app/lib/log", "we");
    append(file, "1");
    pass(1000);
    append(file, "2");
    pass(500);
    assert_served("ab12c ");
    assert_int_equal(fclose(file), 0);
}

static void test_an_emptied_file_is_waited_for_even_once_it_is_closed(void **state)
{
    (void)state;
    put("app/a.lua", "");
    pass(1400);
    assert_string_equal(buffer_string(&seen.reported), "");
    put("app/a.lua", "A");
    pass(80);
    assert_served("Abc ");
}

static void test_a_new_folder_is_watched_and_its_first_file_is_not_trusted(void **state)
{
    (void)state;
    put("app/new/d.lua", "d");
    pass(199);
    assert_served("");
    pass(1);
    put("app/new/d.lua", "DD");
    pass(80);
    assert_served("abdc abDDc ");
}

static void test_idle_folders_are_listed_once_a_second_whatever_hidden_files_do(void **state)
{
    (void)state;
    FILE *file = fopen("app/.log", "we");
    pass(1000);
    uint64_t turn = loop_turn(loop);
    for (int second = 0; second < 10; second++) {
        append(file, "line");
        assert_int_equal(pass(1000), 1);
    }
    assert_int_equal(loop_turn(loop), turn); /* No event caused a look. */
    assert_int_equal(fclose(file), 0);
}

static void test_a_change_with_no_event_is_found_and_makes_polls_frequent_for_a_while(void **state)
{
    (void)state;
    put("elsewhere/c.lua", "CC");
    pass(1200);
    assert_served("abCC ");
    put("elsewhere/c.lua", "CCC");
    pass(300);
    assert_served("abCC abCCC ");

    pass(INT64_C(11) * 60 * 1000);
    assert_int_equal(pass(10000), 10);
}

static void test_a_tree_of_too_many_folders_is_polled_often(void **state)
{
    (void)state;
    for (int i = 0; i < 600; i++) {
        char *path = memory_printf("app/many/%d", i);
        assert_true(folder_make(path, &err));
        free(path);
    }
    pass(0);
    assert_int_equal(pass(1000), 10);
    folder_remove("app/many");
    pass(1000);
    assert_int_equal(pass(3000), 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_one_save_is_reported_early_and_serves_once_it_has_settled),
        TEST(test_several_files_serve_together_after_a_longer_wait),
        TEST(test_a_file_that_is_still_open_is_waited_for),
        TEST(test_a_file_that_is_never_closed_holds_nothing_up_for_ever),
        TEST(test_an_emptied_file_is_waited_for_even_once_it_is_closed),
        TEST(test_a_new_folder_is_watched_and_its_first_file_is_not_trusted),
        TEST(test_idle_folders_are_listed_once_a_second_whatever_hidden_files_do),
        TEST(test_a_change_with_no_event_is_found_and_makes_polls_frequent_for_a_while),
        TEST(test_a_tree_of_too_many_folders_is_polled_often),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
