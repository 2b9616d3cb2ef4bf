/* A schedule table, with its real index and store, against a plain array. */
#include <dirent.h>
#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/text.h"
#include "scheduler/schedule.h"
#include "scheduler/schedule_table.h"
#include "support/at.h"

#define HOUR_MS INT64_C(3600000)

enum { IDS = 5000, LONGEST_ID_BYTES = 1024 };

enum { NO_VERSION = -1 };

static struct {
    char folder[32];
    struct schedule_table *table;
    struct buffer headers;
    int64_t offset;
    int64_t now_ms;
} rig;

static int set_up(void **state)
{
    (void)state;
    struct error err;
    memset(&rig, 0, sizeof rig);
    (void)snprintf(rig.folder, sizeof rig.folder, "/tmp/neap-test-XXXXXX");
    rig.table = schedule_table_new(mkdtemp(rig.folder), "schedules", 0, &err);
    return rig.table ? rmdir(rig.folder) : -1; /* An open store has no name there. */
}

static int tear_down(void **state)
{
    (void)state;
    schedule_table_free(rig.table);
    buffer_free(&rig.headers);
    return 0;
}

/* Every hundredth is as long as ids get, and differs from the others only at its end. */
static struct slice id_for(int number)
{
    static char text[LONGEST_ID_BYTES + 1];
    (void)snprintf(text, sizeof text, "%0*d", number % 100 ? 1 : LONGEST_ID_BYTES, number);
    return slice_of(text);
}

/* A `version` of NO_VERSION makes it a client's. Returns its offset. */
static int64_t feed(struct record record, int64_t version, bool live)
{
    if (version != NO_VERSION) {
        headers_append_integer(&rig.headers, SLICE("neap-version"), version);
    }
    record.headers = buffer_slice(&rig.headers);
    record.offset = AT(rig.offset++);
    schedule_table_read(rig.table, &record, live, rig.now_ms);
    return record.offset.index;
}

/* Its value is its due time. */
static int64_t put(int id, int64_t due_ms, int64_t version)
{
    char value[24];
    (void)snprintf(value, sizeof value, "%" PRId64, due_ms);
    struct schedule schedule = {
        .id = id_for(id),
        .due_ms = due_ms,
        .record = {.topic = "target", .partition = PARTITION_ANY, .value = slice_of(value)},
    };
    struct record record;
    schedule_write(&schedule, "schedules", &rig.headers, &record);
    return feed(record, version, true);
}

static int64_t finish(int id, int64_t version, bool live)
{
    rig.headers.size = 0;
    return feed((struct record){.key = id_for(id)}, version, live);
}

static void assert_housekeeping(enum housekeeping expected, int id, int64_t version)
{
    struct record record;
    assert_int_equal(schedule_table_take_housekeeping(rig.table, &record), expected);
    assert_true(slice_equal(record.key, id_for(id)));
    assert_int_equal(record.offset.index, version);
    assert_false(schedule_table_has_housekeeping(rig.table));
}

/* The store's file is open, and in no folder. */
static int64_t store_bytes(void)
{
    int64_t bytes = 0;
    DIR *files = opendir("/proc/self/fd");
    CHECK(files != NULL);
    for (struct dirent *file = NULL; (file = readdir(files));) {
        char path[256] = {0};
        struct stat about;
        if (readlinkat(dirfd(files), file->d_name, path, sizeof path - 1) > 0 &&
            strstr(path, rig.folder) && fstatat(dirfd(files), file->d_name, &about, 0) == 0) {
            bytes = about.st_size;
        }
    }
    closedir(files);
    return bytes;
}

static void test_churn_keeps_each_last_write_in_due_order_in_a_file_that_levels_off(void **state)
{
    (void)state;
    enum { ROUNDS = 10, WRITES = 15000 };
    static int64_t due_ms[IDS];
    unsigned seed = 1;
    int64_t half_way_bytes = 0;
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < WRITES; i++) {
            int id = rand_r(&seed) % IDS;
            due_ms[id] = rand_r(&seed) % 3 ? 1 + rand_r(&seed) % 100000 : 0;
            if (due_ms[id] > 0) {
                put(id, due_ms[id], NO_VERSION);
            } else {
                finish(id, NO_VERSION, false);
            }
            for (struct record replaced; schedule_table_has_housekeeping(rig.table);) {
                assert_int_equal(schedule_table_take_housekeeping(rig.table, &replaced),
                                 HOUSEKEEPING_REPLACED);
            }
        }
        rig.now_ms += 6 * HOUR_MS;
        half_way_bytes = round < ROUNDS / 2 ? store_bytes() : half_way_bytes;
    }
    assert_in_range(store_bytes(), 1, half_way_bytes + half_way_bytes / 4);

    struct index *index = schedule_table_index(rig.table);
    int64_t previous_ms = 0;
    for (struct entry *entry = NULL; (entry = index_first(index)); index_take(index, entry)) {
        struct record record;
        int64_t id = 0;
        int64_t value = 0;
        assert_true(schedule_table_load(rig.table, entry, &record));
        assert_true(text_to_integer(record.key, &id) && text_to_integer(record.value, &value));
        assert_int_equal(value, due_ms[id]);
        assert_int_equal(value, entry->due_ms);
        assert_true(value >= previous_ms);
        previous_ms = value;
        due_ms[id] = 0;
    }
    for (int id = 0; id < IDS; id++) {
        assert_int_equal(due_ms[id], 0);
    }
}

static void test_a_late_repair_does_not_revive_a_cancelled_schedule(void **state)
{
    (void)state;
    int64_t version = put(1, 10, NO_VERSION);
    int64_t cancel = finish(1, NO_VERSION, true);
    assert_housekeeping(HOUSEKEEPING_CANCELLED, 1, version);

    rig.offset += 1000000;
    rig.now_ms += 6 * HOUR_MS - 1;
    for (int id = 2; id < 2000; id++) {
        finish(id, NO_VERSION, true);
    }
    put(1, 10, version);
    assert_int_equal(schedule_table_index(rig.table)->count, 0);
    assert_housekeeping(HOUSEKEEPING_TOMBSTONE, 1, cancel);
}

static void test_a_stale_tombstone_is_corrected_unless_the_log_already_does(void **state)
{
    (void)state;
    int64_t first = put(1, 10, NO_VERSION);
    int64_t second = put(1, 20, NO_VERSION);
    finish(1, first, true);
    assert_true(schedule_table_has_housekeeping(rig.table));
    put(1, 20, second);
    assert_false(schedule_table_has_housekeeping(rig.table));

    finish(1, first, true);
    assert_housekeeping(HOUSEKEEPING_REPAIR, 1, second);

    finish(1, second, false);
    assert_false(schedule_table_has_housekeeping(rig.table));
    finish(1, first, false);
    assert_housekeeping(HOUSEKEEPING_TOMBSTONE, 1, second);
}

static void test_a_put_is_loaded_with_the_very_headers_that_it_came_with(void **state)
{
    (void)state;
    static const char long_text[300];
    const struct slice texts[] = {
        SLICE(""), SLICE("a"), SLICE("7"), {long_text, 255}, {long_text, 256}, SLICE_NULL,
    };
    enum { PUTS = 300 };
    static struct buffer sent[PUTS];
    unsigned seed = 1;
    for (int i = 0; i < PUTS; i++) {
        rig.headers.size = 0;
        for (int count = i % 20; count > 0; count--) {
            struct slice name = rand_r(&seed) % 2 ? texts[rand_r(&seed) % (COUNT_OF(texts) - 1)]
                                                  : id_for(rand_r(&seed) % 150);
            headers_append(&rig.headers, name, texts[rand_r(&seed) % COUNT_OF(texts)]);
        }
        struct slice key = i % 3 ? id_for(i) : SLICE_NULL;
        headers_append(&rig.headers, SLICE("id"), key.data ? key : SLICE(""));
        buffer_append(&sent[i], buffer_slice(&rig.headers));
        feed((struct record){.key = key, .value = SLICE("value")}, NO_VERSION, true);
    }
    for (int i = 0; i < PUTS; i++) {
        struct record record;
        assert_true(schedule_table_next_pending(rig.table, AT(i), &record));
        assert_true(slice_equal(record.headers, buffer_slice(&sent[i])));
        assert_true(slice_equal(record.value, SLICE("value")));
        buffer_free(&sent[i]);
    }
}

static void test_a_folder_that_cannot_be_made_is_named(void **state)
{
    (void)state;
    struct error err;
    assert_null(schedule_table_new("/dev/null/state", "schedules", 0, &err));
    assert_non_null(strstr(err.message, "/dev/null/state"));
    assert_non_null(strstr(err.message, "Not a directory"));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_churn_keeps_each_last_write_in_due_order_in_a_file_that_levels_off),
        TEST(test_a_late_repair_does_not_revive_a_cancelled_schedule),
        TEST(test_a_stale_tombstone_is_corrected_unless_the_log_already_does),
        TEST(test_a_put_is_loaded_with_the_very_headers_that_it_came_with),
        TEST(test_a_folder_that_cannot_be_made_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
