/* Writes Lua values as JSON, for lua_json.c. */
#pragma once

#include <lua.h>

#include "base/buffer.h"
#include "base/error.h"

/* Appends the value at `index`, which must be positive, or nothing on failure. Tables with the
 * metatable `array_mark`, from lua_topointer(), are arrays. `work` is overwritten. May raise. */
bool lua_json_encode(lua_State *L, int index, const void *array_mark, struct buffer *out,
                     struct buffer *work, struct error *err);
