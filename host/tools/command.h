/* Runs the client commands that are written in Lua. */
#pragma once

#include "runtime/settings.h"

struct testing;

/* Runs `module`, one of the commands under lua/neap/commands, on a loop and a connection of its
 * own. `arguments` reach it as a table of strings, and "proto" among them names a folder of
 * schemas. Returns the exit status. */
int lua_command_run(const struct settings *settings, const char *module,
                    const struct properties *arguments);

/* Likewise, for one that runs scripts: see testing.h. */
int lua_command_run_testing(const struct settings *settings, const char *module,
                            const struct properties *arguments, struct testing *testing);
