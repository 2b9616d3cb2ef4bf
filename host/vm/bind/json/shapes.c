/* The table has a template and its names for each slot. The names are in one string, each after a
 * byte that gives its size, and end with a zero byte. A template is made only when the same hash
 * comes twice running, so that objects whose names are data, such as ids, cost little more than
 * they would without. */
#include "vm/bind/json/shapes.h"

#include "vm/vm.h"

enum { SHAPE_NAME_BYTES_MAX = 64 };

static inline struct slice key_text(yyjson_val *key)
{
    return (struct slice){unsafe_yyjson_get_str(key), unsafe_yyjson_get_len(key)};
}

/* 0 for an object that gets no template. */
static uint32_t shape_hash(yyjson_val *object)
{
    size_t count = yyjson_obj_size(object);
    uint32_t hash = (uint32_t)count;
    if (count == 0 || count > TEMPLATE_KEYS_MAX) {
        return 0;
    }
    yyjson_obj_iter members = yyjson_obj_iter_with(object);
    for (yyjson_val *key = NULL; (key = yyjson_obj_iter_next(&members));) {
        struct slice name = key_text(key);
        if (name.size == 0 || name.size > SHAPE_NAME_BYTES_MAX) {
            return 0;
        }
        hash = hash * 31 + (uint32_t)(name.size << 16 | (size_t)(uint8_t)name.data[0] << 8 |
                                      (uint8_t)name.data[name.size - 1]);
    }
    return hash * UINT32_C(0x9e3779b1) | 1;
}

static bool shape_fits(const char *names, yyjson_val *object)
{
    yyjson_obj_iter members = yyjson_obj_iter_with(object);
    for (yyjson_val *key = NULL; (key = yyjson_obj_iter_next(&members)); names += 1 + names[0]) {
        if (!slice_equal(key_text(key), (struct slice){names + 1, (size_t)names[0]})) {
            return false;
        }
    }
    return names[0] == 0;
}

/* Pushes the template and then the names. Of a repeated name, the last position holds. */
static void shape_push_new(lua_State *L, yyjson_val *object)
{
    char names[TEMPLATE_KEYS_MAX * (1 + SHAPE_NAME_BYTES_MAX)];
    char *end = names;
    lua_createtable(L, 0, (int)yyjson_obj_size(object));
    yyjson_obj_iter members = yyjson_obj_iter_with(object);
    for (yyjson_val *key = NULL; (key = yyjson_obj_iter_next(&members));) {
        *end++ = (char)key_text(key).size;
        vm_push_slice(L, slice_copy(key_text(key), &end));
        lua_pushinteger(L, (lua_Integer)members.idx);
        lua_rawset(L, -3);
    }
    lua_pushlstring(L, names, (size_t)(end - names));
}

bool shapes_push_template(lua_State *L, struct shapes *shapes, int table, yyjson_val *object)
{
    _Static_assert(SHAPE_SLOTS == 256, "a hash's top byte is its slot");
    uint32_t hash = shape_hash(object);
    if (hash == 0) {
        return false;
    }
    int slot = (int)(hash >> 24);
    bool is_again = shapes->slots[slot].last_hash == hash;
    shapes->slots[slot].last_hash = hash;
    if (shapes->slots[slot].hash != hash && is_again) {
        shape_push_new(L, object);
        shapes->slots[slot].names = lua_tostring(L, -1);
        shapes->slots[slot].hash = hash;
        lua_rawseti(L, table, 2 * slot + 2); /* The table has room, so neither can raise. */
        lua_rawseti(L, table, 2 * slot + 1);
    }
    if (shapes->slots[slot].hash != hash || !shape_fits(shapes->slots[slot].names, object)) {
        return false;
    }
    lua_rawgeti(L, table, 2 * slot + 1);
    return true;
}
