/* A table gets literals only if it has a null member, or a number that might not be written back as
 * the same text. Its children are then gone over a second time. */
#include "vm/bind/json/decode.h"

#include "vm/bind/json/literals.h"
#include "vm/decimal.h"
#include "vm/int64.h"
#include "vm/vm.h"

enum {
    SHORT_DIGITS_MAX = 15, /* No two numbers of so few digits have the same nearest double. */
    STACK_SLOTS_PER_LEVEL = 7,
    MATCHED_MEMBERS_MAX = 64, /* Matching an object takes the square of this in time. */
};

/* What a value leaves out, which its parent's literals must then hold. */
enum omission { OMITS_NOTHING = 0, OMITS_TEXT = 1, OMITS_NULL = 2 };

struct json_decoder {
    lua_State *L;
    int array_mark; /* Where it is on the stack. */
    struct shapes *shapes;
    int shapes_table;
    struct buffer *packed;
    bool has_overflowed;
};

static enum omission decode_value(struct json_decoder *decoder, yyjson_val *value);

static struct slice raw_text(yyjson_val *number)
{
    return (struct slice){yyjson_get_raw(number), yyjson_get_len(number)};
}

static bool is_long_integer(struct slice text)
{
    return text.size > SHORT_DIGITS_MAX && strpbrk(text.data, ".eE") == NULL;
}

static enum omission decode_long_number(struct json_decoder *decoder, struct slice text)
{
    lua_State *L = decoder->L;
    yyjson_val number;
    if (yyjson_read_number(text.data, &number, 0, NULL, NULL) == NULL) {
        decoder->has_overflowed = true;
        lua_pushboolean(L, false);
    } else if (yyjson_is_uint(&number) && yyjson_get_uint(&number) > INT64_MAX) {
        lua_uint64_push(L, yyjson_get_uint(&number));
    } else if (yyjson_is_int(&number)) {
        lua_int64_push(L, yyjson_get_sint(&number));
    } else if (is_long_integer(text)) {
        lua_decimal_push(L, text);
    } else {
        lua_pushnumber(L, yyjson_get_real(&number));
        return OMITS_TEXT;
    }
    return OMITS_NOTHING;
}

/* The digits of a short number and its power of ten are both exact, so their quotient is the
 * nearest double. */
static enum omission decode_number(struct json_decoder *decoder, struct slice text)
{
    static const double powers[SHORT_DIGITS_MAX] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6, 1e7,
                                                    1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14};
    bool is_negative = text.data[0] == '-';
    if (text.size - is_negative > SHORT_DIGITS_MAX) {
        return decode_long_number(decoder, text);
    }
    int64_t digits = 0;
    size_t decimals = 0;
    for (size_t at = is_negative; at < text.size; at++) {
        char byte = text.data[at];
        if (byte == '.') {
            decimals = text.size - at - 1;
        } else if (byte <= '9') {
            digits = digits * 10 + (byte - '0');
        } else {
            return decode_long_number(decoder, text); /* It has an exponent. */
        }
    }
    if (decimals == 0) {
        lua_pushnumber(decoder->L, (double)(is_negative ? -digits : digits));
        return is_negative && digits == 0 ? OMITS_TEXT : OMITS_NOTHING;
    }
    double magnitude = (double)digits / powers[decimals];
    lua_pushnumber(decoder->L, is_negative ? -magnitude : magnitude);
    bool is_shortest =
        digits % 10 != 0 && magnitude >= 1e-5; /* Less is written with an exponent. */
    return is_shortest ? OMITS_NOTHING : OMITS_TEXT;
}

/* The text of a value that became a plain number, or else empty. */
static struct slice number_literal(yyjson_val *value)
{
    return yyjson_is_raw(value) && !is_long_integer(raw_text(value)) ? raw_text(value) : SLICE("");
}

static bool has_member(lua_State *L, struct slice name)
{
    vm_push_slice(L, name);
    lua_rawget(L, -2);
    bool has = !lua_isnil(L, -1);
    lua_pop(L, 1);
    return has;
}

/* The literals of the table on top of the stack, whose children have omitted something. */
static struct slice pack_literals(struct json_decoder *decoder, yyjson_val *parent,
                                  unsigned omitted)
{
    decoder->packed->size = 0;
    yyjson_arr_iter items = yyjson_arr_iter_with(parent);
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));) {
        lua_literals_pack(decoder->packed, SLICE_NULL, number_literal(item));
    }
    yyjson_obj_iter members = yyjson_obj_iter_with(parent);
    for (yyjson_val *key = NULL; (key = yyjson_obj_iter_next(&members));) {
        yyjson_val *value = yyjson_obj_iter_get_val(key);
        /* A null does not count if its name comes again with a value. */
        if (yyjson_is_null(value) && !has_member(decoder->L, json_text(key))) {
            lua_literals_pack(decoder->packed, json_text(key), SLICE("null"));
        } else if (yyjson_is_raw(value) && (omitted & OMITS_TEXT)) {
            lua_literals_pack(decoder->packed, json_text(key), number_literal(value));
        }
    }
    return buffer_slice(decoder->packed);
}

static void decode_array(struct json_decoder *decoder, yyjson_val *array)
{
    lua_State *L = decoder->L;
    luaL_checkstack(L, STACK_SLOTS_PER_LEVEL, "decoding JSON");
    lua_createtable(L, (int)yyjson_arr_size(array), 0);
    yyjson_arr_iter items = yyjson_arr_iter_with(array);
    unsigned omitted = OMITS_NOTHING;
    int position = 0;
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));) {
        omitted |= decode_value(decoder, item);
        lua_rawseti(L, -2, ++position);
    }
    lua_pushvalue(L, decoder->array_mark);
    lua_setmetatable(L, -2);
    if (omitted != OMITS_NOTHING) {
        lua_literals_attach(L, pack_literals(decoder, array, omitted), false);
    }
}

static void decode_object(struct json_decoder *decoder, yyjson_val *object)
{
    lua_State *L = decoder->L;
    luaL_checkstack(L, STACK_SLOTS_PER_LEVEL + TEMPLATE_KEYS_MAX, "decoding JSON");
    int count = (int)yyjson_obj_size(object);
    bool has_template = shapes_push_template(L, decoder->shapes, decoder->shapes_table, object);
    if (!has_template) {
        lua_createtable(L, 0, count);
    }
    yyjson_obj_iter members = yyjson_obj_iter_with(object);
    unsigned omitted = OMITS_NOTHING;
    for (yyjson_val *key = NULL; (key = yyjson_obj_iter_next(&members));) {
        yyjson_val *value = yyjson_obj_iter_get_val(key);
        if (!has_template) {
            vm_push_slice(L, json_text(key));
        }
        if (yyjson_is_null(value)) {
            lua_pushnil(L); /* It is set, because the last of a repeated name wins. */
            omitted |= OMITS_NULL;
        } else {
            omitted |= decode_value(decoder, value);
        }
        if (!has_template) {
            lua_rawset(L, -3);
        }
    }
    if (has_template) {
        lua_filltable(L, -1 - count, count);
        lua_replace(L, -2);
    }
    if (omitted != OMITS_NOTHING) {
        lua_literals_attach(L, pack_literals(decoder, object, omitted), omitted & OMITS_NULL);
    }
}

/* The parser has bounded the depth. */
static enum omission decode_value(struct json_decoder *decoder, yyjson_val *value)
{
    switch (yyjson_get_type(value)) {
    case YYJSON_TYPE_STR:
        lua_pushlstring(decoder->L, yyjson_get_str(value), yyjson_get_len(value));
        break;
    case YYJSON_TYPE_RAW:
        return decode_number(decoder, raw_text(value));
    case YYJSON_TYPE_BOOL:
        lua_pushboolean(decoder->L, yyjson_get_bool(value));
        break;
    case YYJSON_TYPE_ARR:
        decode_array(decoder, value);
        break;
    case YYJSON_TYPE_OBJ:
        decode_object(decoder, value);
        break;
    default:
        lua_pushlightuserdata(decoder->L, NULL);
    }
    return OMITS_NOTHING;
}

bool lua_json_decode(lua_State *L, yyjson_val *root, struct shapes *shapes, struct buffer *work)
{
    int top = lua_gettop(L);
    struct json_decoder decoder = {
        .L = L, .array_mark = top, .shapes = shapes, .shapes_table = top - 1, .packed = work};
    decode_value(&decoder, root);
    if (decoder.has_overflowed) {
        lua_pop(L, 1);
    }
    return !decoder.has_overflowed;
}

/* ---- Matching ---- */

static bool match_value(struct json_decoder *decoder, yyjson_val *value, unsigned *omitted);

/* Matches the children of the table on top of the stack. A mismatch leaves values above it. */
static bool match_items(struct json_decoder *decoder, yyjson_val *array, unsigned *omitted)
{
    lua_State *L = decoder->L;
    yyjson_arr_iter items = yyjson_arr_iter_with(array);
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
        yyjson_val *item = yyjson_arr_iter_next(&items);
        if (item == NULL || lua_type(L, -2) != LUA_TNUMBER ||
            lua_tonumber(L, -2) != (lua_Number)items.idx || !match_value(decoder, item, omitted)) {
            return false;
        }
    }
    return !yyjson_arr_iter_has_next(&items);
}

/* Likewise. If a name is repeated, there are too few members to match. */
static bool match_members(struct json_decoder *decoder, yyjson_val *object, unsigned *omitted)
{
    lua_State *L = decoder->L;
    yyjson_val *keys[MATCHED_MEMBERS_MAX];
    size_t count = 0;
    size_t unmatched = 0;
    yyjson_obj_iter members = yyjson_obj_iter_with(object);
    for (yyjson_val *key = NULL; (key = yyjson_obj_iter_next(&members));) {
        if (count == MATCHED_MEMBERS_MAX) {
            return false;
        }
        keys[count++] = key;
        unmatched += !yyjson_is_null(yyjson_obj_iter_get_val(key));
    }
    *omitted |= unmatched < count ? OMITS_NULL : OMITS_NOTHING;
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1), unmatched--) {
        if (lua_type(L, -2) != LUA_TSTRING) {
            return false;
        }
        struct slice name;
        name.data = lua_tolstring(L, -2, &name.size);
        size_t at = count;
        while (at > 0 && !yyjson_equals_strn(keys[at - 1], name.data, name.size)) {
            at--;
        }
        yyjson_val *value = at > 0 ? yyjson_obj_iter_get_val(keys[at - 1]) : NULL;
        if (value == NULL || yyjson_is_null(value) || !match_value(decoder, value, omitted)) {
            return false;
        }
    }
    return unmatched == 0;
}

static bool match_table(struct json_decoder *decoder, yyjson_val *parent)
{
    lua_State *L = decoder->L;
    luaL_checkstack(L, STACK_SLOTS_PER_LEVEL, "encoding JSON");
    bool is_array = yyjson_is_arr(parent);
    unsigned omitted = OMITS_NOTHING;
    return lua_json_is_array(L, -1) == is_array &&
           (is_array ? match_items : match_members)(decoder, parent, &omitted) &&
           lua_literals_are(L, omitted ? pack_literals(decoder, parent, omitted) : SLICE(""));
}

static bool match_value(struct json_decoder *decoder, yyjson_val *value, unsigned *omitted)
{
    lua_State *L = decoder->L;
    if (yyjson_is_ctn(value)) {
        return lua_istable(L, -1) && match_table(decoder, value);
    }
    if (lua_type(L, -1) == LUA_TSTRING) {
        size_t size = 0;
        const char *text = lua_tolstring(L, -1, &size);
        return yyjson_equals_strn(value, text, size);
    }
    *omitted |= decode_value(decoder, value);
    bool is_same = lua_rawequal(L, -1, -2) && !decoder->has_overflowed;
    lua_pop(L, 1);
    return is_same;
}

bool lua_json_is_decoded_from(lua_State *L, int index, yyjson_val *source, struct buffer *work)
{
    struct json_decoder decoder = {.L = L, .packed = work};
    int top = lua_gettop(L);
    lua_pushvalue(L, index);
    bool is_same = yyjson_is_ctn(source) && match_table(&decoder, source);
    lua_settop(L, top);
    return is_same;
}
