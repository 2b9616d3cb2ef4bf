/* A lock on a file that is written without syncing. It also tells whether the file can be trusted:
 * a process that dies loses no write, but a machine that stops may have kept only some. */
#pragma once

#include <stdbool.h>

/* Returns the lock's descriptor, which close() releases, or -1 with errno set. That is EWOULDBLOCK
 * if another has it. */
int boot_lock_take(const char *lock_path, bool *is_trusted);

/* Call it when the file has been synced, and will not be written again under this lock. */
void boot_lock_mark_synced(int lock);

/* The file may be damaged. */
void boot_lock_distrust(int lock);
