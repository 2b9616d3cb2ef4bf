/* Holds one Lua VM to --script-memory and --script-stall.
 *
 * Past either, each further instruction of a script raises an error, so that catching it achieves
 * nothing. Our own Lua runs on, and ends that state when it has caught the error. */
#pragma once

#include <lua.h>

#include "runtime/settings.h"
#include "runtime/watchdog_page.h"

struct limits;

/* Becomes the allocator of `L`, in front of the one it has. Borrows `settings`. */
struct limits *limits_new(lua_State *L, const struct settings *settings);

/* Closes `L`, and frees `limits`. */
void limits_close_vm(struct limits *limits);

/* These go around a protected call into the VM, and the limits hold only between them. For an
 * attempt, call watchdog_page_set_place() first. A run inside another counts as part of that one.
 *
 * limits_leave() takes what limits_enter() returned, and may collect garbage. */
struct limits *limits_enter(struct limits *limits, enum run_kind kind);
void limits_leave(struct limits *limits, struct limits *outer);

/* While nothing would catch the error, memory is counted but not refused, except to a finalizer. */
void limits_set_unprotected(struct limits *limits, bool is_unprotected);

/* The binding that lets scripts run again. It returns why they were stopped, if they were. */
int limits_take_breach(lua_State *L);

/* Has this process obey the supervisor's interrupts. `on_full` is called, and must not act at once,
 * when what a VM keeps between runs leaves handlers no room: only a new VM can mend that. */
void limits_supervise(void (*on_full)(void *data), void *data);
