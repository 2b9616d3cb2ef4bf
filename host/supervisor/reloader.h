/* Owns a host's snapshots. When the script folders change it takes a new one, puts it on trial, and
 * only if it passes hands it to the workers. */
#pragma once

#include "supervisor/pool.h"
#include "supervisor/script_tree.h"
#include "supervisor/state_dir.h"
#include "supervisor/trial.h"

struct reloader;

/* Takes the first snapshot, whose trial is the caller's task. Borrows its arguments. On failure
 * returns NULL, with ERROR_INVALID if the folders are at fault. */
struct reloader *reloader_open(struct loop *loop, const struct settings *settings,
                               const char *const *folders, size_t folder_count,
                               struct state_dir *dir, struct error *err);

/* The scripts that serve. Valid until they are replaced in the pool. */
const struct scripts *reloader_scripts(const struct reloader *reloader);

/* Their files, without the contents. Valid for as long. */
const struct script_tree *reloader_tree(const struct reloader *reloader);

/* Begins to watch, for a pool that runs reloader_scripts(). */
void reloader_start(struct reloader *reloader, struct pool *pool, struct trial_observer observer);

/* Reloads even if no file has changed. Before reloader_start(), it waits for that. */
void reloader_force(struct reloader *reloader);

/* Records that scripts which passed their trial did not load in worker `index`. */
void reloader_note_refusal(struct reloader *reloader, int index, const char *reason);

/* Returns to the scripts before `version`, if that still serves and is on probation. */
bool reloader_roll_back(struct reloader *reloader, const char *version, const char *finding);

/* Removes the snapshots that no process can need again. Call it when a worker's status changes. */
void reloader_sweep(struct reloader *reloader);

/* {"version", "reloads", "refusals", "rollbacks", "probation", "error"}. */
yyjson_mut_val *reloader_status(const struct reloader *reloader, yyjson_mut_doc *doc);

/* Ends reloading. If a trial is running, `on_idle` follows when its process has gone. */
void reloader_stop(struct reloader *reloader, void (*on_idle)(void *data), void *data);
bool reloader_is_idle(const struct reloader *reloader);

/* Only while it is idle. The files go when the state folder is closed. */
void reloader_free(struct reloader *reloader);
