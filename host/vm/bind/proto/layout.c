/* Makes each layout when it is first asked for. */
#include "vm/bind/proto/layout.h"

#include "vm/vm.h"

void layouts_push(lua_State *L, const struct schema_pool *pool)
{
    vm_registry_push(L, KEY_PROTO_LAYOUTS);
    if (lua_isnil(L, -1)) {
        lua_pop(L, 1);
        lua_createtable(L, 2 * (int)schema_message_count(pool), 0);
        lua_pushvalue(L, -1);
        vm_registry_store(L, KEY_PROTO_LAYOUTS);
    }
}

void layout_push_new(lua_State *L, int layouts, int slot, const struct schema_message *message,
                     bool is_json)
{
    int count = (int)message->field_count;
    lua_createtable(L, LAYOUT_NAMES + count, 0);
    lua_createtable(L, 0, count);
    for (int i = 0; i < count; i++) {
        vm_push_slice(L, is_json ? message->fields[i].json_name : message->fields[i].name);
        lua_pushvalue(L, -1); /* layout template name name */
        lua_rawseti(L, -4, LAYOUT_NAMES + i);
        lua_pushinteger(L, i + 1);
        lua_rawset(L, -3);
    }
    lua_rawseti(L, -2, LAYOUT_TEMPLATE);
    lua_pushvalue(L, -1);
    lua_rawseti(L, layouts, slot);
}
