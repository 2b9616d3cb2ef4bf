/* Records during whose handling a worker has died. The supervisor keeps the list, and each worker
 * has a copy. */
#pragma once

#include <yyjson.h>

#include "runtime/watchdog_page.h"

enum { SUSPECTS_MAX = 256 };

struct suspect {
    struct place place;
    struct position
        last_offset; /* Beyond that of `place` when the records up to it were in one batch. */
    char
        *verdict; /* NULL until it has ended a worker alone; then the reason for its dead letter. */
};

/* Empty when zeroed. */
struct suspects {
    struct suspect *items; /* The oldest first. */
    size_t count;
};

struct place place_make(const char *group, const char *topic, int32_t partition,
                        struct position offset);
yyjson_mut_val *place_to_json(const struct place *place, yyjson_mut_doc *doc);

/* One that covers `place`, with a verdict if any has, or NULL. It is valid until the list changes.
 */
struct suspect *suspects_find(const struct suspects *suspects, const struct place *place);

/* When the list is full, its oldest is forgotten. */
struct suspect *suspects_add(struct suspects *suspects, const struct place *place);

/* Forgets those of that partition below the offset of `committed`. False if there were none. */
bool suspects_forget_before(struct suspects *suspects, const struct place *committed);
void suspects_clear(struct suspects *suspects);

/* The result borrows the list's strings. */
yyjson_mut_val *suspects_to_json(const struct suspects *suspects, yyjson_mut_doc *doc);

/* Replaces what the list held. */
void suspects_from_json(struct suspects *suspects, yyjson_val *array);
