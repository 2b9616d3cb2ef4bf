/* What Pulsar's driver works out with no I/O: commit notes, chunks, backlogs and clocks. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "transport/pulsar/backlog.h"
#include "transport/pulsar/chunks.h"
#include "transport/pulsar/commit_note.h"
#include "transport/pulsar/rest.h"

#define assert_at(position, ...) assert_true(position_equal(position, at(__VA_ARGS__)))

static struct position at(int64_t ledger, int64_t entry, int64_t batch)
{
    return position_of_entry(ledger, entry, batch);
}

static void test_a_note_stays_as_it_is_stored(void **state)
{
    (void)state;
    struct position open[] = {at(5, 0, 2), at(5, 0, 3), at(9, 0, 1)};
    struct buffer name = {0};
    commit_note_write(&name, open[0], &(struct finished){at(9, 0, 7), open, 3});
    assert_string_equal(buffer_string(&name), "neap.commit=1:BgIAAAABBAEABg==");

    struct position offset;
    struct finished finished = {0};
    assert_true(commit_note_read(buffer_slice(&name), &offset, &finished));
    assert_at(offset, 5, 0, 2);
    assert_false(finished_has(&finished, at(5, 0, 3)));
    assert_true(finished_has(&finished, at(5, 8, 0)));
    assert_false(finished_has(&finished, at(9, 0, 1)));
    assert_true(finished_has(&finished, at(9, 0, 6)));
    assert_false(finished_has(&finished, at(9, 0, 7)));
    finished_free(&finished);
    buffer_free(&name);
}

static enum chunk_status add(struct chunks *chunks, int64_t entry, const char *uuid, uint64_t index,
                             const char *payload)
{
    struct entry_head head = {.chunk_uuid = slice_of(uuid), .chunk_index = index, .chunk_count = 3};
    return chunks_add(chunks, at(1, entry, 0), &head, slice_of(payload));
}

static void test_chunks_are_joined_though_mixed_and_repeated(void **state)
{
    (void)state;
    struct chunks chunks;
    chunks_init(&chunks);
    assert_int_equal(add(&chunks, 0, "seen late", 2, "?"), CHUNK_ORPHANED);
    add(&chunks, 1, "x", 0, "a");
    add(&chunks, 2, "y", 0, "d");
    add(&chunks, 3, "x", 1, "b");
    add(&chunks, 4, "x", 1, "b");
    assert_int_equal(add(&chunks, 5, "x", 2, "c"), CHUNK_COMPLETED);
    assert_string_equal(buffer_string(&chunks.joined), "abc");
    assert_at(chunks_reach(&chunks, at(1, 5, 0)), 1, 1, 0);
    assert_at(chunks_reach(&chunks, at(1, 6, 0)), 1, 2, 0);

    chunks_expire(&chunks, INT32_MAX, 1000); /* Some producer's clock is ahead. */
    chunks_expire(&chunks, 1000, INT32_MAX); /* The reader was paused. */
    assert_at(chunks_reach(&chunks, at(1, 6, 0)), 1, 2, 0);
    chunks_expire(&chunks, INT32_MAX, INT32_MAX);
    assert_at(chunks_reach(&chunks, at(1, 6, 0)), 1, 6, 0);
    chunks_free(&chunks);
}

static void test_a_backlog_is_counted_where_it_has_arrived_and_estimated_beyond(void **state)
{
    (void)state;
    struct backlog backlog = {.end = at(1, 1, 30)};
    backlog_add(&backlog, at(1, 0, 0), 10);
    backlog_add(&backlog, at(1, 1, 0), 30);
    backlog_add(&backlog, at(1, 1, 0), 30);
    assert_int_equal(backlog_count(&backlog, at(1, 0, 4)), 36);
    backlog.end = at(1, 4, 1);
    assert_int_equal(backlog_count(&backlog, at(1, 1, 0)), 30 + 3 * 20);

    backlog.end = at(7, 0, 1);
    backlog_acknowledge(&backlog, at(1, 1, 0));
    assert_true(backlog_spans_ledgers(&backlog));
    backlog_expect(&backlog, 6);
    assert_int_equal(backlog_count(&backlog, at(1, 1, 0)), 30 + 5 * 20);
    backlog_free(&backlog);
}

/* Asks a server that answers after 3 of the 6 ms that a call takes. */
static void ask(struct server_clock *clock, int64_t now_ms, int64_t ahead_ms)
{
    int64_t date_ms = (now_ms + 3 + ahead_ms) / 1000 * 1000;
    server_clock_read(clock, date_ms, now_ms, now_ms + 6, now_ms + 6);
}

static void test_a_servers_clock_is_narrowed_and_follows_a_step(void **state)
{
    (void)state;
    struct server_clock clock = {0};
    int64_t now_ms = 1000000;
    for (int64_t ahead_ms = -4321; ahead_ms < 5000; ahead_ms += 2345) {
        for (int i = 0; i < 40; i++, now_ms += 2371) {
            ask(&clock, now_ms, ahead_ms);
            assert_true(clock.ahead_ms_min <= ahead_ms && ahead_ms <= clock.ahead_ms_max);
        }
        assert_in_range(clock.ahead_ms_max - clock.ahead_ms_min, 0, 150);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_note_stays_as_it_is_stored),
        cmocka_unit_test(test_chunks_are_joined_though_mixed_and_repeated),
        cmocka_unit_test(test_a_backlog_is_counted_where_it_has_arrived_and_estimated_beyond),
        cmocka_unit_test(test_a_servers_clock_is_narrowed_and_follows_a_step),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
