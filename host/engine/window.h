/* The commit window of one partition: the records that were delivered and are not yet settled.
 * Offsets have holes, so it goes by the records it was shown and never waits for a number. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/list.h"
#include "transport/finished.h"

struct window_entry {
    struct list link;
    struct position offset;
    uint64_t number; /* Counts the window's records, where offsets may skip. */
    size_t bytes;
    bool is_finished; /* A transaction has its effects, so its checkpoint counts it as settled. */
};

struct window {
    struct list open; /* By offset. */
    size_t open_count;
    size_t open_bytes;
    uint64_t next_number;
    struct position end; /* Above all that was delivered. POSITION_NONE until that is known. */
    struct position settled_end; /* Above all that was settled. Likewise. */
};

struct window_limits {
    size_t open_count;
    size_t open_bytes;
    uint64_t span; /* Records since the oldest open one. */
};

void window_init(struct window *window);

/* Borrows `entry` until it is settled or retracted. Offsets must rise. */
void window_open(struct window *window, struct window_entry *entry, struct position offset,
                 size_t bytes);
void window_settle(struct window *window, struct window_entry *entry);

/* No record is left to deliver below `offset`. */
void window_skip_to(struct window *window, struct position offset);

/* The log goes on from `offset` again. Every open entry must be below it. */
void window_rewind(struct window *window, struct position offset);

/* The open entry with the lowest offset, or NULL. */
struct window_entry *window_first(const struct window *window);

/* The open entry with the highest offset, or NULL. */
struct window_entry *window_last(const struct window *window);

/* Takes back the last open entry as though it had never been delivered. Whatever was settled above
 * it will be delivered again. Nothing may be opened or skipped afterwards. */
void window_retract(struct window *window, struct window_entry *entry);

/* The offset to commit: every record below it is settled. POSITION_NONE before anything is known.
 */
struct position window_commit_offset(const struct window *window);

/* Likewise, if the entries that are finished were settled. */
struct position window_finished_offset(const struct window *window);

/* Some record above that offset is settled. */
static inline bool window_has_gap(const struct window *window)
{
    return position_less(window_commit_offset(window), window->settled_end);
}

/* Brings `finished` up to date with the records that were delivered. What it says of later ones,
 * which an earlier owner finished, stays. */
void window_note_finished(const struct window *window, struct finished *finished);

bool window_is_full(const struct window *window, struct window_limits limits);

/* True when it is under half of each limit. The gap to being full keeps pauses rare. */
bool window_has_room(const struct window *window, struct window_limits limits);
