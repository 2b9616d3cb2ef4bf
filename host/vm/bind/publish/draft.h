/* From a script's message to a write. A binding that calls these takes three arguments first:
 *
 *     a topic or a sink's own route, and the script's table or event; or a route and its request
 *     (see lua/neap/message.lua); or the route of a cancel and nil. The third is the event being
 *     handled, or any other value.
 *
 * They raise at the script's line, though not once they have made the write, and leave anything on
 * the stack above the binding's own argument. */
#pragma once

#include "vm/bind/publish/options.h"

/* Returns NULL, having done nothing, if the script's message must become a request first: unless it
 * is an event with no changes, or a table with a known format and no option that needs a route.
 * `id`, unless NULL, is set to the event's, and is valid until the binding returns. A cancel leaves
 * it alone. */
struct write *draft_write_new(lua_State *L, struct slice *id);
