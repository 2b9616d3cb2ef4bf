/* A snapshot is a copy of the script folders, named by its content. Workers load only from one, so
 * a worker that restarts never meets a half-saved or unchecked file. */
#pragma once

#include "script/scripts.h"
#include "supervisor/state_dir.h"

/* Copies `folders` into `dir`. Release `scripts` with scripts_free(); the files go when `dir` is
 * closed. The code is ERROR_INVALID when the folders are at fault. */
bool snapshot_take(struct scripts *scripts, const char *const *folders, size_t folder_count,
                   const struct state_dir *dir, struct error *err);
