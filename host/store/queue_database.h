/* A durable queue's entries in LMDB. One thread may write while one other reads. */
#pragma once

#include "store/queue_format.h"

struct queue_database;

struct queue_entry {
    struct slice bytes;
    uint64_t max_bytes; /* What the queue may hold with this entry in it. */
};

/* No other process may be opening or freeing it meanwhile, nor may this one have it open. */
struct queue_database *queue_database_new(const char *folder, struct error *err);
void queue_database_free(struct queue_database *database);

/* The size of the database's file, or -1 if the folder has none. */
int64_t queue_database_file_bytes(const char *folder);

/* No process may have it open. The next to open it finds a new one. */
void queue_database_delete(const char *folder);

/* ---- Writing, which waits for other processes and for the disk ---- */

/* Returns how many of the entries, from the first, are synced. Sets `err` unless that is all. */
size_t queue_database_append(struct queue_database *database, const struct queue_entry *entries,
                             size_t count, struct error *err);

/* Removes all up to `number`. A failure may leave the later of them. */
bool queue_database_remove(struct queue_database *database, uint64_t number, struct error *err);

/* ---- Reading ---- */

bool queue_database_state(struct queue_database *database, struct queue_state *state,
                          struct error *err);

/* Sets `*number`, `record` and `memory` as queue_read() describes. */
bool queue_database_read(struct queue_database *database, uint64_t after, uint64_t *number,
                         struct record *record, struct buffer *memory, struct error *err);
