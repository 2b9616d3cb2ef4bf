/* Decimals: JSON numbers that are kept as their text, such as integers beyond 64 bits. One is a
 * cdata, to which lua/neap/number.lua gives its operators. These may raise for lack of memory. */
#pragma once

#include <lua.h>

#include "base/slice.h"

/* Pushes the ctype, and the two functions that make a decimal of text and give its text back. Must
 * have run, with the standard library open, before the calls below. */
void lua_decimal_open(lua_State *L);

/* `text` must be a JSON number. */
void lua_decimal_push(lua_State *L, struct slice text);

/* The text of the decimal at `index`, with a NUL after it, or null for any other value. It is valid
 * for as long as the decimal is. */
struct slice lua_decimal_text(lua_State *L, int index);
