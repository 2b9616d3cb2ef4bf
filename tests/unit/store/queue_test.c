/* The durable queue, on real files. Other workers are this program, run again with a role.
 * A single argument picks the tests whose names match it. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <lmdb.h>

#include "base/file.h"
#include "base/memory.h"
#include "store/queue.h"
#include "supervisor/state_dir.h"

#define NO_LIMIT UINT64_MAX

enum { KIB = 1024, MIB = 1024 * KIB, HOST = 7, APPENDS_EACH = 300 };

static char root[PATH_MAX];
static struct state_dir scratch;
static struct loop *loop;
static struct queue *queue; /* In the folder "q". */
static struct error err;
static struct buffer memory;
static char filler[RECORD_BYTES_MAX];

static size_t waiting;
static size_t succeeded;
static size_t failed;

/* ---- Driving a queue ---- */

static void on_done(void *data, const struct error *failure)
{
    (void)data;
    waiting--;
    if (failure) {
        err = *failure;
        failed++;
    } else {
        assert_int_equal(failed, 0); /* Nothing overtakes a failure. */
        succeeded++;
    }
}

static void on_closed(void *data)
{
    (void)data;
    assert_int_equal(waiting, 0);
    queue = NULL;
}

/* Waits for every callback, and returns how many were failures. */
static size_t settle(void)
{
    succeeded = failed = 0;
    while (waiting > 0) {
        uv_run(loop_uv(loop), UV_RUN_ONCE);
    }
    return failed;
}

static void open_queue(void)
{
    queue = queue_open(loop, "q", HOST, &err);
    if (!queue) {
        fail_msg("%s", err.message);
    }
}

static void close_queue(void)
{
    succeeded = failed = 0;
    queue_close(queue, on_closed, NULL);
    while (queue) {
        uv_run(loop_uv(loop), UV_RUN_ONCE);
    }
}

static void append_record(const struct record *record, uint64_t max_bytes)
{
    waiting++;
    queue_append(queue, record, max_bytes, on_done, NULL);
}

/* The timestamp tells records apart, and the partition their writers. */
static struct record record_of(int64_t mark, size_t bytes)
{
    return (struct record){
        .topic = "t", .partition = getpid(), .timestamp_ms = mark, .value = {filler, bytes}};
}

static void append(int64_t mark, size_t bytes, uint64_t max_bytes)
{
    struct record record = record_of(mark, bytes);
    append_record(&record, max_bytes);
}

static void remove_to(uint64_t number)
{
    waiting++;
    queue_remove(queue, number, on_done, NULL);
    assert_int_equal(settle(), 0);
}

static uint64_t front(void)
{
    struct record record;
    return queue_read(queue, 0, &record, &memory);
}

/* Checks that `writer`'s records are marked 0, 1, 2 and so on, and that the level is the sum of all
 * records. Returns how many are that writer's. */
static int64_t count_in_order(pid_t writer)
{
    struct queue_level sum = {0};
    int64_t count = 0;
    struct record record;
    for (uint64_t number = 0; (number = queue_read(queue, number, &record, &memory));) {
        sum.count++;
        sum.bytes += queue_record_bytes(&record);
        if (record.partition == writer) {
            assert_int_equal(record.timestamp_ms, count++);
        }
    }
    assert_int_equal(queue_level(queue).count, sum.count);
    assert_int_equal(queue_level(queue).bytes, sum.bytes);
    return count;
}

static void assert_error(enum error_code code, const char *part)
{
    if (err.code != code || !strstr(err.message, part)) {
        fail_msg("code %d: %s", err.code, err.message);
    }
}

static void assert_refused(const char *folder, int64_t host, enum error_code code, const char *part)
{
    assert_null(queue_open(loop, folder, host, &err));
    assert_error(code, part);
}

static size_t data_file_bytes(void)
{
    struct stat file;
    assert_int_equal(stat("q/data.mdb", &file), 0);
    return (size_t)file.st_size;
}

/* ---- Other workers ---- */

struct worker {
    pid_t pid;
    int output;
};

static void role_report(void)
{
    CHECK(write(STDOUT_FILENO, ".", 1) == 1);
}

static void role_stay_in_transaction(unsigned flags)
{
    MDB_env *env = NULL;
    MDB_txn *txn = NULL;
    CHECK(mdb_env_create(&env) == 0 && mdb_env_open(env, "q", 0, 0600) == 0);
    CHECK(mdb_txn_begin(env, NULL, flags, &txn) == 0);
    CHECK(flags == MDB_RDONLY || mdb_drop(txn, 1, 0) == 0);
    role_report();
    pause();
}

static int role_play(const char *role)
{
    CHECK(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
    if (strcmp(role, "writing") == 0 || strcmp(role, "reading") == 0) {
        role_stay_in_transaction(role[0] == 'r' ? MDB_RDONLY : 0);
    }
    loop = loop_new();
    open_queue();
    if (strcmp(role, "reader") == 0) {
        CHECK(queue_claim(queue));
        role_report();
        pause();
    }
    bool is_endless = strcmp(role, "endless") == 0;
    for (int64_t mark = 0; is_endless || mark < APPENDS_EACH;) {
        for (int i = 0; i < 10; i++) {
            append(mark++, is_endless ? 100 : 100 * KIB, NO_LIMIT);
        }
        CHECK(settle() == 0);
        role_report();
    }
    close_queue();
    loop_free(loop);
    return 0;
}

static bool worker_reports(struct worker worker)
{
    char byte = 0;
    return read(worker.output, &byte, 1) == 1;
}

/* Returns after its first report. */
static struct worker worker_start(char *role)
{
    int ends[2];
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    struct worker worker = {.output = ends[0]};
    char *arguments[] = {"queue_test", "--role", role, NULL};
    assert_int_equal(posix_spawn(&worker.pid, "/proc/self/exe", &actions, NULL, arguments, environ),
                     0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    assert_true(worker_reports(worker));
    return worker;
}

/* Returns how many reports were left unread. */
static int worker_wait(struct worker worker, int expected_status)
{
    int reports = 0;
    while (worker_reports(worker)) {
        reports++;
    }
    close(worker.output);
    int status = -1;
    assert_int_equal(waitpid(worker.pid, &status, 0), worker.pid);
    assert_int_equal(status, expected_status);
    return reports;
}

static int worker_kill(struct worker worker)
{
    assert_int_equal(kill(worker.pid, SIGKILL), 0);
    return worker_wait(worker, SIGKILL);
}

/* ---- Records ---- */

/* These are also what tests/vectors/queue-1 holds, under the numbers 2 to 5. */
static struct record sample(size_t index, struct buffer *headers)
{
    headers->size = 0;
    headers_append(headers, SLICE("a"), SLICE("1\0002"));
    headers_append(headers, SLICE("a"), SLICE_NULL);
    headers_append(headers, SLICE(""), SLICE(""));
    const struct record samples[] = {
        {"orders",
         3,
         {0},
         1700000000123,
         0,
         SLICE("k\0\xff"),
         SLICE("value"),
         buffer_slice(headers)},
        {"nulls", PARTITION_ANY, {0}, 0, 0, SLICE_NULL, SLICE_NULL, SLICE_NULL},
        {"empties", INT32_MAX, {0}, -1, 0, SLICE(""), SLICE(""), SLICE_NULL},
        {"pages", 0, {0}, INT64_MAX, 0, SLICE_NULL, {filler, 5000}, buffer_slice(headers)},
    };
    return samples[index];
}

enum { SAMPLES = 4 };

static void assert_next(uint64_t after, uint64_t number, const struct record *expected)
{
    struct record record;
    assert_int_equal(queue_read(queue, after, &record, &memory), number);
    assert_string_equal(record.topic, expected->topic);
    assert_int_equal(record.partition, expected->partition);
    assert_int_equal(record.timestamp_ms, expected->timestamp_ms);
    assert_true(slice_equal(record.key, expected->key));
    assert_true(slice_equal(record.value, expected->value));
    assert_true(slice_equal(record.headers, expected->headers));
    assert_int_equal(record.key.data == NULL, expected->key.data == NULL);
    assert_int_equal(record.value.data == NULL, expected->value.data == NULL);
}

static void assert_samples(void)
{
    struct buffer headers = {0};
    for (size_t i = 0; i < SAMPLES; i++) {
        struct record expected = sample(i, &headers);
        assert_next(i == 0 ? 0 : i + 1, i + 2, &expected);
    }
    buffer_free(&headers);
    assert_int_equal(queue_level(queue).count, SAMPLES);
    assert_int_equal(queue_level(queue).bytes, 5217);
}

static void test_records_and_level_survive_a_restart_exactly(void **state)
{
    (void)state;
    open_queue();
    append(0, 1, NO_LIMIT);
    assert_int_equal(settle(), 0);
    remove_to(1);
    struct buffer headers = {0};
    for (size_t i = 0; i < SAMPLES; i++) {
        struct record record = sample(i, &headers);
        append_record(&record, NO_LIMIT);
    }
    buffer_free(&headers);
    close_queue();
    assert_int_equal(succeeded, SAMPLES);
    open_queue();
    assert_samples();
}

static void copy_from_vectors(const char *name)
{
    char *from = memory_printf("%s/tests/vectors/queue-1/%s", root, name);
    char *to = memory_printf("q/%s", name);
    memory.size = 0;
    assert_true(file_read(from, MIB, &memory, &err) && file_write(to, buffer_slice(&memory), &err));
    free(from);
    free(to);
}

static void test_a_queue_of_format_1_opens_whole(void **state)
{
    (void)state;
    copy_from_vectors("neap-queue");
    copy_from_vectors("data.mdb");
    open_queue();
    assert_samples();
}

static void test_the_largest_records_are_kept(void **state)
{
    (void)state;
    open_queue();
    struct record record = record_of(0, RECORD_BYTES_MAX);
    append_record(&record, NO_LIMIT);
    append_record(&record, NO_LIMIT);
    assert_int_equal(settle(), 0);
    assert_next(1, 2, &record);
}

static void test_numbers_rise_after_the_queue_was_empty(void **state)
{
    (void)state;
    open_queue();
    append(0, 1, NO_LIMIT);
    append(1, 1, NO_LIMIT);
    assert_int_equal(settle(), 0);
    remove_to(UINT64_MAX);
    close_queue();
    open_queue();
    assert_int_equal(count_in_order(getpid()), 0);
    append(0, 1, NO_LIMIT);
    assert_int_equal(settle(), 0);
    assert_int_equal(front(), 3);
}

static void on_refused_append_more(void *data, const struct error *failure)
{
    on_done(data, failure);
    append(9, 0, NO_LIMIT);
}

static void test_no_append_overtakes_one_that_was_refused(void **state)
{
    (void)state;
    open_queue();
    struct record record = record_of(0, 100);
    uint64_t max_bytes = 2 * queue_record_bytes(&record);
    append(0, 100, max_bytes);
    append(1, 100, max_bytes);
    waiting++;
    queue_append(queue, &record, max_bytes, on_refused_append_more, NULL);
    for (int i = 0; i < 5000; i++) { /* More than a batch. */
        append(9, 0, NO_LIMIT);
    }
    assert_int_equal(settle(), 5002);
    assert_error(ERROR_TOO_LARGE, "max_bytes");
    append(2, 0, NO_LIMIT);
    assert_int_equal(settle(), 0);
    assert_int_equal(count_in_order(getpid()), 3);
}

/* ---- Processes ---- */

static void test_workers_share_one_queue_as_it_outgrows_their_maps(void **state)
{
    (void)state;
    open_queue();
    struct worker first = worker_start("finite");
    struct worker second = worker_start("finite");
    worker_wait(first, 0);
    worker_wait(second, 0);
    assert_int_equal(count_in_order(first.pid), APPENDS_EACH);
    assert_int_equal(count_in_order(second.pid), APPENDS_EACH);
    remove_to(UINT64_MAX);
    assert_int_equal(count_in_order(first.pid), 0);
}

static void test_a_kill_loses_nothing_that_was_called_back(void **state)
{
    (void)state;
    for (int round = 0; round < 8; round++) {
        struct worker worker = worker_start("endless");
        for (int i = 0; i < round; i++) {
            assert_true(worker_reports(worker));
        }
        int reports = 1 + round + worker_kill(worker);
        if (!queue) {
            open_queue(); /* In the first round, after the last user has died. */
        }
        assert_true(count_in_order(worker.pid) >= 10 * (int64_t)reports);
    }
}

static void test_a_worker_killed_in_a_transaction_blocks_nobody(void **state)
{
    (void)state;
    open_queue();
    append(0, 1, NO_LIMIT);
    assert_int_equal(settle(), 0);
    struct worker worker = worker_start("writing");
    append(1, 1, NO_LIMIT);
    uv_run(loop_uv(loop), UV_RUN_NOWAIT);
    assert_int_equal(count_in_order(getpid()), 1); /* The loop is not kept waiting. */
    worker_kill(worker);
    assert_int_equal(settle(), 0);
    assert_int_equal(count_in_order(getpid()), 2);
}

static void test_there_is_one_reader_until_it_resigns_or_dies(void **state)
{
    (void)state;
    open_queue();
    assert_true(queue_claim(queue));
    queue_resign(queue);
    struct worker worker = worker_start("reader");
    assert_false(queue_claim(queue));
    worker_kill(worker);
    assert_true(queue_claim(queue));
}

static void test_disk_use_stays_near_the_limit_though_a_worker_died_reading(void **state)
{
    (void)state;
    open_queue();
    worker_kill(worker_start("reading"));
    for (int round = 0; round < 40; round++) {
        for (size_t i = 0; i < 400; i++) {
            append(0, i % 10 == 0 ? i * 257 % 50000 : 300, 2 * MIB);
        }
        settle();
        remove_to(front() + queue_level(queue).count / 3);
    }
    assert_true(front() > 5000);
    assert_in_range(data_file_bytes(), 2 * MIB, 5 * MIB);
}

static void test_a_second_host_is_refused_until_the_first_has_gone(void **state)
{
    (void)state;
    struct worker worker = worker_start("reader");
    assert_refused("q", HOST - 1, ERROR_UNAVAILABLE, "another host");
    assert_refused("q", INT64_MAX, ERROR_UNAVAILABLE, "another host");
    worker_kill(worker);
    queue = queue_open(loop, "q", INT64_MAX, &err);
    assert_non_null(queue);
    assert_refused("q", HOST, ERROR_UNAVAILABLE, "another host"); /* Though the pid is the same. */
}

static void test_a_process_cannot_open_a_queue_twice_by_any_path(void **state)
{
    (void)state;
    open_queue();
    assert_true(queue_claim(queue));
    assert_int_equal(symlink("q", "link"), 0);
    assert_refused("./link/../q/", HOST, ERROR_UNAVAILABLE, "open already");
    assert_refused("link", HOST, ERROR_UNAVAILABLE, "open already");
    assert_refused("q", HOST + 1, ERROR_UNAVAILABLE, "another host"); /* The locks still stand. */
}

static void test_children_inherit_no_descriptor(void **state)
{
    (void)state;
    open_queue();
    int found = 0;
    for (int fd = 0; fd < 256; fd++) {
        char link[32];
        char target[PATH_MAX] = "";
        (void)snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
        if (readlink(link, target, sizeof target - 1) > 0 && strstr(target, scratch.path)) {
            assert_int_equal(fcntl(fd, F_GETFD), FD_CLOEXEC);
            found++;
        }
    }
    assert_true(found >= 3);
}

/* ---- What is not a sound queue ---- */

static void test_a_later_format_or_a_foreign_folder_is_left_untouched(void **state)
{
    (void)state;
    assert_true(file_write("later/neap-queue", SLICE("neap queue, format 2\n"), &err));
    assert_refused("later", HOST, ERROR_INVALID, "run the later release");
    assert_true(file_read_value("later/neap-queue", &memory, &err));
    assert_string_equal(buffer_string(&memory), "neap queue, format 2");
    assert_int_equal(unlink("later/neap-queue") | rmdir("later"), 0);

    assert_true(file_write("other/data.mdb", SLICE("not ours"), &err));
    assert_refused("other", HOST, ERROR_INVALID, "a new or empty folder");
    assert_int_equal(unlink("other/data.mdb") | rmdir("other"), 0);

    assert_true(folder_make("q/lost+found", &err));
    open_queue();
}

static void damage(struct slice bytes)
{
    memory.size = 0;
    assert_true(file_read("q/data.mdb", MIB, &memory, &err));
    int found = 0;
    for (char *at; (at = memmem(memory.data, memory.size, bytes.data, bytes.size)); found++) {
        *at ^= 0x40;
    }
    assert_true(found > 0 && file_write("q/data.mdb", buffer_slice(&memory), &err));
}

static void test_damage_costs_only_the_record_that_it_hits(void **state)
{
    (void)state;
    copy_from_vectors("neap-queue");
    copy_from_vectors("data.mdb");
    damage(SLICE("\0\0\0\6orders"));                   /* The size of a topic's name. */
    damage(SLICE("\0\0\0\0\0\0\0\5\0\0\0\0\0\0\0\4")); /* The last number and the count. */
    open_queue();
    assert_int_equal(queue_level(queue).count, SAMPLES);
    struct record record;
    assert_int_equal(queue_read(queue, 0, &record, &memory), 2);
    assert_null(record.topic);
    assert_non_null(memmem(record.value.data, record.value.size, "orders", 6));
    remove_to(2);
    assert_int_equal(count_in_order(getpid()), 0);
    assert_int_equal(queue_level(queue).count, SAMPLES - 1);
}

static void test_a_file_that_was_cut_short_is_refused(void **state)
{
    (void)state;
    open_queue();
    append(0, MIB, NO_LIMIT);
    close_queue();
    assert_int_equal(truncate("q/data.mdb", MIB / 2), 0);
    assert_refused("q", HOST, ERROR_FAILED, "the queue is damaged");
}

/* ---- A full disk ---- */

static void limit_files_to(rlim_t bytes)
{
    struct rlimit limit;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &limit), 0);
    limit.rlim_cur = bytes < limit.rlim_max ? bytes : limit.rlim_max;
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &limit), 0);
}

/* Takes what is left of a small file system, when TMPDIR is on one. */
static void take_all_room(void)
{
    int fd = open("ballast", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    while (write(fd, filler, 4 * KIB) > 0) {
    }
    close(fd);
}

/* Returns the next mark. */
static int64_t append_until_refused(int64_t mark, size_t bytes, size_t at_once)
{
    do {
        for (size_t i = 0; i < at_once; i++) {
            append(mark + (int64_t)i, bytes, NO_LIMIT);
        }
        settle();
        mark += (int64_t)succeeded;
    } while (failed == 0);
    return mark;
}

static void test_a_full_disk_loses_nothing_and_can_be_drained_and_filled_again(void **state)
{
    (void)state;
    static const size_t sizes[] = {200, 2 * MIB, 3000, 70 * KIB, 200};
    limit_files_to(8 * MIB);
    open_queue();
    for (size_t round = 0; round < COUNT_OF(sizes); round++) {
        int64_t count = append_until_refused(0, sizes[round], 1 + 256 * KIB / sizes[round]);
        count = append_until_refused(count, 70 * KIB, 1);
        count = append_until_refused(count, 1500, 1); /* To the last page. */
        assert_error(ERROR_FAILED, "the disk is full");
        take_all_room();
        close_queue();
        open_queue();
        assert_int_equal(count_in_order(getpid()), count);
        assert_true(queue_level(queue).bytes > 2 * MIB);
        remove_to(front() + (uint64_t)count / 2);
        remove_to(UINT64_MAX);
        assert_int_equal(count_in_order(getpid()), 0);
    }
}

static void test_a_queue_that_could_not_be_made_for_lack_of_room_can_be_later(void **state)
{
    (void)state;
    assert_true(file_write("q/neap-queue", SLICE(""), &err));
    assert_true(file_write("q/lock.mdb", SLICE(""), &err));
    assert_int_equal(truncate("q/lock.mdb", MIB), 0);
    limit_files_to(4 * KIB); /* Half of LMDB's header. */
    queue = queue_open(loop, "q", HOST, &err);
    limit_files_to(RLIM_INFINITY);
    assert_null(queue);
    assert_error(ERROR_FAILED, "the disk is full");
    open_queue();
}

static void test_closing_deletes_a_grown_file_only_once_it_is_empty(void **state)
{
    (void)state;
    open_queue();
    append(0, 4 * MIB, NO_LIMIT);
    append(1, 1, NO_LIMIT);
    assert_int_equal(settle(), 0);
    remove_to(1);
    close_queue();
    assert_true(queue_has_grown("q"));

    open_queue();
    assert_int_equal(front(), 2);
    remove_to(2);
    close_queue();
    assert_false(queue_exists("q"));

    open_queue();
    append(0, 1, NO_LIMIT);
    assert_int_equal(settle(), 0);
    assert_int_equal(count_in_order(getpid()), 1);
}

static int scratch_enter(void **state)
{
    (void)state;
    loop = loop_new();
    return !state_dir_open_temporary(&scratch, NULL, &err) || chdir(scratch.path);
}

static int scratch_leave(void **state)
{
    (void)state;
    limit_files_to(RLIM_INFINITY);
    if (queue) {
        close_queue();
    }
    loop_free(loop);
    buffer_free(&memory);
    state_dir_close(&scratch);
    return chdir(root);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, scratch_enter, scratch_leave)

int main(int argc, char **argv)
{
    if (argc == 3) {
        return role_play(argv[2]);
    }
    if (argc == 2) {
        cmocka_set_test_filter(argv[1]);
    }
    CHECK(getcwd(root, sizeof root) && signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
    for (size_t i = 0; i < sizeof filler; i++) {
        filler[i] = (char)(i % 251);
    }
    const struct CMUnitTest tests[] = {
        TEST(test_records_and_level_survive_a_restart_exactly),
        TEST(test_a_queue_of_format_1_opens_whole),
        TEST(test_the_largest_records_are_kept),
        TEST(test_closing_deletes_a_grown_file_only_once_it_is_empty),
        TEST(test_numbers_rise_after_the_queue_was_empty),
        TEST(test_no_append_overtakes_one_that_was_refused),
        TEST(test_workers_share_one_queue_as_it_outgrows_their_maps),
        TEST(test_a_kill_loses_nothing_that_was_called_back),
        TEST(test_a_worker_killed_in_a_transaction_blocks_nobody),
        TEST(test_there_is_one_reader_until_it_resigns_or_dies),
        TEST(test_disk_use_stays_near_the_limit_though_a_worker_died_reading),
        TEST(test_a_second_host_is_refused_until_the_first_has_gone),
        TEST(test_a_process_cannot_open_a_queue_twice_by_any_path),
        TEST(test_children_inherit_no_descriptor),
        TEST(test_a_later_format_or_a_foreign_folder_is_left_untouched),
        TEST(test_damage_costs_only_the_record_that_it_hits),
        TEST(test_a_file_that_was_cut_short_is_refused),
        TEST(test_a_full_disk_loses_nothing_and_can_be_drained_and_filled_again),
        TEST(test_a_queue_that_could_not_be_made_for_lack_of_room_can_be_later),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
