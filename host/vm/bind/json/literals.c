/* Decoding packs a table's literals into one string, because most are never looked at again. */
#include "vm/bind/json/literals.h"

#include <stdint.h>

/* In a packed list, the name and the text follow this. */
struct literal_head {
    int32_t name_size; /* -1 for an array's item. */
    int32_t text_size;
};

static int absolute(lua_State *L, int index)
{
    return index < 0 ? lua_gettop(L) + 1 + index : index;
}

/* Pops the value on top of the stack, and makes it the literals of the table at `index`. */
static void literals_store(lua_State *L, int index)
{
    vm_registry_push(L, KEY_JSON_LITERALS);
    lua_pushvalue(L, index);
    lua_pushvalue(L, -3); /* literals weak table literals */
    lua_rawset(L, -3);
    lua_pop(L, 2);
}

static void nulls_mark(lua_State *L, int index)
{
    vm_registry_push(L, KEY_JSON_NULLS_MARK);
    lua_setmetatable(L, index);
}

void lua_literals_pack(struct buffer *packed, struct slice name, struct slice text)
{
    struct literal_head head = {name.data ? (int32_t)name.size : -1, (int32_t)text.size};
    memcpy(buffer_extend(packed, sizeof head), &head, sizeof head);
    buffer_append(packed, name);
    buffer_append(packed, text);
}

void lua_literals_attach(lua_State *L, struct slice packed, bool has_nulls)
{
    int table = lua_gettop(L);
    lua_pushlstring(L, packed.data, packed.size);
    literals_store(L, table);
    if (has_nulls) {
        nulls_mark(L, table);
    }
}

bool lua_literals_are(lua_State *L, struct slice packed)
{
    vm_registry_push(L, KEY_JSON_LITERALS);
    lua_pushvalue(L, -2);
    lua_rawget(L, -2);
    struct slice own;
    own.data = lua_tolstring(L, -1, &own.size);
    bool are_same = own.data ? slice_equal(own, packed) : lua_isnil(L, -1) && packed.size == 0;
    lua_pop(L, 2);
    return are_same;
}

/* Replaces the packed list on top of the stack with a table. */
static void literals_unpack(lua_State *L)
{
    size_t size = 0;
    const char *at = lua_tolstring(L, -1, &size);
    const char *end = at + size;
    lua_newtable(L);
    for (int position = 1; at < end; position++) {
        struct literal_head head;
        memcpy(&head, at, sizeof head);
        at += sizeof head;
        if (head.name_size < 0) {
            lua_pushinteger(L, position);
        } else {
            lua_pushlstring(L, at, (size_t)head.name_size);
            at += head.name_size;
        }
        if (head.text_size == 0) {
            lua_pushnil(L);
        } else if (*at == 'n') {
            lua_pushlightuserdata(L, NULL);
        } else {
            lua_pushlstring(L, at, (size_t)head.text_size);
        }
        at += head.text_size;
        lua_rawset(L, -3);
    }
    lua_replace(L, -2);
}

bool lua_literals_push(lua_State *L, int index)
{
    index = absolute(L, index);
    vm_registry_push(L, KEY_JSON_LITERALS);
    lua_pushvalue(L, index);
    lua_rawget(L, -2);
    int type = lua_type(L, -1);
    if (type == LUA_TNIL) {
        lua_pop(L, 2);
        return false;
    }
    lua_replace(L, -2);
    if (type == LUA_TSTRING) {
        luaL_checkstack(L, 4, "reading a table's literals");
        literals_unpack(L);
        lua_pushvalue(L, -1);
        literals_store(L, index);
    }
    return true;
}

/* Removes the null member, if any, whose key is at `key` from the table at `table`. */
static void null_forget(lua_State *L, int table, int key)
{
    int top = lua_gettop(L);
    if (lua_literals_push(L, table)) {
        lua_pushvalue(L, key);
        lua_rawget(L, -2);
        if (lua_is_null(L, -1)) {
            lua_pushvalue(L, key);
            lua_pushnil(L); /* literals null key nil */
            lua_rawset(L, -4);
        }
    }
    lua_settop(L, top);
}

/* The last of a repeated key wins. */
void lua_literals_set_member(lua_State *L)
{
    int table = lua_gettop(L) - 2;
    if (!lua_is_null(L, -1)) {
        if (lua_getmetatable(L, table)) { /* A table with nulls has one. */
            lua_pop(L, 1);
            null_forget(L, table, table + 1);
        }
        lua_rawset(L, table);
        return;
    }
    luaL_checkstack(L, 5, "keeping a null member");
    lua_pushvalue(L, -2);
    lua_pushnil(L);
    lua_rawset(L, table);
    if (!lua_literals_push(L, table)) {
        lua_newtable(L);
        lua_pushvalue(L, -1);
        literals_store(L, table);
        nulls_mark(L, table);
    }
    lua_insert(L, -3); /* table literals key null */
    lua_rawset(L, -3);
    lua_pop(L, 1);
}

/* Sets the key and value on top of the stack in the table at `index`, and pops only the value. */
static void copy_entry(lua_State *L, int index)
{
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
    lua_rawset(L, index);
}

void lua_literals_push_with_nulls(lua_State *L, int index)
{
    index = absolute(L, index);
    luaL_checkstack(L, 5, "reading null members");
    lua_pushvalue(L, index);
    if (!lua_istable(L, index) || !lua_literals_push(L, index)) {
        return;
    }
    int literals = lua_gettop(L);
    int copy = literals - 1;
    for (lua_pushnil(L); lua_next(L, literals);) {
        if (!lua_is_null(L, -1)) {
            lua_pop(L, 1);
            continue;
        }
        if (lua_rawequal(L, copy, index)) {
            lua_newtable(L);
            lua_replace(L, copy);
        }
        copy_entry(L, copy);
    }
    lua_pop(L, 1);
    if (!lua_rawequal(L, copy, index)) {
        for (lua_pushnil(L); lua_next(L, index);) {
            copy_entry(L, copy);
        }
    }
}

/* A null member is absent from its table, so Lua asks here about any assignment to it. */
static int nulls_on_newindex(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TTABLE);
    lua_settop(L, 3);
    null_forget(L, 1, 2);
    lua_rawset(L, 1);
    return 0;
}

void lua_literals_watch_nulls(lua_State *L)
{
    lua_pushcfunction(L, nulls_on_newindex);
    lua_setfield(L, -2, "__newindex");
}

void lua_literals_open(lua_State *L)
{
    vm_registry_push(L, KEY_JSON_LITERALS);
    if (lua_isnil(L, -1)) {
        lua_newtable(L);
        lua_newtable(L);
        lua_pushliteral(L, "k");
        lua_setfield(L, -2, "__mode");
        lua_setmetatable(L, -2);
        vm_registry_store(L, KEY_JSON_LITERALS);

        lua_newtable(L);
        lua_literals_watch_nulls(L);
        vm_registry_store(L, KEY_JSON_NULLS_MARK);
    }
    lua_pop(L, 1);
    vm_registry_push(L, KEY_JSON_LITERALS);
    vm_registry_push(L, KEY_JSON_NULLS_MARK);
}

/* ---- The marks of arrays ---- */

void lua_json_push_array_mark(lua_State *L)
{
    vm_registry_push(L, KEY_JSON_ARRAY_MARK);
}

void lua_json_push_rows_mark(lua_State *L)
{
    vm_registry_push(L, KEY_JSON_ROWS_MARK);
}

static bool is_mark(lua_State *L, enum vm_key key)
{
    vm_registry_push(L, key);
    bool is_same = lua_rawequal(L, -1, -2);
    lua_pop(L, 1);
    return is_same;
}

bool lua_json_is_array(lua_State *L, int index)
{
    if (!lua_getmetatable(L, index)) {
        return false;
    }
    bool is_array = is_mark(L, KEY_JSON_ARRAY_MARK) || is_mark(L, KEY_JSON_ROWS_MARK);
    lua_pop(L, 1);
    return is_array;
}

static int rows_on_index(lua_State *L)
{
    if (lua_type(L, 2) == LUA_TSTRING) {
        return luaL_error(L,
                          "the data of a csv, json_array or json_object_line record is a list of "
                          "rows, even when there is one, so it has no field \"%s\"; loop over it "
                          "with ipairs(event.data), or take event.data[1]",
                          lua_tostring(L, 2));
    }
    return 0;
}

static int rows_on_newindex(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TTABLE);
    rows_on_index(L);
    lua_settop(L, 3);
    lua_rawset(L, 1);
    return 0;
}

void lua_json_make_marks(lua_State *L)
{
    static const luaL_Reg rows_metamethods[] = {
        {"__index", rows_on_index},
        {"__newindex", rows_on_newindex},
        {NULL, NULL},
    };
    lua_newtable(L);
    vm_registry_store(L, KEY_JSON_ARRAY_MARK);
    lua_newtable(L);
    luaL_setfuncs(L, rows_metamethods, 0);
    vm_registry_store(L, KEY_JSON_ROWS_MARK);
}
