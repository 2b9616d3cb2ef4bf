/* Attributes as entries of the envelope's map. */
#include "format/cloudevents/attribute.h"

#include "base/ascii.h"
#include "base/base64.h"
#include "base/memory.h"
#include "base/table.h"
#include "base/text.h"
#include "format/json/json.h"
#include "format/protobuf/wire.h"

enum { ENTRY_NAME = 1, ENTRY_VALUE = 2 };
enum { TIMESTAMP_SECONDS = 1, TIMESTAMP_NANOS = 2 };
enum { SHOWN_BYTES_MAX = 64 };

static bool attribute_has_value(const struct attribute *attribute)
{
    return attribute->kind >= ATTRIBUTE_BOOLEAN;
}

static bool attribute_is_text(const struct attribute *attribute)
{
    return attribute->kind == ATTRIBUTE_STRING || attribute->kind == ATTRIBUTE_URI ||
           attribute->kind == ATTRIBUTE_URI_REF;
}

static bool attribute_is_time(const struct attribute *attribute)
{
    return slice_equal(attribute->name, SLICE("time"));
}

static void attribute_append_time(struct buffer *out, struct timestamp time)
{
    size_t message = wire_begin(out, ATTRIBUTE_TIMESTAMP);
    if (time.seconds != 0) {
        wire_append_varint(out, TIMESTAMP_SECONDS, (uint64_t)time.seconds);
    }
    if (time.nanos != 0) {
        wire_append_varint(out, TIMESTAMP_NANOS, (uint64_t)time.nanos);
    }
    wire_end(out, message);
}

void attributes_append(struct buffer *attributes, const struct attribute *attribute)
{
    size_t entry = wire_begin(attributes, ATTRIBUTES_FIELD);
    wire_append_bytes(attributes, ENTRY_NAME, attribute->name);
    size_t value = wire_begin(attributes, ENTRY_VALUE);
    switch (attribute->kind) {
    case ATTRIBUTE_BOOLEAN:
    case ATTRIBUTE_INTEGER:
        wire_append_varint(attributes, attribute->kind, (uint64_t)attribute->integer);
        break;
    case ATTRIBUTE_STRING:
    case ATTRIBUTE_BYTES:
    case ATTRIBUTE_URI:
    case ATTRIBUTE_URI_REF:
        wire_append_bytes(attributes, attribute->kind, attribute->bytes);
        break;
    case ATTRIBUTE_TIMESTAMP:
        attribute_append_time(attributes, attribute->time);
        break;
    }
    wire_end(attributes, value);
    wire_end(attributes, entry);
}

WIRE_INLINE bool attribute_decode_time(struct slice rest, struct timestamp *time)
{
    for (struct wire_field field; wire_next(&rest, &field);) {
        if (field.number == TIMESTAMP_SECONDS) {
            time->seconds = (int64_t)field.integer;
        } else if (field.number == TIMESTAMP_NANOS) {
            time->nanos = (int32_t)field.integer;
        } else {
            continue;
        }
        if (field.type != WIRE_VARINT) {
            return false;
        }
    }
    return rest.size == 0;
}

WIRE_INLINE bool attribute_decode_value(struct slice rest, struct attribute *attribute)
{
    for (struct wire_field field; wire_next(&rest, &field);) {
        if (field.number < ATTRIBUTE_BOOLEAN || field.number > ATTRIBUTE_TIMESTAMP) {
            continue;
        }
        if (field.type != (field.number <= ATTRIBUTE_INTEGER ? WIRE_VARINT : WIRE_BYTES)) {
            return false;
        }
        *attribute = (struct attribute){.name = attribute->name, .kind = field.number};
        if (field.number == ATTRIBUTE_BOOLEAN) {
            attribute->integer = field.integer != 0;
        } else if (field.number == ATTRIBUTE_INTEGER) {
            attribute->integer = (int32_t)field.integer;
        } else if (field.number != ATTRIBUTE_TIMESTAMP) {
            attribute->bytes = field.bytes;
        } else if (!attribute_decode_time(field.bytes, &attribute->time)) {
            return false;
        }
    }
    return rest.size == 0;
}

/* Text that is no time is left as it is, for attribute_check() to report. */
static struct attribute attribute_text_to_time(struct attribute text)
{
    struct attribute time = {.name = text.name, .kind = ATTRIBUTE_TIMESTAMP};
    struct error ignored;
    return timestamp_parse(text.bytes, &time.time, &ignored) ? time : text;
}

/* Returns false if the entry is malformed. */
WIRE_INLINE bool attribute_decode(struct slice rest, struct attribute *attribute)
{
    *attribute = (struct attribute){.name = SLICE("")};
    for (struct wire_field field; wire_next(&rest, &field);) {
        if (field.number != ENTRY_NAME && field.number != ENTRY_VALUE) {
            continue;
        }
        if (field.type != WIRE_BYTES) {
            return false;
        }
        if (field.number == ENTRY_NAME) {
            attribute->name = field.bytes;
        } else if (!attribute_decode_value(field.bytes, attribute)) {
            return false;
        }
    }
    if (attribute_is_time(attribute) && attribute_is_text(attribute)) {
        *attribute = attribute_text_to_time(*attribute);
    }
    return rest.size == 0;
}

static bool attribute_fail(struct slice name, const char *fault, struct error *err)
{
    struct slice shown = text_prefix(name, SHOWN_BYTES_MAX);
    return FAIL(err, ERROR_INVALID, "the attribute \"%.*s\" %s", SLICE_ARGS(shown), fault);
}

bool attribute_check(const struct attribute *attribute, struct error *err)
{
    if (!ascii_or_utf8(attribute->name)) {
        return FAIL(err, ERROR_INVALID, "the name of an attribute is not UTF-8");
    }
    if (attribute->kind == ATTRIBUTE_TIMESTAMP) {
        return timestamp_is_valid(attribute->time) ||
               attribute_fail(attribute->name, "is not a time in the years 1 to 9999", err);
    }
    if (attribute_is_time(attribute)) {
        return attribute_fail(attribute->name, "is not an RFC 3339 time like 2030-01-31T09:30:00Z",
                              err);
    }
    return !attribute_is_text(attribute) || ascii_or_utf8(attribute->bytes) ||
           attribute_fail(attribute->name, "is not UTF-8", err);
}

WIRE_INLINE bool attribute_time_is_plain(struct slice rest)
{
    uint64_t seconds = 0;
    uint64_t nanos = 0;
    wire_next_varint(&rest, TIMESTAMP_SECONDS, &seconds);
    wire_next_varint(&rest, TIMESTAMP_NANOS, &nanos);
    return rest.size == 0 &&
           timestamp_is_valid((struct timestamp){(int64_t)seconds, (int32_t)nanos});
}

/* True for a valid entry of the usual shape: a short ASCII name, then short ASCII text or a
 * timestamp, and no more. False says nothing about the entry. */
WIRE_INLINE bool attribute_entry_is_plain(struct slice entry)
{
    struct slice rest = entry;
    struct slice name;
    struct slice value;
    if (!wire_next_short(&rest, ENTRY_NAME, &name) ||
        !wire_next_short(&rest, ENTRY_VALUE, &value) || rest.size > 0) {
        return false;
    }
    struct slice content;
    if (wire_next_short(&value, ATTRIBUTE_STRING, &content) ||
        wire_next_short(&value, ATTRIBUTE_URI, &content) ||
        wire_next_short(&value, ATTRIBUTE_URI_REF, &content)) {
        /* The tags and lengths between the name and the text are ASCII too. */
        return value.size == 0 && !slice_equal(name, SLICE("time")) && ascii_only(entry);
    }
    return wire_next_short(&value, ATTRIBUTE_TIMESTAMP, &content) && value.size == 0 &&
           ascii_only(name) && attribute_time_is_plain(content);
}

/* Out of line, so that a plain entry does not pay for the registers and stack that this needs. */
static __attribute__((noinline)) bool attribute_entry_check_any(struct slice entry,
                                                                struct error *err)
{
    struct attribute attribute;
    if (!attribute_decode(entry, &attribute)) {
        return FAIL(err, ERROR_INVALID, "an attribute in the protobuf envelope is malformed");
    }
    return !attribute_has_value(&attribute) || attribute_check(&attribute, err);
}

bool attribute_entry_check(struct slice entry, struct error *err)
{
    return attribute_entry_is_plain(entry) || attribute_entry_check_any(entry, err);
}

bool attributes_next(struct slice *rest, struct attribute *attribute)
{
    for (struct wire_field field; wire_next(rest, &field);) {
        if (field.number == ATTRIBUTES_FIELD) {
            CHECK(attribute_decode(field.bytes, attribute));
            if (attribute_has_value(attribute)) {
                return true;
            }
        }
    }
    CHECK(rest->size == 0);
    return false;
}

bool attributes_check(struct slice attributes, struct error *err)
{
    for (struct wire_field field; wire_next(&attributes, &field);) {
        if (field.number == ATTRIBUTES_FIELD && !attribute_entry_check(field.bytes, err)) {
            return false;
        }
    }
    return true;
}

void attributes_copy(struct buffer *out, struct slice attributes)
{
    for (struct wire_field field; wire_next(&attributes, &field);) {
        if (field.number != ATTRIBUTES_FIELD) {
            continue;
        }
        struct attribute attribute;
        if (attribute_entry_is_plain(field.bytes)) {
            wire_append_bytes(out, ATTRIBUTES_FIELD, field.bytes);
        } else if (attribute_decode(field.bytes, &attribute) && attribute_has_value(&attribute)) {
            attributes_append(out, &attribute);
        }
    }
}

/* False says nothing about the entry. */
WIRE_INLINE bool attribute_entry_is_another(struct slice entry, struct slice name)
{
    struct slice own;
    struct slice value;
    return wire_next_short(&entry, ENTRY_NAME, &own) && !slice_equal(own, name) &&
           wire_next_short(&entry, ENTRY_VALUE, &value) && entry.size == 0;
}

bool attributes_find(struct slice attributes, struct slice name, struct attribute *attribute)
{
    bool found = false;
    for (struct wire_field field; wire_next(&attributes, &field);) {
        struct attribute each;
        if (field.number == ATTRIBUTES_FIELD && !attribute_entry_is_another(field.bytes, name) &&
            attribute_decode(field.bytes, &each) && attribute_has_value(&each) &&
            slice_equal(each.name, name)) {
            *attribute = each;
            found = true;
        }
    }
    return found;
}

struct attribute *attributes_distinct(struct slice attributes, size_t *count)
{
    struct attribute each;
    size_t room = 1;
    for (struct slice rest = attributes; attributes_next(&rest, &each);) {
        room++;
    }
    /* A record may hold a million attributes: too many to compare in pairs. */
    struct attribute *distinct = memory_zeroed(room, sizeof *distinct);
    struct table_node *nodes = memory_zeroed(room, sizeof *nodes);
    struct table names = {0};
    *count = 0;
    while (attributes_next(&attributes, &each)) {
        struct table_node *node = table_find(&names, each.name);
        if (node == NULL) {
            node = &nodes[(*count)++];
            table_insert(&names, node, each.name);
        }
        distinct[node - nodes] = each;
    }
    table_free(&names);
    free(nodes);
    return distinct;
}

void attribute_append_text(struct buffer *out, const struct attribute *attribute)
{
    char time[TIMESTAMP_TEXT_BYTES];
    switch (attribute->kind) {
    case ATTRIBUTE_BOOLEAN:
        buffer_append(out, attribute->integer ? SLICE("true") : SLICE("false"));
        break;
    case ATTRIBUTE_INTEGER:
        json_append_integer(out, attribute->integer);
        break;
    case ATTRIBUTE_STRING:
    case ATTRIBUTE_URI:
    case ATTRIBUTE_URI_REF:
        buffer_append(out, attribute->bytes);
        break;
    case ATTRIBUTE_BYTES:
        base64_encode(out, attribute->bytes);
        break;
    case ATTRIBUTE_TIMESTAMP:
        buffer_append(out, timestamp_format(attribute->time, time));
        break;
    }
}
