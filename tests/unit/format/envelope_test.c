/* Holds the hand-written envelope scan equal to protobuf-c, on envelopes that are valid, joined
 * and damaged. Both must accept the same inputs, and read the same event from them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/ascii.h"
#include "base/memory.h"
#include "base/text.h"
#include "cloudevents.pb-c.h"
#include "format/cloudevents/envelope.h"

typedef Io__Cloudevents__V1__CloudEvent Reference;
typedef Io__Cloudevents__V1__CloudEvent__AttributesEntry Entry;
typedef Io__Cloudevents__V1__CloudEvent__CloudEventAttributeValue Value;

enum { SEEDS = 100000, ENTRIES_MAX = 4 };

static unsigned seed;
static unsigned random_state;

#define EXPECT(condition)                              \
    do {                                               \
        if (!(condition)) {                            \
            fail_msg("seed %u: %s", seed, #condition); \
        }                                              \
    } while (0)

static size_t below(size_t limit)
{
    return (size_t)rand_r(&random_state) % limit;
}

/* protobuf-c ends a string with a NUL and keeps no length. This allocator remembers it. */
static void *sized_allocate(void *context, size_t size)
{
    (void)context;
    size_t *memory = memory_alloc(sizeof(size_t) + size);
    memory[0] = size;
    return memory + 1;
}

static void sized_free(void *context, void *memory)
{
    (void)context;
    free((size_t *)memory - 1);
}

static ProtobufCAllocator allocator = {sized_allocate, sized_free, NULL};

static struct slice text_of(const char *text)
{
    return text == protobuf_c_empty_string
               ? SLICE("")
               : (struct slice){text, ((const size_t *)(const void *)text)[-1] - 1};
}

static struct slice bytes_of(ProtobufCBinaryData bytes)
{
    return (struct slice){(const char *)bytes.data, bytes.len};
}

/* protobuf-c reads a bool from a field of any wire type, which is not valid protobuf. This copy of
 * the schema declares it as the varint that it is. */
static const ProtobufCMessageDescriptor *strict_schema(void)
{
    static ProtobufCMessageDescriptor messages[3];
    static ProtobufCFieldDescriptor fields[3][8];
    messages[0] = io__cloudevents__v1__cloud_event__descriptor;
    messages[1] = io__cloudevents__v1__cloud_event__attributes_entry__descriptor;
    messages[2] = io__cloudevents__v1__cloud_event__cloud_event_attribute_value__descriptor;
    for (size_t i = 0; i < COUNT_OF(messages); i++) {
        messages[i].fields =
            memcpy(fields[i], messages[i].fields, messages[i].n_fields * sizeof fields[i][0]);
    }
    fields[0][ENVELOPE_ATTRIBUTES - 1].descriptor = &messages[1];
    fields[1][1].descriptor = &messages[2];
    fields[2][ATTRIBUTE_BOOLEAN - 1].type = PROTOBUF_C_TYPE_UINT64;
    return &messages[0];
}

static char *random_text(void)
{
    static char *const texts[] = {
        "a",
        "time",
        "\xe6\x97\xa5\xe6\x9c\xac",
        "2024-03-09T08:15:30Z",
        "longer than a word \xc3\xa9",
    };
    static char two_byte_length[200];
    memset(two_byte_length, 'x', sizeof two_byte_length - 1);
    return below(16) == 0 ? two_byte_length : texts[below(COUNT_OF(texts))];
}

static void random_value(Value *value, Google__Protobuf__Timestamp *time)
{
    *value = (Value)IO__CLOUDEVENTS__V1__CLOUD_EVENT__CLOUD_EVENT_ATTRIBUTE_VALUE__INIT;
    value->attr_case = below(ATTRIBUTE_TIMESTAMP + 1);
    switch ((int)value->attr_case) {
    case ATTRIBUTE_BOOLEAN:
        value->ce_boolean = (int)below(2);
        break;
    case ATTRIBUTE_INTEGER:
        value->ce_integer = (int32_t)below(100000) - 50000;
        break;
    case ATTRIBUTE_BYTES:
        value->ce_bytes = (ProtobufCBinaryData){below(4), (uint8_t *)"\xff\0\x80"};
        break;
    case ATTRIBUTE_TIMESTAMP:
        *time = (Google__Protobuf__Timestamp)GOOGLE__PROTOBUF__TIMESTAMP__INIT;
        time->seconds = ((int64_t)below(4000) - 1000) * 70000000;
        time->nanos = (int32_t)below(1050000000);
        value->ce_timestamp = time;
        break;
    default:
        value->ce_string = random_text(); /* The URIs share its place in the union. */
    }
}

static void append_random_envelope(struct buffer *out)
{
    Entry entries[ENTRIES_MAX];
    Entry *pointers[ENTRIES_MAX];
    Value values[ENTRIES_MAX];
    Google__Protobuf__Timestamp times[ENTRIES_MAX];
    Google__Protobuf__Any any = GOOGLE__PROTOBUF__ANY__INIT;
    Reference event = IO__CLOUDEVENTS__V1__CLOUD_EVENT__INIT;
    event.id = random_text();
    event.source = random_text();
    event.spec_version = "1.0";
    event.type = random_text();
    event.attributes = pointers;
    event.n_attributes = below(ENTRIES_MAX + 1);
    for (size_t i = 0; i < event.n_attributes; i++) {
        entries[i] = (Entry)IO__CLOUDEVENTS__V1__CLOUD_EVENT__ATTRIBUTES_ENTRY__INIT;
        entries[i].key = random_text();
        entries[i].value = &values[i];
        random_value(&values[i], &times[i]);
        pointers[i] = &entries[i];
    }
    any.type_url = random_text();
    any.value = (ProtobufCBinaryData){below(4), (uint8_t *)"\x08\x96\x01"};
    event.data_case = below(4) == 0 ? 0 : ENVELOPE_BINARY_DATA + below(3);
    if ((int)event.data_case == ENVELOPE_BINARY_DATA) {
        event.binary_data = any.value;
    } else if ((int)event.data_case == ENVELOPE_TEXT_DATA) {
        event.text_data = random_text();
    } else {
        event.proto_data = &any;
    }
    size_t size = protobuf_c_message_get_packed_size(&event.base);
    protobuf_c_message_pack(&event.base, (uint8_t *)buffer_extend(out, size));
}

static void mutate(struct buffer *bytes)
{
    size_t at = below(bytes->size);
    switch (below(5)) {
    case 0:
        bytes->data[at] = (char)(bytes->data[at] ^ 1 << below(8));
        break;
    case 1:
        bytes->data[at] = (char)below(256);
        break;
    case 2:
        bytes->data[at] = (char)below(72); /* The tag of a known field, of any wire type. */
        break;
    case 3:
        buffer_extend(bytes, 1);
        memmove(bytes->data + at + 1, bytes->data + at, bytes->size - at - 1);
        bytes->data[at] = (char)below(256);
        break;
    default:
        bytes->size = at + 1;
    }
}

/* Gives the attribute that an entry with a value stands for, and whether an event may have it. */
static bool reference_attribute(const Entry *entry, struct attribute *attribute)
{
    const Value *value = entry->value;
    *attribute = (struct attribute){.name = text_of(entry->key), .kind = (int)value->attr_case};
    bool is_time = slice_equal(attribute->name, SLICE("time"));
    bool valid = !is_time;
    struct error err;
    uint64_t varint = 0;
    switch (attribute->kind) {
    case ATTRIBUTE_BOOLEAN:
        memcpy(&varint, &value->ce_bytes, sizeof varint);
        attribute->integer = varint != 0;
        break;
    case ATTRIBUTE_INTEGER:
        attribute->integer = value->ce_integer;
        break;
    case ATTRIBUTE_BYTES:
        attribute->bytes = bytes_of(value->ce_bytes);
        break;
    case ATTRIBUTE_TIMESTAMP:
        attribute->time.seconds = value->ce_timestamp->seconds;
        attribute->time.nanos = value->ce_timestamp->nanos;
        valid = timestamp_is_valid(attribute->time);
        break;
    default:
        if (is_time) {
            attribute->kind = ATTRIBUTE_TIMESTAMP;
            valid = timestamp_parse(text_of(value->ce_string), &attribute->time, &err);
        } else {
            attribute->bytes = text_of(value->ce_string);
            valid = text_is_utf8(attribute->bytes);
        }
    }
    return valid && text_is_utf8(attribute->name);
}

static bool has_value(const Entry *entry)
{
    return entry->value && entry->value->attr_case != 0;
}

static bool is_required_text(const char *text)
{
    return text_of(text).size > 0 && text_is_utf8(text_of(text));
}

static bool reference_is_event(const Reference *reference)
{
    struct attribute attribute;
    for (size_t i = 0; i < reference->n_attributes; i++) {
        const Entry *entry = reference->attributes[i];
        if (has_value(entry) && !reference_attribute(entry, &attribute)) {
            return false;
        }
    }
    struct slice version = text_of(reference->spec_version);
    return (slice_equal(version, SLICE("1.0")) || slice_equal(version, SLICE("0.3"))) &&
           is_required_text(reference->id) && is_required_text(reference->source) &&
           is_required_text(reference->type) &&
           ((int)reference->data_case != ENVELOPE_PROTO_DATA ||
            text_is_utf8(text_of(reference->proto_data->type_url)));
}

static void expect_same_data(const struct cloudevent *event, const Reference *reference)
{
    struct cloudevent want = {0};
    if ((int)reference->data_case == ENVELOPE_BINARY_DATA) {
        want.data_kind = DATA_BINARY;
        want.data = bytes_of(reference->binary_data);
    } else if ((int)reference->data_case == ENVELOPE_TEXT_DATA) {
        want.data = text_of(reference->text_data);
        want.data_kind = text_is_utf8(want.data) ? DATA_TEXT : DATA_BINARY;
    } else if ((int)reference->data_case == ENVELOPE_PROTO_DATA) {
        want.data_kind = DATA_PROTO;
        want.data = bytes_of(reference->proto_data->value);
        want.type_url = text_of(reference->proto_data->type_url);
    }
    EXPECT(event->data_kind == want.data_kind && slice_equal(event->data, want.data));
    EXPECT(slice_equal(event->type_url, want.type_url));
}

static void expect_same(const struct cloudevent *event, const Reference *reference)
{
    EXPECT(slice_equal(event->id, text_of(reference->id)));
    EXPECT(slice_equal(event->source, text_of(reference->source)));
    EXPECT(slice_equal(event->specversion, text_of(reference->spec_version)));
    EXPECT(slice_equal(event->type, text_of(reference->type)));
    struct slice rest = event->attributes;
    struct attribute got = {0};
    struct attribute want = {0};
    for (size_t i = 0; i < reference->n_attributes; i++) {
        if (has_value(reference->attributes[i])) {
            EXPECT(reference_attribute(reference->attributes[i], &want));
            EXPECT(attributes_next(&rest, &got));
            EXPECT(slice_equal(got.name, want.name) && got.kind == want.kind);
            EXPECT(got.integer == want.integer && slice_equal(got.bytes, want.bytes));
            EXPECT(got.time.seconds == want.time.seconds && got.time.nanos == want.time.nanos);
        }
    }
    EXPECT(!attributes_next(&rest, &got));
    expect_same_data(event, reference);
}

/* Returns whether `bytes` are an event, in which case protobuf-c must read `event` from them. */
static bool reference_agrees(struct slice bytes, const struct cloudevent *event)
{
    Reference *reference = (Reference *)protobuf_c_message_unpack(
        strict_schema(), &allocator, bytes.size, (const uint8_t *)bytes.data);
    bool is_event = reference && reference_is_event(reference);
    if (is_event && event) {
        expect_same(event, reference);
    }
    protobuf_c_message_free_unpacked((ProtobufCMessage *)reference, &allocator);
    return is_event;
}

static void test_the_scan_and_the_writer_agree_with_protobuf_c(void **state)
{
    (void)state;
    size_t damaged_yet_read = 0;
    size_t refused = 0;
    struct buffer bytes = {0};
    for (seed = 0; seed < SEEDS; seed++) {
        random_state = seed;
        bytes.size = 0;
        append_random_envelope(&bytes);
        if (below(4) == 0) {
            append_random_envelope(&bytes); /* Which repeats fields, and parts the attributes. */
        }
        size_t mutations = below(4);
        for (size_t i = 0; i < mutations; i++) {
            mutate(&bytes);
        }
        char *exact = memcpy(memory_alloc(bytes.size), bytes.data, bytes.size); /* For ASan. */
        struct slice input = {exact, bytes.size};
        struct cloudevent event;
        struct error err;
        bool read = envelope_read(&event, input, &err);
        EXPECT(reference_agrees(input, read ? &event : NULL) == read);
        if (read) {
            bytes.size = 0;
            envelope_write(&event, &bytes);
            EXPECT(reference_agrees(buffer_slice(&bytes), &event));
        }
        damaged_yet_read += read && mutations > 0;
        refused += !read;
        free(exact);
    }
    buffer_free(&bytes);
    assert_true(damaged_yet_read > SEEDS / 50 && refused > SEEDS / 10);
}

static void test_a_byte_beyond_ascii_is_seen_at_any_place_in_text_of_any_size(void **state)
{
    (void)state;
    for (size_t size = 1; size <= 70; size++) {
        char *text = memset(memory_alloc(size), 'x', size);
        assert_true(ascii_only((struct slice){text, size}));
        for (size_t at = 0; at < size; at++) {
            text[at] = '\x80';
            assert_false(ascii_only((struct slice){text, size}));
            text[at] = 'x';
        }
        free(text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_scan_and_the_writer_agree_with_protobuf_c),
        cmocka_unit_test(test_a_byte_beyond_ascii_is_seen_at_any_place_in_text_of_any_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
