/* The generations of a worker's scripts, and the subscriptions that they declare. Loading a new
 * generation changes only the subscriptions that differ, and retires the old one when it is idle.
 */
#pragma once

#include "script/generation.h"
#include "worker/application.h"

struct roster;

/* Copied. What it points to is borrowed until the roster is freed. */
struct roster_context {
    struct loop *loop;
    const struct settings *settings;
    struct transport *transport;
    struct publisher *publisher;
    struct connections *connections;
    struct control_topic *control;
    struct application *application;
    const struct outcome_observer *observer; /* May be NULL. */
    const struct stubs *stubs;               /* Likewise. */

    void (*on_stop_request)(void *data, int status);
    void (*on_failure)(void *data, const struct error *err);
    void *data;
};

struct roster *roster_new(const struct roster_context *context);

/* Only if nothing has loaded, or after roster_close() has called back. */
void roster_free(struct roster *roster);

/* Makes `scripts` the ones that handle each event from now on. If they do not load, nothing
 * changes. Never call it from inside Lua. */
bool roster_load(struct roster *roster, const struct scripts *scripts, struct error *err);

/* Opens the subscriptions that were waiting for the application to be admitted. */
void roster_on_admitted(struct roster *roster);

/* Passes notices to the newest generation. */
struct notifier *roster_notifier(struct roster *roster);

/* The worker's registry, which lasts as long as the roster. */
struct metrics *roster_metrics(const struct roster *roster);

/* Stops the subscriptions and the periodic hooks. Nothing may be loaded afterwards. */
void roster_drain(struct roster *roster);

/* Waits for that drain, runs the on_stop hooks, and calls `closed`, never inside this call. */
void roster_close(struct roster *roster, void (*closed)(void *data), void *data);

/* True from when the subscriptions are first ready, through any reload, until the drain. */
bool roster_is_ready(const struct roster *roster);

/* Adds "subscriptions", "sinks", "lua_memory_bytes", and "versions": those in use, the newest
 * first. */
void roster_describe(const struct roster *roster, yyjson_mut_doc *doc, yyjson_mut_val *status);
