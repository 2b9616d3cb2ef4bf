/* Scans and writes the protobuf envelope. The scan runs for every event: it makes one pass, and
 * neither copies nor allocates. As in any protobuf reader, fields may come in any order, the last
 * of a repeated one holds, and unknown ones are skipped. */
#include "format/cloudevents/envelope.h"

#include "base/ascii.h"
#include "format/media_type.h"
#include "format/protobuf/wire.h"

enum { ANY_TYPE_URL = 1, ANY_VALUE = 2 };

_Static_assert((int)ENVELOPE_ATTRIBUTES == (int)ATTRIBUTES_FIELD, "attributes are kept as read");

enum envelope_field envelope_field_of(struct slice name)
{
    if (slice_equal(name, SLICE("id"))) {
        return ENVELOPE_ID;
    }
    if (slice_equal(name, SLICE("source"))) {
        return ENVELOPE_SOURCE;
    }
    if (slice_equal(name, SLICE("specversion"))) {
        return ENVELOPE_SPECVERSION;
    }
    return slice_equal(name, SLICE("type")) ? ENVELOPE_TYPE : ENVELOPE_ATTRIBUTES;
}

WIRE_INLINE bool envelope_check_text(const char *name, struct slice text, struct error *err)
{
    if (text.size == 0) {
        return FAIL(err, ERROR_INVALID, "the required attribute \"%s\" is %s", name,
                    text.data ? "empty" : "missing");
    }
    return ascii_or_utf8(text) ||
           FAIL(err, ERROR_INVALID, "the attribute \"%s\" is not UTF-8", name);
}

bool envelope_check_fields(const struct cloudevent *event, struct error *err)
{
    if (!slice_equal(event->specversion, SLICE("1.0")) &&
        !slice_equal(event->specversion, SLICE("0.3"))) {
        return envelope_check_text("specversion", event->specversion, err) &&
               FAIL(err, ERROR_INVALID, "unknown specversion; 1.0 and 0.3 are supported");
    }
    return envelope_check_text("id", event->id, err) &&
           envelope_check_text("source", event->source, err) &&
           envelope_check_text("type", event->type, err) &&
           (ascii_or_utf8(event->type_url) ||
            FAIL(err, ERROR_INVALID, "the type URL of the data is not UTF-8"));
}

WIRE_INLINE bool envelope_read_any(struct cloudevent *event, struct slice rest)
{
    event->data_kind = DATA_PROTO;
    event->data = SLICE("");
    event->type_url = SLICE("");
    wire_next_short(&rest, ANY_TYPE_URL, &event->type_url);
    wire_next_short(&rest, ANY_VALUE, &event->data);
    for (struct wire_field field; wire_next(&rest, &field);) {
        if (field.number == ANY_TYPE_URL) {
            event->type_url = field.bytes;
        } else if (field.number == ANY_VALUE) {
            event->data = field.bytes;
        } else {
            continue;
        }
        if (field.type != WIRE_BYTES) {
            return false;
        }
    }
    return rest.size == 0;
}

/* `whole` is the field with its tag and length. */
static inline bool envelope_read_field(struct cloudevent *event, const struct wire_field *field,
                                       struct slice whole, struct error *err)
{
    switch (field->number) {
    case ENVELOPE_ID:
        event->id = field->bytes;
        break;
    case ENVELOPE_SOURCE:
        event->source = field->bytes;
        break;
    case ENVELOPE_SPECVERSION:
        event->specversion = field->bytes;
        break;
    case ENVELOPE_TYPE:
        event->type = field->bytes;
        break;
    case ENVELOPE_ATTRIBUTES:
        if (event->attributes.data == NULL) {
            event->attributes.data = whole.data;
        }
        event->attributes.size = (size_t)(whole.data + whole.size - event->attributes.data);
        return attribute_entry_check(field->bytes, err);
    case ENVELOPE_BINARY_DATA:
    case ENVELOPE_TEXT_DATA:
        event->data_kind = field->number == ENVELOPE_TEXT_DATA && ascii_or_utf8(field->bytes)
                               ? DATA_TEXT
                               : DATA_BINARY;
        event->data = field->bytes;
        event->type_url = SLICE_NULL;
        break;
    case ENVELOPE_PROTO_DATA:
        return envelope_read_any(event, field->bytes) ||
               FAIL(err, ERROR_INVALID, "proto_data in the protobuf envelope is malformed");
    default:
        CHECK(false);
    }
    return true;
}

/* Writers put fields in the order of their numbers, and all but the data are nearly always short.
 * Takes as much of that as there is off `*rest`, which may be nothing. */
static inline bool envelope_read_head(struct cloudevent *event, struct slice *rest,
                                      struct error *err)
{
    wire_next_short(rest, ENVELOPE_ID, &event->id);
    wire_next_short(rest, ENVELOPE_SOURCE, &event->source);
    wire_next_short(rest, ENVELOPE_SPECVERSION, &event->specversion);
    wire_next_short(rest, ENVELOPE_TYPE, &event->type);
    const char *start = rest->data;
    for (struct slice entry; wire_next_short(rest, ENVELOPE_ATTRIBUTES, &entry);) {
        if (!attribute_entry_check(entry, err)) {
            return false;
        }
    }
    if (rest->data != start) {
        event->attributes = (struct slice){start, (size_t)(rest->data - start)};
    }
    return true;
}

bool envelope_read(struct cloudevent *event, struct slice bytes, struct error *err)
{
    static const struct cloudevent empty; /* Copied faster than compilers clear this many bytes. */
    *event = empty;
    struct slice rest = bytes;
    if (!envelope_read_head(event, &rest, err)) {
        return false;
    }
    const char *start = rest.data;
    for (struct wire_field field; wire_next(&rest, &field); start = rest.data) {
        if (field.number < ENVELOPE_ID || field.number > ENVELOPE_PROTO_DATA) {
            continue;
        }
        if (field.type != WIRE_BYTES) {
            return FAIL(err, ERROR_INVALID,
                        "field %u of the protobuf envelope has the wrong wire type", field.number);
        }
        struct slice whole = {start, (size_t)(rest.data - start)};
        if (!envelope_read_field(event, &field, whole, err)) {
            return false;
        }
    }
    if (rest.size > 0) {
        return FAIL(err, ERROR_INVALID,
                    "the protobuf envelope is truncated or malformed at byte %zu of %zu",
                    bytes.size - rest.size, bytes.size);
    }
    return envelope_check_fields(event, err);
}

static void envelope_write_data(const struct cloudevent *event, struct buffer *out)
{
    if (event->data_kind == DATA_PROTO) {
        size_t any = wire_begin(out, ENVELOPE_PROTO_DATA);
        wire_append_bytes(out, ANY_TYPE_URL, event->type_url);
        if (event->data.size > 0) {
            wire_append_bytes(out, ANY_VALUE, event->data);
        }
        wire_end(out, any);
    } else if (event->data_kind == DATA_BINARY) {
        wire_append_bytes(out, ENVELOPE_BINARY_DATA, event->data);
    } else if (event->data_kind != DATA_NONE) {
        wire_append_bytes(out, ENVELOPE_TEXT_DATA, event->data);
    }
}

void envelope_write(const struct cloudevent *event, struct buffer *out)
{
    wire_append_bytes(out, ENVELOPE_ID, event->id);
    wire_append_bytes(out, ENVELOPE_SOURCE, event->source);
    wire_append_bytes(out, ENVELOPE_SPECVERSION, event->specversion);
    wire_append_bytes(out, ENVELOPE_TYPE, event->type);
    attributes_copy(out, event->attributes);
    if (event->data_kind == DATA_JSON &&
        !attributes_find(event->attributes, SLICE("datacontenttype"), &(struct attribute){0})) {
        attributes_append(out, &(struct attribute){.name = SLICE("datacontenttype"),
                                                   .kind = ATTRIBUTE_STRING,
                                                   .bytes = SLICE(MEDIA_TYPE_JSON)});
    }
    envelope_write_data(event, out);
}
