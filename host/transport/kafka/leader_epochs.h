/* Which leader epoch wrote which of a partition's records. A commit carries the epoch of the record
 * before its offset, so that the next reader can tell whether the log has been truncated since
 * (KIP-320). Commits trail the reading, so this remembers where each epoch began. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"

enum { LEADER_EPOCH_NONE = -1 };

/* A zeroed struct knows no epoch. */
struct leader_epochs {
    struct buffer starts;
};

void leader_epochs_free(struct leader_epochs *epochs);

/* The records from `offset` on are of `epoch`, whatever was noted of them before. */
void leader_epochs_note(struct leader_epochs *epochs, int64_t offset, int32_t epoch);

/* The epoch to commit with `offset`, or LEADER_EPOCH_NONE. Forgets the epochs before that one. */
int32_t leader_epochs_take(struct leader_epochs *epochs, int64_t offset);
