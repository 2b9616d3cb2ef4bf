/* Each flag is one byte of a file, and raising it is taking a shared lock on that byte. Nobody
 * takes an exclusive one, so raising never waits, and asking disturbs no one. */
#include "sink/spool/spool_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"

/* A drained queue's file is deleted only once every worker has closed it. They share a monotonic
 * clock, so each closes it in the same window of every period, and opens it again when the file has
 * gone or the window has ended. A worker that is stuck therefore only postpones the deletion. */
enum { SHRINK_PERIOD_MS = 3000, SHRINK_WINDOW_MS = 400, OPEN_AGAIN_MS = 1000 };

static struct flock flag_lock(enum spool_dir_flag flag, short type)
{
    return (struct flock){.l_type = type, .l_whence = SEEK_SET, .l_start = flag, .l_len = 1};
}

void spool_dir_set_flag(struct spool_dir *dir, enum spool_dir_flag flag, bool is_raised)
{
    if (dir->is_raised[flag] != is_raised) {
        struct flock lock = flag_lock(flag, is_raised ? F_RDLCK : F_UNLCK);
        /* The flags serve order alone, and after a failure the next call tries again. */
        if (fcntl(dir->flags_fd, F_OFD_SETLK, &lock) == 0) {
            dir->is_raised[flag] = is_raised;
        }
    }
}

bool spool_dir_has_flag(const struct spool_dir *dir, enum spool_dir_flag flag)
{
    struct flock lock = flag_lock(flag, F_WRLCK);
    return dir->is_raised[flag] ||
           (fcntl(dir->flags_fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK);
}

struct queue_level spool_dir_level(const struct spool_dir *dir)
{
    return dir->queue ? queue_level(dir->queue) : (struct queue_level){0};
}

bool spool_dir_may_have_records(const struct spool_dir *dir)
{
    return dir->queue ? queue_level(dir->queue).count > 0 : queue_exists(dir->folder);
}

/* Makes the folder, and replaces `*folder` with its real path. */
static bool spool_dir_resolve(char **folder, struct error *err)
{
    if (!folder_make(*folder, err)) {
        error_wrap(err, "store_and_forward needs a path that neap can write to");
        return false;
    }
    char *real = realpath(*folder, NULL);
    if (real == NULL) {
        return FAIL(err, ERROR_FAILED, "cannot find %s: %s", *folder, strerror(errno));
    }
    free(*folder);
    *folder = real;
    return true;
}

static bool spool_dir_open_queue(struct spool_dir *dir, struct error *err)
{
    if (!spool_dir_resolve(&dir->folder, err)) {
        return false;
    }
    dir->queue = queue_open(dir->loop, dir->folder, dir->host_id, err);
    if (dir->queue == NULL || dir->flags_fd >= 0) {
        return dir->queue != NULL;
    }
    char *path = memory_printf("%s/flags.lock", dir->folder);
    dir->flags_fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (dir->flags_fd < 0) {
        error_set(err, ERROR_FAILED, "cannot open %s: %s", path, strerror(errno));
        queue_close(dir->queue, NULL, NULL);
        dir->queue = NULL;
    }
    free(path);
    return dir->queue != NULL;
}

static void spool_dir_open_later(struct spool_dir *dir, const struct error *err)
{
    if (dir->failure.message[0] == '\0') {
        LOG(LOG_ERROR, "a sink has no queue, so an outage holds its writes; make room on the disk",
            log_text("sink", dir->sink), log_text("cause", err->message));
    }
    dir->failure = *err;
    dir->tend_at_ms = loop_now_ms(dir->loop) + OPEN_AGAIN_MS;
}

void spool_dir_tend(struct spool_dir *dir, bool is_idle)
{
    int64_t now_ms = loop_now_ms(dir->loop);
    int64_t phase_ms = now_ms % SHRINK_PERIOD_MS;
    if (dir->queue) {
        if (is_idle && phase_ms < SHRINK_WINDOW_MS && now_ms >= dir->tend_at_ms &&
            queue_level(dir->queue).count == 0) {
            dir->tend_at_ms = now_ms - phase_ms + SHRINK_WINDOW_MS;
            if (queue_has_grown(dir->folder)) {
                queue_close(dir->queue, NULL, NULL);
                dir->queue = NULL;
            }
        }
        return;
    }
    bool has_failed = dir->failure.message[0] != '\0';
    if (now_ms < dir->tend_at_ms && (has_failed || queue_has_grown(dir->folder))) {
        return;
    }
    struct error err;
    if (!spool_dir_open_queue(dir, &err)) {
        spool_dir_open_later(dir, &err);
    } else if (has_failed) {
        dir->failure.message[0] = '\0';
        LOG(LOG_INFO, "the sink's queue is open", log_text("sink", dir->sink));
    }
}

static void spool_dir_free(void *data)
{
    struct spool_dir *dir = data;
    if (dir->wake) {
        timer_soon(dir->wake);
    }
    list_remove(&dir->link);
    if (dir->flags_fd >= 0) {
        close(dir->flags_fd);
    }
    free(dir->folder);
    free(dir->sink);
    free(dir);
}

static struct spool_dir *spool_dir_open(struct spool_dirs *dirs, const char *folder,
                                        const char *sink, struct error *err)
{
    struct spool_dir *dir = memory_alloc(sizeof *dir);
    *dir = (struct spool_dir){
        .folder = memory_strdup(folder),
        .sink = memory_strdup(sink),
        .users = 1,
        .flags_fd = -1,
        .wake = dirs->wake,
        .loop = dirs->loop,
        .host_id = dirs->host_id,
    };
    list_append(&dirs->all, &dir->link);
    if (spool_dir_open_queue(dir, err)) {
        return dir;
    }
    if (err->code == ERROR_FAILED && disk_is_full(folder)) {
        spool_dir_open_later(dir, err);
        return dir;
    }
    spool_dir_free(dir);
    return NULL;
}

static struct spool_dir *dirs_find(const struct spool_dirs *dirs, const char *folder)
{
    LIST_EACH (link, &dirs->all) {
        struct spool_dir *dir = CONTAINER_OF(link, struct spool_dir, link);
        if (dir->users > 0 && strcmp(dir->folder, folder) == 0) {
            return dir;
        }
    }
    return NULL;
}

void spool_dir_share(struct spool_dir *dir)
{
    dir->users++;
}

struct spool_dir *spool_dir_acquire(struct spool_dirs *dirs, const char *path, const char *sink,
                                    struct error *err)
{
    char *folder = memory_strdup(path);
    (void)spool_dir_resolve(&folder, err); /* If that fails, opening says so. */
    struct spool_dir *dir = dirs_find(dirs, folder);
    if (dir == NULL) {
        dir = spool_dir_open(dirs, folder, sink, err);
    } else if (strcmp(dir->sink, sink) == 0) {
        spool_dir_share(dir);
    } else {
        error_set(err, ERROR_INVALID,
                  "the sink %s has its queue in %s; give store_and_forward another path, or "
                  "restart neap to hand that queue over",
                  dir->sink, folder);
        dir = NULL;
    }
    free(folder);
    return dir;
}

void spool_dir_release(struct spool_dir *dir)
{
    if (dir == NULL || --dir->users > 0) {
        return;
    }
    if (dir->queue) {
        queue_close(dir->queue, spool_dir_free, dir);
    } else {
        spool_dir_free(dir);
    }
}

void spool_dirs_forget(struct spool_dirs *dirs)
{
    for (struct list *link; (link = list_shift(&dirs->all));) {
        struct spool_dir *dir = CONTAINER_OF(link, struct spool_dir, link);
        CHECK(dir->users == 0);
        dir->wake = NULL;
    }
}
