/* Hash tables and a binary heap over the same entries, which come from slabs, since malloc would
 * add a third to each.
 *
 * The tables are probed linearly, and hold enough of each hash that neither a search for a new id
 * nor growing has to touch an entry. There are many, so that growing one never stalls the loop. */
#include "scheduler/index.h"

#include <string.h>

#include "base/memory.h"

enum { SLAB_ENTRIES = 1024, CELLS_MIN = 8, PREFETCH_AHEAD = 4 };

_Static_assert(sizeof(struct entry) <= 56, "an entry's size is paid for every pending schedule");

struct cell {
    uint32_t hash;
    uint32_t number; /* Of its entry, or 0 when it is vacant. */
};

static struct entry *index_entry(const struct index *index, size_t number)
{
    return &index->slabs[(number - 1) / SLAB_ENTRIES][(number - 1) % SLAB_ENTRIES];
}

/* ---- By due time ---- */

static bool entry_precedes(const struct entry *a, const struct entry *b)
{
    return a->due_ms != b->due_ms ? a->due_ms < b->due_ms : position_less(a->version, b->version);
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

    /* In a replay, these are the parent and the grandparent of an entry that is about to come. */
    if (index->heap_count >= PREFETCH_AHEAD) {
        __builtin_prefetch(index->heap[(index->heap_count + PREFETCH_AHEAD) / 2]);
        __builtin_prefetch(index->heap[(index->heap_count + PREFETCH_AHEAD) / 4]);
    }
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
    for (size_t number = 1; number <= index->made_count && index->queued_count > 0; number++) {
        struct entry *entry = index_entry(index, number);
        if (entry->place == ENTRY_QUEUED) {
            index_take(index, entry);
        }
    }
}

/* ---- By id ---- */

static size_t fingerprint_table(struct fingerprint fingerprint)
{
    return fingerprint.words[1] % INDEX_TABLES;
}

static uint32_t fingerprint_hash(struct fingerprint fingerprint)
{
    return (uint32_t)fingerprint.words[0];
}

static uint32_t cells_wrap(const struct index_table *table, uint32_t position)
{
    return position & (table->capacity - 1);
}

static void cells_insert(struct index_table *table, struct cell cell)
{
    uint32_t at = cells_wrap(table, cell.hash);
    while (table->cells[at].number != 0) {
        at = cells_wrap(table, at + 1);
    }
    table->cells[at] = cell;
    table->count++;
}

/* Moves back each later cell that a search could no longer reach across the gap. */
static void cells_remove(struct index_table *table, uint32_t gap)
{
    for (uint32_t at = cells_wrap(table, gap + 1); table->cells[at].number != 0;
         at = cells_wrap(table, at + 1)) {
        if (cells_wrap(table, at - table->cells[at].hash) >= cells_wrap(table, at - gap)) {
            table->cells[gap] = table->cells[at];
            gap = at;
        }
    }
    table->cells[gap] = (struct cell){0};
    table->count--;
}

static void cells_grow(struct index_table *table)
{
    struct index_table old = *table;
    *table = (struct index_table){.capacity = old.capacity > 0 ? old.capacity * 2 : CELLS_MIN};
    table->cells = memory_zeroed(table->capacity, sizeof(struct cell));
    for (uint32_t at = 0; at < old.capacity; at++) {
        if (old.cells[at].number != 0) {
            cells_insert(table, old.cells[at]);
        }
    }
    free(old.cells);
}

static const struct cell *index_cell(const struct index *index, struct fingerprint fingerprint)
{
    const struct index_table *table = &index->tables[fingerprint_table(fingerprint)];
    uint32_t hash = fingerprint_hash(fingerprint);
    for (uint32_t at = hash; table->count > 0; at++) {
        const struct cell *cell = &table->cells[cells_wrap(table, at)];
        if (cell->number == 0) {
            break;
        }
        if (cell->hash == hash && memcmp(&index_entry(index, cell->number)->fingerprint,
                                         &fingerprint, sizeof fingerprint) == 0) {
            return cell;
        }
    }
    return NULL;
}

void index_prefetch(const struct index *index, struct fingerprint fingerprint)
{
    const struct index_table *table = &index->tables[fingerprint_table(fingerprint)];
    if (table->cells) {
        __builtin_prefetch(&table->cells[cells_wrap(table, fingerprint_hash(fingerprint))]);
        __asm__ volatile(""); /* Or GCC drops the call, as having no effect. */
    }
}

struct entry *index_find(const struct index *index, struct fingerprint fingerprint)
{
    const struct cell *cell = index_cell(index, fingerprint);
    return cell ? index_entry(index, cell->number) : NULL;
}

/* Returns the number of an entry that is not in use. */
static size_t index_claim(struct index *index)
{
    size_t number = index->spare;
    if (number != 0) {
        index->spare = index_entry(index, number)->next_spare;
        return number;
    }
    CHECK(index->made_count < UINT32_MAX);
    if (index->made_count % SLAB_ENTRIES == 0) {
        size_t slab = index->made_count / SLAB_ENTRIES;
        index->slabs = memory_resize((void *)index->slabs, (slab + 1) * sizeof(struct entry *));
        index->slabs[slab] = memory_alloc(SLAB_ENTRIES * sizeof(struct entry));
    }
    return ++index->made_count;
}

struct entry *index_add(struct index *index, struct fingerprint fingerprint)
{
    struct index_table *table = &index->tables[fingerprint_table(fingerprint)];
    if (table->count >= table->capacity / 4 * 3) {
        cells_grow(table);
    }
    size_t number = index_claim(index);
    cells_insert(table, (struct cell){fingerprint_hash(fingerprint), (uint32_t)number});
    index->count++;
    struct entry *entry = index_entry(index, number);
    *entry = (struct entry){.fingerprint = fingerprint, .place = ENTRY_TAKEN};
    return entry;
}

void index_remove(struct index *index, struct entry *entry)
{
    index_take(index, entry);
    struct index_table *table = &index->tables[fingerprint_table(entry->fingerprint)];
    const struct cell *cell = index_cell(index, entry->fingerprint);
    CHECK(cell != NULL);
    entry->next_spare = index->spare;
    index->spare = cell->number;
    cells_remove(table, (uint32_t)(cell - table->cells));
    index->count--;
}

void index_free(struct index *index)
{
    index_take_queued(index);
    for (size_t slab = 0; slab * SLAB_ENTRIES < index->made_count; slab++) {
        free(index->slabs[slab]);
    }
    for (size_t i = 0; i < INDEX_TABLES; i++) {
        free(index->tables[i].cells);
    }
    free((void *)index->slabs);
    free((void *)index->heap);
    *index = (struct index){0};
}
