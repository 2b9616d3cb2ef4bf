/* CloudEvents in all their forms. What is read and then written must read back as the same event.
 */
#include "base/memory.h"
#include "format/codec.h"
#include "fuzz.h"

static void check_same_attributes(const struct cloudevent *event, const struct cloudevent *again)
{
    size_t count = 0;
    struct attribute *attributes = attributes_distinct(event->attributes, &count);
    struct buffer texts[2] = {{0}};
    for (size_t i = 0; i < count; i++) {
        struct attribute found;
        CHECK(attributes_find(again->attributes, attributes[i].name, &found));
        attribute_append_text(&texts[0], &attributes[i]);
        attribute_append_text(&texts[1], &found);
    }
    CHECK(slice_equal(buffer_slice(&texts[0]), buffer_slice(&texts[1])));
    buffer_free(&texts[0]);
    buffer_free(&texts[1]);
    free(attributes);
}

static void check_round_trip(const struct cloudevent *event, const struct codec *format)
{
    struct buffer value = {0};
    struct buffer headers = {0};
    struct buffer scratch = {0};
    struct error err;
    if (cloudevent_write(event, format, &value, &headers, &err)) {
        struct record record = {.value = buffer_slice(&value), .headers = buffer_slice(&headers)};
        struct cloudevent again;
        CHECK(cloudevent_read(&again, &record, &scratch, &err));
        CHECK(slice_equal(again.id, event->id) && slice_equal(again.type, event->type));
        CHECK(slice_equal(again.source, event->source));
        if (format == &codec_ce_protobuf) { /* The others respell JSON, and names. */
            CHECK(slice_equal(again.data, event->data));
            check_same_attributes(event, &again);
        }
    }
    buffer_free(&value);
    buffer_free(&headers);
    buffer_free(&scratch);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct buffer headers = {0};
    struct buffer scratch = {0};
    struct record record = record_of(input_of(data, size), &headers);
    struct cloudevent event;
    struct error err;
    if (cloudevent_read(&event, &record, &scratch, &err)) {
        check_round_trip(&event, &codec_ce_protobuf);
        check_round_trip(&event, &codec_ce_json);
        check_round_trip(&event, &codec_ce_binary);
    }
    buffer_free(&headers);
    buffer_free(&scratch);
    return 0;
}
