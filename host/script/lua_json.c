/* The JSON module: decoding, the array mark, and the memory that a call borrows. */
#include "script/lua_json.h"

#include <lauxlib.h>

#include "codec/json.h"
#include "script/lua_int64.h"
#include "script/lua_json_encode.h"

#define WORKSPACE_TYPE "neap.host.json.workspace"

enum { WORKSPACE_KEPT_BYTES_MAX = 256 * 1024 };

/* Their addresses are registry keys. */
static char array_mark_key;
static char idle_workspace_key;

/* The C memory of one call, in a userdata. The call takes it out of the registry and puts it back
 * at the end. So if Lua raises meanwhile the collector frees it, and a finalizer that uses JSON in
 * the middle of the call gets one of its own. */
struct workspace {
    yyjson_doc *doc;
    struct buffer text;
    struct buffer members;
    bool finalized; /* While a state closes, later finalizers can still reach the idle one. */
};

static void registry_push(lua_State *L, char *key)
{
    lua_pushlightuserdata(L, key);
    lua_rawget(L, LUA_REGISTRYINDEX);
}

/* Pops the value on top of the stack into the registry. */
static void registry_store(lua_State *L, char *key)
{
    lua_pushlightuserdata(L, key);
    lua_insert(L, -2);
    lua_rawset(L, LUA_REGISTRYINDEX);
}

static int workspace_on_gc(lua_State *L)
{
    struct workspace *workspace = luaL_checkudata(L, 1, WORKSPACE_TYPE);
    yyjson_doc_free(workspace->doc);
    workspace->doc = NULL;
    buffer_free(&workspace->text);
    buffer_free(&workspace->members);
    workspace->finalized = true;
    return 0;
}

/* Pushes a workspace. */
static struct workspace *workspace_take(lua_State *L)
{
    luaL_checkstack(L, 8, "using JSON");
    registry_push(L, &idle_workspace_key);
    struct workspace *workspace = lua_touserdata(L, -1);
    if (workspace) {
        lua_pushboolean(L, false);
        registry_store(L, &idle_workspace_key);
        return workspace;
    }
    lua_pop(L, 1);
    workspace = lua_newuserdata(L, sizeof *workspace);
    *workspace = (struct workspace){0};
    luaL_getmetatable(L, WORKSPACE_TYPE);
    CHECK(lua_istable(L, -1));
    lua_setmetatable(L, -2);
    return workspace;
}

/* Pops the workspace. */
static void workspace_return(lua_State *L, struct workspace *workspace)
{
    yyjson_doc_free(workspace->doc);
    workspace->doc = NULL;
    workspace->text.size = 0;
    if (workspace->finalized ||
        workspace->text.capacity + workspace->members.capacity > WORKSPACE_KEPT_BYTES_MAX) {
        buffer_free(&workspace->text);
        buffer_free(&workspace->members);
    }
    registry_store(L, &idle_workspace_key);
}

static void decode_value(lua_State *L, yyjson_val *value, int array_mark);

static void decode_array(lua_State *L, yyjson_val *array, int array_mark)
{
    luaL_checkstack(L, 3, "decoding JSON");
    lua_createtable(L, (int)yyjson_arr_size(array), 0);
    yyjson_arr_iter items = yyjson_arr_iter_with(array);
    int position = 0;
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));) {
        decode_value(L, item, array_mark);
        lua_rawseti(L, -2, ++position);
    }
    lua_pushvalue(L, array_mark);
    lua_setmetatable(L, -2);
}

static void decode_object(lua_State *L, yyjson_val *object, int array_mark)
{
    luaL_checkstack(L, 3, "decoding JSON");
    lua_createtable(L, 0, (int)yyjson_obj_size(object));
    yyjson_obj_iter members = yyjson_obj_iter_with(object);
    for (yyjson_val *key = NULL; (key = yyjson_obj_iter_next(&members));) {
        lua_pushlstring(L, yyjson_get_str(key), yyjson_get_len(key));
        decode_value(L, yyjson_obj_iter_get_val(key), array_mark);
        lua_rawset(L, -3);
    }
}

static void decode_number(lua_State *L, yyjson_val *number)
{
    if (yyjson_is_real(number)) {
        lua_pushnumber(L, yyjson_get_real(number));
    } else if (yyjson_is_uint(number) && yyjson_get_uint(number) > INT64_MAX) {
        lua_uint64_push(L, yyjson_get_uint(number));
    } else {
        lua_int64_push(L, yyjson_get_sint(number));
    }
}

/* `array_mark` is where the marking metatable is on the stack. The parser has bounded the depth. */
static void decode_value(lua_State *L, yyjson_val *value, int array_mark)
{
    switch (yyjson_get_type(value)) {
    case YYJSON_TYPE_STR:
        lua_pushlstring(L, yyjson_get_str(value), yyjson_get_len(value));
        break;
    case YYJSON_TYPE_NUM:
        decode_number(L, value);
        break;
    case YYJSON_TYPE_BOOL:
        lua_pushboolean(L, yyjson_get_bool(value));
        break;
    case YYJSON_TYPE_ARR:
        decode_array(L, value, array_mark);
        break;
    case YYJSON_TYPE_OBJ:
        decode_object(L, value, array_mark);
        break;
    default:
        lua_pushlightuserdata(L, NULL);
    }
}

bool lua_json_push(lua_State *L, struct slice text, struct error *err)
{
    struct workspace *workspace = workspace_take(L);
    workspace->doc = json_parse(text, 0, err);
    bool parsed = workspace->doc != NULL;
    if (parsed) {
        registry_push(L, &array_mark_key);
        decode_value(L, yyjson_doc_get_root(workspace->doc), lua_gettop(L));
        lua_insert(L, -3); /* value workspace mark */
        lua_pop(L, 1);
    }
    workspace_return(L, workspace);
    return parsed;
}

static const void *array_mark_address(lua_State *L)
{
    registry_push(L, &array_mark_key);
    const void *address = lua_topointer(L, -1);
    lua_pop(L, 1);
    return address;
}

bool lua_json_append(lua_State *L, int index, struct buffer *out, struct error *err)
{
    CHECK(index > LUA_REGISTRYINDEX);
    index = index < 0 ? lua_gettop(L) + 1 + index : index;
    struct workspace *workspace = workspace_take(L);
    bool valid = lua_json_encode(L, index, array_mark_address(L), out, &workspace->members, err);
    workspace_return(L, workspace);
    return valid;
}

void lua_json_mark_array(lua_State *L)
{
    registry_push(L, &array_mark_key);
    lua_setmetatable(L, -2);
}

static int module_fail(lua_State *L, const struct error *err)
{
    lua_pushnil(L);
    lua_pushstring(L, err->message);
    return 2;
}

static int module_encode(lua_State *L)
{
    lua_settop(L, 1);
    struct workspace *workspace = workspace_take(L);
    struct buffer *text = &workspace->text;
    struct error err;
    bool valid = lua_json_encode(L, 1, array_mark_address(L), text, &workspace->members, &err);
    if (valid) {
        lua_pushlstring(L, text->data, text->size);
        lua_insert(L, -2); /* value text workspace */
    }
    workspace_return(L, workspace);
    return valid ? 1 : module_fail(L, &err);
}

static int module_decode(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TSTRING);
    struct slice text;
    text.data = lua_tolstring(L, 1, &text.size);
    struct error err;
    return lua_json_push(L, text, &err) ? 1 : module_fail(L, &err);
}

static int module_array(lua_State *L)
{
    if (lua_isnoneornil(L, 1)) {
        lua_settop(L, 0);
        lua_newtable(L);
    }
    luaL_checktype(L, 1, LUA_TTABLE);
    if (lua_getmetatable(L, 1) && lua_topointer(L, -1) != array_mark_address(L)) {
        return luaL_argerror(L, 1, "the table has a metatable; copy its items to a plain table");
    }
    lua_settop(L, 1);
    lua_json_mark_array(L);
    return 1;
}

int lua_json_open(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"encode", module_encode},
        {"decode", module_decode},
        {"array", module_array},
        {NULL, NULL},
    };
    lua_int64_prepare(L);
    if (luaL_newmetatable(L, WORKSPACE_TYPE)) { /* Not again: arrays keep the mark they have. */
        lua_pushcfunction(L, workspace_on_gc);
        lua_setfield(L, -2, "__gc");
        lua_newtable(L);
        registry_store(L, &array_mark_key);
    }
    lua_pop(L, 1);

    lua_newtable(L);
    luaL_setfuncs(L, functions, 0);
    lua_pushlightuserdata(L, NULL);
    lua_setfield(L, -2, "null");
    return 1;
}
