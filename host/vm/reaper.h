/* Frees the memory of closed Lua VMs in the thread pool, since that takes time in proportion to
 * what they held. Their finalizers still run inside lua_close(). */
#pragma once

#include "base/loop.h"

/* Applies to every VM of the process, each of which must be closed on the loop's thread. */
void reaper_start(struct loop *loop);

/* lua_close() frees the memory itself again. loop_free() waits for what is being freed. */
void reaper_stop(void);
