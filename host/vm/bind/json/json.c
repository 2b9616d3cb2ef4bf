/* The JSON module: its functions, and the memory that a call borrows. */
#include "vm/bind/json/json.h"

#include "vm/bind/json/decode.h"
#include "vm/bind/json/encode.h"
#include "vm/bind/json/literals.h"
#include "vm/decimal.h"
#include "vm/int64.h"

#define WORKSPACE_TYPE "neap.host.json.workspace"

enum { WORKSPACE_KEPT_BYTES_MAX = 256 * 1024 };

/* The C memory of one call, in a userdata. The call takes it out of the registry and puts it back
 * at the end. So if Lua raises meanwhile the collector frees it, and a finalizer that uses JSON in
 * the middle of the call gets one of its own. */
struct workspace {
    yyjson_doc *doc;
    struct buffer text;
    struct json_encoder_memory encoder;
    struct shapes shapes; /* Their table is the userdata's environment. */
    bool finalized;       /* While a state closes, later finalizers can still reach the idle one. */
};

static void workspace_free_buffers(struct workspace *workspace)
{
    buffer_free(&workspace->text);
    buffer_free(&workspace->encoder.members);
    buffer_free(&workspace->encoder.sources);
    buffer_free(&workspace->encoder.literals);
}

static int workspace_on_gc(lua_State *L)
{
    struct workspace *workspace = luaL_checkudata(L, 1, WORKSPACE_TYPE);
    yyjson_doc_free(workspace->doc);
    workspace->doc = NULL;
    workspace_free_buffers(workspace);
    workspace->finalized = true;
    return 0;
}

/* Pushes a workspace. */
static struct workspace *workspace_take(lua_State *L)
{
    luaL_checkstack(L, 8, "using JSON");
    vm_registry_push(L, KEY_JSON_IDLE_WORKSPACE);
    struct workspace *workspace = lua_touserdata(L, -1);
    if (workspace) {
        lua_pushboolean(L, false);
        vm_registry_store(L, KEY_JSON_IDLE_WORKSPACE);
        return workspace;
    }
    lua_pop(L, 1);
    workspace = lua_newuserdata(L, sizeof *workspace);
    *workspace = (struct workspace){0};
    luaL_getmetatable(L, WORKSPACE_TYPE);
    CHECK(lua_istable(L, -1));
    lua_setmetatable(L, -2);
    lua_createtable(L, 2 * SHAPE_SLOTS, 0);
    lua_setfenv(L, -2);
    return workspace;
}

/* Pops the workspace. */
static void workspace_return(lua_State *L, struct workspace *workspace)
{
    yyjson_doc_free(workspace->doc);
    workspace->doc = NULL;
    workspace->text.size = 0;
    size_t bytes = workspace->text.capacity + workspace->encoder.members.capacity +
                   workspace->encoder.sources.capacity + workspace->encoder.literals.capacity;
    if (workspace->finalized || bytes > WORKSPACE_KEPT_BYTES_MAX) {
        workspace_free_buffers(workspace);
    }
    vm_registry_store(L, KEY_JSON_IDLE_WORKSPACE);
}

bool lua_json_push_parsed(lua_State *L, struct slice text, json_ticket parsed, struct error *err)
{
    struct workspace *workspace = workspace_take(L);
    yyjson_val *root = NULL;
    workspace->doc = json_unpark(parsed, &root);
    if (workspace->doc == NULL) {
        workspace->doc = json_parse(text, JSON_RAW_NUMBERS, err);
        root = yyjson_doc_get_root(workspace->doc);
    }
    bool is_decoded = false;
    if (workspace->doc) {
        lua_getfenv(L, -1);
        lua_json_push_array_mark(L);
        is_decoded = lua_json_decode(L, root, &workspace->shapes, &workspace->text);
        if (is_decoded) {
            lua_insert(L, -4); /* value workspace shapes mark */
        } else {
            CHECK(json_parse(text, 0, err) == NULL); /* Which says where the number is. */
        }
        lua_pop(L, 2);
    }
    workspace_return(L, workspace);
    return is_decoded;
}

static bool workspace_encode(lua_State *L, struct workspace *workspace, int index,
                             struct slice source, struct buffer *out, struct error *err)
{
    struct error ignored;
    workspace->doc = source.data ? json_parse(source, JSON_RAW_NUMBERS, &ignored) : NULL;
    return lua_json_encode(L, index, json_root(workspace->doc, source), out, &workspace->encoder,
                           err);
}

bool lua_json_append(lua_State *L, int index, struct slice source, struct buffer *out,
                     struct error *err)
{
    CHECK(index > LUA_REGISTRYINDEX);
    index = index < 0 ? lua_gettop(L) + 1 + index : index;
    struct workspace *workspace = workspace_take(L);
    bool valid = workspace_encode(L, workspace, index, source, out, err);
    workspace_return(L, workspace);
    return valid;
}

static int module_encode(lua_State *L)
{
    lua_settop(L, 1);
    struct workspace *workspace = workspace_take(L);
    struct buffer *text = &workspace->text;
    struct error err;
    bool valid = workspace_encode(L, workspace, 1, SLICE_NULL, text, &err);
    if (valid) {
        lua_pushlstring(L, text->data, text->size);
        lua_insert(L, -2); /* value text workspace */
    }
    workspace_return(L, workspace);
    return valid ? 1 : vm_fail(L, &err);
}

static int module_decode(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TSTRING);
    struct error err;
    return lua_json_push(L, vm_to_slice(L, 1), &err) ? 1 : vm_fail(L, &err);
}

static int module_array(lua_State *L)
{
    if (lua_isnoneornil(L, 1)) {
        lua_settop(L, 0);
        lua_newtable(L);
    }
    luaL_checktype(L, 1, LUA_TTABLE);
    lua_settop(L, 1);
    if (!lua_json_is_array(L, 1)) {
        luaL_argcheck(L, !lua_getmetatable(L, 1), 1,
                      "the table has a metatable; copy its items to a plain table");
        lua_json_push_array_mark(L);
        lua_setmetatable(L, -2);
    }
    return 1;
}

static int module_with_nulls(lua_State *L)
{
    lua_settop(L, 1);
    lua_literals_push_with_nulls(L, 1);
    return 1;
}

static int module_literals_of(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TTABLE);
    return lua_literals_push(L, 1);
}

int lua_json_open(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"encode", module_encode},
        {"decode", module_decode},
        {"array", module_array},
        {"with_nulls", module_with_nulls},
        {"literals_of", module_literals_of},
        {NULL, NULL},
    };
    lua_int64_prepare(L);
    if (luaL_newmetatable(L, WORKSPACE_TYPE)) { /* Not again: arrays keep the mark they have. */
        lua_pushcfunction(L, workspace_on_gc);
        lua_setfield(L, -2, "__gc");
        lua_json_make_marks(L);
    }
    lua_pop(L, 1);

    lua_newtable(L);
    luaL_setfuncs(L, functions, 0);
    int module = lua_gettop(L);
    lua_pushlightuserdata(L, NULL);
    lua_setfield(L, module, "null");
    lua_json_push_array_mark(L);
    lua_setfield(L, module, "ARRAY");
    lua_json_push_rows_mark(L);
    lua_setfield(L, module, "ROWS");
    lua_literals_open(L);
    lua_setfield(L, module, "NULLS");
    lua_setfield(L, module, "literals");
    lua_decimal_open(L);
    lua_setfield(L, module, "decimal_text");
    lua_setfield(L, module, "decimal");
    lua_setfield(L, module, "Decimal");
    return 1;
}
