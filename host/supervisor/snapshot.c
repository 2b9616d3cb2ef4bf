/* Lays a script tree out as <snapshots>/<version>/<folder number>/<name>. */
#include "supervisor/snapshot.h"

#include "base/file.h"
#include "base/memory.h"

void snapshot_remove(struct scripts *scripts, const struct state_dir *dir)
{
    char *path = memory_printf("%s/%s", dir->snapshots, scripts->version);
    folder_remove(path);
    free(path);
    scripts_free(scripts);
}

bool snapshot_write(struct scripts *scripts, const struct script_tree *tree,
                    const struct state_dir *dir, struct error *err)
{
    *scripts = (struct scripts){.version = memory_alloc(SCRIPT_VERSION_BYTES + 1)};
    script_tree_hash(tree, scripts->version);
    scripts->folder_count = tree->folder_count;
    scripts->folders = memory_zeroed(tree->folder_count, sizeof *scripts->folders);
    for (size_t i = 0; i < tree->folder_count; i++) {
        scripts->folders[i].path = memory_printf("%s/%s/%zu", dir->snapshots, scripts->version, i);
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
        snapshot_remove(scripts, dir);
    }
    return ok;
}

bool snapshot_take(struct scripts *scripts, const char *const *folders, size_t folder_count,
                   const struct state_dir *dir, struct error *err)
{
    *scripts = (struct scripts){0};
    struct script_tree tree;
    bool ok = script_tree_scan(&tree, folders, folder_count, dir->path, err) &&
              script_tree_read(&tree, err) && snapshot_write(scripts, &tree, dir, err);
    script_tree_free(&tree);
    return ok;
}
