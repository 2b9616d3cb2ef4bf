/* Reads the records that other CloudEvents libraries write: see tests/vectors. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include <cmocka.h>

#include "base/base64.h"
#include "base/memory.h"
#include "format/codec.h"
#include "format/json/json.h"

struct vector {
    yyjson_val *line;
    const char *name;
    struct record record;
    struct buffer scratch;
};

#define EXPECT(vector, condition)                           \
    do {                                                    \
        if (!(condition)) {                                 \
            fail_msg("%s: %s", (vector)->name, #condition); \
        }                                                   \
    } while (0)

static struct slice member_text(yyjson_val *object, const char *name)
{
    return json_text(yyjson_obj_get(object, name));
}

/* Returns the number of lines. */
static size_t each_vector(const char *path, void (*check)(struct vector *))
{
    FILE *file = fopen(path, "r");
    CHECK(file != NULL);
    char *line = NULL;
    size_t capacity = 0;
    size_t count = 0;
    for (; getline(&line, &capacity, file) > 0; count++) {
        struct error err;
        yyjson_doc *doc = json_parse(slice_of(line), JSON_RAW_NUMBERS, &err);
        assert_non_null(doc);
        struct vector vector = {.line = yyjson_doc_get_root(doc)};
        vector.name = member_text(vector.line, "case").data;

        struct buffer headers = {0};
        yyjson_arr_iter pairs = yyjson_arr_iter_with(yyjson_obj_get(vector.line, "headers"));
        for (yyjson_val *pair = NULL; (pair = yyjson_arr_iter_next(&pairs));) {
            headers_append(&headers, json_text(yyjson_arr_get(pair, 0)),
                           json_text(yyjson_arr_get(pair, 1)));
        }
        vector.record.headers = buffer_slice(&headers);
        struct buffer value = {0};
        struct slice encoded = member_text(vector.line, "value_base64");
        assert_true(base64_decode(&value, encoded));
        vector.record.value = encoded.data ? buffer_slice(&value) : SLICE_NULL;

        check(&vector);
        buffer_free(&vector.scratch);
        buffer_free(&value);
        buffer_free(&headers);
        yyjson_doc_free(doc);
    }
    free(line);
    assert_int_equal(fclose(file), 0);
    return count;
}

static void expect_required(struct vector *vector, const struct cloudevent *event, yyjson_val *want)
{
    EXPECT(vector, slice_equal(event->id, member_text(want, "id")));
    EXPECT(vector, slice_equal(event->source, member_text(want, "source")));
    EXPECT(vector, slice_equal(event->specversion, member_text(want, "specversion")));
    EXPECT(vector, slice_equal(event->type, member_text(want, "type")));
}

static bool text_is(const struct attribute *attribute, struct slice want)
{
    struct buffer text = {0};
    attribute_append_text(&text, attribute);
    bool same = want.data != NULL && slice_equal(buffer_slice(&text), want);
    buffer_free(&text);
    return same;
}

static void expect_data(struct vector *vector, const struct cloudevent *event, yyjson_val *expect)
{
    if (yyjson_obj_get(expect, "no_data")) {
        EXPECT(vector, event->data_kind == DATA_NONE && event->data.data == NULL);
        return;
    }
    yyjson_val *json = yyjson_obj_get(expect, "data_json");
    EXPECT(vector, event->data_kind != DATA_NONE);
    EXPECT(vector, cloudevent_data_is_json(event) == (json != NULL));
    if (json) {
        struct error err;
        yyjson_doc *doc = json_parse(event->data, JSON_RAW_NUMBERS, &err);
        EXPECT(vector, yyjson_equals(yyjson_doc_get_root(doc), json));
        yyjson_doc_free(doc);
    } else if (yyjson_obj_get(expect, "data_text")) {
        EXPECT(vector, slice_equal(event->data, member_text(expect, "data_text")));
    } else {
        struct attribute data = {.kind = ATTRIBUTE_BYTES, .bytes = event->data};
        EXPECT(vector, text_is(&data, member_text(expect, "data_base64")));
    }
}

/* Our words for a cause that the vectors name. */
static const char *wording_of(struct slice cause)
{
    static const char *const wordings[][2] = {
        {"malformed JSON", "invalid JSON at line 1"},
        {"batch mode is not allowed on Kafka", "batch of CloudEvents is not allowed"},
        {"missing id", "\"id\" is missing"},
        {"empty type", "\"type\" is empty"},
        {"truncated protobuf", "protobuf envelope is truncated"},
        {"time is not a timestamp", "\"time\" is not an RFC 3339 time"},
    };
    for (size_t i = 0; i < COUNT_OF(wordings); i++) {
        if (slice_equal(cause, slice_of(wordings[i][0]))) {
            return wordings[i][1];
        }
    }
    return cause.data;
}

static void check_sdk_vector(struct vector *vector)
{
    yyjson_val *expect = yyjson_obj_get(vector->line, "expect");
    struct slice cause = member_text(expect, "error");
    struct cloudevent event;
    struct error err;
    bool read = cloudevent_read(&event, &vector->record, &vector->scratch, &err);
    EXPECT(vector, read == (cause.data == NULL));
    if (!read) {
        EXPECT(vector, err.code == ERROR_INVALID && strstr(err.message, wording_of(cause)));
        return;
    }
    yyjson_val *want = yyjson_obj_get(expect, "attributes");
    expect_required(vector, &event, want);
    size_t count = 4;
    struct slice rest = event.attributes;
    for (struct attribute each; attributes_next(&rest, &each); count++) {
        EXPECT(vector,
               text_is(&each, json_text(yyjson_obj_getn(want, each.name.data, each.name.size))));
        EXPECT(vector, !slice_equal(each.name, SLICE("time")) || each.kind == ATTRIBUTE_TIMESTAMP);
    }
    EXPECT(vector, count == yyjson_obj_size(want));
    expect_data(vector, &event, expect);
}

static void test_every_sdk_record_gives_its_expected_reading(void **state)
{
    (void)state;
    assert_true(each_vector("tests/vectors/cloudevents.jsonl", check_sdk_vector) > 50);
}

static void expect_typed_attributes(struct vector *vector, struct slice rest, yyjson_val *want)
{
    static const char *const kinds[] = {
        NULL, "ceBoolean", "ceInteger", "ceString", "ceBytes", "ceUri", "ceUriRef", "ceTimestamp",
    };
    size_t count = 0;
    for (struct attribute each; attributes_next(&rest, &each); count++) {
        yyjson_val *typed = yyjson_obj_getn(want, each.name.data, each.name.size);
        yyjson_val *value = yyjson_obj_get(typed, kinds[each.kind]);
        EXPECT(vector, yyjson_is_bool(value) ? yyjson_get_bool(value) == (each.integer == 1)
                                             : text_is(&each, json_text(value)));
    }
    EXPECT(vector, count == yyjson_obj_size(want));
}

static void check_protoutil_vector(struct vector *vector)
{
    static const char *const cases[] = {
        [DATA_BINARY] = "binaryData", [DATA_TEXT] = "textData", [DATA_PROTO] = "protoData"};
    yyjson_val *want = yyjson_obj_get(vector->line, "event");
    struct cloudevent event;
    struct error err;
    bool read = cloudevent_read(&event, &vector->record, &vector->scratch, &err);
    EXPECT(vector, read == yyjson_is_obj(want));
    if (!read) {
        return; /* A tombstone. */
    }
    EXPECT(vector, vector->scratch.data == NULL);
    expect_required(vector, &event, want);
    expect_typed_attributes(vector, event.attributes, yyjson_obj_get(want, "attributes"));
    EXPECT(vector, slice_equal(slice_of(cases[event.data_kind]), member_text(want, "data_case")));
    EXPECT(vector, slice_equal(event.type_url, member_text(want, "type_url")));

    struct buffer value = {0};
    struct buffer headers = {0};
    EXPECT(vector, cloudevent_write(&event, &codec_ce_protobuf, &value, &headers, &err));
    EXPECT(vector, slice_equal(buffer_slice(&value), vector->record.value));
    buffer_free(&value);
    buffer_free(&headers);
}

static void test_protoutil_events_read_in_place_and_write_back_byte_for_byte(void **state)
{
    (void)state;
    assert_true(each_vector("tests/vectors/protoutil.jsonl", check_protoutil_vector) > 40);
}

/* Each prefix has an allocation of its own size, so that ASan sees any read past its end. */
static void check_truncations(struct vector *vector)
{
    struct slice whole = vector->record.value;
    for (size_t size = 1; size < whole.size; size++) {
        char *prefix = memcpy(memory_alloc(size), whole.data, size);
        vector->record.value = (struct slice){prefix, size};
        struct cloudevent event;
        struct error err;
        if (cloudevent_read(&event, &vector->record, &vector->scratch, &err)) {
            struct buffer out = {0};
            struct buffer headers = {0};
            EXPECT(vector, cloudevent_write(&event, &codec_ce_protobuf, &out, &headers, &err));
            buffer_free(&out);
            buffer_free(&headers);
        } else {
            EXPECT(vector, err.code == ERROR_INVALID);
        }
        free(prefix);
    }
}

static void test_a_record_cut_at_any_byte_is_refused_or_can_be_forwarded(void **state)
{
    (void)state;
    assert_true(each_vector("tests/vectors/cloudevents.jsonl", check_truncations) > 50);
    assert_true(each_vector("tests/vectors/protoutil.jsonl", check_truncations) > 40);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_sdk_record_gives_its_expected_reading),
        cmocka_unit_test(test_protoutil_events_read_in_place_and_write_back_byte_for_byte),
        cmocka_unit_test(test_a_record_cut_at_any_byte_is_refused_or_can_be_forwarded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
