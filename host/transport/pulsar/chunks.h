/* Joins the chunks of one partition's large records, which several producers may interleave. A
 * record has the position of its last chunk. No I/O. */
#pragma once

#include "base/list.h"
#include "transport/pulsar/entry.h"

struct chunks {
    struct list records; /* In the order of their first chunks. */
    size_t open_count;
    size_t open_bytes;
    int64_t now_ms;       /* As chunks_expire() was last told. */
    struct buffer joined; /* The payload that was last completed. */
};

void chunks_init(struct chunks *chunks);
void chunks_free(struct chunks *chunks);

enum chunk_status {
    CHUNK_KEPT,      /* Or ignored, as a repeat. */
    CHUNK_COMPLETED, /* `joined` is its record's payload. */
    CHUNK_ORPHANED,  /* It is the last of a record whose others were not seen. */
};

/* Takes the chunks in order, but may be given them again from an earlier one. */
enum chunk_status chunks_add(struct chunks *chunks, struct position position,
                             const struct entry_head *head, struct slice payload);

/* Forgets the incomplete records that began long before this time of publishing, since their
 * producers have given up. That time is any producer's word, so they must also have been waited
 * for, until `now_ms`. Call it before each entry. */
void chunks_expire(struct chunks *chunks, int64_t published_ms, int64_t now_ms);

/* From where the partition must be read, to have every record from `position` on whole. */
struct position chunks_reach(const struct chunks *chunks, struct position position);

/* No record below `position` will be needed again. */
void chunks_forget(struct chunks *chunks, struct position position);
