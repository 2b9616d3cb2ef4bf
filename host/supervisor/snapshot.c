/* Lays a script tree out as <snapshots>/<version>/<folder number>/<name>. */
#include "supervisor/snapshot.h"

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"

void snapshot_remove(struct scripts *scripts)
{
    char *path = scripts->folders[0].path;
    *strrchr(path, '/') = '\0';
    folder_remove(path);
    scripts_free(scripts);
}

static bool snapshot_write_in(struct scripts *scripts, const struct script_tree *tree,
                              const char *parent, struct error *err)
{
    *scripts = (struct scripts){.version = memory_alloc(SCRIPT_VERSION_BYTES + 1)};
    script_tree_hash(tree, scripts->version);
    scripts->folder_count = tree->folder_count;
    scripts->folders = memory_zeroed(tree->folder_count, sizeof *scripts->folders);
    for (size_t i = 0; i < tree->folder_count; i++) {
        scripts->folders[i].path = memory_printf("%s/%s/%zu", parent, scripts->version, i);
        scripts->folders[i].origin = memory_strdup(tree->folders[i]);
    }
    bool ok = true;
    for (size_t i = 0; ok && i < tree->file_count; i++) {
        const struct script_file *file = &tree->files[i];
        char *path = memory_printf("%s/%s", scripts->folders[file->folder].path, file->name);
        ok = file_write(path, buffer_slice(&file->contents), err);
        free(path);
    }
    if (!ok) {
        snapshot_remove(scripts);
    }
    return ok;
}

/* A host that could not start on a full disk could never drain the queue that filled it. */
bool snapshot_write(struct scripts *scripts, const struct script_tree *tree, struct state_dir *dir,
                    struct error *err)
{
    if (snapshot_write_in(scripts, tree, dir->snapshots, err)) {
        return true;
    }
    struct error second;
    if (!state_dir_overflow(dir) || !snapshot_write_in(scripts, tree, dir->overflow, &second)) {
        return FAIL(err, ERROR_FAILED, "%s; make room in --state-dir", err->message);
    }
    LOG(LOG_WARN, "keeping a snapshot of the scripts in memory; make room in --state-dir",
        log_text("path", dir->overflow), log_text("cause", err->message));
    return true;
}

bool snapshot_take(struct scripts *scripts, const char *const *folders, size_t folder_count,
                   struct state_dir *dir, struct error *err)
{
    *scripts = (struct scripts){0};
    struct script_tree tree;
    bool ok = script_tree_scan(&tree, folders, folder_count, dir->path, NULL, err) &&
              script_tree_read(&tree, err) && snapshot_write(scripts, &tree, dir, err);
    script_tree_free(&tree);
    return ok;
}
