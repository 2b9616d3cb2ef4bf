/* A store-and-forward folder as one worker has it open: the queue, and the flags by which a host's
 * workers tell each other what the queue itself does not show. */
#pragma once

#include "base/list.h"
#include "store/queue.h"

/* A flag is up for as long as any worker raises it. It falls when that worker dies. */
enum spool_dir_flag {
    SPOOL_DIR_APPENDING, /* Records are on their way to the queue. */
    SPOOL_DIR_STRAYS,    /* A producer still has copies of queued records, which may land. */
    SPOOL_DIR_CLOSING,   /* The reader is near the end of the queue, so new records should wait. */
    SPOOL_DIR_FLAG_COUNT,
};

struct spool_dir {
    struct queue *queue;  /* NULL while its file is being replaced, or there is no room for one. */
    struct error failure; /* Why it could not be opened. Its message is empty if it could. */
    char *folder;         /* Absolute and with no links, once it has been made. */

    /* The rest is private. */
    struct list link;
    char *sink;
    size_t users;
    int flags_fd;
    bool is_raised[SPOOL_DIR_FLAG_COUNT];
    struct timer *wake;
    struct loop *loop;
    int64_t host_id;
    int64_t tend_at_ms;
};

/* A worker's open folders, including those that are still closing. */
struct spool_dirs {
    struct loop *loop;
    int64_t host_id;
    struct list all;
    struct timer *wake; /* Gets timer_soon() when one has closed. */
};

/* Opens the folder, or shares it if the same sink has it open. Fails if another sink or another
 * host has it, but not for want of room: spool_dir_tend() then opens the queue later. */
struct spool_dir *spool_dir_acquire(struct spool_dirs *dirs, const char *path, const char *sink,
                                    struct error *err);

/* Acquires it once more. */
void spool_dir_share(struct spool_dir *dir);

/* `dir` may be NULL. Its last user must have no change to the queue under way. */
void spool_dir_release(struct spool_dir *dir);

/* Leaves those that are closing to finish alone, so that `dirs` can be freed. */
void spool_dirs_forget(struct spool_dirs *dirs);

/* Call it several times a second. It opens a queue that is closed, and gives the disk back the
 * space of one that has drained. `is_idle` says that this worker is neither appending nor reading.
 */
void spool_dir_tend(struct spool_dir *dir, bool is_idle);

/* Zero while the queue is closed. */
struct queue_level spool_dir_level(const struct spool_dir *dir);

/* True also when the queue has a file, but is closed. */
bool spool_dir_may_have_records(const struct spool_dir *dir);

/* Costs nothing unless it is a change. */
void spool_dir_set_flag(struct spool_dir *dir, enum spool_dir_flag flag, bool is_raised);

/* By any worker. It may take a system call, so ask once for many records. */
bool spool_dir_has_flag(const struct spool_dir *dir, enum spool_dir_flag flag);
