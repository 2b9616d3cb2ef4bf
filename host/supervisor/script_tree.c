/* Walks, reads and hashes script folders. */
#include "supervisor/script_tree.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>

#include <openssl/evp.h>

#include "base/file.h"
#include "base/memory.h"

/* Links can make a few folders look like very many. */
enum { SCRIPT_TREE_ENTRIES_MAX = 50000 };

static const char *const skipped_names[] = {
    ".*",    "*~",     "#*#",   "*.sw[a-px]",  "*.bak",
    "*.tmp", "*.orig", "*.rej", "*___jb_*___", /* JetBrains' safe write. */
    "4913",                                    /* Vim's test for a writable folder. */
};

/* A folder that the walk is inside of, and so must not enter again. */
struct ancestor {
    const struct ancestor *parent;
    dev_t device;
    ino_t inode;
};

struct walk {
    struct script_tree *tree;
    const struct folder_visitor *visitor;
    size_t folder;
    size_t entries;
    size_t bytes;
    struct error *err;
};

static bool name_matches(const char *name, const char *pattern)
{
    return fnmatch(pattern, name, FNM_PATHNAME) == 0;
}

bool script_tree_skips(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(skipped_names); i++) {
        if (name_matches(name, skipped_names[i])) {
            return true;
        }
    }
    return false;
}

static int entry_is_wanted(const struct dirent *entry)
{
    return !script_tree_skips(entry->d_name);
}

static int entry_compare(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static bool fail_too_large(const char *path, struct error *err)
{
    return FAIL(err, ERROR_INVALID,
                "the script folders exceed %d MiB at %s; keep large data files outside them",
                SCRIPT_TREE_BYTES_MAX / (1024 * 1024), path);
}

static bool walk_add_file(struct walk *walk, const char *path, const struct stat *info)
{
    struct script_tree *tree = walk->tree;
    walk->bytes += (size_t)info->st_size;
    if (walk->bytes > SCRIPT_TREE_BYTES_MAX) {
        return fail_too_large(path, walk->err);
    }
    tree->files = memory_resize(tree->files, (tree->file_count + 1) * sizeof *tree->files);
    struct script_file *file = &tree->files[tree->file_count++];
    *file =
        (struct script_file){.folder = walk->folder, .path = memory_strdup(path), .info = *info};
    file->name = file->path + strlen(tree->folders[walk->folder]) + 1;
    return true;
}

static bool walk_folder(struct walk *walk, const char *path, const struct stat *info,
                        const struct ancestor *parent);

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the folders, which PATH_MAX bounds. */
static bool walk_entry(struct walk *walk, const char *path, const struct ancestor *parent)
{
    if (++walk->entries > SCRIPT_TREE_ENTRIES_MAX) {
        return FAIL(walk->err, ERROR_INVALID,
                    "%s holds more than %d files; name the folder that has only the scripts",
                    walk->tree->folders[walk->folder], SCRIPT_TREE_ENTRIES_MAX);
    }
    struct stat info;
    if (stat(path, &info) != 0) {
        /* A link to nowhere is harmless, unless it was meant to be a script. */
        int cause = errno;
        bool dangling = cause == ENOENT || cause == ELOOP;
        return (dangling && !name_matches(strrchr(path, '/') + 1, "*.lua")) ||
               FAIL(walk->err, ERROR_INVALID, "cannot read %s: %s", path, strerror(cause));
    }
    if (S_ISDIR(info.st_mode)) {
        return walk_folder(walk, path, &info, parent);
    }
    return !S_ISREG(info.st_mode) || walk_add_file(walk, path, &info);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static bool walk_folder(struct walk *walk, const char *path, const struct stat *info,
                        const struct ancestor *parent)
{
    for (const struct ancestor *above = parent; above; above = above->parent) {
        if (above->device == info->st_dev && above->inode == info->st_ino) {
            return true;
        }
    }
    if (walk->visitor) {
        walk->visitor->visit(walk->visitor->data, path);
    }
    struct dirent **entries = NULL;
    int count = scandir(path, &entries, entry_is_wanted, entry_compare);
    if (count < 0) {
        return FAIL(walk->err, ERROR_INVALID, "cannot read %s: %s", path, strerror(errno));
    }
    const struct ancestor self = {parent, info->st_dev, info->st_ino};
    bool ok = true;
    for (int i = 0; i < count; i++) {
        char *entry_path = memory_printf("%s/%s", path, entries[i]->d_name);
        ok = ok && walk_entry(walk, entry_path, &self);
        free(entry_path);
        free(entries[i]);
    }
    free((void *)entries);
    return ok;
}

static bool walk_root(struct walk *walk, const struct ancestor *excluded)
{
    const struct script_tree *tree = walk->tree;
    const char *path = tree->folders[walk->folder];
    struct stat info;
    if (stat(path, &info) != 0) {
        return FAIL(walk->err, ERROR_INVALID,
                    "cannot open the script folder %s: %s; name a folder that holds *.lua files",
                    path, strerror(errno));
    }
    if (!S_ISDIR(info.st_mode)) {
        return FAIL(walk->err, ERROR_INVALID, "%s is a file; name the folder that holds it", path);
    }
    if (excluded && excluded->device == info.st_dev && excluded->inode == info.st_ino) {
        return FAIL(walk->err, ERROR_INVALID,
                    "%s is also the state folder; give --state-dir another one", path);
    }
    size_t first = tree->file_count;
    if (!walk_folder(walk, path, &info, excluded)) {
        return false;
    }
    for (size_t i = first; i < tree->file_count; i++) {
        const char *name = tree->files[i].name;
        if (name_matches(name, "*.lua") && !name_matches(name, "*_spec.lua")) {
            return true;
        }
    }
    return FAIL(walk->err, ERROR_INVALID,
                "%s has no script to run; put a *.lua file directly in it (files in subfolders "
                "are only modules, and *_spec.lua files are tests)",
                path);
}

bool script_tree_scan(struct script_tree *tree, const char *const *folders, size_t folder_count,
                      const char *excluded, const struct folder_visitor *visitor, struct error *err)
{
    *tree = (struct script_tree){.folders = folders, .folder_count = folder_count};
    struct stat info = {0};
    bool excludes = excluded && stat(excluded, &info) == 0;
    const struct ancestor outside = {NULL, info.st_dev, info.st_ino};
    struct walk walk = {.tree = tree, .visitor = visitor, .err = err};
    for (; walk.folder < folder_count; walk.folder++) {
        if (!walk_root(&walk, excludes ? &outside : NULL)) {
            return false;
        }
    }
    return true;
}

bool script_tree_read(struct script_tree *tree, struct error *err)
{
    size_t bytes_left = SCRIPT_TREE_BYTES_MAX;
    for (size_t i = 0; i < tree->file_count; i++) {
        struct script_file *file = &tree->files[i];
        if (!file_read(file->path, bytes_left, &file->contents, err)) {
            return err->code == ERROR_TOO_LARGE ? fail_too_large(file->path, err)
                                                : FAIL(err, ERROR_INVALID, "%s", err->message);
        }
        bytes_left -= file->contents.size;
        CHECK(EVP_Digest(file->contents.data, file->contents.size, file->digest, NULL, EVP_sha256(),
                         NULL));
    }
    return true;
}

void script_tree_hash(const struct script_tree *tree, char version[SCRIPT_VERSION_BYTES + 1])
{
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    CHECK(hash && EVP_DigestInit_ex(hash, EVP_sha256(), NULL));
    for (size_t i = 0; i < tree->file_count; i++) {
        const struct script_file *file = &tree->files[i];
        char *heading = memory_printf("%zu %s", file->folder, file->name);
        CHECK(EVP_DigestUpdate(hash, heading, strlen(heading) + 1));
        CHECK(EVP_DigestUpdate(hash, file->digest, sizeof file->digest));
        free(heading);
    }
    unsigned char digest[EVP_MAX_MD_SIZE];
    CHECK(EVP_DigestFinal_ex(hash, digest, NULL));
    EVP_MD_CTX_free(hash);
    for (size_t i = 0; i < SCRIPT_VERSION_BYTES / 2; i++) {
        (void)snprintf(version + 2 * i, 3, "%02x", digest[i]);
    }
}

void script_tree_drop_contents(struct script_tree *tree)
{
    for (size_t i = 0; i < tree->file_count; i++) {
        buffer_free(&tree->files[i].contents);
    }
}

/* The order of the walk, in which "a/z" comes before "a.lua". */
static int file_compare(const void *left, const void *right)
{
    const struct script_file *a = left;
    const struct script_file *b = right;
    if (a->folder != b->folder) {
        return a->folder < b->folder ? -1 : 1;
    }
    size_t i = 0;
    while (a->name[i] != '\0' && a->name[i] == b->name[i]) {
        i++;
    }
    int rank_a = a->name[i] == '/' ? 1 : 2 * (unsigned char)a->name[i];
    int rank_b = b->name[i] == '/' ? 1 : 2 * (unsigned char)b->name[i];
    return rank_a - rank_b;
}

static bool time_equals(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

static bool file_looks_same(const struct script_file *a, const struct script_file *b)
{
    return file_compare(a, b) == 0 && a->info.st_ino == b->info.st_ino &&
           a->info.st_size == b->info.st_size && time_equals(a->info.st_mtim, b->info.st_mtim) &&
           time_equals(a->info.st_ctim, b->info.st_ctim);
}

bool script_tree_looks_same(const struct script_tree *a, const struct script_tree *b)
{
    bool same = a->file_count == b->file_count;
    for (size_t i = 0; same && i < a->file_count; i++) {
        same = file_looks_same(&a->files[i], &b->files[i]);
    }
    return same;
}

const struct script_file *script_tree_only_change(const struct script_tree *was,
                                                  const struct script_tree *is)
{
    const struct script_file *changed = NULL;
    size_t kept_count = 0;
    for (size_t i = 0; i < is->file_count; i++) {
        const struct script_file *before = script_tree_find(was, &is->files[i]);
        kept_count += before != NULL;
        if (before == NULL || !file_looks_same(before, &is->files[i])) {
            if (changed) {
                return NULL;
            }
            changed = &is->files[i];
        }
    }
    return kept_count == was->file_count ? changed : NULL;
}

const struct script_file *script_tree_find(const struct script_tree *tree,
                                           const struct script_file *file)
{
    if (tree->file_count == 0) {
        return NULL;
    }
    return bsearch(file, tree->files, tree->file_count, sizeof *file, file_compare);
}

void script_tree_free(struct script_tree *tree)
{
    for (size_t i = 0; i < tree->file_count; i++) {
        free(tree->files[i].path);
        buffer_free(&tree->files[i].contents);
    }
    free(tree->files);
    *tree = (struct script_tree){0};
}
