/* JSON to Lua values and back, without loss: the module `neap.host.json`.
 *
 * JSON's null is the NULL light userdata. A decoded array carries a marking metatable, so that it
 * is still an array when empty. Integers beyond 2^53 are LuaJIT's 64-bit integers. */
#pragma once

#include <lua.h>

#include "base/buffer.h"
#include "base/error.h"

/* Returns { encode, decode, null, array }, of which the first two give `nil, err` on failure. Must
 * have run before the calls below. Runs lua_int64_prepare(). */
int lua_json_open(lua_State *L);

/* Pushes the value of `text`, or nothing on failure. May raise for lack of memory. */
bool lua_json_push(lua_State *L, struct slice text, struct error *err);

/* Appends the value at `index`. A failure appends nothing, and names the path to what cannot be
 * JSON; it is ERROR_TOO_LARGE beyond RECORD_BYTES_MAX. May raise for lack of memory, so a C local
 * must not be the only owner of `out`. */
bool lua_json_append(lua_State *L, int index, struct buffer *out, struct error *err);

/* Marks the table on top of the stack as an array. */
void lua_json_mark_array(lua_State *L);
