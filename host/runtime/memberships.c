/* A table in a file with no name, whose pages cost nothing until they are used. */
#include "runtime/memberships.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <xxhash.h>

enum { MEMBERSHIPS_MAX = 2048 };

struct membership {
    char bytes[MEMBERSHIP_BYTES];
    uint64_t key; /* A hash of the name, or 0 if there is nothing to inherit. */
};

struct memberships {
    size_t used_count; /* Those beyond have never been taken. */
    struct membership items[MEMBERSHIPS_MAX];
};

static struct memberships *shared;
static atomic_bool is_taken[MEMBERSHIPS_MAX]; /* By this process. */

int memberships_new(struct error *err)
{
    int fd = memfd_create("neap-memberships", MFD_CLOEXEC);
    if (fd >= 0 && ftruncate(fd, sizeof *shared) == 0) {
        return fd;
    }
    error_set(err, ERROR_FAILED, "cannot share memory with a worker: %s", strerror(errno));
    if (fd >= 0) {
        close(fd);
    }
    return -1;
}

bool memberships_attach(int fd)
{
    void *memory = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    shared = memory == MAP_FAILED ? NULL : memory;
    return shared != NULL;
}

/* A stray write through ffi may have reached any of the table, so its count is not trusted. */
static struct membership *memberships_take_first(uint64_t key, size_t count)
{
    for (size_t i = 0; i < count && i < MEMBERSHIPS_MAX; i++) {
        if (!is_taken[i] && shared->items[i].key == key) {
            is_taken[i] = true;
            shared->used_count = i < shared->used_count ? shared->used_count : i + 1;
            return &shared->items[i];
        }
    }
    return NULL;
}

void *membership_take(const char *name)
{
    if (shared == NULL) {
        return NULL;
    }
    uint64_t key = XXH3_64bits(name, strlen(name)) | 1;
    struct membership *membership = memberships_take_first(key, shared->used_count);
    if (membership) {
        membership->bytes[MEMBERSHIP_BYTES - 1] = '\0';
        return membership;
    }
    membership = memberships_take_first(0, MEMBERSHIPS_MAX);
    if (membership) {
        memset(membership->bytes, 0, MEMBERSHIP_BYTES);
        membership->key = key;
    }
    return membership;
}

void membership_end(void *membership)
{
    if (membership) {
        ((struct membership *)membership)->key = 0;
    }
}

void membership_release(void *membership)
{
    if (membership) {
        is_taken[(struct membership *)membership - shared->items] = false;
    }
}
