/* Gathers the schemas of script folders into a pool. */
#include "vm/schemas.h"

#include <errno.h>
#include <fnmatch.h>
#include <fts.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "format/protobuf/protoc.h"

enum {
    SCHEMAS_BYTES_MAX = 64 * 1024 * 1024,
    COMPILED_BYTES_MAX = 4 * SCHEMAS_BYTES_MAX,
    ENTRIES_MAX = 200000, /* Links can make a few folders look like very many. */
};

struct proto_files {
    struct proto_file *items;
    size_t count;
};

struct gathering {
    const struct scripts *scripts;
    struct proto_files protos;
    struct proto_files sets;
    size_t entries;
    size_t bytes;
    struct error *err;
};

static void file_list_free(struct proto_files *list)
{
    for (size_t i = 0; i < list->count; i++) {
        free(list->items[i].folder);
        free(list->items[i].name);
        free(list->items[i].label);
        buffer_free(&list->items[i].text);
    }
    free(list->items);
}

static char *label_of(const struct gathering *found, const struct script_folder *folder,
                      const char *name)
{
    if (found->scripts->folder_count == 1) {
        return memory_strdup(name);
    }
    bool has_slash = fnmatch("*/", folder->origin, 0) == 0;
    return memory_printf("%s%s%s", folder->origin, has_slash ? "" : "/", name);
}

static bool gather_file(struct gathering *found, struct proto_files *list,
                        const struct script_folder *folder, const char *path)
{
    const char *name = path + strlen(folder->path);
    name += strspn(name, "/");
    list->items = memory_resize(list->items, (list->count + 1) * sizeof *list->items);
    struct proto_file *file = &list->items[list->count++];
    *file = (struct proto_file){
        .folder = memory_strdup(folder->origin),
        .name = memory_strdup(name),
        .label = label_of(found, folder, name),
    };
    if (file_read(path, SCHEMAS_BYTES_MAX - found->bytes, &file->text, found->err)) {
        found->bytes += file->text.size;
        return true;
    }
    if (found->err->code == ERROR_TOO_LARGE) {
        return FAIL(found->err, ERROR_INVALID,
                    "the schemas exceed %d MiB at %s; keep only those that are used",
                    SCHEMAS_BYTES_MAX / (1024 * 1024), file->label);
    }
    found->err->code = ERROR_INVALID;
    return false;
}

bool schemas_is_source(const char *name)
{
    return fnmatch("*.proto", name, 0) == 0;
}

static bool gather_entry(struct gathering *found, const struct script_folder *folder, FTS *walk,
                         FTSENT *entry)
{
    if (++found->entries > ENTRIES_MAX) {
        return FAIL(found->err, ERROR_INVALID,
                    "%s holds too many files; name the folder that has only the schemas",
                    folder->origin);
    }
    if (entry->fts_level > FTS_ROOTLEVEL && entry->fts_name[0] == '.') {
        (void)fts_set(walk, entry, FTS_SKIP);
        return true;
    }
    if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR) {
        return FAIL(found->err, ERROR_INVALID, "cannot read %s: %s", entry->fts_path,
                    strerror(entry->fts_errno));
    }
    /* A link to nowhere is read too, so that it is reported if it was meant to be a schema. */
    if (entry->fts_info != FTS_F && entry->fts_info != FTS_SLNONE && entry->fts_info != FTS_NS) {
        return true;
    }
    struct proto_files *list = schemas_is_source(entry->fts_name)            ? &found->protos
                               : fnmatch("*.binpb", entry->fts_name, 0) == 0 ? &found->sets
                                                                             : NULL;
    return list == NULL || gather_file(found, list, folder, entry->fts_path);
}

static int entry_compare(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static bool gather_folder(struct gathering *found, const struct script_folder *folder)
{
    struct stat info;
    if (stat(folder->path, &info) != 0) {
        return FAIL(found->err, ERROR_INVALID,
                    "cannot open the folder %s: %s; name one that holds .proto or .binpb files",
                    folder->origin, strerror(errno));
    }
    if (!S_ISDIR(info.st_mode)) {
        return FAIL(found->err, ERROR_INVALID, "%s is a file; name the folder that holds it",
                    folder->origin);
    }
    FTS *walk = fts_open((char *[]){folder->path, NULL}, FTS_LOGICAL, entry_compare);
    if (walk == NULL) {
        return FAIL(found->err, ERROR_FAILED, "cannot read %s: %s", folder->origin,
                    strerror(errno));
    }
    bool ok = true;
    for (FTSENT *entry; ok && (entry = fts_read(walk));) {
        ok = gather_entry(found, folder, walk, entry);
    }
    (void)fts_close(walk);
    return ok;
}

static char *compiled_path(const struct scripts *snapshot)
{
    return memory_printf("%s/../compiled.binpb", snapshot->folders[0].path);
}

/* The file appears whole or not at all. */
static bool compiled_keep(const char *path, struct slice set, struct error *err)
{
    char *partial = memory_printf("%s.%d", path, (int)getpid());
    bool ok = file_write(partial, set, err) &&
              (rename(partial, path) == 0 ||
               FAIL(err, ERROR_FAILED, "cannot write %s: %s", path, strerror(errno)));
    free(partial);
    return ok;
}

void schemas_inherit(const struct scripts *snapshot, const struct scripts *earlier)
{
    char *from = compiled_path(earlier);
    char *to = compiled_path(snapshot);
    struct buffer set = {0};
    struct error err;
    if (file_read(from, COMPILED_BYTES_MAX, &set, &err)) {
        (void)compiled_keep(to, buffer_slice(&set), &err);
    }
    buffer_free(&set);
    free(to);
    free(from);
}

static bool compile(const struct gathering *found, struct buffer *set)
{
    const struct proto_files *protos = &found->protos;
    if (found->scripts->version == NULL) {
        const char *temporary = getenv("TMPDIR");
        return protoc_compile(protos->items, protos->count,
                              temporary && *temporary ? temporary : P_tmpdir, set, found->err);
    }
    char *snapshot = memory_printf("%s/..", found->scripts->folders[0].path);
    char *kept = compiled_path(found->scripts);
    bool ok = file_read(kept, COMPILED_BYTES_MAX, set, found->err) ||
              (found->err->code == ERROR_MISSING &&
               protoc_compile(protos->items, protos->count, snapshot, set, found->err) &&
               compiled_keep(kept, buffer_slice(set), found->err));
    free(kept);
    free(snapshot);
    return ok;
}

static bool pool_fill(struct schema_pool *pool, const struct gathering *found)
{
    struct buffer compiled = {0};
    bool ok =
        found->protos.count == 0 ||
        (compile(found, &compiled) && schema_pool_add(pool, buffer_slice(&compiled), found->err));
    buffer_free(&compiled);
    for (size_t i = 0; ok && i < found->sets.count; i++) {
        const struct proto_file *set = &found->sets.items[i];
        ok = schema_pool_add(pool, buffer_slice(&set->text), found->err);
        if (!ok) {
            error_wrap(found->err, "%s", set->label);
        }
    }
    if (ok && !schema_pool_link(pool, found->err)) {
        /* What protoc compiled links, so the fault is in a set. */
        if (found->sets.count == 1) {
            error_wrap(found->err, "%s", found->sets.items[0].label);
        }
        return false;
    }
    return ok;
}

struct schema_pool *schemas_load(const struct scripts *scripts, struct error *err)
{
    struct gathering found = {.scripts = scripts, .err = err};
    bool ok = true;
    for (size_t i = 0; ok && i < scripts->folder_count; i++) {
        ok = gather_folder(&found, &scripts->folders[i]);
    }
    struct schema_pool *pool = schema_pool_new();
    if (!ok || !pool_fill(pool, &found)) {
        schema_pool_free(pool);
        pool = NULL;
    }
    file_list_free(&found.protos);
    file_list_free(&found.sets);
    return pool;
}
