/* The encoder of scripts' messages. It puts each option in a slot of the Lua stack, applies the
 * defaults, and reads the slots into a struct message.
 *
 * A draft's `base` is the received event that is being forwarded, if any. Whatever the script left
 * alone is taken from there exactly, with the types and repeats that a Lua table cannot show. */
#include "vm/bind/publish/draft.h"

#include <math.h>

#include "base/ascii.h"
#include "format/header_names.h"
#include "vm/bind/json/literals.h"
#include "vm/bind/publish/payload.h"

enum { TRACE_NAMES = 2 };

/* Indexes on the stack. */
enum {
    TARGET = 1,
    MESSAGE,
    RECEIVED,

    TYPE = DRAFT_OWN_ARGUMENT + 1,
    DATA,
    SCHEMA,
    KEY,
    ID,
    SOURCE,
    SUBJECT,
    TIME,
    DATACONTENTTYPE,
    DATASCHEMA,
    EXTENSIONS,
    HEADERS,
    PARTITION,
    FORMAT,

    BASE,
    TRACE_EXTENSIONS, /* What is carried on from the handled event, by `trace_names`. */
    TRACE_HEADERS = TRACE_EXTENSIONS + TRACE_NAMES,
    SLOT_END = TRACE_HEADERS + TRACE_NAMES,
};

_Static_assert(SLOT_END <= 32, "each slot has a bit");

#define NAME(text) {text, sizeof(text) - 1}

static const struct slice option_names[BASE] = {
    [TYPE] = NAME("type"),
    [DATA] = NAME("data"),
    [SCHEMA] = NAME("schema"),
    [KEY] = NAME("key"),
    [ID] = NAME("id"),
    [SOURCE] = NAME("source"),
    [SUBJECT] = NAME("subject"),
    [TIME] = NAME("time"),
    [DATACONTENTTYPE] = NAME("datacontenttype"),
    [DATASCHEMA] = NAME("dataschema"),
    [EXTENSIONS] = NAME("extensions"),
    [HEADERS] = NAME("headers"),
    [PARTITION] = NAME("partition"),
    [FORMAT] = NAME("format"),
};

static const struct slice trace_names[TRACE_NAMES] = {NAME("traceparent"), NAME("tracestate")};

struct draft {
    lua_State *L;
    const struct runtime *runtime;
    struct scratch *scratch;
    uint32_t filled; /* A bit for each slot that is not nil. Most are, and asking Lua is slow. */
    struct message message;
    struct lua_event *base; /* NULL unless it is a forward. */
};

static bool has(const struct draft *draft, int slot)
{
    return draft->filled >> slot & 1;
}

/* Pops a value that is not nil into the slot. */
static void fill(struct draft *draft, int slot)
{
    lua_replace(draft->L, slot);
    draft->filled |= UINT32_C(1) << slot;
}

/* ---- Values ---- */

/* Pushes how errors show the value at `index`, which is positive. */
static const char *show(lua_State *L, int index)
{
    vm_push_from_module(L, "neap.errors", "show");
    lua_pushvalue(L, index);
    lua_call(L, 1, 1);
    return lua_tostring(L, -1);
}

/* Turns a number at `index` into its exact text. `kind` and `name` are for the error. */
static struct slice to_text(lua_State *L, int index, const char *kind, const char *name)
{
    if (lua_type(L, index) != LUA_TSTRING) {
        vm_push_from_module(L, "neap.message", "text_of");
        lua_pushfstring(L, "%s%s", kind, name);
        lua_pushvalue(L, index);
        lua_call(L, 2, 1);
        lua_replace(L, index);
    }
    return vm_to_slice(L, index);
}

/* Likewise, but neap.null becomes a null slice. The value is not nil. */
static struct slice to_optional_text(lua_State *L, int index, const char *kind, const char *name)
{
    struct slice text = vm_to_slice(L, index);
    return text.data || lua_is_null(L, index) ? text : to_text(L, index, kind, name);
}

static struct slice option_text(const struct draft *draft, int slot)
{
    return has(draft, slot) ? to_optional_text(draft->L, slot, "", option_names[slot].data)
                            : SLICE_NULL;
}

static struct slice require_text(lua_State *L, int index, const char *name)
{
    struct slice text = vm_to_slice(L, index);
    if (text.size == 0) {
        vm_raise(L, "%s must be a string that is not empty, got %s", name, show(L, index));
    }
    return text;
}

static bool is_int32(lua_State *L, int index)
{
    double number = lua_type(L, index) == LUA_TNUMBER ? lua_tonumber(L, index) : NAN;
    return number >= INT32_MIN && number <= INT32_MAX && number == floor(number);
}

/* Reads RFC 3339 text or Unix seconds. */
static struct timestamp to_time(lua_State *L, int index, const char *name)
{
    struct timestamp time = {0};
    struct error err;
    if (lua_type(L, index) == LUA_TSTRING) {
        if (!timestamp_parse(vm_to_slice(L, index), &time, &err)) {
            vm_raise(L, "%s: %s", name, err.message);
        }
        return time;
    }
    if (lua_type(L, index) != LUA_TNUMBER) {
        vm_raise(L, "%s must be RFC 3339 text or Unix seconds, got %s", name, show(L, index));
    }
    /* A double holds today's seconds to about a quarter of a microsecond. */
    double number = lua_tonumber(L, index);
    double seconds = floor(number);
    if (fabs(seconds) < 1e12) {
        int64_t micros = llround((number - seconds) * 1e6);
        time = (struct timestamp){(int64_t)seconds + micros / 1000000,
                                  (int32_t)(micros % 1000000) * 1000};
        if (timestamp_is_valid(time)) {
            return time;
        }
    }
    vm_raise(L, "%s: %.17g is outside the years 1 to 9999; give Unix seconds", name, number);
}

/* Pushes a member of the table at `index`. Returns whether it is set. */
static bool push_member(lua_State *L, int index, const char *name)
{
    vm_push_field(L, index, name);
    return !lua_isnil(L, -1);
}

static bool option_has_member(const struct draft *draft, int slot, const char *name)
{
    return has(draft, slot) && push_member(draft->L, slot, name);
}

/* ---- Options and their defaults ---- */

/* BASE for any other name. */
static int option_slot(struct slice name)
{
#pragma GCC unroll 16
    for (int slot = TYPE; slot < BASE; slot++) {
        if (slice_equal(option_names[slot], name)) {
            return slot;
        }
    }
    return BASE;
}

/* Fills the slots. Returns false if a script's own table has a key that needs a request. A request
 * may have any other keys, and a metatable; lua/neap/message.lua says what it does for `data`. */
static bool options_read(struct draft *draft, bool is_request)
{
    lua_State *L = draft->L;
    lua_settop(L, DRAFT_OWN_ARGUMENT);
    luaL_checkstack(L, SLOT_END + LUA_MINSTACK, "encoding a message");
    lua_settop(L, SLOT_END - 1);
    for (int slot = TYPE; is_request && slot < BASE; slot++) {
        vm_push_slice(L, option_names[slot]);
        (slot == DATA ? lua_rawget : lua_gettable)(L, MESSAGE);
        if (lua_isnil(L, -1)) {
            lua_pop(L, 1);
        } else {
            fill(draft, slot);
        }
    }
    for (lua_pushnil(L); !is_request && lua_next(L, MESSAGE) != 0;) {
        int slot = option_slot(vm_to_slice(L, -2));
        if (slot == BASE) {
            return false;
        }
        fill(draft, slot);
    }
    for (int slot = EXTENSIONS; slot <= HEADERS; slot++) {
        if (has(draft, slot) && lua_istable(L, slot)) {
            lua_literals_push_with_nulls(L, slot);
            lua_replace(L, slot);
        } else if (is_request || has(draft, slot)) {
            vm_raise(L, "%s must be a table, got %s", option_names[slot].data, show(L, slot));
        }
    }
    return true;
}

/* Carries the trace on, in whichever of the two places the handled event has it. */
static void options_carry_trace(struct draft *draft, const struct lua_event *received)
{
    lua_State *L = draft->L;
    if (option_has_member(draft, EXTENSIONS, "traceparent") ||
        option_has_member(draft, HEADERS, "traceparent")) {
        return;
    }
    struct attribute found;
    for (int i = 0;
         i < TRACE_NAMES && attributes_find(received->event.attributes, trace_names[i], &found) &&
         !option_has_member(draft, EXTENSIONS, trace_names[i].data);
         i++) {
        lua_event_push_attribute(L, &found);
        fill(draft, TRACE_EXTENSIONS + i);
    }
    for (int i = 0; i < TRACE_NAMES; i++) {
        struct slice value = headers_find(received->headers, trace_names[i]);
        if (value.data == NULL || option_has_member(draft, HEADERS, trace_names[i].data)) {
            break;
        }
        vm_push_slice(L, value);
        fill(draft, TRACE_HEADERS + i);
    }
}

/* The defaults that interceptors see. Sets the id and the source only if the script gave none. */
static void options_complete(struct draft *draft)
{
    lua_State *L = draft->L;
    struct scratch *scratch = draft->scratch;
    struct cloudevent *event = &draft->message.event;
    if (!has(draft, ID)) {
        random_uuid(scratch->uuid);
        event->id = (struct slice){scratch->uuid, sizeof scratch->uuid};
    }
    if (!has(draft, SOURCE)) {
        event->source = slice_of(draft->runtime->settings->source);
    }
    const struct lua_event *received = lua_event_test(L, RECEIVED);
    if (received) {
        options_carry_trace(draft, received);
    }
}

int draft_complete(lua_State *L)
{
    luaL_checktype(L, MESSAGE, LUA_TTABLE);
    struct draft draft = {.L = L, .runtime = vm_generation(L)->runtime, .scratch = vm_scratch(L)};
    options_read(&draft, true);
    options_complete(&draft);
    lua_pushvalue(L, MESSAGE);
    vm_set_slice(L, "id", draft.message.event.id);
    vm_set_slice(L, "source", draft.message.event.source);
    for (int slot = TRACE_EXTENSIONS; slot < SLOT_END; slot++) {
        if (has(&draft, slot)) {
            vm_push_field(L, MESSAGE, slot < TRACE_HEADERS ? "extensions" : "headers");
            lua_pushvalue(L, slot);
            lua_setfield(L, -2, trace_names[(slot - TRACE_EXTENSIONS) % TRACE_NAMES].data);
        }
    }
    return 0;
}

void draft_push_option_names(lua_State *L)
{
    lua_newtable(L);
    for (int slot = TYPE; slot < BASE; slot++) {
        vm_set_boolean(L, option_names[slot].data, true);
    }
}

/* ---- Attributes ---- */

static bool base_find(const struct draft *draft, struct slice name, struct attribute *found)
{
    return draft->base && attributes_find(draft->base->event.attributes, name, found);
}

/* Whether an attribute reads as the base's does, where null text stands for none. */
static bool base_agrees(const struct draft *draft, struct slice name, struct slice text)
{
    struct attribute found;
    if (!base_find(draft, name, &found)) {
        return text.data == NULL;
    }
    lua_event_push_attribute(draft->L, &found);
    struct slice had = vm_to_slice(draft->L, -1);
    bool agrees = had.data && text.data && slice_equal(had, text);
    lua_pop(draft->L, 1);
    return agrees;
}

static void draft_add_text(const struct draft *draft, struct buffer *out, struct slice name,
                           struct slice text)
{
    struct attribute attribute;
    if (text.data == NULL) {
        return;
    }
    if (!base_find(draft, name, &attribute) || !base_agrees(draft, name, text)) {
        attribute =
            (struct attribute){.name = name,
                               .kind = ascii_or_utf8(text) ? ATTRIBUTE_STRING : ATTRIBUTE_BYTES,
                               .bytes = text};
    }
    attributes_append(out, &attribute);
}

static void add_time(struct buffer *out, struct slice name, struct timestamp time)
{
    attributes_append(out,
                      &(struct attribute){.name = name, .kind = ATTRIBUTE_TIMESTAMP, .time = time});
}

static void draft_check_extension_name(const struct draft *draft, int index)
{
    static const char *const reserved[] = {"id",   "source",          "type",       "subject",
                                           "time", "datacontenttype", "dataschema", "specversion",
                                           "data", "notbefore"};
    struct slice name = vm_to_slice(draft->L, index);
    struct attribute inherited;
    if (name.data && base_find(draft, name, &inherited)) {
        return;
    }
    if (name.data == NULL || name.size == 0 ||
        strspn(name.data, "abcdefghijklmnopqrstuvwxyz0123456789") != name.size) {
        vm_raise(draft->L, "an extension's name must be lower-case letters and digits, got %s",
                 show(draft->L, index));
    }
    for (size_t i = 0; i < COUNT_OF(reserved); i++) {
        if (strcmp(name.data, reserved[i]) == 0) {
            vm_raise(draft->L, "\"%s\" cannot be an extension; set it as an option of the message",
                     name.data);
        }
    }
}

static void draft_add_extension(const struct draft *draft, struct slice name, int index)
{
    lua_State *L = draft->L;
    struct buffer *out = &draft->scratch->extensions;
    if (lua_isboolean(L, index)) {
        attributes_append(out, &(struct attribute){.name = name,
                                                   .kind = ATTRIBUTE_BOOLEAN,
                                                   .integer = lua_toboolean(L, index)});
    } else if (is_int32(L, index)) {
        attributes_append(out, &(struct attribute){.name = name,
                                                   .kind = ATTRIBUTE_INTEGER,
                                                   .integer = (int32_t)lua_tointeger(L, index)});
    } else {
        draft_add_text(draft, out, name, to_optional_text(L, index, "the extension ", name.data));
    }
}

static void draft_read_extensions(const struct draft *draft)
{
    lua_State *L = draft->L;
    draft->scratch->extensions.size = 0;
    for (lua_pushnil(L); has(draft, EXTENSIONS) && lua_next(L, EXTENSIONS); lua_pop(L, 1)) {
        draft_check_extension_name(draft, lua_gettop(L) - 1);
        draft_add_extension(draft, vm_to_slice(L, -2), lua_gettop(L));
    }
    for (int i = 0; i < TRACE_NAMES && has(draft, TRACE_EXTENSIONS + i); i++) {
        draft_add_extension(draft, trace_names[i], TRACE_EXTENSIONS + i);
    }
}

/* ---- Headers ---- */

static bool header_is_passed_on(struct slice name)
{
    return !cloudevent_owns_header(name) && !header_is_ours(name);
}

/* Reads the value on top of the stack, which is not nil. */
static struct slice header_value(lua_State *L, const char *name)
{
    return to_optional_text(L, lua_gettop(L), "the header ", name);
}

/* Whether `value` is the last that `headers` has under `name`. */
static bool header_is_unchanged(struct slice headers, struct slice name, struct slice value)
{
    bool is_same = false;
    for (struct header header; headers_next(&headers, &header);) {
        if (slice_equal(header.name, name)) {
            is_same = !header.value.data == !value.data && slice_equal(header.value, value);
        }
    }
    return is_same;
}

static void draft_read_headers(const struct draft *draft)
{
    lua_State *L = draft->L;
    struct buffer *out = &draft->scratch->headers;
    struct slice received = draft->base ? draft->base->headers : SLICE_NULL;
    struct slice rest = received;
    out->size = 0;
    for (struct header header; headers_next(&rest, &header); lua_pop(L, 2)) {
        vm_push_slice(L, header.name);
        lua_pushvalue(L, -1);
        lua_rawget(L, HEADERS); /* name value */
        if (!lua_isnil(L, -1) && header_is_passed_on(header.name) &&
            header_is_unchanged(received, header.name, header_value(L, lua_tostring(L, -2)))) {
            headers_append(out, header.name, header.value);
        }
    }
    for (lua_pushnil(L); has(draft, HEADERS) && lua_next(L, HEADERS); lua_pop(L, 1)) {
        struct slice name = vm_to_slice(L, -2);
        if (name.data == NULL || strlen(name.data) != name.size) {
            vm_raise(L, "a header's name must be text, got %s", show(L, lua_gettop(L) - 1));
        }
        struct slice value = header_value(L, name.data);
        if (header_is_passed_on(name) && !header_is_unchanged(received, name, value)) {
            headers_append(out, name, value);
        }
    }
    for (int i = 0; i < TRACE_NAMES && has(draft, TRACE_HEADERS + i); i++) {
        headers_append(out, trace_names[i], vm_to_slice(L, TRACE_HEADERS + i));
    }
}

/* ---- The whole ---- */

static void draft_read_event(struct draft *draft)
{
    lua_State *L = draft->L;
    struct cloudevent *event = &draft->message.event;
    if (event->id.size == 0) {
        to_text(L, ID, "", "id");
        event->id = require_text(L, ID, "id");
    }
    if (event->source.data == NULL) {
        event->source = require_text(L, SOURCE, "source");
    }
    if (!draft->message.writing.codec->is_plain) {
        event->type = require_text(L, TYPE, "type");
    }
    event->specversion = SLICE("1.0");
    draft->scratch->attributes.size = 0;
    if (has(draft, TIME)) {
        add_time(&draft->scratch->attributes, SLICE("time"), to_time(L, TIME, "time"));
    } else if (draft->base == NULL) {
        add_time(&draft->scratch->attributes, SLICE("time"),
                 timestamp_from_ms(loop_wall_ms(draft->runtime->loop)));
    }
}

static void draft_read_placement(struct draft *draft)
{
    lua_State *L = draft->L;
    struct message *message = &draft->message;
    if (!has(draft, KEY) || lua_toboolean(L, KEY)) {
        message->key = option_text(draft, KEY);
        if (message->key.data == NULL && option_has_member(draft, EXTENSIONS, "partitionkey")) {
            message->key = to_optional_text(L, lua_gettop(L), "", "partitionkey");
        }
        message->key = message->key.data ? message->key : message->event.id;
    }
    message->partition = PARTITION_ANY;
    if (has(draft, PARTITION)) {
        if (!is_int32(L, PARTITION) || lua_tonumber(L, PARTITION) < 0) {
            vm_raise(L, "partition must be a whole number from 0 to %d, got %s", INT32_MAX,
                     show(L, PARTITION));
        }
        message->partition = (int32_t)lua_tointeger(L, PARTITION);
    }
}

static bool route_says(lua_State *L, const char *name)
{
    return push_member(L, TARGET, name) && lua_toboolean(L, -1);
}

static void draft_read_route(struct draft *draft)
{
    lua_State *L = draft->L;
    struct message *message = &draft->message;
    vm_push_field(L, TARGET, "base");
    lua_replace(L, BASE);
    draft->base = lua_event_test(L, BASE);
    if (push_member(L, TARGET, "key")) {
        fill(draft, KEY);
    }
    message->writing.csv.columns = vm_field_slice(L, TARGET, "columns");
    message->writing.csv.is_for_spreadsheet = route_says(L, "spreadsheet");
    message->schedule_id = vm_field_slice(L, TARGET, "schedule_id");
    message->schedule_id_origin = (enum schedule_id_origin)vm_field_number(
        L, TARGET, "schedule_id_origin", SCHEDULE_ID_CHOSEN);
}

/* A route with a schedule id has either `delay_ms` or `not_before`. */
static void draft_read_due(struct draft *draft)
{
    lua_State *L = draft->L;
    int64_t now_ms = loop_wall_ceil_ms(draft->runtime->loop);
    struct timestamp due =
        push_member(L, TARGET, "not_before")
            ? to_time(L, lua_gettop(L), "not_before")
            : timestamp_from_ms(now_ms + (int64_t)vm_field_number(L, TARGET, "delay_ms", 0));
    draft->message.due_ms = timestamp_ceil_ms(due);
    if (!timestamp_is_valid(timestamp_from_ms(draft->message.due_ms))) {
        vm_raise(L, "not_before must be within the year 9999");
    }
    add_time(&draft->scratch->attributes, SLICE("notbefore"), due);
}

static void draft_read_message(struct draft *draft)
{
    lua_State *L = draft->L;
    struct scratch *scratch = draft->scratch;
    struct message *message = &draft->message;
    draft_read_event(draft);
    struct slice subject = option_text(draft, SUBJECT);
    struct payload payload = {
        .content_type = option_text(draft, DATACONTENTTYPE),
        .dataschema = option_text(draft, DATASCHEMA),
        .codec = message->writing.codec,
        .data = DATA,
        .schema = SCHEMA,
        .source = draft->base ? BASE : RECEIVED,
        .base = draft->base,
        .is_inherited = draft->base && route_says(L, "inherits_data") && !has(draft, DATA),
        .is_read = draft->base && route_says(L, "has_read_data"),
    };
    if (draft->base) {
        payload.keeps_content_type =
            base_agrees(draft, SLICE("datacontenttype"), payload.content_type);
        payload.keeps_dataschema = base_agrees(draft, SLICE("dataschema"), payload.dataschema);
    }
    draft_read_extensions(draft);
    draft_read_headers(draft);
    draft_read_placement(draft);
    payload_encode(L, &payload, &scratch->text, &message->event);
    draft_add_text(draft, &scratch->attributes, SLICE("datacontenttype"), payload.content_type);
    draft_add_text(draft, &scratch->attributes, SLICE("dataschema"), payload.dataschema);
    draft_add_text(draft, &scratch->attributes, SLICE("subject"), subject);
    buffer_append(&scratch->attributes, buffer_slice(&scratch->extensions));
    if (message->schedule_id.data) {
        draft_read_due(draft);
    }
    message->event.attributes = buffer_slice(&scratch->attributes);
    message->headers = buffer_slice(&scratch->headers);
}

static struct write *require_write(lua_State *L, struct write *write, const struct error *err)
{
    if (write == NULL) {
        vm_raise(L, "%s", err->message);
    }
    return write;
}

struct write *draft_write_new(lua_State *L, struct slice *id)
{
    const struct runtime *runtime = vm_generation(L)->runtime;
    struct scratch *scratch = vm_scratch(L);
    struct error err;
    bool is_request = lua_istable(L, TARGET);
    if (is_request && lua_isnoneornil(L, MESSAGE)) {
        struct slice schedule_id = vm_field_slice(L, TARGET, "schedule_id");
        return require_write(
            L, message_cancel_new(schedule_id, runtime->settings, &scratch->message, &err), &err);
    }
    struct draft draft = {.L = L, .runtime = runtime, .scratch = scratch};
    if (!lua_istable(L, MESSAGE) || !options_read(&draft, is_request)) {
        return NULL;
    }
    const struct codec *codec = has(&draft, FORMAT) && lua_toboolean(L, FORMAT)
                                    ? codec_named(vm_to_slice(L, FORMAT))
                                    : &codec_ce_protobuf;
    if (codec == NULL || codec->write == NULL) {
        luaL_argcheck(L, !is_request, MESSAGE, "its route has checked another format");
        return NULL;
    }
    if (!has(&draft, TYPE) && !codec->is_plain) {
        vm_raise(L, "a message needs a type, such as type = \"invoice.created\"");
    }
    draft.message.writing.codec = codec;
    struct slice sink = SLICE_NULL;
    if (is_request) {
        draft_read_route(&draft);
        sink = vm_field_slice(L, TARGET, "sink");
        vm_push_field(L, TARGET, "topic");
    } else {
        options_complete(&draft);
        lua_pushvalue(L, TARGET);
    }
    struct slice topic = require_text(L, lua_gettop(L), "the topic");
    draft.message.topic = topic.data;
    draft_read_message(&draft);
    if (!topic_name_check(topic, &err)) {
        vm_raise(L, "%s", err.message);
    }
    struct write *write = require_write(
        L, message_write_new(&draft.message, runtime->settings, &scratch->message, &err), &err);
    if (sink.data && runtime->sinks) {
        write->writer = sinks_writer(runtime->sinks, sink);
        CHECK(write->writer);
    }
    if (id) {
        *id = draft.message.event.id;
    }
    return write;
}
