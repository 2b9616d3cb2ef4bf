/* A shape is a list of a template and then the names. One is made only when the same names come
 * twice running, so that objects whose names are data, such as ids, cost no more than they would
 * without. */
#include "vm/bind/json/shapes.h"

#include "vm/vm.h"

enum { SHAPE_TEMPLATE = 1, SHAPE_NAMES };
enum { SHAPE_MEMBERS_MAX = 64, SHAPE_NAME_BYTES_MAX = 64 };

/* 0 for an object that gets no shape. */
static uint32_t shape_hash(yyjson_val *object)
{
    size_t count = yyjson_obj_size(object);
    uint32_t hash = (uint32_t)count;
    if (count == 0 || count > SHAPE_MEMBERS_MAX) {
        return 0;
    }
    yyjson_obj_iter members = yyjson_obj_iter_with(object);
    for (yyjson_val *key = NULL; (key = yyjson_obj_iter_next(&members));) {
        const uint8_t *name = (const uint8_t *)unsafe_yyjson_get_str(key);
        size_t size = unsafe_yyjson_get_len(key);
        if (size == 0 || size > SHAPE_NAME_BYTES_MAX) {
            return 0;
        }
        hash = hash * 31 + (uint32_t)(size << 16 | (size_t)name[0] << 8 | name[size - 1]);
    }
    return hash * UINT32_C(0x9e3779b1) | 1;
}

static void shape_push_new(lua_State *L, yyjson_val *object)
{
    int count = (int)yyjson_obj_size(object);
    lua_createtable(L, SHAPE_NAMES + count, 0);
    yyjson_obj_iter members = yyjson_obj_iter_with(object);
    for (int i = 0; i < count; i++) {
        vm_push_slice(L, json_text(yyjson_obj_iter_next(&members)));
        lua_rawseti(L, -2, SHAPE_NAMES + i);
    }
    vm_push_template(L, SHAPE_NAMES, count);
    lua_rawseti(L, -2, SHAPE_TEMPLATE);
}

void shapes_push_table(lua_State *L, struct shapes *shapes, int table, yyjson_val *object)
{
    _Static_assert(SHAPE_SLOTS == 256, "a hash's top byte is its slot");
    uint32_t hash = shape_hash(object);
    int slot = (int)(hash >> 24);
    bool is_held = hash != 0 && shapes->slots[slot].held == hash;
    if (!is_held && hash != 0 && shapes->slots[slot].seen == hash) {
        shape_push_new(L, object);
        lua_rawseti(L, table, slot + 1);
        shapes->slots[slot].held = hash;
        is_held = true;
    }
    shapes->slots[slot].seen = hash;
    if (is_held) {
        lua_rawgeti(L, table, slot + 1);
        lua_rawgeti(L, -1, SHAPE_TEMPLATE);
        lua_clonetable(L, -1);
        lua_replace(L, -2);
    } else {
        lua_pushnil(L);
        lua_createtable(L, 0, (int)yyjson_obj_size(object));
    }
}

void shapes_push_name(lua_State *L, int shape, size_t position, struct slice name)
{
    if (lua_istable(L, shape)) {
        lua_rawgeti(L, shape, SHAPE_NAMES + (int)position);
        struct slice known;
        known.data = lua_tolstring(L, -1, &known.size);
        if (slice_equal(known, name)) {
            return;
        }
        lua_pop(L, 1);
    }
    lua_pushlstring(L, name.data, name.size);
}
