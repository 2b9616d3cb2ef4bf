/* Writes Lua values as JSON, for json.c. */
#pragma once

#include <lua.h>

#include "format/json/json.h"

/* What the encoder overwrites as it works. A zeroed struct will do. */
struct json_encoder_memory {
    struct buffer members; /* Those of all the open objects, the innermost last. */
    struct buffer sources; /* Likewise for the objects that they were decoded from. */
    struct buffer literals;
};

/* As lua_json_append(). `index` must be positive, and `source` may have no value. */
bool lua_json_encode(lua_State *L, int index, struct json_node source, struct buffer *out,
                     struct json_encoder_memory *memory, struct error *err);
