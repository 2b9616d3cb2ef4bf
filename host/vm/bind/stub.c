/* The module `neap.host.stub`, which is empty outside `neap test`. */
#include "vm/bind/bindings.h"
#include "vm/stubs.h"

static int module_ask(lua_State *L)
{
    const struct stubs *stubs = vm_generation(L)->runtime->stubs;
    vm_push_slice(L, stubs->ask(stubs->data, vm_check_slice(L, 1)));
    return 1;
}

int lua_stub_open(lua_State *L)
{
    static const luaL_Reg functions[] = {{"ask", module_ask}, {NULL, NULL}};
    static const luaL_Reg none[] = {{NULL, NULL}};
    vm_push_module(L, vm_generation(L)->runtime->stubs ? functions : none);
    return 1;
}
