/* The generations of a worker's scripts, and the subscriptions that they declare. Loading a new
 * generation changes only the subscriptions that differ, and retires the old one when it is idle.
 */
#pragma once

#include "vm/generation.h"
#include "worker/application.h"
#include "worker/unrouted.h"

struct reconciler;

/* Borrows its arguments. It gives the runtime its sinks, and a notifier that passes notices to the
 * newest generation. */
struct reconciler *reconciler_new(struct runtime *runtime, struct application *application,
                                  struct unrouted *unrouted);

/* Only if nothing has loaded, or after reconciler_close() has called back. */
void reconciler_free(struct reconciler *reconciler);

/* Makes `scripts` the ones that handle each event from now on. If they do not load, nothing
 * changes. Never call it from inside Lua. */
bool reconciler_load(struct reconciler *reconciler, const struct scripts *scripts,
                     struct error *err);

/* Opens the subscriptions that were waiting for the application to be admitted. */
void reconciler_on_admitted(struct reconciler *reconciler);

/* Stops the subscriptions and the periodic hooks. Nothing may be loaded afterwards. */
void reconciler_drain(struct reconciler *reconciler);

/* Waits for that drain, runs the on_stop hooks, and calls `closed`, never inside this call. */
void reconciler_close(struct reconciler *reconciler, void (*closed)(void *data), void *data);

/* True from when the subscriptions are first ready, through any reload, until the drain. */
bool reconciler_is_ready(const struct reconciler *reconciler);

/* Adds "subscriptions", "sinks", "lua_memory_bytes", "probation", and "versions": those in use, the
 * newest first. */
void reconciler_describe(const struct reconciler *reconciler, yyjson_mut_doc *doc,
                         yyjson_mut_val *status);
