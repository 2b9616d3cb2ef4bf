/* Makes the table of a JSON object, and its keys, from those of an earlier object with the same
 * names. What is remembered is only a hint, and never changes what an object decodes to. */
#pragma once

#include <lua.h>

#include "format/json/json.h"

enum { SHAPE_SLOTS = 256 };

/* A zeroed struct knows no shape. It goes with one Lua table, which starts out empty. */
struct shapes {
    struct {
        uint32_t held; /* The hash of the shape that the table has for this slot. */
        uint32_t seen; /* That of the last object that came to it. */
    } slots[SHAPE_SLOTS];
};

/* Pushes the object's shape or nil, and then an empty table with room for its members. `table` is
 * the stack index of the one that goes with `shapes`. */
void shapes_push_table(lua_State *L, struct shapes *shapes, int table, yyjson_val *object);

/* Pushes the name of the object's member at `position`, from 0. `shape` is a stack index. */
void shapes_push_name(lua_State *L, int shape, size_t position, struct slice name);
