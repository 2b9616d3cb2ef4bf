/* JSON to Lua values and back, without loss: the module `neap.host.json`.
 *
 * In an array or alone, JSON's null is the NULL light userdata. An object's null members, and the
 * text of numbers, are among its table's literals: see literals.h. A decoded array carries a
 * marking metatable, so that it is still an array when empty. Integers beyond 2^53 are LuaJIT's
 * 64-bit integers, and those beyond 64 bits are decimals: see vm/decimal.h. */
#pragma once

#include <lua.h>

#include "format/json/json.h"

/* Returns the module that lua/neap/host/json.lua describes. Must have run before the calls below.
 * Prepares 64-bit integers, decimals and literals too. */
int lua_json_open(lua_State *L);

/* Pushes the value of `text`, or nothing on failure. It is not parsed again if its document is
 * still parked. May raise for lack of memory. */
bool lua_json_push_parsed(lua_State *L, struct slice text, json_ticket parsed, struct error *err);

static inline bool lua_json_push(lua_State *L, struct slice text, struct error *err)
{
    return lua_json_push_parsed(L, text, 0, err);
}

/* Appends the value at `index`. `source` is null, or the JSON that the value was decoded from: each
 * part that still has the same value is then written as the text that it has there.
 *
 * A failure appends nothing, and names the path to what cannot be JSON; it is ERROR_TOO_LARGE
 * beyond RECORD_BYTES_MAX. May raise for lack of memory, so a C local must not be the only owner of
 * `out`. */
bool lua_json_append(lua_State *L, int index, struct slice source, struct buffer *out,
                     struct error *err);
