/* A set of script folders, frozen in a snapshot. */
#include "vm/scripts.h"

#include <stdlib.h>

void scripts_free(struct scripts *scripts)
{
    for (size_t i = 0; i < scripts->folder_count; i++) {
        free(scripts->folders[i].path);
        free(scripts->folders[i].origin);
    }
    free(scripts->folders);
    free(scripts->version);
    *scripts = (struct scripts){0};
}
