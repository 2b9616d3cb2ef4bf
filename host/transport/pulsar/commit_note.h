/* What a commit says beyond its cursor. Pulsar acknowledges whole entries, so the position inside a
 * batch and what is finished above it go in a property of the cursor, which Pulsar stores with it
 * and clears when an operator resets it. The property's name is
 *
 *     neap.commit=1:BASE64
 *
 * and its value is 0. The bytes are positions: the commit's, and then, if anything above that is
 * finished, each open record's and the end. Each is two varints: how far its segment is from the
 * last position's, and then how far its index is, from 0 if the segment has changed. */
#pragma once

#include "transport/finished.h"

/* With this many open records, a note has about 200 KB. */
enum { COMMIT_NOTE_OPEN_MAX = 50000 };

void commit_note_write(struct buffer *name, struct position offset,
                       const struct finished *finished);

/* False, changing nothing, unless `name` is a note. `finished` must be empty. */
bool commit_note_read(struct slice name, struct position *offset, struct finished *finished);
