/* A snapshot is a copy of the script folders, named by its content. Workers load only from one, so
 * a worker that restarts never meets a half-saved or unchecked file. */
#pragma once

#include "supervisor/script_tree.h"
#include "supervisor/state_dir.h"
#include "vm/scripts.h"

/* Copies `folders` into `dir`, or into its overflow. Release `scripts` with scripts_free(); the
 * files go when `dir` is closed. The code is ERROR_INVALID when the folders are at fault. */
bool snapshot_take(struct scripts *scripts, const char *const *folders, size_t folder_count,
                   struct state_dir *dir, struct error *err);

/* The same for a tree that has been read, whose version must not be in `dir` already. A failure
 * leaves nothing behind. */
bool snapshot_write(struct scripts *scripts, const struct script_tree *tree, struct state_dir *dir,
                    struct error *err);

/* Removes the files, and frees `scripts`. */
void snapshot_remove(struct scripts *scripts);
