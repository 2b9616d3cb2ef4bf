/* Sits in front of a Lua VM's allocator and hands freed blocks straight out again.
 *
 * Every event leaves behind a few blocks of much the same sizes as the one before. LuaJIT's
 * allocator would merge them as they are swept, only to split them again. */
#pragma once

#include <lua.h>

struct recycler;

/* Becomes the allocator of `L`. */
struct recycler *recycler_new(lua_State *L);

/* Gives `L` its own allocator back. Call it before lua_close(), which releases the VM's memory only
 * if it finds that allocator in place. */
void recycler_free(struct recycler *recycler, lua_State *L);
