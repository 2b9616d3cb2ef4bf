/* From a script's message to a write. Each call may raise, though not once it has made the write,
 * and leaves the stack in any state. */
#pragma once

#include "vm/vm.h"

/* Encodes the draft at index 1, which lua/neap/message.lua has checked and completed. */
struct write *draft_write_new(lua_State *L, struct error *err);

/* A shortcut past lua/neap/message.lua, for the usual message, which writes the same record. It
 * takes a topic, the script's own table, and the event being handled or nil, at indexes 1 to 3.
 *
 * Returns NULL for a message with any other option or any fault, which must then go the long way.
 * `id`, unless NULL, is set to the event's, and is valid until the next message. */
struct write *draft_shortcut(lua_State *L, struct slice *id);
