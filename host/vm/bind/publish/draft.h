/* From a script's message to a write. A binding that calls these takes three arguments first:
 *
 *     a topic and the script's own table, or a route and its request (see lua/neap/message.lua),
 *     or the route of a cancel and nil; and then the event being handled, or any other value.
 *
 * They raise at the script's line, though not once they have made the write, and leave anything on
 * the stack above the binding's own argument. */
#pragma once

#include "vm/vm.h"

enum { DRAFT_OWN_ARGUMENT = 4 };

/* Returns NULL, having done nothing, if the script's own table must become a request first: when it
 * is no table, or has an unknown format or an option that only a route can have. `id`, unless NULL,
 * is set to the event's, and is valid until the binding returns. A cancel leaves it alone. */
struct write *draft_write_new(lua_State *L, struct slice *id);

/* A binding: gives a new request the id, the source and the trace that interceptors are to see. */
int draft_complete(lua_State *L);

/* Pushes a table from the name of each option that the encoder reads to true. */
void draft_push_option_names(lua_State *L);
