/* A set of script folders, frozen in a snapshot. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "runtime/runtime.h"

struct script_folder {
    char *path;   /* The copy to load. */
    char *origin; /* The folder as the user named it, for messages. */
};

struct scripts {
    char *version; /* A hash of the contents. */
    struct script_folder *folders;
    size_t folder_count;
    enum probation_kind probation; /* Of a reload, or of a worker's replacement. */
    bool only_schemas;             /* For a command, which runs none of the Lua. */
};

/* Frees the strings, and leaves the files. Harmless for a zeroed struct. */
void scripts_free(struct scripts *scripts);
