/* The records of the schedules topic, ours and those captured from @protoutil/pubsub. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include <cmocka.h>

#include "base/base64.h"
#include "base/memory.h"
#include "format/header_names.h"
#include "format/json/json.h"
#include "scheduler/schedule.h"
#include "support/at.h"

/* Freed when the tests end. */
static struct buffer buffers[256];
static size_t buffer_count;

static struct buffer *fresh(void)
{
    CHECK(buffer_count < COUNT_OF(buffers));
    return &buffers[buffer_count++];
}

static int free_buffers(void **state)
{
    (void)state;
    while (buffer_count > 0) {
        buffer_free(&buffers[--buffer_count]);
    }
    return 0;
}

static void assert_same(struct slice a, struct slice b)
{
    assert_int_equal(a.data == NULL, b.data == NULL);
    assert_int_equal(a.size, b.size);
    assert_memory_equal(a.data, b.data, a.size);
}

static struct slice member(yyjson_val *line, const char *name)
{
    return json_text(yyjson_obj_get(line, name));
}

static struct record record_of(yyjson_val *line)
{
    struct buffer *key = fresh();
    struct buffer *value = fresh();
    struct buffer *headers = fresh();
    buffer_append(key, member(line, "key"));
    assert_true(base64_decode(value, member(line, "value_base64")));
    yyjson_arr_iter pairs = yyjson_arr_iter_with(yyjson_obj_get(line, "headers"));
    for (yyjson_val *pair = NULL; (pair = yyjson_arr_iter_next(&pairs));) {
        headers_append(headers, json_text(yyjson_arr_get(pair, 0)),
                       json_text(yyjson_arr_get(pair, 1)));
    }
    return (struct record){.offset = 7,
                           .key = buffer_slice(key),
                           .value = value->size > 0 ? buffer_slice(value) : SLICE_NULL,
                           .headers = buffer_slice(headers)};
}

static struct record vector(const char *name)
{
    FILE *file = fopen("tests/vectors/protoutil.jsonl", "r");
    CHECK(file != NULL);
    struct record record = {0};
    char *line = NULL;
    for (size_t capacity = 0; record.key.data == NULL && getline(&line, &capacity, file) > 0;) {
        yyjson_doc *doc = yyjson_read(line, strlen(line), 0);
        if (slice_equal(member(yyjson_doc_get_root(doc), "case"), slice_of(name))) {
            record = record_of(yyjson_doc_get_root(doc));
        }
        yyjson_doc_free(doc);
    }
    free(line);
    (void)fclose(file);
    assert_non_null(record.key.data);
    return record;
}

static struct schedule read_well(const struct record *record)
{
    struct schedule schedule;
    struct error err;
    assert_true(schedule_read(&schedule, record, fresh(), &err));
    return schedule;
}

static struct record written(const struct record *carried)
{
    struct schedule schedule = {.id = SLICE("id"),
                                .kind = SCHEDULE_RETRY,
                                .due_ms = 1767225600123,
                                .attempt = 3,
                                .record = *carried};
    struct record record;
    schedule_write(&schedule, "schedules", fresh(), &record);
    record.offset = AT(7);
    return record;
}

static void test_a_carried_record_survives_exactly(void **state)
{
    (void)state;
    struct buffer *own = fresh();
    headers_append(own, SLICE("twice"), SLICE_NULL);
    headers_append(own, HEADER_SHARED("target-topic"), SLICE("elsewhere"));
    headers_append(own, HEADER_SHARED("target-key"), SLICE("other"));
    headers_append(own, HEADER_OWN("version"), SLICE("1"));
    headers_append(own, HEADER_OWN("null-value"), SLICE("1"));
    headers_append(own, HEADER_OWN("carried-neap-version"), SLICE("2"));
    headers_append(own, SLICE(""), SLICE("nameless"));
    headers_append(own, SLICE("twice"), SLICE(""));
    struct buffer *delivered = fresh();
    buffer_append(delivered, buffer_slice(own));
    headers_append(delivered, HEADER_ATTEMPT, SLICE("3"));

    struct slice cases[] = {SLICE_NULL, SLICE(""), SLICE("a\0b")};
    for (size_t i = 0; i < COUNT_OF(cases) * COUNT_OF(cases); i++) {
        struct record carried = {.topic = "target",
                                 .partition = i % 2 ? 5 : PARTITION_ANY,
                                 .key = cases[i / COUNT_OF(cases)],
                                 .value = cases[i % COUNT_OF(cases)],
                                 .headers = buffer_slice(own)};
        struct record put = written(&carried);
        assert_non_null(put.value.data);
        assert_int_equal(put.timestamp_ms, 0);
        assert_int_equal(schedule_version(&put).index, 7);

        struct record repair;
        schedule_write_repair(&put, fresh(), &repair);
        repair.offset = AT(9);
        assert_int_equal(schedule_version(&repair).index, 7);

        struct schedule schedule = read_well(&repair);
        assert_int_equal(schedule.kind, SCHEDULE_RETRY);
        assert_int_equal(schedule.due_ms, 1767225600123);
        struct record out;
        schedule_write_delivery(&schedule, fresh(), &out);
        assert_string_equal(out.topic, "target");
        assert_int_equal(out.partition, carried.partition);
        assert_same(out.key, carried.key);
        assert_same(out.value, carried.value);
        assert_same(out.headers, buffer_slice(delivered));
    }
}

static struct slice format_of(struct record carried)
{
    carried.topic = "target";
    return headers_find(written(&carried).headers, HEADER_SHARED("schedule-version"));
}

static void test_only_a_protobuf_event_is_format_one(void **state)
{
    (void)state;
    struct record event = vector("retry_delayed/publish");
    assert_same(format_of(event), SLICE("1"));

    struct record binary_mode = event;
    binary_mode.value = SLICE("\n\x03one");
    assert_same(format_of(binary_mode), SLICE("2"));

    struct buffer *headers = fresh();
    headers_append(headers, SLICE("content-type"), SLICE("Application/CloudEvents+Protobuf"));
    event.headers = buffer_slice(headers);
    assert_same(format_of(event), SLICE("1"));

    headers_append(headers, SLICE("content-type"), SLICE("application/cloudevents+json"));
    assert_same(format_of((struct record){.value = SLICE("{}"), .headers = buffer_slice(headers)}),
                SLICE("2"));
}

static void test_the_other_librarys_schedule_is_delivered_as_it_would(void **state)
{
    (void)state;
    struct record put = vector("retry_delayed/schedule");
    struct record theirs = vector("retry_delayed/delivered");
    struct schedule schedule = read_well(&put);
    struct record ours;
    schedule_write_delivery(&schedule, fresh(), &ours);
    assert_string_equal(ours.topic, "billing.v1.BillingEvents.InvoiceCreated");
    assert_same(ours.key, theirs.key);
    assert_same(ours.value, theirs.value);
    for (struct header header; headers_next(&theirs.headers, &header);) {
        bool is_type = slice_equal(header.name, SLICE("content-type"));
        assert_same(headers_find(ours.headers, header.name),
                    is_type ? SLICE("application/cloudevents+protobuf") : header.value);
    }
    struct record tombstone = vector("retry_delayed/tombstone");
    assert_int_equal(schedule_version(&tombstone).index, tombstone.offset.index);
}

static void assert_has_headers_of(const struct record *ours, struct record theirs)
{
    assert_same(ours->key, theirs.key);
    assert_same(ours->value, theirs.value);
    for (struct header header; headers_next(&theirs.headers, &header);) {
        assert_same(headers_find(ours->headers, header.name), header.value);
    }
}

static void test_our_schedule_and_history_have_all_that_the_other_library_writes(void **state)
{
    (void)state;
    struct record put = vector("delayed/schedule");
    struct schedule schedule = read_well(&put);
    schedule.record.headers = vector("delayed/delivered").headers;
    struct record ours;
    schedule_write(&schedule, "schedules", fresh(), &ours);
    assert_has_headers_of(&ours, put);

    schedule_write_history(&put, SCHEDULE_DELIVERED, schedule.due_ms + 17, "history", fresh(),
                           &ours);
    assert_has_headers_of(&ours, vector("delayed/history"));
}

static void test_garbage_is_refused_by_naming_the_header(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"protoutil-pubsub-kind", "history"},     {"protoutil-pubsub-schedule-version", "4"},
        {"protoutil-pubsub-not-before", "soon"},  {"protoutil-pubsub-not-before", NULL},
        {"protoutil-pubsub-target-topic", "a b"}, {"protoutil-pubsub-target-topic", NULL},
        {"protoutil-pubsub-attempt", "0"},        {"neap-target-partition", "2147483648"},
    };
    struct record good = vector("delayed/schedule");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer *headers = fresh();
        buffer_append(headers, good.headers);
        headers_append(headers, slice_of(cases[i][0]), slice_of(cases[i][1]));
        struct record bad = good;
        bad.headers = buffer_slice(headers);
        struct schedule schedule;
        struct error err;
        assert_false(schedule_read(&schedule, &bad, fresh(), &err));
        assert_int_equal(err.code, ERROR_INVALID);
        assert_non_null(strstr(err.message, cases[i][0]));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_carried_record_survives_exactly),
        cmocka_unit_test(test_only_a_protobuf_event_is_format_one),
        cmocka_unit_test(test_the_other_librarys_schedule_is_delivered_as_it_would),
        cmocka_unit_test(test_our_schedule_and_history_have_all_that_the_other_library_writes),
        cmocka_unit_test(test_garbage_is_refused_by_naming_the_header),
    };
    return cmocka_run_group_tests(tests, NULL, free_buffers);
}
