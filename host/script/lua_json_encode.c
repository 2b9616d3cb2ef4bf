/* Writes Lua values as JSON, in one pass and with no metamethods. An object's members are written
 * as the table yields them, and their text is put in order afterwards. */
#include "script/lua_json_encode.h"

#include <math.h>

#include <lauxlib.h>

#include "base/record.h"
#include "codec/ascii.h"
#include "codec/json.h"
#include "script/lua_int64.h"

enum { PATH_STEPS_SHOWN = 12, KEY_BYTES_SHOWN = 48, SORT_BY_INSERTION_MAX = 16 };

/* One level of the way down to the value being written. */
struct step {
    const void *table;
    struct slice key; /* Null in an array. The Lua stack keeps it alive. */
    int index;
};

/* Where the text of one `"key":value,` is in the output. */
struct member {
    size_t start;
    size_t key_size;
    size_t size;
};

struct encoder {
    lua_State *L;
    const void *array_mark;
    struct buffer *out;
    size_t out_max;
    struct buffer *members; /* Those of all the open objects, the innermost last. */
    struct error *err;
    int depth;
    struct step *path;
};

static bool encode_value(struct encoder *encoder, int index);

static bool encode_fail(struct encoder *encoder, const char *fault)
{
    struct buffer path = {0};
    buffer_append_byte(&path, '$');
    for (int i = 0; i < encoder->depth && i < PATH_STEPS_SHOWN; i++) {
        const struct step *step = &encoder->path[i];
        if (step->key.data) {
            buffer_append_byte(&path, '.');
            buffer_append(&path, text_prefix(step->key, KEY_BYTES_SHOWN));
        } else {
            buffer_printf(&path, "[%d]", step->index);
        }
    }
    error_set(encoder->err, ERROR_INVALID, "%s%s %s", buffer_string(&path),
              encoder->depth > PATH_STEPS_SHOWN ? "..." : "", fault);
    buffer_free(&path);
    return false;
}

/* Checked as the text grows, since a few shared tables can spell out terabytes. */
static bool encode_check_room(struct encoder *encoder, size_t bytes)
{
    return encoder->out->size + bytes <= encoder->out_max ||
           FAIL(encoder->err, ERROR_TOO_LARGE,
                "the JSON is larger than %d MiB, the most that a record holds; split the value",
                RECORD_BYTES_MAX / (1024 * 1024));
}

static bool encode_string(struct encoder *encoder, int index, struct slice *text, const char *fault)
{
    text->data = lua_tolstring(encoder->L, index, &text->size);
    if (!encode_check_room(encoder, text->size)) {
        return false;
    }
    if (!ascii_or_utf8(*text)) {
        return encode_fail(encoder, fault);
    }
    json_append_string(encoder->out, *text);
    return true;
}

/* Writes the value on top of the stack as the next step of the path, then a comma, and pops it. */
static bool encode_child(struct encoder *encoder)
{
    encoder->depth++;
    if (!encode_value(encoder, lua_gettop(encoder->L))) {
        return false;
    }
    encoder->depth--;
    lua_pop(encoder->L, 1);
    buffer_append_byte(encoder->out, ',');
    return true;
}

/* Explains the key under the top of the stack, which does not suit its table. */
static bool encode_fail_key(struct encoder *encoder)
{
    int type = lua_type(encoder->L, -2);
    if (type == LUA_TSTRING || type == LUA_TNUMBER) {
        return encode_fail(encoder, "mixes an array with named keys; move the array into a field, "
                                    "or make every key a string with neap.str");
    }
    return encode_fail(encoder, "has a key that is not a string; convert it with neap.str");
}

/* Finds n, if the keys are exactly 1 to n. */
static bool encode_measure_array(struct encoder *encoder, int index, int *count)
{
    lua_State *L = encoder->L;
    double highest = 0;
    bool positions = true;
    for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
        if (lua_type(L, -2) != LUA_TNUMBER) {
            return encode_fail_key(encoder);
        }
        double key = lua_tonumber(L, -2);
        positions = positions && key >= 1 && key <= INT32_MAX && key == (int)key;
        highest = key > highest ? key : highest;
        (*count)++;
    }
    return (positions && highest == *count) ||
           encode_fail(encoder, "has number keys that are not 1 to n; fill an array's gaps with "
                                "neap.null, or make an object's keys strings with neap.str");
}

static bool encode_array(struct encoder *encoder, int index)
{
    int count = 0;
    if (!encode_measure_array(encoder, index, &count)) {
        return false;
    }
    buffer_append_byte(encoder->out, '[');
    for (int i = 1; i <= count; i++) {
        encoder->path[encoder->depth].index = i;
        lua_rawgeti(encoder->L, index, i);
        if (!encode_child(encoder)) {
            return false;
        }
    }
    encoder->out->size -= count > 0; /* The last comma. */
    buffer_append_byte(encoder->out, ']');
    return true;
}

static int member_compare(const void *left, const void *right, void *text)
{
    const struct member *a = left;
    const struct member *b = right;
    size_t common = a->key_size < b->key_size ? a->key_size : b->key_size;
    int order = memcmp((char *)text + a->start + 1, (char *)text + b->start + 1, common);
    return order != 0 ? order : (a->key_size > b->key_size) - (a->key_size < b->key_size);
}

static void members_sort(struct member *members, size_t count, char *text)
{
    if (count > SORT_BY_INSERTION_MAX) {
        qsort_r(members, count, sizeof *members, member_compare, text);
        return;
    }
    for (size_t i = 1; i < count; i++) {
        struct member member = members[i];
        size_t at = i;
        for (; at > 0 && member_compare(&members[at - 1], &member, text) > 0; at--) {
            members[at] = members[at - 1];
        }
        members[at] = member;
    }
}

/* Reorders the members that end `out`, by way of a copy just past its end. */
static void members_reorder(struct buffer *out, struct member *members, size_t count)
{
    size_t start = members[0].start;
    size_t size = out->size - start;
    members_sort(members, count, out->data);
    char *sorted = buffer_extend(out, size);
    char *at = sorted;
    for (size_t i = 0; i < count; i++) {
        slice_copy((struct slice){out->data + members[i].start, members[i].size}, &at);
    }
    memcpy(out->data + start, sorted, size);
    out->size -= size;
}

/* The table's first key and value are on top of the stack. */
static bool encode_object(struct encoder *encoder, int index)
{
    struct buffer *out = encoder->out;
    size_t first = encoder->members->size;
    size_t count = 0;
    buffer_append_byte(out, '{');
    do {
        if (lua_type(encoder->L, -2) != LUA_TSTRING) {
            return encode_fail_key(encoder);
        }
        struct member member = {.start = out->size};
        if (!encode_string(encoder, -2, &encoder->path[encoder->depth].key,
                           "has a key that is not UTF-8; encode it as base64 or hex")) {
            return false;
        }
        member.key_size = out->size - member.start - 2;
        buffer_append_byte(out, ':');
        if (!encode_child(encoder)) {
            return false;
        }
        member.size = out->size - member.start;
        memcpy(buffer_extend(encoder->members, sizeof member), &member, sizeof member);
        count++;
    } while (lua_next(encoder->L, index));

    if (count > 1) {
        members_reorder(out, (struct member *)(void *)(encoder->members->data + first), count);
    }
    encoder->members->size = first;
    out->data[out->size - 1] = '}'; /* In place of the last comma. */
    return true;
}

/* A cycle is looked for only here, at the depth limit, which every cycle reaches. */
static bool encode_fail_depth(struct encoder *encoder)
{
    for (int inner = 1; inner < JSON_DEPTH_MAX; inner++) {
        for (int outer = 0; outer < inner; outer++) {
            if (encoder->path[inner].table == encoder->path[outer].table) {
                encoder->depth = inner;
                return encode_fail(encoder, "is a table that contains itself; remove the cycle");
            }
        }
    }
    _Static_assert(JSON_DEPTH_MAX == 128, "the message gives the limit");
    return encode_fail(encoder, "is nested more than 128 levels deep; flatten it");
}

static bool encode_table(struct encoder *encoder, int index)
{
    lua_State *L = encoder->L;
    if (encoder->depth == JSON_DEPTH_MAX) {
        return encode_fail_depth(encoder);
    }
    luaL_checkstack(L, 4, "encoding JSON");
    encoder->path[encoder->depth] = (struct step){.table = lua_topointer(L, index)};
    if (lua_getmetatable(L, index)) {
        bool marked = lua_topointer(L, -1) == encoder->array_mark;
        lua_pop(L, 1);
        if (marked) {
            return encode_array(encoder, index);
        }
    }
    lua_pushnil(L);
    if (!lua_next(L, index)) {
        buffer_append(encoder->out, SLICE("{}"));
        return true;
    }
    if (lua_type(L, -2) == LUA_TNUMBER) {
        lua_pop(L, 2);
        return encode_array(encoder, index);
    }
    return encode_object(encoder, index);
}

/* Anything but Lua's own data types. */
static bool encode_foreign(struct encoder *encoder, int index)
{
    lua_State *L = encoder->L;
    uint64_t bits = 0;
    bool is_unsigned = false;
    if (lua_islightuserdata(L, index) && lua_touserdata(L, index) == NULL) {
        buffer_append(encoder->out, SLICE("null"));
    } else if (!lua_int64_unbox(L, index, &bits, &is_unsigned)) {
        char fault[128];
        (void)snprintf(fault, sizeof fault,
                       "is a %s, which JSON cannot hold; remove it, or convert it to plain data",
                       luaL_typename(L, index));
        return encode_fail(encoder, fault);
    } else if (is_unsigned) {
        json_append_unsigned(encoder->out, bits);
    } else {
        json_append_integer(encoder->out, (int64_t)bits);
    }
    return true;
}

/* On failure the stack is left as it stands, for lua_json_encode() to restore. */
static bool encode_value(struct encoder *encoder, int index)
{
    lua_State *L = encoder->L;
    struct slice text;
    bool valid = true;
    switch (lua_type(L, index)) {
    case LUA_TNIL:
        buffer_append(encoder->out, SLICE("null"));
        break;
    case LUA_TBOOLEAN:
        buffer_append(encoder->out, lua_toboolean(L, index) ? SLICE("true") : SLICE("false"));
        break;
    case LUA_TNUMBER: {
        double number = lua_tonumber(L, index);
        if (!isfinite(number)) {
            return encode_fail(encoder, "is NaN or infinite, which JSON cannot hold; use neap.null "
                                        "or a string");
        }
        json_append_double(encoder->out, number);
        break;
    }
    case LUA_TSTRING:
        valid = encode_string(encoder, index, &text, "is not UTF-8; encode it as base64 or hex");
        break;
    case LUA_TTABLE:
        valid = encode_table(encoder, index);
        break;
    default:
        valid = encode_foreign(encoder, index);
    }
    return valid && encode_check_room(encoder, 0);
}

bool lua_json_encode(lua_State *L, int index, const void *array_mark, struct buffer *out,
                     struct buffer *work, struct error *err)
{
    int top = lua_gettop(L);
    size_t start = out->size;
    struct step path[JSON_DEPTH_MAX];
    struct encoder encoder = {
        .L = L,
        .array_mark = array_mark,
        .out = out,
        .out_max = start + RECORD_BYTES_MAX,
        .members = work,
        .err = err,
        .path = path,
    };
    work->size = 0;
    if (encode_value(&encoder, index)) {
        return true;
    }
    lua_settop(L, top);
    out->size = start;
    return false;
}
