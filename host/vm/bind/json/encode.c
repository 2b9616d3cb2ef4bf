/* Writes Lua values as JSON, in one pass and with no metamethods. An object's members are written
 * as the table yields them, and their text is put in order afterwards.
 *
 * Each value is written beside its source: the node at the same path in the JSON that the whole was
 * decoded from, if there is one. A value is unchanged if it comes out as its source's text, and a
 * table whose children are all unchanged is given that text. Most such tables are recognised
 * without being written. */
#include "vm/bind/json/encode.h"

#include <math.h>

#include "base/ascii.h"
#include "runtime/record.h"
#include "vm/bind/json/decode.h"
#include "vm/bind/json/literals.h"
#include "vm/decimal.h"
#include "vm/int64.h"

enum {
    PATH_STEPS_SHOWN = 12,
    KEY_BYTES_SHOWN = 48,
    SORT_BY_INSERTION_MAX = 16,
    STACK_SLOTS_PER_LEVEL = 12
};

/* One level of the way down to the value being written. */
struct step {
    const void *table;
    struct slice key; /* Null in an array. The Lua stack keeps it alive. */
    int index;
};

/* Where the text of one `"key":value,` is in the output. */
struct json_member {
    size_t start;
    size_t key_size;
    size_t size;
};

struct source_member {
    struct slice name;
    struct json_node node;
};

/* A table that is being written. */
struct container {
    int index;
    int literals; /* Where they are on the stack, or 0. */
    size_t count; /* Of the children so far. */
    size_t unchanged_count;
    size_t source_count;
    size_t sources_start; /* Where an object's are in the encoder's `sources`. */
};

struct encoder {
    lua_State *L;
    struct buffer *out;
    size_t out_max;
    struct buffer *members;
    struct buffer *sources;
    struct buffer *literals;
    struct error *err;
    int depth;
    struct step *path;
};

static bool encode_value(struct encoder *encoder, int index, struct json_node source);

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

/* The double that the number's text on top of the stack stands for. */
static double literal_value(lua_State *L)
{
    yyjson_val number;
    return yyjson_read_number(lua_tostring(L, -1), &number, 0, NULL, NULL) ? yyjson_get_num(&number)
                                                                           : NAN;
}

/* Pops a key. If the table at `literals` has text for `number` under that key, writes it. */
static bool encode_literal(struct encoder *encoder, int literals, double number)
{
    lua_State *L = encoder->L;
    lua_rawget(L, literals);
    bool holds = lua_type(L, -1) == LUA_TSTRING && literal_value(L) == number;
    if (holds) {
        struct slice text;
        text.data = lua_tolstring(L, -1, &text.size);
        buffer_append(encoder->out, text);
    }
    lua_pop(L, 1);
    return holds;
}

/* A script may have sorted an array or shifted its items, so the text of those that have left their
 * place is also sought by value. The table for that is made when it is first needed, in the slot
 * above the literals. */
static bool encode_moved_literal(struct encoder *encoder, const struct container *array,
                                 double number)
{
    lua_State *L = encoder->L;
    int by_value = array->literals + 1;
    if (lua_isnil(L, by_value)) {
        lua_newtable(L);
        lua_replace(L, by_value);
        for (lua_pushnil(L); lua_next(L, array->literals); lua_pop(L, 1)) {
            if (lua_type(L, -1) == LUA_TSTRING) {
                lua_pushnumber(L, literal_value(L));
                lua_pushvalue(L, -3);
                lua_rawget(L, array->index); /* position text value item */
                bool has_moved = !lua_rawequal(L, -1, -2);
                lua_pop(L, 1);
                if (has_moved) {
                    lua_pushvalue(L, -2);
                    lua_rawset(L, by_value);
                } else {
                    lua_pop(L, 1);
                }
            }
        }
    }
    lua_pushnumber(L, number);
    return encode_literal(encoder, by_value, number);
}

/* Writes the value on top of the stack if it is a number whose text `parent` has kept. Its key is
 * beneath it. */
static bool encode_kept_number(struct encoder *encoder, const struct container *parent)
{
    lua_State *L = encoder->L;
    if (parent->literals == 0 || lua_type(L, -1) != LUA_TNUMBER) {
        return false;
    }
    double number = lua_tonumber(L, -1);
    lua_pushvalue(L, -2);
    return encode_literal(encoder, parent->literals, number) ||
           (lua_type(L, -2) == LUA_TNUMBER && encode_moved_literal(encoder, parent, number));
}

/* Writes the value on top of the stack as the next step of the path, then a comma, and pops it. Its
 * key is beneath it. */
static bool encode_child(struct encoder *encoder, struct container *parent, struct json_node source)
{
    size_t start = encoder->out->size;
    encoder->depth++;
    if (!encode_kept_number(encoder, parent) &&
        !encode_value(encoder, lua_gettop(encoder->L), source)) {
        return false;
    }
    encoder->depth--;
    lua_pop(encoder->L, 1);
    parent->count++;
    parent->unchanged_count += slice_equal(buffer_from(encoder->out, start), source.text);
    buffer_append_byte(encoder->out, ',');
    return encode_check_room(encoder, 0);
}

static bool container_is_unchanged(const struct container *container)
{
    return container->unchanged_count == container->count &&
           container->count == container->source_count;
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

static bool encode_array(struct encoder *encoder, struct container *array, struct json_node source)
{
    lua_State *L = encoder->L;
    struct buffer *out = encoder->out;
    int count = 0;
    if (!encode_measure_array(encoder, array->index, &count)) {
        return false;
    }
    bool has_source = yyjson_is_arr(source.value);
    struct json_children sources = json_children_of(has_source ? source : (struct json_node){0});
    array->source_count = yyjson_arr_size(source.value);
    size_t start = out->size;
    buffer_append_byte(out, '[');
    for (int i = 1; i <= count; i++) {
        struct slice no_name;
        struct json_node item_source = {0};
        if (has_source) {
            json_children_next(&sources, &no_name, &item_source);
        }
        encoder->path[encoder->depth].index = i;
        lua_pushinteger(L, i);
        lua_rawgeti(L, array->index, i);
        if (!encode_child(encoder, array, item_source)) {
            return false;
        }
        lua_pop(L, 1);
    }
    if (has_source && container_is_unchanged(array)) {
        out->size = start;
        buffer_append(out, source.text);
    } else {
        out->size -= count > 0; /* The last comma. */
        buffer_append_byte(out, ']');
    }
    return true;
}

static int member_compare(const void *left, const void *right, void *text)
{
    const struct json_member *a = left;
    const struct json_member *b = right;
    size_t common = a->key_size < b->key_size ? a->key_size : b->key_size;
    int order = memcmp((char *)text + a->start + 1, (char *)text + b->start + 1, common);
    return order != 0 ? order : (a->key_size > b->key_size) - (a->key_size < b->key_size);
}

static void members_sort(struct json_member *members, size_t count, char *text)
{
    if (count > SORT_BY_INSERTION_MAX) {
        qsort_r(members, count, sizeof *members, member_compare, text);
        return;
    }
    for (size_t i = 1; i < count; i++) {
        struct json_member member = members[i];
        size_t at = i;
        for (; at > 0 && member_compare(&members[at - 1], &member, text) > 0; at--) {
            members[at] = members[at - 1];
        }
        members[at] = member;
    }
}

/* Reorders the members that end `out`, by way of a copy just past its end. */
static void members_reorder(struct buffer *out, struct json_member *members, size_t count)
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

static int source_compare_names(const void *left, const void *right)
{
    struct slice a = ((const struct source_member *)left)->name;
    struct slice b = ((const struct source_member *)right)->name;
    return a.size != b.size ? (a.size > b.size) - (a.size < b.size) : slice_compare(a, b);
}

static int source_compare(const void *left, const void *right)
{
    const char *a = ((const struct source_member *)left)->node.text.data;
    const char *b = ((const struct source_member *)right)->node.text.data;
    int order = source_compare_names(left, right);
    return order != 0 ? order : (a > b) - (a < b);
}

static struct source_member *sources_of(const struct encoder *encoder,
                                        const struct container *object)
{
    return (struct source_member *)(void *)(encoder->sources->data + object->sources_start);
}

/* Lists the members of `source` in order of name. Of a repeated name, only the last was decoded. */
static void sources_gather(struct encoder *encoder, struct container *object,
                           struct json_node source)
{
    size_t count = yyjson_obj_size(source.value);
    object->sources_start = encoder->sources->size;
    if (count == 0) {
        return;
    }
    buffer_extend(encoder->sources, count * sizeof(struct source_member));
    struct source_member *members = sources_of(encoder, object);
    struct json_children children = json_children_of(source);
    for (size_t i = 0; i < count; i++) {
        json_children_next(&children, &members[i].name, &members[i].node);
    }
    qsort(members, count, sizeof *members, source_compare);
    for (size_t i = 0; i < count; i++) {
        if (i + 1 == count || !slice_equal(members[i].name, members[i + 1].name)) {
            members[object->source_count++] = members[i];
        }
    }
}

static struct json_node sources_find(const struct encoder *encoder, const struct container *object,
                                     struct slice name)
{
    const struct source_member *found =
        object->source_count == 0
            ? NULL
            : bsearch(&(struct source_member){.name = name}, sources_of(encoder, object),
                      object->source_count, sizeof *found, source_compare_names);
    return found ? found->node : (struct json_node){0};
}

/* Writes the key and the value on top of the stack, and pops the value. */
static bool encode_member(struct encoder *encoder, struct container *object)
{
    struct buffer *out = encoder->out;
    if (lua_type(encoder->L, -2) != LUA_TSTRING) {
        return encode_fail_key(encoder);
    }
    struct json_member member = {.start = out->size};
    struct slice *name = &encoder->path[encoder->depth].key;
    if (!encode_string(encoder, -2, name,
                       "has a key that is not UTF-8; encode it as base64 or hex")) {
        return false;
    }
    member.key_size = out->size - member.start - 2;
    buffer_append_byte(out, ':');
    if (!encode_child(encoder, object, sources_find(encoder, object, *name))) {
        return false;
    }
    member.size = out->size - member.start;
    memcpy(buffer_extend(encoder->members, sizeof member), &member, sizeof member);
    return true;
}

static bool encode_null_members(struct encoder *encoder, struct container *object)
{
    lua_State *L = encoder->L;
    for (lua_pushnil(L); lua_next(L, object->literals);) {
        bool was_null = lua_is_null(L, -1);
        lua_pop(L, 1);
        lua_pushvalue(L, -1);
        lua_rawget(L, object->index); /* key value */
        if (!was_null || !lua_isnil(L, -1)) {
            lua_pop(L, 1);
        } else if (!encode_member(encoder, object)) {
            return false;
        }
    }
    return true;
}

static bool encode_object(struct encoder *encoder, struct container *object,
                          struct json_node source)
{
    struct buffer *out = encoder->out;
    size_t start = out->size;
    size_t first = encoder->members->size;
    sources_gather(encoder, object, source);
    buffer_append_byte(out, '{');
    for (lua_pushnil(encoder->L); lua_next(encoder->L, object->index);) {
        if (!encode_member(encoder, object)) {
            return false;
        }
    }
    if (object->literals != 0 && !encode_null_members(encoder, object)) {
        return false;
    }
    if (yyjson_is_obj(source.value) && container_is_unchanged(object)) {
        out->size = start;
        buffer_append(out, source.text);
    } else {
        if (object->count > 1) {
            members_reorder(out, (struct json_member *)(void *)(encoder->members->data + first),
                            object->count);
        }
        out->size -= object->count > 0; /* The last comma. */
        buffer_append_byte(out, '}');
    }
    encoder->members->size = first;
    encoder->sources->size = object->sources_start;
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

/* The first key decides for a table with no mark. */
static bool table_is_array(lua_State *L, int index)
{
    if (lua_json_is_array(L, index)) {
        return true;
    }
    lua_pushnil(L);
    if (!lua_next(L, index)) {
        return false;
    }
    bool is_array = lua_type(L, -2) == LUA_TNUMBER;
    lua_pop(L, 2);
    return is_array;
}

static bool encode_table(struct encoder *encoder, int index, struct json_node source)
{
    lua_State *L = encoder->L;
    if (encoder->depth == JSON_DEPTH_MAX) {
        return encode_fail_depth(encoder);
    }
    luaL_checkstack(L, STACK_SLOTS_PER_LEVEL, "encoding JSON");
    if (source.value && lua_json_is_decoded_from(L, index, source.value, encoder->literals)) {
        buffer_append(encoder->out, source.text);
        return true;
    }
    encoder->path[encoder->depth] = (struct step){.table = lua_topointer(L, index)};
    struct container table = {.index = index};
    int top = lua_gettop(L);
    if (lua_literals_push(L, index)) {
        table.literals = top + 1;
        lua_pushnil(L); /* For encode_moved_literal(). */
    }
    bool valid = table_is_array(L, index) ? encode_array(encoder, &table, source)
                                          : encode_object(encoder, &table, source);
    lua_settop(L, top);
    return valid;
}

/* Anything but Lua's own data types. */
static bool encode_foreign(struct encoder *encoder, int index)
{
    lua_State *L = encoder->L;
    uint64_t bits = 0;
    bool is_unsigned = false;
    if (lua_int64_unbox(L, index, &bits, &is_unsigned)) {
        if (is_unsigned) {
            json_append_unsigned(encoder->out, bits);
        } else {
            json_append_integer(encoder->out, (int64_t)bits);
        }
        return true;
    }
    struct slice text = lua_is_null(L, index) ? SLICE("null") : lua_decimal_text(L, index);
    if (text.data == NULL) {
        char fault[128];
        (void)snprintf(fault, sizeof fault,
                       "is a %s, which JSON cannot hold; remove it, or convert it to plain data",
                       luaL_typename(L, index));
        return encode_fail(encoder, fault);
    }
    buffer_append(encoder->out, text);
    return true;
}

static bool encode_value(struct encoder *encoder, int index, struct json_node source)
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
        text.data = lua_tolstring(L, index, &text.size);
        if (yyjson_equals_strn(source.value, text.data, text.size)) {
            buffer_append(encoder->out, source.text); /* With the escapes that it had. */
        } else {
            valid =
                encode_string(encoder, index, &text, "is not UTF-8; encode it as base64 or hex");
        }
        break;
    case LUA_TTABLE:
        valid = encode_table(encoder, index, source);
        break;
    default:
        valid = encode_foreign(encoder, index);
    }
    return valid && encode_check_room(encoder, 0);
}

bool lua_json_encode(lua_State *L, int index, struct json_node source, struct buffer *out,
                     struct json_encoder_memory *memory, struct error *err)
{
    size_t start = out->size;
    struct step path[JSON_DEPTH_MAX];
    struct encoder encoder = {
        .L = L,
        .out = out,
        .out_max = start + RECORD_BYTES_MAX,
        .members = &memory->members,
        .sources = &memory->sources,
        .literals = &memory->literals,
        .err = err,
        .path = path,
    };
    memory->members.size = 0;
    memory->sources.size = 0;
    if (encode_value(&encoder, index, source)) {
        return true;
    }
    out->size = start;
    return false;
}
