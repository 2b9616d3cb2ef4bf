/* 64-bit integers in Lua: plain numbers while those are exact, and LuaJIT's boxed ones beyond. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include <lua.h>

/* Must have run, with the standard library open, before the calls below. Running it again does no
 * harm. All of these may raise for lack of memory. */
void lua_int64_prepare(lua_State *L);

void lua_int64_push(lua_State *L, int64_t value);
void lua_uint64_push(lua_State *L, uint64_t value);

/* If the value at `index` is a boxed int64_t or uint64_t, gives its bits and which of them it is.
 */
bool lua_int64_unbox(lua_State *L, int index, uint64_t *bits, bool *is_unsigned);
