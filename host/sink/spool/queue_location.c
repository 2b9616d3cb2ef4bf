/* Applies the rules for a queue's folder, without touching the folder. */
#include "sink/spool/queue_location.h"

#include <libgen.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include "base/memory.h"

/* Judges a folder that does not exist yet by the nearest one above it. */
static bool queue_location_is_in_memory(const char *folder)
{
    char *copy = memory_strdup(folder);
    struct statfs disk = {0};
    char *path = copy;
    while (statfs(path, &disk) != 0 && strcmp(path, ".") != 0 && strcmp(path, "/") != 0) {
        path = dirname(path);
    }
    free(copy);
    return disk.f_type == TMPFS_MAGIC || disk.f_type == RAMFS_MAGIC;
}

static bool queue_location_refuse_default(const struct settings *settings, struct error *err)
{
    static const char problem[] = "store_and_forward needs a folder that outlives the host, as its "
                                  "queue is the only copy of committed records";
    const char *offered = settings->default_state_dir;
    if (offered) {
        return FAIL(err, ERROR_INVALID,
                    "%s; mount a lasting volume at %s and set NEAP_STATE_DIR=%s. If an earlier "
                    "release queued records there, keep that same volume",
                    problem, offered, offered);
    }
    return FAIL(err, ERROR_INVALID, "%s; set --state-dir, or give store_and_forward a path",
                problem);
}

bool queue_location_find(const struct settings *settings, const char *path, const char *name,
                         struct buffer *folder, struct error *err)
{
    if (path) {
        buffer_append(folder, slice_of(path));
    } else {
        buffer_printf(folder, "%s/%s", settings->queues_dir ? settings->queues_dir : "queues",
                      name);
    }
    if (!settings->needs_durable_queues) {
        return true;
    }
    if (path == NULL && !settings->has_chosen_state_dir) {
        return queue_location_refuse_default(settings, err);
    }
    return !queue_location_is_in_memory(buffer_string(folder)) ||
           FAIL(err, ERROR_INVALID,
                "store_and_forward cannot keep its queue in %s, which is in memory (a tmpfs or "
                "ramfs), so a reboot would lose committed records; point %s at a disk, and move "
                "any queue that is already here",
                buffer_string(folder), path ? "its path" : "--state-dir");
}
