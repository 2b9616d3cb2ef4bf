/* A layout is a Lua table that is kept for one message in one style, so that its fields' names are
 * made into strings only once. Each name is also a key of it, whose value is true. */
#pragma once

#include "vm/bind/proto/proto.h"

enum {
    LAYOUT_METATABLE =
        1,           /* The decoder's, for proto2. False if none is needed, and nil at first. */
    LAYOUT_TEMPLATE, /* It has a place for each field: see vm_push_template(). */
    LAYOUT_NAMES,    /* From here on, in the order of the fields. */
};

/* Pushes the table that holds all the layouts. */
void layouts_push(lua_State *L);

/* `layouts` is that table's index on the stack. */
void layout_push(lua_State *L, int layouts, const struct schema_message *message, bool is_json);
