/* The lock file holds the id of the boot in which its file was last opened, or a word for synced.
 */
#include "store/boot_lock.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { MARK_BYTES = 36 }; /* Of a boot's id. */

static const char synced[MARK_BYTES] = "synced";

/* Where there is no id, the mark matches none. */
static bool boot_id_read(char mark[MARK_BYTES])
{
    int file = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    bool is_known = file >= 0 && read(file, mark, MARK_BYTES) == MARK_BYTES;
    if (file >= 0) {
        close(file);
    }
    return is_known;
}

int boot_lock_take(const char *lock_path, bool *is_trusted)
{
    int lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (lock < 0) {
        return -1;
    }
    char found[MARK_BYTES] = "";
    char boot[MARK_BYTES] = "";
    /* Any other failure means a file system without locks, which is still usable. */
    bool ok = (flock(lock, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) &&
              pread(lock, found, sizeof found, 0) >= 0;
    bool was_synced = memcmp(found, synced, sizeof found) == 0;
    *is_trusted = (boot_id_read(boot) && memcmp(found, boot, sizeof found) == 0) || was_synced;
    int failure = ok ? 0 : EWOULDBLOCK;
    if (ok && (pwrite(lock, boot, sizeof boot, 0) != sizeof boot ||
               (was_synced && fdatasync(lock) != 0))) {
        failure = errno;
    }
    if (failure) {
        close(lock);
        errno = failure;
        return -1;
    }
    return lock;
}

void boot_lock_mark_synced(int lock)
{
    if (pwrite(lock, synced, sizeof synced, 0) == sizeof synced) {
        (void)fdatasync(lock);
    }
}

void boot_lock_distrust(int lock)
{
    (void)!ftruncate(lock, 0);
}
