/* Makes each layout when it is first asked for. */
#include "vm/bind/proto/layout.h"

#include "vm/vm.h"

/* Its address is a registry key. */
static char layouts_key;

void layouts_push(lua_State *L)
{
    vm_registry_push(L, &layouts_key);
    if (lua_isnil(L, -1)) {
        lua_pop(L, 1);
        lua_newtable(L);
        lua_pushvalue(L, -1);
        vm_registry_store(L, &layouts_key);
    }
}

void layout_push(lua_State *L, int layouts, const struct schema_message *message, bool is_json)
{
    int slot = (int)(2 * message->index) + is_json + 1;
    lua_rawgeti(L, layouts, slot);
    if (!lua_isnil(L, -1)) {
        return;
    }
    lua_pop(L, 1);
    int count = (int)message->field_count;
    lua_createtable(L, LAYOUT_NAMES + count, count);
    for (int i = 0; i < count; i++) {
        vm_push_slice(L, is_json ? message->fields[i].json_name : message->fields[i].name);
        lua_pushvalue(L, -1);
        lua_rawseti(L, -3, LAYOUT_NAMES + i);
        lua_pushboolean(L, true);
        lua_rawset(L, -3);
    }
    vm_push_template(L, LAYOUT_NAMES, count);
    lua_rawseti(L, -2, LAYOUT_TEMPLATE);
    lua_pushvalue(L, -1);
    lua_rawseti(L, layouts, slot);
}
