/* What the kernel tells of changes in a set of folders. It is only a hint: some file systems tell
 * nothing, and none tells of a link's target that lies elsewhere. */
#pragma once

#include "base/loop.h"

struct file_events;

/* `on_event` says that a file may have changed. Where the kernel refuses, it is never called. */
struct file_events *file_events_open(struct loop *loop, void (*on_event)(void *data), void *data);

/* Callbacks stop at once. */
void file_events_close(struct file_events *events);

/* Watches the entries of `folder`, but not those of its subfolders. */
void file_events_watch(struct file_events *events, const char *folder);

/* Stops watching the folders that have not been named since the last call. Returns false if one
 * that was named could not be watched. */
bool file_events_sweep(struct file_events *events);

/* Takes in the events that are waiting, which may call `on_event`. */
void file_events_read(struct file_events *events);

/* ---- What has been told since file_events_forget() ---- */

void file_events_forget(struct file_events *events);

/* True if there has been any event. */
bool file_events_heard(const struct file_events *events);

/* True if a file has been written to, and has not been closed yet. */
bool file_events_is_writing(const struct file_events *events);

/* True if the last file to be closed after writing, or renamed into place, has the name that `path`
 * ends in. */
bool file_events_saved_last(const struct file_events *events, const char *path);
