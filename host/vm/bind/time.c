/* The module `neap.host.time`: the host's RFC 3339, in whole seconds and nanoseconds. */
#include "base/timestamp.h"
#include "vm/bind/bindings.h"

static int module_parse(lua_State *L)
{
    struct timestamp time;
    struct error err;
    if (!timestamp_parse(vm_check_slice(L, 1), &time, &err)) {
        return vm_fail(L, &err);
    }
    lua_pushnumber(L, (lua_Number)time.seconds);
    lua_pushnumber(L, time.nanos);
    return 2;
}

static int module_format(lua_State *L)
{
    struct timestamp time = {.seconds = luaL_checkinteger(L, 1), .nanos = luaL_checkint(L, 2)};
    luaL_argcheck(L, timestamp_is_valid(time), 1, "not a time");
    char text[TIMESTAMP_TEXT_BYTES];
    vm_push_slice(L, timestamp_format(time, text));
    return 1;
}

int lua_time_open(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"parse", module_parse},
        {"format", module_format},
        {NULL, NULL},
    };
    vm_push_module(L, functions);
    return 1;
}
