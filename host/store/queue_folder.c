/* Every lock is on one byte of the format file, mostly far past its end, so none needs room on the
 * disk or leaves anything to clean up. They are open file description locks: like flock(), they
 * belong to a descriptor and not to a pid, which another container may have too.
 *
 * A host's workers share a lock on the byte that its id picks. A lock on any other such byte is
 * another host's. */
#include "store/queue_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "store/queue_format.h"

#define FORMAT_FILE "neap-queue"
#define FORMAT_PREFIX "neap queue, format "

enum { BYTE_GATE, BYTE_READER, BYTE_FIRST_PROCESS };
#define BYTE_FIRST_HOST ((off_t)1 << 32)
#define HOST_BYTES ((uint64_t)1 << 62)

_Static_assert(sizeof(off_t) == 8, "a host's id picks a 64-bit offset");

static bool fail_with_errno(struct error *err)
{
    return FAIL(err, ERROR_FAILED, "%s", strerror(errno));
}

static bool fail_as_foreign(struct error *err)
{
    return FAIL(err, ERROR_INVALID,
                "it holds files that are not a queue; set `path` to a new or empty folder");
}

/* ---- Locks ---- */

static bool lock_byte(int fd, int command, short type, off_t byte)
{
    struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    while (fcntl(fd, command, &lock) != 0) {
        if (errno != EINTR) {
            return false;
        }
    }
    return true;
}

/* A count of 0 means all from `first` on. */
static bool bytes_are_free(int fd, off_t first, off_t count)
{
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = first, .l_len = count};
    return fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
}

static bool queue_folder_join(struct queue_folder *folder, int64_t host_id, struct error *err)
{
    off_t before = 1 + (off_t)((uint64_t)host_id % HOST_BYTES);
    off_t ours = BYTE_FIRST_HOST + before;
    if (!bytes_are_free(folder->fd, BYTE_FIRST_HOST, before) ||
        !bytes_are_free(folder->fd, ours + 1, 0)) {
        return FAIL(err, ERROR_UNAVAILABLE,
                    "another host is using it; stop that one, or give each a `path` of its own");
    }
    /* LMDB's own locks break if a process opens a database twice. */
    if (!bytes_are_free(folder->fd, BYTE_FIRST_PROCESS + (off_t)getpid(), 1)) {
        return FAIL(err, ERROR_UNAVAILABLE,
                    "this worker has it open already; give each sink a `path` of its own");
    }
    return (lock_byte(folder->fd, F_OFD_SETLK, F_RDLCK, ours) &&
            lock_byte(folder->fd, F_OFD_SETLK, F_WRLCK, BYTE_FIRST_PROCESS + (off_t)getpid())) ||
           fail_with_errno(err);
}

void queue_folder_take_gate(struct queue_folder *folder)
{
    (void)lock_byte(folder->fd, F_OFD_SETLKW, F_WRLCK, BYTE_GATE);
}

void queue_folder_leave_gate(struct queue_folder *folder)
{
    (void)lock_byte(folder->fd, F_OFD_SETLK, F_UNLCK, BYTE_GATE);
}

bool queue_folder_is_alone(const struct queue_folder *folder)
{
    return bytes_are_free(folder->fd, BYTE_FIRST_PROCESS, 0);
}

bool queue_folder_claim(struct queue_folder *folder)
{
    return lock_byte(folder->fd, F_OFD_SETLK, F_WRLCK, BYTE_READER);
}

void queue_folder_resign(struct queue_folder *folder)
{
    (void)lock_byte(folder->fd, F_OFD_SETLK, F_UNLCK, BYTE_READER);
}

/* ---- The format file ---- */

/* Hidden files do not count, nor what a new volume comes with. */
static bool folder_is_empty(const char *path)
{
    DIR *listing = opendir(path);
    if (!listing) {
        return false;
    }
    bool is_empty = true;
    for (const struct dirent *entry; is_empty && (entry = readdir(listing));) {
        is_empty = entry->d_name[0] == '.' || strcmp(entry->d_name, "lost+found") == 0;
    }
    closedir(listing);
    return is_empty;
}

/* The format file is the first to be made, so a queue that is being made never looks foreign. */
static bool queue_folder_open_format(struct queue_folder *folder, struct error *err)
{
    char *path = memory_printf("%s/" FORMAT_FILE, folder->path);
    folder->fd =
        open(path, O_RDWR | O_CLOEXEC | (folder_is_empty(folder->path) ? O_CREAT : 0), 0600);
    bool ok = folder->fd >= 0 || (errno == ENOENT ? fail_as_foreign(err) : fail_with_errno(err));
    free(path);
    return ok;
}

static bool queue_folder_check_format(struct queue_folder *folder, struct error *err)
{
    char text[64] = "";
    ssize_t size = pread(folder->fd, text, sizeof text - 1, 0);
    if (size < 0) {
        return fail_with_errno(err);
    }
    if (size == 0) {
        return (dprintf(folder->fd, FORMAT_PREFIX "%d\n", QUEUE_FORMAT_VERSION) > 0 &&
                fsync(folder->fd) == 0) ||
               fail_with_errno(err);
    }
    bool is_ours = slice_starts_with(slice_of(text), SLICE(FORMAT_PREFIX));
    long version = is_ours ? strtol(text + strlen(FORMAT_PREFIX), NULL, 10) : 0;
    if (version > QUEUE_FORMAT_VERSION) {
        return FAIL(err, ERROR_INVALID,
                    "it has format %ld, and this release reads format %d; run the later release "
                    "that wrote it, or set `path` to another folder",
                    version, QUEUE_FORMAT_VERSION);
    }
    return version == QUEUE_FORMAT_VERSION || fail_as_foreign(err);
}

/* ---- The folder ---- */

bool queue_folder_open(struct queue_folder *folder, const char *path, int64_t host_id,
                       struct error *err)
{
    *folder = (struct queue_folder){.fd = -1};
    if (!folder_make(path, err)) {
        return false;
    }
    folder->path = realpath(path, NULL);
    if (!folder->path) {
        return fail_with_errno(err);
    }
    bool ok = queue_folder_open_format(folder, err) &&
              (lock_byte(folder->fd, F_OFD_SETLKW, F_WRLCK, BYTE_GATE) || fail_with_errno(err)) &&
              queue_folder_check_format(folder, err) && queue_folder_join(folder, host_id, err);
    if (!ok) {
        queue_folder_close(folder);
    }
    return ok;
}

void queue_folder_close(struct queue_folder *folder)
{
    if (folder->fd >= 0) {
        /* Closing is not enough while a child, between fork and exec, shares the descriptor. */
        (void)fcntl(folder->fd, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
        close(folder->fd);
    }
    free(folder->path);
    *folder = (struct queue_folder){.fd = -1};
}

bool queue_folder_sync(const struct queue_folder *folder, struct error *err)
{
    /* Any of the folders above may be new as well. One that we cannot read is not. */
    char *path = memory_strdup(folder->path);
    bool ok = true;
    for (char *end = strchr(path, '\0'); ok && end; end = strrchr(path, '/')) {
        *end = '\0';
        int fd = open(*path ? path : "/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (fd >= 0) {
            ok = fsync(fd) == 0 || errno == EINVAL || errno == EROFS || fail_with_errno(err);
            close(fd);
        }
    }
    free(path);
    return ok;
}
