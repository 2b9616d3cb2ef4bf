/* An intrusive hash table with chained buckets, which doubles when it is full. */
#include "base/table.h"

#include "base/memory.h"

enum { TABLE_BUCKETS_MIN = 16 };

static uint64_t table_mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ (hash >> 32);
}

uint64_t table_hash(struct slice key)
{
    uint64_t hash = table_mix(0, key.size);
    size_t at = 0;
    for (uint64_t word = 0; at + sizeof word <= key.size; at += sizeof word) {
        memcpy(&word, key.data + at, sizeof word);
        hash = table_mix(hash, word);
    }
    uint64_t tail = 0;
    for (; at < key.size; at++) {
        tail = tail << 8 | (unsigned char)key.data[at];
    }
    return table_mix(table_mix(hash, tail), 0);
}

static size_t table_index(const struct table *table, uint64_t hash)
{
    return hash & (table->bucket_count - 1);
}

static void table_link(struct table *table, struct table_node *node)
{
    struct table_node **bucket = &table->buckets[table_index(table, node->hash)];
    node->next = *bucket;
    *bucket = node;
}

static void table_grow(struct table *table)
{
    struct table old = *table;
    table->bucket_count = old.bucket_count > 0 ? old.bucket_count * 2 : TABLE_BUCKETS_MIN;
    table->buckets = memory_zeroed(table->bucket_count, sizeof(struct table_node *));
    for (size_t i = 0; i < old.bucket_count; i++) {
        for (struct table_node *node = old.buckets[i], *next = NULL; node; node = next) {
            next = node->next;
            table_link(table, node);
        }
    }
    free((void *)old.buckets);
}

void table_free(struct table *table)
{
    free((void *)table->buckets);
    *table = (struct table){0};
}

struct table_node *table_find(const struct table *table, struct slice key)
{
    if (table->count == 0) {
        return NULL;
    }
    uint64_t hash = table_hash(key);
    struct table_node *node = table->buckets[table_index(table, hash)];
    while (node && !(node->hash == hash && slice_equal(node->key, key))) {
        node = node->next;
    }
    return node;
}

void table_insert(struct table *table, struct table_node *node, struct slice key)
{
    if (table->count == table->bucket_count) {
        table_grow(table);
    }
    node->key = key;
    node->hash = table_hash(key);
    table_link(table, node);
    table->count++;
}

void table_remove(struct table *table, struct table_node *node)
{
    struct table_node **link = &table->buckets[table_index(table, node->hash)];
    while (*link != node) {
        CHECK(*link != NULL);
        link = &(*link)->next;
    }
    *link = node->next;
    table->count--;
}

struct table_node *table_next(const struct table *table, const struct table_node *node)
{
    if (node && node->next) {
        return node->next;
    }
    for (size_t i = node ? table_index(table, node->hash) + 1 : 0; i < table->bucket_count; i++) {
        if (table->buckets[i]) {
            return table->buckets[i];
        }
    }
    return NULL;
}
