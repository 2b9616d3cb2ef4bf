/* Small moves on the Lua stack that the bindings share. */
#include "vm/vm.h"

#include <stdarg.h>
#include <stdio.h>

void vm_push_module(lua_State *L, const luaL_Reg *functions)
{
    lua_newtable(L);
    lua_pushlightuserdata(L, vm_generation(L));
    luaL_setfuncs(L, functions, 1);
}

bool vm_call(struct generation *generation, lua_CFunction function, void *data, struct error *err)
{
    if (lua_cpcall(generation->L, function, data) != LUA_OK) {
        vm_take_error(generation->L, err);
        return false;
    }
    return true;
}

void vm_take_error(lua_State *L, struct error *err)
{
    struct slice text = vm_to_slice(L, -1);
    error_set(err, ERROR_INVALID, "%s", text.data ? text.data : "a script raised an error");
    lua_pop(L, 1);
}

void vm_push_from_module(lua_State *L, const char *module, const char *name)
{
    lua_getfield(L, LUA_REGISTRYINDEX, "neap.require");
    lua_pushstring(L, module);
    lua_call(L, 1, 1);
    lua_getfield(L, -1, name);
    lua_remove(L, -2);
}

int vm_fail(lua_State *L, const struct error *err)
{
    lua_pushnil(L);
    lua_pushstring(L, err->message);
    return 2;
}

int vm_result(lua_State *L, bool ok, const struct error *err)
{
    lua_pushboolean(L, true);
    return ok ? 1 : vm_fail(L, err);
}

void vm_raise(lua_State *L, const char *format, ...)
{
    char message[2 * ERROR_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    vm_push_from_module(L, "neap.errors", "where");
    lua_call(L, 0, 1);
    lua_pushstring(L, message);
    lua_concat(L, 2);
    lua_error(L);
    abort();
}

void vm_set_slice(lua_State *L, const char *name, struct slice value)
{
    if (value.data) {
        lua_pushlstring(L, value.data, value.size);
        lua_setfield(L, -2, name);
    }
}

void vm_push_position(lua_State *L, struct position position)
{
    if (position_is_number(position)) {
        lua_pushnumber(L, (lua_Number)position_number(position));
    } else {
        lua_pushstring(L, POSITION_TEXT(position));
    }
}

struct position vm_check_position(lua_State *L, int index)
{
    struct position position = POSITION_NONE;
    return position_parse(vm_to_slice(L, index), &position)
               ? position
               : position_of_number((int64_t)luaL_checknumber(L, index));
}

void vm_set_position(lua_State *L, const char *name, struct position value)
{
    vm_push_position(L, value);
    lua_setfield(L, -2, name);
}

void vm_set_number(lua_State *L, const char *name, double value)
{
    lua_pushnumber(L, value);
    lua_setfield(L, -2, name);
}

void vm_set_boolean(lua_State *L, const char *name, bool value)
{
    lua_pushboolean(L, value);
    lua_setfield(L, -2, name);
}

void vm_push_field(lua_State *L, int index, const char *name)
{
    lua_pushstring(L, name);
    lua_rawget(L, index < 0 ? index - 1 : index);
}

struct slice vm_field_slice(lua_State *L, int index, const char *name)
{
    vm_push_field(L, index, name);
    struct slice value = vm_to_slice(L, -1); /* The table keeps the string alive. */
    lua_pop(L, 1);
    return value;
}

double vm_field_number(lua_State *L, int index, const char *name, double otherwise)
{
    vm_push_field(L, index, name);
    double value = lua_type(L, -1) == LUA_TNUMBER ? lua_tonumber(L, -1) : otherwise;
    lua_pop(L, 1);
    return value;
}
