/* Encodes a draft. Its `base` is the received event that is being forwarded, if any. Whatever the
 * script left alone is taken from there exactly, with the types and repeats that a Lua table cannot
 * show. */
#include "vm/bind/publish/draft.h"

#include <math.h>

#include "base/text.h"
#include "format/header_names.h"
#include "vm/bind/bindings.h"

enum { DRAFT = 1 }; /* Its index on the stack. */

/* ---- Attributes ---- */

/* Reads a time, as RFC 3339 text or Unix seconds, from the top of the stack. */
static bool draft_read_time(lua_State *L, struct timestamp *time, struct error *err)
{
    if (lua_type(L, -1) != LUA_TNUMBER) {
        return timestamp_parse(vm_to_slice(L, -1), time, err);
    }
    /* A double holds today's seconds to about a quarter of a microsecond. */
    double seconds = floor(lua_tonumber(L, -1));
    if (fabs(seconds) < 1e12) {
        int64_t micros = llround((lua_tonumber(L, -1) - seconds) * 1e6);
        *time = (struct timestamp){(int64_t)seconds + micros / 1000000,
                                   (int32_t)(micros % 1000000) * 1000};
        if (timestamp_is_valid(*time)) {
            return true;
        }
    }
    return FAIL(err, ERROR_INVALID, "%.17g is outside the years 1 to 9999; give Unix seconds",
                lua_tonumber(L, -1));
}

/* Adds the value on top of the stack as an attribute, unless it is nil. Pops it. */
static void draft_add_attribute(lua_State *L, struct buffer *attributes,
                                const struct lua_event *base, struct slice name)
{
    struct attribute attribute;
    bool is_unchanged = false;
    if (base && attributes_find(base->event.attributes, name, &attribute)) {
        lua_event_push_attribute(L, &attribute);
        is_unchanged = lua_rawequal(L, -1, -2);
        lua_pop(L, 1);
    }
    if (!is_unchanged) {
        attribute = (struct attribute){.name = name, .bytes = vm_to_slice(L, -1)};
        if (attribute.bytes.data) {
            attribute.kind = text_is_utf8(attribute.bytes) ? ATTRIBUTE_STRING : ATTRIBUTE_BYTES;
        } else if (lua_isboolean(L, -1)) {
            attribute.kind = ATTRIBUTE_BOOLEAN;
            attribute.integer = lua_toboolean(L, -1);
        } else {
            attribute.kind = ATTRIBUTE_INTEGER;
            attribute.integer = (int32_t)lua_tointeger(L, -1);
        }
    }
    if (!lua_isnil(L, -1)) {
        attributes_append(attributes, &attribute);
    }
    lua_pop(L, 1);
}

static void draft_add_time(struct buffer *attributes, const char *name, struct timestamp time)
{
    struct attribute attribute = {
        .name = slice_of(name), .kind = ATTRIBUTE_TIMESTAMP, .time = time};
    attributes_append(attributes, &attribute);
}

static bool draft_read_attributes(lua_State *L, struct buffer *attributes,
                                  const struct lua_event *base, struct error *err)
{
    struct timestamp time = timestamp_from_ms(loop_wall_ms(vm_generation(L)->runtime->loop));
    vm_push_field(L, DRAFT, "time");
    bool has_time = !lua_isnil(L, -1);
    if (has_time && !draft_read_time(L, &time, err)) {
        error_wrap(err, "time");
        return false;
    }
    if (has_time || base == NULL) {
        draft_add_time(attributes, "time", time);
    }
    static const char *const names[] = {"datacontenttype", "dataschema", "subject"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        vm_push_field(L, DRAFT, names[i]);
        draft_add_attribute(L, attributes, base, slice_of(names[i]));
    }
    vm_push_field(L, DRAFT, "extensions");
    if (lua_istable(L, -1)) {
        for (lua_pushnil(L); lua_next(L, -2) != 0;) {
            draft_add_attribute(L, attributes, base, vm_to_slice(L, -2));
        }
    }
    return true;
}

/* A draft with a schedule id has either `delay_ms` or `not_before`. */
static bool draft_read_due(lua_State *L, struct buffer *attributes, struct message *message,
                           struct error *err)
{
    int64_t now_ms = loop_wall_ceil_ms(vm_generation(L)->runtime->loop);
    struct timestamp due =
        timestamp_from_ms(now_ms + (int64_t)vm_field_number(L, DRAFT, "delay_ms", 0));
    vm_push_field(L, DRAFT, "not_before");
    if (!lua_isnil(L, -1) && !draft_read_time(L, &due, err)) {
        error_wrap(err, "not_before");
        return false;
    }
    message->due_ms = timestamp_ceil_ms(due);
    if (!timestamp_is_valid(timestamp_from_ms(message->due_ms))) {
        return FAIL(err, ERROR_INVALID, "not_before must be within the year 9999");
    }
    draft_add_time(attributes, "notbefore", due);
    return true;
}

/* ---- Headers ---- */

static bool header_is_passed_on(struct slice name)
{
    return !cloudevent_owns_header(name) && !header_is_ours(name);
}

/* Whether the value on top of the stack is the last that `base` has under `name`. */
static bool draft_header_is_unchanged(lua_State *L, const struct lua_event *base, struct slice name)
{
    struct slice rest = base ? base->headers : SLICE_NULL;
    struct slice value = vm_to_slice(L, -1);
    bool is_same = false;
    for (struct header header; !lua_isnil(L, -1) && headers_next(&rest, &header);) {
        if (slice_equal(header.name, name)) {
            is_same = !header.value.data == !value.data && slice_equal(header.value, value);
        }
    }
    return is_same;
}

static void draft_read_headers(lua_State *L, struct buffer *headers, const struct lua_event *base)
{
    vm_push_field(L, DRAFT, "headers");
    if (!lua_istable(L, -1)) {
        return;
    }
    struct slice rest = base ? base->headers : SLICE_NULL;
    for (struct header header; headers_next(&rest, &header);) {
        if (header_is_passed_on(header.name)) {
            vm_push_slice(L, header.name);
            lua_rawget(L, -2);
            if (draft_header_is_unchanged(L, base, header.name)) {
                headers_append(headers, header.name, header.value);
            }
            lua_pop(L, 1);
        }
    }
    for (lua_pushnil(L); lua_next(L, -2) != 0; lua_pop(L, 1)) {
        struct slice name = vm_to_slice(L, -2);
        if (header_is_passed_on(name) && !draft_header_is_unchanged(L, base, name)) {
            headers_append(headers, name, vm_to_slice(L, -1));
        }
    }
}

/* ---- The whole ---- */

/* With no `data_kind`, the payload is the base's. */
static void draft_read_data(lua_State *L, const struct lua_event *base, struct cloudevent *event)
{
    double kind = vm_field_number(L, DRAFT, "data_kind", -1);
    if (kind >= DATA_NONE && kind <= DATA_PROTO) {
        event->data_kind = (enum data_kind)kind;
        event->data = vm_field_slice(L, DRAFT, "data");
        event->type_url = vm_field_slice(L, DRAFT, "type_url");
    } else if (base) {
        event->data_kind = base->event.data_kind;
        event->data = base->event.data;
        event->type_url = base->event.type_url;
        event->original = base->event.original;
        event->codec = base->event.codec;
    }
}

static struct writing draft_read_writing(lua_State *L)
{
    return (struct writing){
        .codec = codec_named(vm_field_slice(L, DRAFT, "format")),
        .csv = {.columns = vm_field_slice(L, DRAFT, "columns"),
                .is_for_spreadsheet = vm_field_number(L, DRAFT, "spreadsheet", 0) > 0},
    };
}

struct write *draft_write_new(lua_State *L, struct error *err)
{
    struct generation *generation = vm_generation(L);
    struct scratch *scratch = vm_scratch(L);
    const struct settings *settings = generation->runtime->settings;
    luaL_checktype(L, DRAFT, LUA_TTABLE);
    struct slice topic = vm_field_slice(L, DRAFT, "topic");
    struct slice schedule_id = vm_field_slice(L, DRAFT, "schedule_id");
    if (topic.data == NULL) {
        return message_cancel_new(schedule_id, settings, &scratch->message, err);
    }
    vm_push_field(L, DRAFT, "base");
    const struct lua_event *base = lua_event_test(L, -1);
    struct message message = {
        .topic = topic.data,
        .writing = draft_read_writing(L),
        .event = {.id = vm_field_slice(L, DRAFT, "id"),
                  .source = vm_field_slice(L, DRAFT, "source"),
                  .specversion = SLICE("1.0"),
                  .type = vm_field_slice(L, DRAFT, "type")},
        .key = vm_field_slice(L, DRAFT, "key"),
        .partition = (int32_t)vm_field_number(L, DRAFT, "partition", PARTITION_ANY),
        .schedule_id = schedule_id,
        .schedule_id_origin = (enum schedule_id_origin)vm_field_number(
            L, DRAFT, "schedule_id_origin", SCHEDULE_ID_CHOSEN),
    };
    scratch->attributes.size = 0;
    scratch->headers.size = 0;
    if (!topic_name_check(topic, err) ||
        !draft_read_attributes(L, &scratch->attributes, base, err) ||
        (schedule_id.data && !draft_read_due(L, &scratch->attributes, &message, err))) {
        return NULL;
    }
    draft_read_headers(L, &scratch->headers, base);
    draft_read_data(L, base, &message.event);
    message.event.attributes = buffer_slice(&scratch->attributes);
    message.headers = buffer_slice(&scratch->headers);
    struct slice sink = vm_field_slice(L, DRAFT, "sink");
    struct write *write = message_write_new(&message, settings, &scratch->message, err);
    if (write && sink.data && generation->runtime->sinks) {
        write->writer = sinks_writer(generation->runtime->sinks, sink);
        CHECK(write->writer);
    }
    return write;
}
