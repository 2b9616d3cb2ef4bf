/* Makes Lua values of parsed JSON, for json.c, and recognises them again. */
#pragma once

#include <lua.h>

#include "format/json/json.h"
#include "vm/bind/json/shapes.h"

/* Pushes `root`, whose numbers are raw. The stack must end with the table that goes with `shapes`,
 * and the metatable that marks arrays. Fails, and pushes nothing, if a number is too large for a
 * double. `work` is overwritten. May raise. */
bool lua_json_decode(lua_State *L, yyjson_val *root, struct shapes *shapes, struct buffer *work);

/* Whether the table at `index` is just what decoding `source` would give, literals included. It is
 * much quicker than encoding the table to find out, but also says no where it cannot tell quickly:
 * for a wide object, a repeated name, or literals that have been used. May raise. */
bool lua_json_is_decoded_from(lua_State *L, int index, yyjson_val *source, struct buffer *work);
