/* The C API can neither make nor read a cdata, so two small Lua functions do. */
#include "vm/decimal.h"

#include <lauxlib.h>

#define HELPERS "neap.decimal"

enum { HELPER_CTYPE = 1, HELPER_NEW, HELPER_TEXT };

/* There is one decimal for each text, so that equal ones are the same key of a table. */
static const char helpers[] = "local ffi, tonumber = require('ffi'), tonumber\n"
                              "local Decimal = ffi.typeof('struct { const double nearest; }')\n"
                              "local by_text = setmetatable({}, { __mode = 'v' })\n"
                              "local texts = setmetatable({}, { __mode = 'k' })\n"
                              "local function new(text)\n"
                              "    local decimal = by_text[text] or Decimal(tonumber(text))\n"
                              "    by_text[text], texts[decimal] = decimal, text\n"
                              "    return decimal\n"
                              "end\n"
                              "return { Decimal, new, function(value) return texts[value] end }\n";

/* Leaves room for its argument. */
static void helper_push(lua_State *L, int helper)
{
    luaL_checkstack(L, 2, "converting a decimal");
    lua_getfield(L, LUA_REGISTRYINDEX, HELPERS);
    lua_rawgeti(L, -1, helper);
    lua_replace(L, -2);
}

void lua_decimal_open(lua_State *L)
{
    lua_getfield(L, LUA_REGISTRYINDEX, HELPERS);
    if (lua_isnil(L, -1)) {
        if (luaL_loadbuffer(L, helpers, sizeof helpers - 1, "=neap.host.decimal") != 0) {
            lua_error(L);
        }
        lua_call(L, 0, 1);
        lua_setfield(L, LUA_REGISTRYINDEX, HELPERS);
    }
    lua_pop(L, 1);
    helper_push(L, HELPER_CTYPE);
    helper_push(L, HELPER_NEW);
    helper_push(L, HELPER_TEXT);
}

void lua_decimal_push(lua_State *L, struct slice text)
{
    helper_push(L, HELPER_NEW);
    lua_pushlstring(L, text.data, text.size);
    lua_call(L, 1, 1);
}

struct slice lua_decimal_text(lua_State *L, int index)
{
    struct slice text = SLICE_NULL;
    helper_push(L, HELPER_TEXT);
    lua_pushvalue(L, index < 0 ? index - 1 : index);
    lua_call(L, 1, 1);
    text.data = lua_tolstring(L, -1, &text.size); /* The weak table keeps the string alive. */
    lua_pop(L, 1);
    return text;
}
