/* The folder that holds a host's snapshots and its workers' local stores. */
#pragma once

#include "base/error.h"

struct state_dir {
    char *path;      /* Absolute. */
    char *snapshots; /* A folder inside it, which lasts only for this run. */
    char *overflow;  /* A folder in memory, for snapshots that the disk refused. May be NULL. */
    int lock_fd;     /* -1 for a temporary folder. */
};

/* Makes the folder if need be, and locks it against other hosts. */
bool state_dir_open(struct state_dir *dir, const char *path, struct error *err);

/* Makes a new folder inside `parent`, or if that is NULL inside the system's temporary folder. */
bool state_dir_open_temporary(struct state_dir *dir, const char *parent, struct error *err);

/* Makes `overflow`, unless it exists. */
bool state_dir_overflow(struct state_dir *dir);

/* Removes the snapshots, and the whole folder if it is temporary. Harmless for a zeroed struct. */
void state_dir_close(struct state_dir *dir);
