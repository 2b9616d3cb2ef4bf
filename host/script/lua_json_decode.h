/* Makes Lua values of parsed JSON, for lua_json.c. */
#pragma once

#include <lua.h>

#include "codec/json.h"

/* Pushes `root`, whose numbers are raw. The metatable that marks arrays must be on top of the
 * stack. Fails, and pushes nothing, if a number is too large for a double. `work` is overwritten.
 * May raise.
 */
bool lua_json_decode(lua_State *L, yyjson_val *root, struct buffer *work);
