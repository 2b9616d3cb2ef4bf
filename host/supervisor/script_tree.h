/* The files in a set of script folders, as they are now. Listing them is cheap; reading them is a
 * separate step. Hidden files and editors' leftovers are skipped, and links are followed. */
#pragma once

#include <sys/stat.h>

#include <openssl/sha.h>

#include "base/buffer.h"
#include "base/error.h"

enum { SCRIPT_TREE_BYTES_MAX = 64 * 1024 * 1024, SCRIPT_VERSION_BYTES = 12 };

struct script_file {
    size_t folder;                              /* An index into the tree's folders. */
    char *path;                                 /* Where it is. */
    const char *name;                           /* The end of `path`: relative to its folder. */
    struct stat info;                           /* As it was when listed. */
    struct buffer contents;                     /* Empty until the tree is read. */
    unsigned char digest[SHA256_DIGEST_LENGTH]; /* Of the contents, once they are read. */
};

struct script_tree {
    const char *const *folders; /* Borrowed. */
    size_t folder_count;
    struct script_file *files; /* In an order that depends only on their names. */
    size_t file_count;
};

/* Sees each folder and subfolder, just before its entries are listed. */
struct folder_visitor {
    void (*visit)(void *data, const char *path);
    void *data;
};

/* True for the name of a hidden file or an editor's leftover. */
bool script_tree_skips(const char *name);

/* Lists the files, leaving out the folder `excluded`. That and `visitor` may be NULL. Fails with
 * ERROR_INVALID and the remedy for a folder that is missing, holds no script or holds too much. The
 * tree must be freed either way. */
bool script_tree_scan(struct script_tree *tree, const char *const *folders, size_t folder_count,
                      const char *excluded, const struct folder_visitor *visitor,
                      struct error *err);

/* Reads each file once, so that the hash and the copy agree even while someone is saving. */
bool script_tree_read(struct script_tree *tree, struct error *err);

/* A hash, in hex, of the names and contents that were read. */
void script_tree_hash(const struct script_tree *tree, char version[SCRIPT_VERSION_BYTES + 1]);

/* Frees what was read, and keeps the digests. */
void script_tree_drop_contents(struct script_tree *tree);

/* True if two listings have the same files, and `stat` shows no change in any. */
bool script_tree_looks_same(const struct script_tree *a, const struct script_tree *b);

/* The file of `is` that is new or has changed, if the listings differ in nothing else. Or NULL. */
const struct script_file *script_tree_only_change(const struct script_tree *was,
                                                  const struct script_tree *is);

/* The namesake of another tree's `file`, or NULL. */
const struct script_file *script_tree_find(const struct script_tree *tree,
                                           const struct script_file *file);

void script_tree_free(struct script_tree *tree);
