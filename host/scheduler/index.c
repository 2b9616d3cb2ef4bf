/* A chained hash table and a binary heap over the same entries. They come from slabs, since malloc
 * would add a seventh to each; base/table.h would add more than half. */
#include "scheduler/index.h"

#include <string.h>

#include "base/memory.h"

enum { SLAB_ENTRIES = 1024, BUCKETS_MIN = SLAB_ENTRIES };

_Static_assert(sizeof(struct entry) <= 56, "an entry's size is paid for every pending schedule");

struct slab {
    struct slab *next;
    struct entry entries[SLAB_ENTRIES];
};

/* ---- By due time ---- */

static bool entry_precedes(const struct entry *a, const struct entry *b)
{
    return a->due_ms != b->due_ms ? a->due_ms < b->due_ms : a->version < b->version;
}

static void heap_put(struct index *index, size_t slot, struct entry *entry)
{
    index->heap[slot] = entry;
    entry->slot = slot;
}

/* Fills the vacant `slot`, moving `entry` up or down to where it belongs. */
static void heap_place(struct index *index, size_t slot, struct entry *entry)
{
    struct entry **heap = index->heap;
    for (; slot > 1 && entry_precedes(entry, heap[slot / 2]); slot /= 2) {
        heap_put(index, slot, heap[slot / 2]);
    }
    for (size_t child = slot * 2; child <= index->heap_count; slot = child, child *= 2) {
        if (child < index->heap_count && entry_precedes(heap[child + 1], heap[child])) {
            child++;
        }
        if (!entry_precedes(heap[child], entry)) {
            break;
        }
        heap_put(index, slot, heap[child]);
    }
    heap_put(index, slot, entry);
}

struct entry *index_first(const struct index *index)
{
    return index->heap_count > 0 ? index->heap[1] : NULL;
}

void index_take(struct index *index, struct entry *entry)
{
    if (entry->place == ENTRY_TIMED) {
        struct entry *last = index->heap[index->heap_count--];
        if (last != entry) {
            heap_place(index, entry->slot, last);
        }
    } else if (entry->place == ENTRY_QUEUED) {
        list_remove(&entry->link);
        index->queued_count--;
    }
    entry->place = ENTRY_TAKEN;
}

void index_time(struct index *index, struct entry *entry, int64_t due_ms)
{
    index_take(index, entry);
    if (++index->heap_count >= index->heap_capacity) {
        index->heap_capacity = index->heap_count * 2;
        index->heap =
            memory_resize((void *)index->heap, index->heap_capacity * sizeof(struct entry *));
    }
    entry->place = ENTRY_TIMED;
    entry->due_ms = due_ms;
    heap_place(index, index->heap_count, entry);
}

void index_queue(struct index *index, struct entry *entry, struct list *position)
{
    index_take(index, entry);
    entry->place = ENTRY_QUEUED;
    list_append(position, &entry->link);
    index->queued_count++;
}

void index_take_queued(struct index *index)
{
    for (struct slab *slab = index->slabs; slab && index->queued_count > 0; slab = slab->next) {
        for (size_t i = 0; i < SLAB_ENTRIES; i++) {
            if (slab->entries[i].place == ENTRY_QUEUED) {
                index_take(index, &slab->entries[i]);
            }
        }
    }
}

/* ---- By id ---- */

static struct entry **index_bucket(const struct index *index, struct fingerprint fingerprint)
{
    return &index->buckets[fingerprint.words[0] & (index->bucket_count - 1)];
}

static void chain_push(struct entry **chain, struct entry *entry)
{
    entry->next = *chain;
    *chain = entry;
}

/* With no entry spare, it can go by slab and not by chain, which reads memory in order. */
static void index_grow(struct index *index)
{
    free((void *)index->buckets);
    index->bucket_count = index->bucket_count > 0 ? index->bucket_count * 2 : BUCKETS_MIN;
    index->buckets = memory_zeroed(index->bucket_count, sizeof(struct entry *));
    CHECK(index->spare == NULL);
    for (struct slab *slab = index->slabs; slab; slab = slab->next) {
        for (size_t i = 0; i < SLAB_ENTRIES; i++) {
            chain_push(index_bucket(index, slab->entries[i].fingerprint), &slab->entries[i]);
        }
    }
}

static void index_add_slab(struct index *index)
{
    struct slab *slab = memory_zeroed(1, sizeof *slab);
    slab->next = index->slabs;
    index->slabs = slab;
    for (size_t i = SLAB_ENTRIES; i > 0; i--) {
        chain_push(&index->spare, &slab->entries[i - 1]);
    }
}

struct entry *index_find(const struct index *index, struct fingerprint fingerprint)
{
    struct entry *entry = index->count > 0 ? *index_bucket(index, fingerprint) : NULL;
    while (entry && memcmp(&entry->fingerprint, &fingerprint, sizeof fingerprint) != 0) {
        entry = entry->next;
    }
    return entry;
}

struct entry *index_add(struct index *index, struct fingerprint fingerprint)
{
    if (index->spare == NULL) {
        if (index->count >= index->bucket_count) {
            index_grow(index);
        }
        index_add_slab(index);
    }
    struct entry *entry = index->spare;
    index->spare = entry->next;
    *entry = (struct entry){.fingerprint = fingerprint, .place = ENTRY_TAKEN};
    chain_push(index_bucket(index, fingerprint), entry);
    index->count++;
    return entry;
}

void index_remove(struct index *index, struct entry *entry)
{
    index_take(index, entry);
    struct entry **link = index_bucket(index, entry->fingerprint);
    while (*link != entry) {
        link = &(*link)->next;
    }
    *link = entry->next;
    chain_push(&index->spare, entry);
    index->count--;
}

void index_free(struct index *index)
{
    index_take_queued(index);
    for (struct slab *slab = index->slabs, *next = NULL; slab; slab = next) {
        next = slab->next;
        free(slab);
    }
    free((void *)index->buckets);
    free((void *)index->heap);
    *index = (struct index){0};
}
