/* What the supervisor reads and writes on disk: snapshots, its state folder, and CPU quotas. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "supervisor/cpus.h"
#include "supervisor/script_tree.h"
#include "supervisor/snapshot.h"

/* Each test runs inside a temporary folder of its own. */
static struct state_dir scratch;
static struct error err;

static int scratch_enter(void **state)
{
    (void)state;
    return !state_dir_open_temporary(&scratch, NULL, &err) || chdir(scratch.path);
}

static int scratch_leave(void **state)
{
    (void)state;
    state_dir_close(&scratch);
    return chdir("/");
}

static void put(const char *path, const char *text)
{
    assert_true(file_write(path, slice_of(text), &err));
}

static struct scripts snapshot_of(const char *folder)
{
    struct scripts scripts;
    if (!snapshot_take(&scripts, &folder, 1, &scratch, &err)) {
        fail_msg("%s", err.message);
    }
    return scripts;
}

static void assert_listing(const char *folder, const char *excluded, const char *expected)
{
    struct script_tree tree;
    struct buffer names = {0};
    assert_true(script_tree_scan(&tree, &folder, 1, excluded, NULL, &err));
    for (size_t i = 0; i < tree.file_count; i++) {
        buffer_printf(&names, "%s%s", i > 0 ? " " : "", tree.files[i].name);
    }
    assert_string_equal(buffer_string(&names), expected);
    buffer_free(&names);
    script_tree_free(&tree);
}

static void assert_refused(const char *folder, const char *text)
{
    struct scripts scripts;
    assert_false(snapshot_take(&scripts, &folder, 1, &scratch, &err));
    assert_int_equal(err.code, ERROR_INVALID);
    if (strstr(err.message, text) == NULL) {
        fail_msg("\"%s\" is not in: %s", text, err.message);
    }
}

static void test_a_snapshot_keeps_what_was_there(void **state)
{
    (void)state;
    put("app/main.lua", "");
    put("app/lib/tax.lua", "before");
    struct scripts scripts = snapshot_of("app");
    put("app/lib/tax.lua", "after");

    struct buffer copy = {0};
    assert_int_equal(chdir(scripts.folders[0].path), 0);
    assert_true(file_read("lib/tax.lua", SIZE_MAX, &copy, &err));
    assert_string_equal(buffer_string(&copy), "before");
    assert_string_equal(scripts.folders[0].origin, "app");
    buffer_free(&copy);
    scripts_free(&scripts);
}

static void test_the_version_depends_on_names_and_contents_alone(void **state)
{
    (void)state;
    put("first/a.lua", "1");
    put("same/a.lua", "1");
    put("same/a.lua~", "0");
    put("edited/a.lua", "2");
    put("renamed/b.lua", "1");
    struct scripts first = snapshot_of("first");
    static const char *const others[] = {"same", "edited", "renamed"};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        struct scripts other = snapshot_of(others[i]);
        assert_int_equal(strcmp(first.version, other.version) == 0, i == 0);
        scripts_free(&other);
    }
    scripts_free(&first);
}

static void test_leftovers_pipes_and_the_state_folder_are_skipped(void **state)
{
    (void)state;
    static const char *const paths[] = {
        "app/main.lua", "app/.hidden.lua", "app/.git/config",  "app/main.lua~",
        "app/4913",     "app/#main.lua#",  "app/main.lua.swp", "app/state/store",
    };
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        put(paths[i], "");
    }
    assert_int_equal(mkfifo("app/pipe", S_IRWXU), 0);
    assert_listing("app", "app/state", "main.lua");
}

static void test_links_are_followed_but_not_in_circles(void **state)
{
    (void)state;
    put("app/..2026/main.lua", "");
    put("common/tax.lua", "");
    assert_int_equal(symlink("..2026", "app/..data"), 0);
    assert_int_equal(symlink("..data/main.lua", "app/main.lua"), 0);
    assert_int_equal(symlink("../common", "app/lib"), 0);
    assert_int_equal(symlink("../app", "common/back"), 0);
    assert_int_equal(symlink("self", "app/self"), 0);
    assert_listing("app", NULL, "lib/tax.lua main.lua");

    assert_int_equal(symlink("gone", "app/orders.lua"), 0);
    assert_refused("app", "app/orders.lua");
}

static void test_unusable_folders_are_refused_with_the_remedy(void **state)
{
    (void)state;
    assert_refused("missing", "name a folder that holds *.lua");
    put("app/lib/tax.lua", "");
    put("app/tax_spec.lua", "");
    assert_refused("app", "has no script to run");
    put("app/main.lua", "");
    assert_refused("app/main.lua", "is a file");
    put("app/geo.db", "");
    assert_int_equal(truncate("app/geo.db", SCRIPT_TREE_BYTES_MAX + 1), 0);
    assert_refused("app", "64 MiB at app/geo.db");
}

static void test_a_state_folder_has_one_host_and_keeps_its_own_files(void **state)
{
    (void)state;
    struct state_dir first;
    struct state_dir second;
    put("state/notes", "");
    assert_true(state_dir_open(&first, "state", &err));
    assert_false(state_dir_open(&second, "state", &err));
    assert_non_null(strstr(err.message, "another neap"));
    state_dir_close(&first);
    assert_true(state_dir_open(&second, "state", &err));
    state_dir_close(&second);
    assert_int_equal(access("state/notes", F_OK), 0);
}

static void test_the_tightest_cpu_quota_above_a_group_counts(void **state)
{
    (void)state;
    put("v2/pod/box/cpu.max", "max 100000\n");
    assert_true(cpus_quota("v2", "0::/pod/box\n") == INT64_MAX);
    put("v2/cpu.max", "800000 100000\n");
    assert_int_equal(cpus_quota("v2", "0::/\n"), 8);
    put("v2/pod/cpu.max", "250000 100000\n");
    assert_int_equal(cpus_quota("v2", "0::/pod/box\n"), 3);

    /* Inside a container, the group's own folder is mounted as the top. */
    put("v1/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
    put("v1/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    assert_int_equal(cpus_quota("v1", "5:memory:/docker/a\n4:cpu,cpuacct:/docker/a\n"), 1);
    put("v1/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    assert_true(cpus_quota("v1", "4:cpu,cpuacct:/docker/a\n") == INT64_MAX);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_a_snapshot_keeps_what_was_there, scratch_enter,
                                        scratch_leave),
        cmocka_unit_test_setup_teardown(test_the_version_depends_on_names_and_contents_alone,
                                        scratch_enter, scratch_leave),
        cmocka_unit_test_setup_teardown(test_leftovers_pipes_and_the_state_folder_are_skipped,
                                        scratch_enter, scratch_leave),
        cmocka_unit_test_setup_teardown(test_links_are_followed_but_not_in_circles, scratch_enter,
                                        scratch_leave),
        cmocka_unit_test_setup_teardown(test_unusable_folders_are_refused_with_the_remedy,
                                        scratch_enter, scratch_leave),
        cmocka_unit_test_setup_teardown(test_a_state_folder_has_one_host_and_keeps_its_own_files,
                                        scratch_enter, scratch_leave),
        cmocka_unit_test_setup_teardown(test_the_tightest_cpu_quota_above_a_group_counts,
                                        scratch_enter, scratch_leave),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
