/* The files in a set of script folders, as they are now. Listing them is cheap; reading them is a
 * separate step. Hidden files and editors' leftovers are skipped, and links are followed. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum { SCRIPT_TREE_BYTES_MAX = 64 * 1024 * 1024, SCRIPT_VERSION_BYTES = 12 };

struct script_file {
    size_t folder;          /* An index into the tree's folders. */
    char *path;             /* Where it is. */
    const char *name;       /* The end of `path`: relative to its folder. */
    struct buffer contents; /* Empty until the tree is read. */
};

struct script_tree {
    const char *const *folders; /* Borrowed. */
    size_t folder_count;
    struct script_file *files; /* In an order that depends only on their names. */
    size_t file_count;
};

/* Lists the files, leaving out the folder `excluded`, which may be NULL. Fails with ERROR_INVALID
 * and the remedy for a folder that is missing, holds no script or holds too much. The tree must be
 * freed either way. */
bool script_tree_scan(struct script_tree *tree, const char *const *folders, size_t folder_count,
                      const char *excluded, struct error *err);

/* Reads each file once, so that the hash and the copy agree even while someone is saving. */
bool script_tree_read(struct script_tree *tree, struct error *err);

/* A hash, in hex, of the names and contents that were read. */
void script_tree_hash(const struct script_tree *tree, char version[SCRIPT_VERSION_BYTES + 1]);

void script_tree_free(struct script_tree *tree);
