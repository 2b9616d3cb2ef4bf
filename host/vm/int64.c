/* The C API can neither make nor read LuaJIT's boxed integers, so two small Lua functions do. A
 * value crosses over as its two halves, which numbers hold exactly. */
#include "vm/int64.h"

#include "vm/vm.h"

#define EXACT_MAX (INT64_C(1) << 53)

enum { LUA_TYPE_CDATA = 10 }; /* What lua_type() says, though lua.h has no name for it. */

/* A table tells boxed keys apart by their identity, so equal integers get the same box. */
static const char helpers[] =
    "local ffi, tonumber, tostring = require('ffi'), tonumber, tostring\n"
    "local istype, signed, unsigned = ffi.istype, ffi.typeof('int64_t'), ffi.typeof('uint64_t')\n"
    "local boxes = setmetatable({}, { __mode = 'v' })\n"
    "local function box(key, high, low, is_unsigned)\n"
    "    local boxed = boxes[key]\n"
    "    if not boxed then\n"
    "        local bits = unsigned(high) * 2^32 + low\n"
    "        boxed = is_unsigned and bits or signed(bits)\n"
    "        boxes[key] = boxed\n"
    "    end\n"
    "    return boxed\n"
    "end\n"
    "local function unbox(value)\n"
    "    local is_unsigned = istype(unsigned, value)\n"
    /* The ctype itself passes istype() too, but prints as "ctype<int64_t>". */
    "    if (is_unsigned or istype(signed, value)) and tostring(value):sub(-1) ~= '>' then\n"
    "        local bits = unsigned(value)\n"
    "        return tonumber(bits / 2^32), tonumber(bits % 2^32), is_unsigned\n"
    "    end\n"
    "end\n"
    "return box, unbox\n";

/* Leaves room for its arguments. */
static void helper_push(lua_State *L, enum vm_key key)
{
    luaL_checkstack(L, 5, "converting a 64-bit integer");
    vm_registry_push(L, key);
    CHECK(lua_isfunction(L, -1));
}

void lua_int64_prepare(lua_State *L)
{
    if (luaL_loadbuffer(L, helpers, sizeof helpers - 1, "=neap.host.int64") != 0) {
        lua_error(L);
    }
    lua_call(L, 0, 2);
    vm_registry_store(L, KEY_INT64_UNBOX);
    vm_registry_store(L, KEY_INT64_BOX);
}

static void box_push(lua_State *L, uint64_t bits, bool is_unsigned)
{
    char key[sizeof bits + 1] = {[sizeof bits] = (char)is_unsigned};
    memcpy(key, &bits, sizeof bits);
    helper_push(L, KEY_INT64_BOX);
    lua_pushlstring(L, key, sizeof key);
    lua_pushnumber(L, (lua_Number)(bits >> 32));
    lua_pushnumber(L, (lua_Number)(bits & UINT32_MAX));
    lua_pushboolean(L, is_unsigned);
    lua_call(L, 4, 1);
}

void lua_int64_push(lua_State *L, int64_t value)
{
    if (value >= -EXACT_MAX && value <= EXACT_MAX) {
        lua_pushnumber(L, (lua_Number)value);
    } else {
        box_push(L, (uint64_t)value, false);
    }
}

void lua_uint64_push(lua_State *L, uint64_t value)
{
    if (value <= EXACT_MAX) {
        lua_pushnumber(L, (lua_Number)value);
    } else {
        box_push(L, value, true);
    }
}

bool lua_int64_unbox(lua_State *L, int index, uint64_t *bits, bool *is_unsigned)
{
    if (lua_type(L, index) != LUA_TYPE_CDATA) {
        return false;
    }
    lua_pushvalue(L, index);
    helper_push(L, KEY_INT64_UNBOX);
    lua_insert(L, -2);
    lua_call(L, 1, 3); /* high low is_unsigned */
    bool boxed = !lua_isnil(L, -3);
    if (boxed) {
        *bits = (uint64_t)lua_tonumber(L, -3) << 32 | (uint64_t)lua_tonumber(L, -2);
        *is_unsigned = lua_toboolean(L, -1);
    }
    lua_pop(L, 3);
    return boxed;
}
