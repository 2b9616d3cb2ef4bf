/* What a commit says is finished must be read back exactly, and must fit a broker's limit. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/memory.h"
#include "transport/kafka/commit_metadata.h"

#include "support/at.h"

enum { LIMIT = COMMIT_METADATA_BYTES_MAX, OPEN_MAX = 30000 };

static const struct topic_id id = {"AAAAAAAAAAAAAAAAAAAAAA"};

static uint64_t next_random(uint64_t *state)
{
    *state = (*state * 6364136223846793005U) + 1442695040888963407U;
    return *state >> 20;
}

static struct finished read_back(struct slice text, int64_t offset, int32_t *epoch)
{
    struct finished finished = {0};
    commit_metadata_read_finished(text, offset, &finished, epoch);
    return finished;
}

static void assert_round_trip(struct finished *finished, int64_t offset, size_t bytes_max)
{
    struct buffer text = {0};
    commit_metadata_write(&text, bytes_max, &id, offset, finished, INT32_MAX);
    assert_true(text.size <= bytes_max);
    assert_string_equal(commit_metadata_read_id(buffer_slice(&text)).text, id.text);
    int32_t epoch = 0;
    struct finished again = read_back(buffer_slice(&text), offset, &epoch);
    assert_int_equal(epoch, INT32_MAX);
    assert_int_equal(again.end.index, finished->end.index);
    assert_int_equal(again.count, finished->count);
    assert_memory_equal(again.open, finished->open, again.count * sizeof *again.open);
    finished_free(&again);
    buffer_free(&text);
}

/* Each list grows for as long as it is promised to fit, and must then be written whole. */
static void test_whatever_was_promised_to_fit_is_written_whole(void **state)
{
    (void)state;
    for (uint64_t seed = 1; seed <= 200; seed++) {
        uint64_t random = seed;
        uint64_t gap_max = (uint64_t)1 << seed % 40;
        int64_t offset = seed % 2 ? 0 : INT64_MAX / 2;
        struct finished finished = {.open = memory_zeroed(OPEN_MAX, sizeof *finished.open)};
        for (int64_t next = offset;
             commit_metadata_fits(LIMIT, finished.count + 1, next + 2 - offset);
             next += 1 + (int64_t)(next_random(&random) % gap_max)) {
            finished.open[finished.count++] = AT(next);
            finished.end = AT(next + 2);
        }
        size_t count = finished.count;
        assert_true(count > 500);
        assert_round_trip(&finished, offset, LIMIT);
        assert_int_equal(finished.count, count);

        size_t kept = 0; /* Settling some of them never makes it longer. */
        for (size_t i = 0; i < count; i++) {
            finished.open[kept] = finished.open[i];
            kept += next_random(&random) % 4 != 0;
        }
        finished.count = kept;
        assert_round_trip(&finished, offset, LIMIT);
        assert_int_equal(finished.count, kept);
        finished_free(&finished);
    }
}

static void test_a_list_that_is_too_long_is_cut_and_claims_no_open_record(void **state)
{
    (void)state;
    struct finished finished = {.end = AT(3 * (int64_t)OPEN_MAX), .count = OPEN_MAX};
    finished.open = memory_zeroed(OPEN_MAX, sizeof *finished.open);
    for (int64_t i = 0; i < OPEN_MAX; i++) {
        finished.open[i] = AT(3 * i);
    }
    assert_round_trip(&finished, 0, 512);
    assert_true(finished_has(&finished, AT(1)));
    for (int64_t i = 0; i < OPEN_MAX; i++) {
        assert_false(finished_has(&finished, AT(3 * i)));
    }
    finished_free(&finished);
}

static void test_the_format_stays_as_it_is_stored(void **state)
{
    (void)state;
    int32_t epoch = 0;
    struct finished finished =
        read_back(SLICE("neap.topic.id=x neap.finished=1:10:20:7:0:kEA="), 10, &epoch);
    assert_int_equal(epoch, 7);
    for (int64_t offset = 10; offset < 22; offset++) {
        assert_int_equal(finished_has(&finished, AT(offset)),
                         offset < 19 && offset != 10 && offset != 13);
    }
    finished_free(&finished);
}

static void test_waiting_keys_are_read_only_with_their_offset(void **state)
{
    (void)state;
    struct buffer text = {0};
    struct buffer keys = {0};
    commit_metadata_write_keys(&text, 16, 10, SLICE("\1ab"));
    assert_int_equal(text.size, 0);
    commit_metadata_write_keys(&text, 17, 10, SLICE("\1ab"));
    assert_true(slice_equal(buffer_slice(&text), SLICE("neap.keys=10:AWFi")));

    commit_metadata_read_keys(buffer_slice(&text), 11, &keys);
    commit_metadata_read_keys(SLICE("neap.keys=10"), 10, &keys);
    commit_metadata_read_keys(SLICE("neap.keys=10:AWFi!!!!"), 10, &keys);
    assert_int_equal(keys.size, 0);
    commit_metadata_read_keys(buffer_slice(&text), 10, &keys);
    assert_true(slice_equal(buffer_slice(&keys), SLICE("\1ab")));
    buffer_free(&text);
    buffer_free(&keys);
}

static void test_text_that_is_not_ours_finishes_nothing(void **state)
{
    (void)state;
    static const char *const texts[] = {
        "",
        "another client's",
        "neap.topic.id=x",
        "neap.finished=2:10:20:7:0:kEA=",                           /* A later format. */
        "neap.finished=1:9:20:7:0:kEA=",                            /* For another offset. */
        "neap.finished=1:10:19:7:0:kEA=",                           /* Open beyond its end. */
        "neap.finished=1:10:20:7:0",                                /* Cut short. */
        "neap.finished=1:10:20:7:0:!!",                             /* Not base64. */
        "neap.finished=1:10:20:7:63:kEA=",                          /* No such shift. */
        "neap.finished=1:10:99999:7:9:gA==",                        /* Half a code. */
        "neap.finished=1:10:9223372036854775807:7:62:AP//////////", /* Past every number. */
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        struct finished finished = read_back(slice_of(texts[i]), 10, &(int32_t){0});
        assert_false(finished_has(&finished, AT(11)));
        assert_null(finished.open);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_whatever_was_promised_to_fit_is_written_whole),
        cmocka_unit_test(test_a_list_that_is_too_long_is_cut_and_claims_no_open_record),
        cmocka_unit_test(test_the_format_stays_as_it_is_stored),
        cmocka_unit_test(test_waiting_keys_are_read_only_with_their_offset),
        cmocka_unit_test(test_text_that_is_not_ours_finishes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
