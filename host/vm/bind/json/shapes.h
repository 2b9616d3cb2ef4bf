/* Remembers the names of JSON objects that come again and again, as templates for lua_filltable().
 */
#pragma once

#include <lua.h>

#include "format/json/json.h"

enum { SHAPE_SLOTS = 256 };

/* A zeroed struct knows no shape. It goes with one Lua table, which starts out empty,
 * with room for twice SHAPE_SLOTS items. */
struct shapes {
    struct {
        const char *names;  /* Those of the slot's template, or NULL. The table keeps them alive. */
        uint32_t hash;      /* Of those names. */
        uint32_t last_hash; /* Of the last object that came to this slot. */
    } slots[SHAPE_SLOTS];
};

/* Pushes a template for the object's members, in their order, or returns false. `table` is the
 * stack index of the one that goes with `shapes`. */
bool shapes_push_template(lua_State *L, struct shapes *shapes, int table, yyjson_val *object);
