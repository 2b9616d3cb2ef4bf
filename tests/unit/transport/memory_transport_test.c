/* The virtual loop and the in-memory transport keep the contracts of the real ones. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "support/at.h"
#include "transport/memory/memory.h"

struct reader {
    struct consumer *consumer;
    struct partition *partition;
    int records;
    int64_t last_offset;
    int64_t end;
    int64_t committed;
};

static void reader_on_assign(void *data, struct partition **partitions, size_t count)
{
    ((struct reader *)data)->partition = count > 0 ? partitions[0] : NULL;
}

static void reader_on_record(void *data, struct partition *partition, const struct record *record)
{
    (void)partition;
    struct reader *reader = data;
    reader->records++;
    reader->last_offset = record->offset.index;
}

static void reader_on_end(void *data, struct partition *partition, struct position end_offset)
{
    (void)partition;
    ((struct reader *)data)->end = end_offset.index;
}

static void reader_on_committed(void *data, struct partition *partition)
{
    ((struct reader *)data)->committed = partition->committed.index;
}

static void reader_open(struct reader *reader, struct transport *transport, const char *group)
{
    static const struct consumer_callbacks callbacks = {
        .on_assign = reader_on_assign,
        .on_record = reader_on_record,
        .on_end = reader_on_end,
        .on_committed = reader_on_committed,
    };
    const char *topic = "t";
    struct consumer_spec spec = {.group = group,
                                 .topics = &topic,
                                 .topic_count = 1,
                                 .callbacks = &callbacks,
                                 .data = reader};
    struct error err;
    *reader = (struct reader){.consumer = transport_consume(transport, &spec, &err)};
}

static void count_call(void *data)
{
    ++*(int *)data;
}

static void settle(struct loop *loop)
{
    while (loop_fire_next(loop, loop_now_ms(loop))) {
    }
}

static void append(struct transport *transport, int count)
{
    struct error err;
    for (int i = 0; i < count; i++) {
        assert_non_null(memory_transport_append(transport, &(struct record){.topic = "t"}, &err));
    }
}

static void finish(struct loop *loop, struct transport *transport)
{
    int closed = 0;
    transport_close(transport, count_call, &closed);
    assert_int_equal(closed, 0);
    settle(loop);
    assert_int_equal(closed, 1);
    loop_free(loop);
}

static void test_a_virtual_timer_fires_at_its_very_millisecond(void **state)
{
    (void)state;
    struct loop *loop = loop_new_virtual(5000);
    int64_t start_ms = loop_now_ms(loop);
    int fired = 0;
    struct timer timer;
    timer_init(&timer, loop, count_call, &fired);
    timer_start(&timer, 250);

    assert_false(loop_fire_next(loop, start_ms + 249));
    assert_int_equal(loop_wall_ms(loop), 5000);
    assert_true(loop_fire_next(loop, start_ms + 250));
    assert_int_equal(fired, 1);
    assert_int_equal(loop_wall_ceil_ms(loop), 5250);
    loop_free(loop);
}

static void test_a_member_takes_over_where_its_group_left_off(void **state)
{
    (void)state;
    struct loop *loop = loop_new_virtual(0);
    struct transport *transport =
        memory_driver.open(loop, &(struct settings){.partitions = 1}, NULL);
    struct reader first;
    struct reader second;
    struct reader other;
    append(transport, 3);
    reader_open(&first, transport, "g");
    reader_open(&second, transport, "g");
    reader_open(&other, transport, "other");
    assert_int_equal(first.records, 0);
    settle(loop);
    assert_int_equal(first.records, 3);
    assert_int_equal(second.records, 0);
    assert_int_equal(other.records, 3);

    consumer_store(first.consumer, first.partition, AT(1));
    settle(loop);
    assert_int_equal(first.committed, 1);

    int closed = 0;
    consumer_store(first.consumer, first.partition, AT(2));
    consumer_close(first.consumer, count_call, &closed);
    settle(loop);
    assert_int_equal(first.committed, 1);
    assert_int_equal(second.records, 1);
    assert_int_equal(second.last_offset, 2);

    consumer_close(second.consumer, count_call, &closed);
    consumer_close(other.consumer, count_call, &closed);
    finish(loop, transport);
    assert_int_equal(closed, 3);
}

static void test_a_paused_partition_resumes_after_its_last_record(void **state)
{
    (void)state;
    struct loop *loop = loop_new_virtual(0);
    struct transport *transport =
        memory_driver.open(loop, &(struct settings){.partitions = 1}, NULL);
    struct reader reader;
    append(transport, 1);
    reader_open(&reader, transport, "g");
    settle(loop);

    consumer_pause(reader.consumer, reader.partition, true);
    append(transport, 2);
    settle(loop);
    assert_int_equal(reader.records, 1);
    assert_int_equal(reader.end, 1);

    consumer_pause(reader.consumer, reader.partition, false);
    settle(loop);
    assert_int_equal(reader.records, 3);
    assert_int_equal(reader.end, 3);

    int closed = 0;
    consumer_close(reader.consumer, count_call, &closed);
    finish(loop, transport);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_virtual_timer_fires_at_its_very_millisecond),
        cmocka_unit_test(test_a_member_takes_over_where_its_group_left_off),
        cmocka_unit_test(test_a_paused_partition_resumes_after_its_last_record),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
