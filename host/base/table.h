/* An intrusive hash table keyed by bytes. A zeroed struct is an empty table. */
#pragma once

#include <stdint.h>

#include "base/slice.h"

struct table_node {
    struct table_node *next;
    struct slice key; /* Borrowed for as long as the node is in a table. */
    uint64_t hash;
};

struct table {
    struct table_node **buckets;
    size_t bucket_count;
    size_t count;
};

/* Frees the buckets. The nodes belong to their owners. */
void table_free(struct table *table);

struct table_node *table_find(const struct table *table, struct slice key);

/* `key` must not be in the table. */
void table_insert(struct table *table, struct table_node *node, struct slice key);
void table_remove(struct table *table, struct table_node *node);

/* The node after `node` in no useful order; the first when given NULL, and NULL after the last. */
struct table_node *table_next(const struct table *table, const struct table_node *node);

/* Stable within a process only: never store it. */
uint64_t table_hash(struct slice key);
