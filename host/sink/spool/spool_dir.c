/* Each flag is one byte of a file, and raising it is taking a shared lock on that byte. Nobody
 * takes an exclusive one, so raising never waits, and asking disturbs no one. */
#include "sink/spool/spool_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"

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

static struct spool_dir *spool_dir_open(struct spool_dirs *dirs, const char *folder,
                                        const char *sink, struct error *err)
{
    struct queue *queue = queue_open(dirs->loop, folder, dirs->host_id, err);
    if (queue == NULL) {
        return NULL;
    }
    char *path = memory_printf("%s/flags.lock", folder);
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0) {
        error_set(err, ERROR_FAILED, "cannot open %s: %s", path, strerror(errno));
        queue_close(queue, NULL, NULL);
        free(path);
        return NULL;
    }
    free(path);
    struct spool_dir *dir = memory_alloc(sizeof *dir);
    *dir = (struct spool_dir){
        .queue = queue,
        .folder = memory_strdup(folder),
        .sink = memory_strdup(sink),
        .users = 1,
        .flags_fd = fd,
        .wake = dirs->wake,
    };
    list_append(&dirs->all, &dir->link);
    return dir;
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
    if (!folder_make(path, err)) {
        error_wrap(err, "store_and_forward needs a path that neap can write to");
        return NULL;
    }
    char *folder = realpath(path, NULL);
    if (folder == NULL) {
        error_set(err, ERROR_FAILED, "cannot find %s: %s", path, strerror(errno));
        return NULL;
    }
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

static void spool_dir_on_closed(void *data)
{
    struct spool_dir *dir = data;
    if (dir->wake) {
        timer_soon(dir->wake);
    }
    list_remove(&dir->link);
    close(dir->flags_fd);
    free(dir->folder);
    free(dir->sink);
    free(dir);
}

void spool_dir_release(struct spool_dir *dir)
{
    if (dir && --dir->users == 0) {
        queue_close(dir->queue, spool_dir_on_closed, dir);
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
