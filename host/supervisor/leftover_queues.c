/* Opens each queue that no sink names, and asks for its level. */
#include "supervisor/leftover_queues.h"

#include <dirent.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "base/memory.h"
#include "store/queue.h"

static bool leftover_is_named(const char *folder, yyjson_val *report)
{
    struct stat own;
    struct stat named;
    yyjson_arr_iter sinks = yyjson_arr_iter_with(yyjson_obj_get(report, "sinks"));
    for (yyjson_val *sink; (sink = yyjson_arr_iter_next(&sinks));) {
        const char *path = yyjson_get_str(yyjson_obj_get(sink, "queue"));
        if (path && stat(path, &named) == 0 && stat(folder, &own) == 0 &&
            own.st_dev == named.st_dev && own.st_ino == named.st_ino) {
            return true;
        }
    }
    return false;
}

/* 0 for a folder that holds no queue, or one that another host is using. */
static uint64_t leftover_count(struct loop *loop, const char *folder, int64_t host_id)
{
    struct error err;
    struct queue *queue = queue_exists(folder) ? queue_open(loop, folder, host_id, &err) : NULL;
    if (queue == NULL) {
        return 0;
    }
    uint64_t count = queue_level(queue).count;
    queue_close(queue, NULL, NULL);
    return count;
}

static bool leftover_check_folder(struct loop *loop, const struct settings *settings,
                                  const char *parent, yyjson_val *report, struct error *err)
{
    DIR *listing = opendir(parent);
    if (listing == NULL) {
        return true;
    }
    bool ok = true;
    for (const struct dirent *entry; ok && (entry = readdir(listing));) {
        char *folder = memory_printf("%s/%s", parent, entry->d_name);
        bool is_left = entry->d_name[0] != '.' && !leftover_is_named(folder, report);
        uint64_t count = is_left ? leftover_count(loop, folder, settings->host_id) : 0;
        ok = count == 0 ||
             FAIL(err, ERROR_INVALID,
                  "%s holds %" PRIu64 " unsent record%s of a sink, and no script names that queue; "
                  "give a sink store_and_forward = { path = \"%s\" }, or move the folder away to "
                  "give them up",
                  folder, count, count == 1 ? "" : "s", folder);
        free(folder);
    }
    closedir(listing);
    return ok;
}

bool leftover_queues_check(struct loop *loop, const struct settings *settings, yyjson_val *report,
                           struct error *err)
{
    bool ok = leftover_check_folder(loop, settings, settings->queues_dir, report, err);
    if (ok && settings->default_state_dir) {
        char *parent = memory_printf("%s/queues", settings->default_state_dir);
        ok = leftover_check_folder(loop, settings, parent, report, err);
        free(parent);
    }
    return ok;
}
