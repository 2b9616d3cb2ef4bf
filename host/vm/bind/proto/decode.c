/* Makes Lua tables of protobuf messages, lists and maps. lua_proto_decode.h explains the method. */
#include "vm/bind/proto/decode.h"

#include <stdarg.h>
#include <stdio.h>

#include <lauxlib.h>

#include "vm/bind/json/json.h"
#include "vm/bind/json/literals.h"

enum {
    CELLS_ON_STACK = 256,
    STACK_SLOTS_PER_LEVEL = 8 + LUA_MINSTACK, /* Ours, and those of a luaL_Buffer. */
    LAYOUT_METATABLE = 0,
};

/* Its address is the registry's key for the table of layouts. A layout is what is kept for one
 * message in one style: its fields' names, in order, and its metatable if it needs one. */
static char layouts_key;

bool decode_spend(struct decoder *decoder, size_t count)
{
    if (count > decoder->values_left) {
        return FAIL(decoder->err, ERROR_TOO_LARGE,
                    "too large: the payload makes more than %d values, defaults included; split it "
                    "into several events",
                    DECODE_VALUES_MAX);
    }
    decoder->values_left -= count;
    return true;
}

bool decode_fail_depth(struct decoder *decoder)
{
    return FAIL(decoder->err, ERROR_INVALID,
                "too deeply nested: there are more than %d levels of messages", PROTO_DEPTH_MAX);
}

bool decode_blame(struct decoder *decoder, const char *format, ...)
{
    char step[DECODE_PATH_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(step, sizeof step, format, arguments);
    va_end(arguments);

    char path[2 * DECODE_PATH_BYTES];
    size_t size = (size_t)snprintf(path, sizeof path, "%s%s", step, decoder->path);
    if (size >= DECODE_PATH_BYTES) {
        memcpy(path + DECODE_PATH_BYTES - sizeof "...", "...", sizeof "...");
    }
    memcpy(decoder->path, path, strlen(path) + 1);
    return false;
}

/* Pushes one value of `field`. A message takes in the parts that are chained to `occurrence`. */
static inline bool push_item(struct decoder *decoder, const struct schema_message *owner,
                             const struct schema_field *field, struct occurrence occurrence)
{
    return field->message ? decode_message(decoder, field->message, occurrence)
                          : decode_scalar(decoder, owner, field, occurrence);
}

/* Returns the occurrence at `*cell`, cut off from the others, and moves on to the next. */
static struct occurrence chain_take(const struct decoder *decoder, uint32_t *cell)
{
    struct occurrence occurrence = decoder->cells[*cell].occurrence;
    *cell = occurrence.next;
    occurrence.next = 0;
    return occurrence;
}

static bool is_packed_run(const struct schema_field *field, struct occurrence occurrence)
{
    return occurrence.data && !field->message && field->type != SCHEMA_STRING &&
           field->type != SCHEMA_BYTES;
}

static bool push_list(struct decoder *decoder, const struct schema_message *owner,
                      const struct schema_field *field, struct chain chain)
{
    lua_State *L = decoder->L;
    size_t count = 0;
    for (uint32_t cell = chain.first; cell != 0;) {
        struct occurrence run = chain_take(decoder, &cell);
        count += is_packed_run(field, run) ? packed_count(field, occurrence_bytes(run)) : 1;
    }
    if (!decode_spend(decoder, 1 + count)) {
        return false;
    }
    lua_createtable(L, (int)count, 0);
    lua_json_mark_array(L);
    int position = 1;
    for (uint32_t cell = chain.first; cell != 0;) {
        struct occurrence item = chain_take(decoder, &cell);
        struct slice packed = is_packed_run(field, item) ? occurrence_bytes(item) : SLICE_NULL;
        do {
            if ((packed.data && !packed_take(decoder, field, &packed, &item.value)) ||
                !push_item(decoder, owner, field, item)) {
                return decode_blame(decoder, "[%d]", position);
            }
            lua_rawseti(L, -2, position++);
        } while (packed.size > 0);
    }
    return true;
}

static inline struct occurrence singular_of(const struct decoder *decoder,
                                            const struct schema_field *field, struct chain chain)
{
    return chain.count > 0 ? decoder->cells[chain.first].occurrence : decode_default(field);
}

/* Sets an entry in the table on top of the stack. */
static bool map_set(struct decoder *decoder, const struct schema_message *entry,
                    struct occurrence occurrence)
{
    const struct schema_field *key = &entry->fields[0];
    struct scan scan;
    if (!scan_open(decoder, entry, occurrence, &scan)) {
        return false;
    }
    if (!decode_map_key(decoder, entry, key,
                        singular_of(decoder, key, scan_chain(decoder, scan, key)))) {
        return decode_blame(decoder, ".key");
    }
    if (!decode_field(decoder, scan, &entry->fields[1])) {
        return false;
    }
    lua_literals_set_member(decoder->L);
    scan_close(decoder, scan);
    return true;
}

static bool push_map(struct decoder *decoder, const struct schema_field *field, struct chain chain)
{
    if (!decode_spend(decoder, 1 + (size_t)chain.count)) {
        return false;
    }
    lua_createtable(decoder->L, 0, (int)chain.count);
    uint32_t cell = chain.first;
    for (int position = 1; cell != 0; position++) {
        if (!map_set(decoder, field->message, chain_take(decoder, &cell))) {
            /* By position, because the key is part of the payload. */
            return decode_blame(decoder, "[entry %d]", position);
        }
    }
    return true;
}

bool decode_field(struct decoder *decoder, struct scan scan, const struct schema_field *field)
{
    struct chain chain = scan_chain(decoder, scan, field);
    switch (field->shape) {
    case SCHEMA_REPEATED:
        return push_list(decoder, scan.message, field, chain);
    case SCHEMA_MAP:
        return push_map(decoder, field, chain);
    default:
        return push_item(decoder, scan.message, field, singular_of(decoder, field, chain));
    }
}

/* Gives the layout on top of the stack a metatable with the defaults of the optional scalars. It
 * takes the place of the one that a table with null members has. */
static void layout_add_defaults(struct decoder *decoder, const struct schema_message *message)
{
    lua_State *L = decoder->L;
    bool any = false;
    lua_createtable(L, 0, 1);
    lua_newtable(L); /* layout metatable defaults */
    for (size_t i = 0; i < message->field_count; i++) {
        const struct schema_field *field = &message->fields[i];
        if (proto_field_holds_null(field)) {
            lua_pushvalue(L, -2);
            lua_literals_watch_nulls(L);
            lua_pop(L, 1);
            any = true;
        } else if (field->shape == SCHEMA_SINGULAR && !field->is_required && !field->message &&
                   field->oneof == SCHEMA_NO_ONEOF) {
            CHECK(decode_scalar(decoder, message, field, decode_default(field)));
            lua_setfield(L, -2, field->name.data);
            any = true;
        }
    }
    lua_setfield(L, -2, "__index");
    if (any) {
        lua_rawseti(L, -2, LAYOUT_METATABLE);
    } else {
        lua_pop(L, 1);
    }
}

static void layout_push(struct decoder *decoder, const struct schema_message *message)
{
    lua_State *L = decoder->L;
    int slot = (int)(2 * message->index) + decoder->is_json + 1;
    lua_rawgeti(L, decoder->layouts, slot);
    if (!lua_isnil(L, -1)) {
        return;
    }
    lua_pop(L, 1);
    lua_createtable(L, (int)message->field_count, 0);
    for (size_t i = 0; i < message->field_count; i++) {
        const struct schema_field *field = &message->fields[i];
        struct slice name = decoder->is_json ? field->json_name : field->name;
        lua_pushlstring(L, name.data, name.size);
        lua_rawseti(L, -2, (int)i + 1);
    }
    if (message->is_proto2 && !decoder->is_json) {
        layout_add_defaults(decoder, message);
    }
    lua_pushvalue(L, -1);
    lua_rawseti(L, decoder->layouts, slot);
}

static void add_varint(luaL_Buffer *bytes, uint64_t value)
{
    char varint[WIRE_VARINT_BYTES_MAX];
    luaL_addlstring(bytes, varint, wire_put_varint(varint, value));
}

/* Notes the unknown fields of the message on top of the stack, for the encoder. */
static void unknown_store(struct decoder *decoder, const struct schema_message *message,
                          struct chain chain)
{
    lua_State *L = decoder->L;
    if (luaL_newmetatable(L, PROTO_UNKNOWN_FIELDS)) {
        lua_createtable(L, 0, 1);
        lua_pushliteral(L, "k");
        lua_setfield(L, -2, "__mode");
        lua_setmetatable(L, -2);
    }
    lua_pushvalue(L, -2); /* message unknown_fields message */
    luaL_Buffer bytes;
    luaL_buffinit(L, &bytes);
    luaL_addlstring(&bytes, (const char *)&message->index, sizeof message->index);
    for (uint32_t cell = chain.first; cell != 0;) {
        struct occurrence field = chain_take(decoder, &cell);
        if (field.data) {
            luaL_addlstring(&bytes, field.data, field.value);
        } else { /* It came out of a packed run. */
            add_varint(&bytes, (uint64_t)field.number << WIRE_TYPE_BITS | WIRE_VARINT);
            add_varint(&bytes, field.value);
        }
    }
    luaL_pushresult(&bytes);
    lua_rawset(L, -3);
    lua_pop(L, 1);
}

static inline bool field_is_shown(const struct decoder *decoder, struct scan scan,
                                  const struct schema_field *field)
{
    struct chain chain = scan_chain(decoder, scan, field);
    if (field->shape == SCHEMA_SINGULAR && field->has_presence) {
        return chain.count > 0;
    }
    if (!decoder->is_json) {
        return true;
    }
    /* Whatever its type, a default is on the wire as 0 or as no bytes. */
    return chain.count > 0 &&
           (field->shape != SCHEMA_SINGULAR || decoder->cells[chain.first].occurrence.value != 0);
}

static bool push_table(struct decoder *decoder, struct scan scan)
{
    lua_State *L = decoder->L;
    const struct schema_message *message = scan.message;
    size_t count = 0;
    for (size_t i = 0; i < message->field_count; i++) {
        count += field_is_shown(decoder, scan, &message->fields[i]);
    }
    struct chain unknown = scan_unknown(decoder, scan);
    if (!decode_spend(decoder, count + unknown.count)) {
        return false;
    }
    layout_push(decoder, message);
    lua_createtable(L, 0, (int)count); /* layout table */
    for (size_t i = 0; i < message->field_count; i++) {
        const struct schema_field *field = &message->fields[i];
        if (field_is_shown(decoder, scan, field)) {
            lua_rawgeti(L, -2, (int)i + 1);
            if (!decode_field(decoder, scan, field)) {
                return decode_blame(decoder, ".%s", field->name.data);
            }
            if (proto_field_holds_null(field)) {
                lua_literals_set_member(L);
            } else {
                lua_rawset(L, -3);
            }
        } else if (field->is_required) {
            error_set(decoder->err, ERROR_INVALID,
                      "the required field is missing; the payload may be another message than %s",
                      message->name.data);
            return decode_blame(decoder, ".%s", field->name.data);
        }
    }
    if (message->is_proto2) {
        lua_rawgeti(L, -2, LAYOUT_METATABLE);
        lua_setmetatable(L, -2);
    }
    lua_replace(L, -2);
    if (unknown.count > 0 && !decoder->is_json) {
        unknown_store(decoder, message, unknown);
    }
    return true;
}

bool decode_message(struct decoder *decoder, const struct schema_message *message,
                    struct occurrence first)
{
    if (++decoder->depth > PROTO_DEPTH_MAX) {
        return decode_fail_depth(decoder);
    }
    luaL_checkstack(decoder->L, STACK_SLOTS_PER_LEVEL, "decoding protobuf");
    struct scan scan;
    if (!scan_open(decoder, message, first, &scan) ||
        !(message->known == KNOWN_NONE ? push_table(decoder, scan) : decode_known(decoder, scan))) {
        return false;
    }
    scan_close(decoder, scan);
    decoder->depth--;
    return true;
}

static void layouts_push(lua_State *L)
{
    lua_pushlightuserdata(L, &layouts_key);
    lua_rawget(L, LUA_REGISTRYINDEX);
    if (lua_isnil(L, -1)) {
        lua_pop(L, 1);
        lua_newtable(L);
        lua_pushlightuserdata(L, &layouts_key);
        lua_pushvalue(L, -2);
        lua_rawset(L, LUA_REGISTRYINDEX);
    }
}

bool lua_proto_push(lua_State *L, struct proto_type type, struct slice bytes, struct error *err)
{
    int top = lua_gettop(L);
    luaL_checkstack(L, 3, "decoding protobuf");
    layouts_push(L);
    lua_pushnil(L); /* layouts cells_anchor */
    union cell cells[CELLS_ON_STACK];
    struct decoder decoder = {
        .L = L,
        .pool = type.pool,
        .is_json = type.style == PROTO_STYLE_JSON,
        .values_left = DECODE_VALUES_MAX,
        .layouts = top + 1,
        .cells = cells,
        .cell_count = 1,
        .cell_capacity = CELLS_ON_STACK,
        .cells_anchor = top + 2,
        .err = err,
    };
    struct occurrence whole = {.data = bytes.data, .value = bytes.size};
    if (!decode_message(&decoder, type.message, whole)) {
        if (decoder.path[0] == '.') {
            error_wrap(err, "%s", decoder.path + 1);
        } else {
            error_wrap(err, "%s%s", type.message->name.data, decoder.path);
        }
        lua_settop(L, top);
        return false;
    }
    lua_replace(L, top + 1);
    lua_settop(L, top + 1);
    return true;
}
