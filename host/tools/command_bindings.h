/* The Lua modules that only the client commands have. lua/neap/host/ describes each. */
#pragma once

#include "vm/bind/bindings.h"
#include "vm/task.h"

/* What they keep between calls. It is the `data` of the command's runtime. */
struct command_state {
    struct reader *reader;   /* NULL unless one is open. */
    struct replay *replay;   /* NULL until it is first used. */
    struct testing *testing; /* NULL unless it runs scripts. */
};

static inline struct command_state *command_state(const struct generation *generation)
{
    return generation->runtime->data;
}

int lua_admin_open(lua_State *L);
int lua_reader_open(lua_State *L);
int lua_replay_open(lua_State *L);
int lua_schedules_open(lua_State *L);

/* Closes `reader`, which may be NULL. `closed` may be called inside this call. */
void lua_reader_close(struct reader *reader, void (*closed)(void *data), void *data);

/* The record that the reader gave last, until it gives another. Raises if there is none. */
const struct record *lua_reader_current(lua_State *L);

/* Reads the table of offsets by partition at `index`, into a userdata that it pushes. */
struct partition_offset *lua_admin_push_positions(lua_State *L, const char *topic, int index,
                                                  size_t *count);
