/* The pending schedules of one partition, by id and by due time. This is all that the heap holds of
 * them: about 85 bytes each, whatever the size of the id and of the payload. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/list.h"
#include "runtime/position.h"

/* Stands for a schedule id: a hash of it under a random secret. */
struct fingerprint {
    uint64_t words[2];
};

struct entry {
    struct fingerprint fingerprint;
    struct position version; /* Also where the payload is. Set it while the entry is not timed. */
    union {
        struct {
            int64_t due_ms;
            size_t slot;
        };
        struct list link;
        size_t next_spare;
    };
    int32_t partition;
    enum {
        ENTRY_TAKEN,  /* In no order: it is being delivered. */
        ENTRY_TIMED,  /* In the order of `due_ms`. */
        ENTRY_QUEUED, /* Due, and by `link` in a list that the index does not own. */
    } place;
};

enum { INDEX_TABLES = 64 };

struct index_table {
    struct cell *cells;
    uint32_t capacity;
    uint32_t count;
};

/* A zeroed struct is an empty index. */
struct index {
    size_t count;
    struct index_table tables[INDEX_TABLES];
    struct entry **heap; /* From index 1. */
    size_t heap_count;
    size_t heap_capacity;
    size_t queued_count;
    struct entry **slabs;
    size_t made_count; /* The entries in the slabs, which are numbered from 1. */
    size_t spare;      /* The number of a removed one, or 0. */
};

void index_free(struct index *index);

/* Makes a later search for `fingerprint` quicker, if other work is done in between. */
void index_prefetch(const struct index *index, struct fingerprint fingerprint);

struct entry *index_find(const struct index *index, struct fingerprint fingerprint);

/* `fingerprint` must be new. The entry is taken, and does not move until it is removed. */
struct entry *index_add(struct index *index, struct fingerprint fingerprint);
void index_remove(struct index *index, struct entry *entry);

/* The timed entry that is due first, or NULL. Of those due together, the lowest version. */
struct entry *index_first(const struct index *index);

/* Each of these moves an entry from wherever it is. index_queue() puts it before `position`. */
void index_take(struct index *index, struct entry *entry);
void index_time(struct index *index, struct entry *entry, int64_t due_ms);
void index_queue(struct index *index, struct entry *entry, struct list *position);

/* Takes every queued entry out of its list. */
void index_take_queued(struct index *index);
