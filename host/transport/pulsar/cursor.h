/* Reads what the admin API's "internalStats" says of a partition. No I/O. */
#pragma once

#include "transport/finished.h"

/* Where a subscription goes on from, and what is finished above that, by its cursor and its last
 * commit's note. */
struct cursor_state {
    struct position offset;
    struct position noted; /* POSITION_NONE if there is no note. Below `offset` if the cursor has
                            * been moved past it. */
    struct finished finished;
};

/* False if the partition has no such subscription. Otherwise, free `finished`. */
bool cursor_read(yyjson_val *stats, const char *subscription, struct cursor_state *state);

/* Whether the cursor has that note, and no earlier one is still on its way to replace it. */
bool cursor_has_note(yyjson_val *stats, const char *subscription, const char *note);

/* How many entries the partition has from that of `from` on. */
int64_t cursor_count_entries(yyjson_val *stats, struct position from);
