/* The store has four sections, told apart by the first byte of a key:
 *
 *     ended, version               the housekeeping for a put that a client has ended, and that put
 *     interrupted, version         the housekeeping for one that was being delivered, if that fails
 *     finished, run, fingerprint   the highest version that finished in that run of records
 *     put, version                 the put
 *
 * Every write lands near the end of its section, and every delete comes from a scan in key order,
 * because LMDB is many times slower at both when they are scattered. */
#include "scheduler/schedule_table.h"

#include <endian.h>
#include <stdio.h>
#include <sys/random.h>

#include <xxhash.h>

#include "base/memory.h"
#include "base/table.h"
#include "produce/topics.h"
#include "scheduler/schedule.h"
#include "scheduler/shorthand.h"
#include "store/store.h"

enum section {
    SECTION_ENDED = 'e',
    SECTION_FINISHED = 'f',
    SECTION_INTERRUPTED = 'i',
    SECTION_PUT = 'p',
};

enum {
    RUN_RECORDS = 16 * 1024,
    REPLAY_RECALL_RUNS = 4,
    REMEMBER_MS = SCHEDULES_COMPACTION_LAG_MS,

    /* Tidying is paid for by what makes the file grow, so an idle schedule table does none. */
    TIDY_AFTER_WRITES = 256,
    TIDY_AFTER_BYTES = 1024 * 1024,
    TIDY_STEPS_PER_WRITE = 4,
};

struct key {
    char section;
    char position[2 * sizeof(uint64_t)]; /* Big-endian, so that keys sort by it. */
    char fingerprint[sizeof(struct fingerprint)];
};

/* Precedes the key, the headers in shorthand and the value of a stored put. */
struct put_head {
    struct fingerprint fingerprint;
    int32_t key_bytes; /* -1 for null. */
    int32_t headers_bytes;
};

/* A key whose last record misstates it. There are few, and none for long. */
struct correction {
    struct table_node node;
    struct list link;
    enum housekeeping housekeeping;
    struct position version;
    char id[];
};

struct schedule_table {
    const char *topic;
    int32_t partition;
    struct index index;
    struct store *store;
    char secret[XXH3_SECRET_SIZE_MIN]; /* Ids are users' text: none may be chosen to collide. */
    struct shorthand shorthand;
    struct buffer scratch;
    struct buffer headers; /* Of the last put to be unpacked. */

    struct table corrections;
    struct list correction_order;
    uint64_t correction_count; /* Ever owed, with each schedule that was displaced. */
    size_t ended_count;
    size_t interrupted_count;

    struct buffer run_starts; /* The position at which each run begins, from `first_run` on. */
    int64_t read_count;
    int64_t last_run;
    int64_t first_run;        /* Those before it are forgotten. */
    int64_t first_stored_run; /* The store has nothing of those before it. */
    int64_t aging_run;        /* The last run at `aging_since_ms`. */
    int64_t aging_since_ms;

    size_t stored_puts; /* Pending or not. */
    struct position sweep_version;
    size_t untidy_writes;
    size_t untidy_bytes;
};

/* ---- Keys and values ---- */

static struct slice key_for(struct key *key, enum section section, struct position at)
{
    uint64_t big_endian[] = {htobe64((uint64_t)at.segment), htobe64((uint64_t)at.index)};
    key->section = (char)section;
    memcpy(key->position, big_endian, sizeof big_endian);
    return (struct slice){&key->section, offsetof(struct key, fingerprint)};
}

static struct slice key_for_finished(struct key *key, int64_t run, struct fingerprint fingerprint)
{
    key_for(key, SECTION_FINISHED, position_of_number(run));
    memcpy(key->fingerprint, &fingerprint, sizeof fingerprint);
    return (struct slice){&key->section, sizeof *key};
}

/* An item of the store, with a copy of its key. */
struct stored_item {
    struct key key;
    size_t key_bytes;
    struct position position;
    struct slice value;
};

static bool schedule_table_seek(struct schedule_table *table, enum section section,
                                struct position from, struct stored_item *item)
{
    struct slice found = key_for(&item->key, section, from);
    item->value = store_seek(table->store, &found);
    if (item->value.data == NULL || found.data[0] != (char)section) {
        return false;
    }
    uint64_t big_endian[2];
    memmove(&item->key, found.data, found.size);
    memcpy(big_endian, item->key.position, sizeof big_endian);
    item->key_bytes = found.size;
    item->position =
        (struct position){(int64_t)be64toh(big_endian[0]), (int64_t)be64toh(big_endian[1])};
    return true;
}

static void schedule_table_delete(struct schedule_table *table, const struct stored_item *item)
{
    store_delete(table->store, (struct slice){&item->key.section, item->key_bytes});
}

static struct fingerprint schedule_table_fingerprint(const struct schedule_table *table,
                                                     struct slice id)
{
    XXH128_hash_t hash =
        XXH3_128bits_withSecret(id.data, id.size, table->secret, sizeof table->secret);
    return (struct fingerprint){{hash.low64, hash.high64}};
}

static struct record schedule_table_unpack(struct schedule_table *table, struct position version,
                                           struct slice value)
{
    struct put_head head;
    memcpy(&head, value.data, sizeof head);
    const char *at = value.data + sizeof head;
    struct record put = {.topic = table->topic, .partition = table->partition, .offset = version};
    put.key = head.key_bytes < 0 ? SLICE_NULL : (struct slice){at, (size_t)head.key_bytes};
    struct slice headers = {at + put.key.size, (size_t)head.headers_bytes};
    table->headers.size = 0;
    shorthand_read(&table->shorthand, headers, put.key, &table->headers);
    put.headers = buffer_slice(&table->headers);
    at += put.key.size + headers.size;
    put.value = (struct slice){at, value.size - (size_t)(at - value.data)};
    return put;
}

static struct slice schedule_table_get_put(struct schedule_table *table, struct position version)
{
    struct key key;
    struct slice value = store_get(table->store, key_for(&key, SECTION_PUT, version));
    CHECK(value.data || schedule_table_failure(table));
    return value;
}

static bool schedule_table_load_version(struct schedule_table *table, struct position version,
                                        struct record *put)
{
    struct slice value = schedule_table_get_put(table, version);
    if (value.data) {
        *put = schedule_table_unpack(table, version, value);
    }
    return value.data != NULL;
}

static bool schedule_table_item_is_pending(const struct schedule_table *table,
                                           const struct stored_item *item)
{
    struct put_head head;
    memcpy(&head, item->value.data, sizeof head);
    const struct entry *entry = index_find(&table->index, head.fingerprint);
    return entry && position_equal(entry->version, item->position);
}

/* ---- Finished versions ---- */

static struct position schedule_table_finished_in(struct schedule_table *table, int64_t run,
                                                  struct fingerprint fingerprint)
{
    struct key key;
    struct slice value = store_get(table->store, key_for_finished(&key, run, fingerprint));
    struct position version = POSITION_NONE;
    if (value.data) {
        memcpy(&version, value.data, sizeof version);
    }
    return version;
}

/* The highest version that has finished since the offset `since`, in at most `runs_max` runs. */
static struct held schedule_table_recall(struct schedule_table *table,
                                         struct fingerprint fingerprint, struct position since,
                                         int64_t runs_max)
{
    const struct position *starts = (const struct position *)table->run_starts.data;
    struct held held = {POSITION_NONE, PHASE_UNKNOWN};
    for (int64_t run = table->last_run; run >= table->first_run && runs_max-- > 0; run--) {
        struct position finished = schedule_table_finished_in(table, run, fingerprint);
        if (position_less(held.version, finished)) {
            held = (struct held){finished, PHASE_FINISHED};
        }
        if (!position_less(since, starts[run - table->first_run])) {
            break;
        }
    }
    return held;
}

static void schedule_table_remember(struct schedule_table *table, struct fingerprint fingerprint,
                                    struct position version)
{
    struct key key;
    struct slice value = {(const char *)&version, sizeof version};
    store_put(table->store, key_for_finished(&key, table->last_run, fingerprint), &value, 1);
    table->untidy_writes++;
}

/* ---- Tidying ---- */

static void schedule_table_forget(struct schedule_table *table, size_t steps, int64_t now_ms)
{
    if (now_ms - table->aging_since_ms >= REMEMBER_MS) {
        size_t bytes = (size_t)(table->aging_run - table->first_run) * sizeof(struct position);
        table->run_starts.size -= bytes;
        memmove(table->run_starts.data, table->run_starts.data + bytes, table->run_starts.size);
        table->first_run = table->aging_run;
        table->aging_run = table->last_run;
        table->aging_since_ms = now_ms;
    }
    for (struct stored_item item; steps > 0 && table->first_stored_run < table->first_run;
         steps--) {
        if (schedule_table_seek(table, SECTION_FINISHED, POSITION_FIRST, &item) &&
            position_number(item.position) < table->first_run) {
            schedule_table_delete(table, &item);
        } else {
            table->first_stored_run = table->first_run;
        }
    }
}

/* Goes round the puts and deletes those no longer pending, while they are over a third of all. */
static void schedule_table_sweep(struct schedule_table *table, size_t steps)
{
    for (; steps > 0 && table->stored_puts * 2 > table->index.count * 3; steps--) {
        struct stored_item item;
        if (!schedule_table_seek(table, SECTION_PUT, table->sweep_version, &item)) {
            table->sweep_version = POSITION_FIRST;
            continue;
        }
        table->sweep_version = position_next(item.position);
        if (!schedule_table_item_is_pending(table, &item)) {
            schedule_table_delete(table, &item);
            table->stored_puts--;
        }
    }
}

static void schedule_table_tidy(struct schedule_table *table, int64_t now_ms)
{
    if (table->untidy_writes >= TIDY_AFTER_WRITES || table->untidy_bytes >= TIDY_AFTER_BYTES) {
        size_t steps = table->untidy_writes * TIDY_STEPS_PER_WRITE;
        schedule_table_forget(table, steps, now_ms);
        schedule_table_sweep(table, steps);
        table->untidy_writes = 0;
        table->untidy_bytes = 0;
    }
}

/* ---- Housekeeping writes ---- */

static void correction_free(struct schedule_table *table, struct correction *correction)
{
    table_remove(&table->corrections, &correction->node);
    list_remove(&correction->link);
    free(correction);
}

static void schedule_table_owe_correction(struct schedule_table *table, struct slice id,
                                          enum housekeeping housekeeping, struct position version)
{
    struct correction *correction = memory_alloc(sizeof *correction + id.size);
    *correction = (struct correction){.housekeeping = housekeeping, .version = version};
    char *at = correction->id;
    table_insert(&table->corrections, &correction->node, slice_copy(id, &at));
    list_append(&table->correction_order, &correction->link);
    table->correction_count++;
}

/* Moves a value out of the store, where the next change would pull it from under its reader. */
static struct slice schedule_table_keep(struct schedule_table *table, struct slice value)
{
    table->scratch.size = 0;
    buffer_append(&table->scratch, value);
    return buffer_slice(&table->scratch);
}

static size_t *schedule_table_housekeeping_count(struct schedule_table *table, enum section section)
{
    return section == SECTION_ENDED ? &table->ended_count : &table->interrupted_count;
}

/* A client's `record` ends the put of `entry`. History is owed only by the owner that sees that
 * happen. Parking is owed by any owner, until a tombstone for that version says that it is done. */
static void schedule_table_owe_for_ending(struct schedule_table *table, const struct entry *entry,
                                          const struct record *record, bool live)
{
    bool is_cancel = record->value.data == NULL && !schedule_is_superseding(record);
    char housekeeping = (char)(is_cancel ? HOUSEKEEPING_CANCELLED : HOUSEKEEPING_REPLACED);
    struct record put;
    if (schedule_may_collide(record) && schedule_table_load(table, entry, &put) &&
        schedules_collide(&put, record)) {
        housekeeping = HOUSEKEEPING_DISPLACED;
        table->correction_count++;
    } else if (!live) {
        return;
    }
    enum section section = entry->place == ENTRY_TAKEN ? SECTION_INTERRUPTED : SECTION_ENDED;
    struct key key;
    struct slice parts[] = {{&housekeeping, 1}, SLICE("")};
    if (section == SECTION_ENDED) {
        parts[1] = schedule_table_keep(table, schedule_table_get_put(table, entry->version));
    }
    store_put(table->store, key_for(&key, section, entry->version), parts, COUNT_OF(parts));
    ++*schedule_table_housekeeping_count(table, section);
}

/* Returns what was owed for that version, if anything. */
static enum housekeeping schedule_table_drop_housekeeping(struct schedule_table *table,
                                                          enum section section,
                                                          struct position version)
{
    size_t *count = schedule_table_housekeeping_count(table, section);
    struct key key;
    struct slice value =
        *count > 0 ? store_get(table->store, key_for(&key, section, version)) : SLICE_NULL;
    if (value.data == NULL) {
        return HOUSEKEEPING_NONE;
    }
    enum housekeeping housekeeping = (enum housekeeping)value.data[0];
    store_delete(table->store, key_for(&key, section, version));
    --*count;
    return housekeeping;
}

bool schedule_table_has_housekeeping(const struct schedule_table *table)
{
    return (table->corrections.count > 0 || table->ended_count > 0) &&
           !schedule_table_failure(table);
}

uint64_t schedule_table_correction_count(const struct schedule_table *table)
{
    return table->correction_count;
}

enum housekeeping schedule_table_take_housekeeping(struct schedule_table *table, struct record *put)
{
    if (!schedule_table_has_housekeeping(table)) {
        return HOUSEKEEPING_NONE;
    }
    if (table->corrections.count > 0) {
        struct correction *correction =
            CONTAINER_OF(table->correction_order.next, struct correction, link);
        enum housekeeping housekeeping = correction->housekeeping;
        *put = (struct record){.topic = table->topic,
                               .partition = table->partition,
                               .offset = correction->version,
                               .key = schedule_table_keep(table, correction->node.key)};
        correction_free(table, correction);
        bool loaded = housekeeping == HOUSEKEEPING_TOMBSTONE ||
                      schedule_table_load_version(table, put->offset, put);
        return loaded ? housekeeping : HOUSEKEEPING_NONE;
    }
    struct stored_item item;
    if (!schedule_table_seek(table, SECTION_ENDED, POSITION_FIRST, &item)) {
        CHECK(schedule_table_failure(table));
        return HOUSEKEEPING_NONE;
    }
    struct slice kept = schedule_table_keep(table, item.value);
    *put =
        schedule_table_unpack(table, item.position, (struct slice){kept.data + 1, kept.size - 1});
    return schedule_table_drop_housekeeping(table, SECTION_ENDED, item.position);
}

enum housekeeping schedule_table_take_missed_housekeeping(struct schedule_table *table,
                                                          const struct record *put)
{
    return schedule_table_drop_housekeeping(table, SECTION_INTERRUPTED, put->offset);
}

/* ---- Reading ---- */

struct slice schedule_table_id(const struct record *record, char text[SCHEDULE_TABLE_ID_BYTES])
{
    if (record->key.data) {
        return record->key;
    }
    (void)snprintf(text, SCHEDULE_TABLE_ID_BYTES, "neap.keyless.%s", POSITION_TEXT(record->offset));
    return slice_of(text);
}

static void schedule_table_put(struct schedule_table *table, struct entry *entry,
                               const struct record *record, struct position version, int64_t due_ms)
{
    table->scratch.size = 0;
    shorthand_write(&table->shorthand, record, &table->scratch);
    struct slice headers = buffer_slice(&table->scratch);
    struct put_head head = {
        .fingerprint = entry->fingerprint,
        .key_bytes = record->key.data ? (int32_t)record->key.size : -1,
        .headers_bytes = (int32_t)headers.size,
    };
    struct key key;
    struct slice parts[] = {
        {(const char *)&head, sizeof head}, record->key, headers, record->value};
    store_put(table->store, key_for(&key, SECTION_PUT, version), parts, COUNT_OF(parts));
    table->stored_puts++;
    table->untidy_writes++;
    table->untidy_bytes += record_size(record);

    index_take(&table->index, entry);
    entry->version = version;
    entry->partition = table->partition;
    index_time(&table->index, entry, due_ms);
}

void schedule_table_read(struct schedule_table *table, const struct record *record, bool live,
                         int64_t now_ms)
{
    if (schedule_table_failure(table) || (record->key.data == NULL && record->value.data == NULL)) {
        return;
    }
    table->last_run = table->read_count / RUN_RECORDS;
    if (table->read_count++ % RUN_RECORDS == 0) {
        buffer_append(&table->run_starts,
                      (struct slice){(const char *)&record->offset, sizeof record->offset});
    }

    char text[SCHEDULE_TABLE_ID_BYTES];
    struct slice id = schedule_table_id(record, text);
    struct fingerprint fingerprint = schedule_table_fingerprint(table, id);
    index_prefetch(&table->index, fingerprint);
    int64_t due_ms = record->value.data ? schedule_wake_ms(record) : 0;
    struct sighting sighting = {
        .offset = record->offset,
        .version = record->key.data ? schedule_version(record) : record->offset,
        .has_value = record->value.data != NULL,
    };
    struct entry *entry = index_find(&table->index, fingerprint);
    struct held held = {POSITION_NONE, PHASE_UNKNOWN};
    if (entry) {
        held.version = entry->version;
        held.phase = entry->place == ENTRY_TAKEN ? PHASE_FIRING : PHASE_PENDING;
    } else if (!sighting_is_clients(sighting)) {
        /* A compacted log is full of tombstones whose puts are long gone, and a search back to each
         * would make recovery quadratic. One that is stale follows soon after what outdated it. */
        struct position since =
            sighting.has_value ? schedule_pending_at(record, sighting.version) : sighting.version;
        held = schedule_table_recall(table, fingerprint, since,
                                     live || sighting.has_value ? INT64_MAX : REPLAY_RECALL_RUNS);
    }

    struct table_node *outdated = table_find(&table->corrections, id);
    if (outdated) {
        correction_free(table, CONTAINER_OF(outdated, struct correction, node));
    }
    enum verdict verdict = rules_read(&held, sighting);
    if (sighting_is_clients(sighting) || schedule_is_limited(record)) {
        if (entry && (verdict == VERDICT_PUT || verdict == VERDICT_FINISH)) {
            schedule_table_owe_for_ending(table, entry, record, live);
        }
    } else if (!sighting.has_value) { /* An owner has delivered or parked that version. */
        schedule_table_drop_housekeeping(table, SECTION_ENDED, sighting.version);
        schedule_table_drop_housekeeping(table, SECTION_INTERRUPTED, sighting.version);
    }
    switch (verdict) {
    case VERDICT_PUT:
        schedule_table_put(table, entry ? entry : index_add(&table->index, fingerprint), record,
                           held.version, due_ms);
        break;
    case VERDICT_FINISH:
        /* Most of clients' tombstones find nothing, as they go to every partition. Whatever had
         * their id was remembered when it finished, unless compaction hid that from a replay. */
        if (entry || !live || !sighting_is_clients(sighting)) {
            schedule_table_remember(table, fingerprint, held.version);
        }
        if (entry) {
            index_remove(&table->index, entry);
        }
        break;
    case VERDICT_NO_CHANGE:
        break;
    case VERDICT_NEEDS_REPAIR:
        schedule_table_owe_correction(table, id, HOUSEKEEPING_REPAIR, held.version);
        break;
    case VERDICT_NEEDS_TOMBSTONE:
        schedule_table_owe_correction(table, id, HOUSEKEEPING_TOMBSTONE, held.version);
        break;
    }
    schedule_table_tidy(table, now_ms);
}

/* ---- Questions ---- */

bool schedule_table_load(struct schedule_table *table, const struct entry *entry,
                         struct record *put)
{
    return schedule_table_load_version(table, entry->version, put);
}

struct entry *schedule_table_find(struct schedule_table *table, const struct record *put)
{
    char text[SCHEDULE_TABLE_ID_BYTES];
    struct entry *entry =
        index_find(&table->index, schedule_table_fingerprint(table, schedule_table_id(put, text)));
    return entry && position_equal(entry->version, put->offset) ? entry : NULL;
}

bool schedule_table_next_pending(struct schedule_table *table, struct position version,
                                 struct record *put)
{
    for (struct stored_item item; schedule_table_seek(table, SECTION_PUT, version, &item);
         version = position_next(item.position)) {
        if (schedule_table_item_is_pending(table, &item)) {
            *put = schedule_table_unpack(table, item.position, item.value);
            return true;
        }
    }
    return false;
}

void schedule_table_rest(struct schedule_table *table)
{
    store_rest(table->store);
}

const struct error *schedule_table_failure(const struct schedule_table *table)
{
    return store_failure(table->store);
}

int32_t schedule_table_partition(const struct schedule_table *table)
{
    return table->partition;
}

struct index *schedule_table_index(struct schedule_table *table)
{
    return &table->index;
}

struct schedule_table *schedule_table_new(const char *folder, const char *topic, int32_t partition,
                                          struct error *err)
{
    struct store *store = store_new(folder, err);
    if (store == NULL) {
        return NULL;
    }
    struct schedule_table *table = memory_alloc(sizeof *table);
    *table = (struct schedule_table){
        .topic = topic,
        .partition = partition,
        .store = store,
    };
    CHECK(getentropy(table->secret, sizeof table->secret) == 0);
    list_init(&table->correction_order);
    return table;
}

void schedule_table_free(struct schedule_table *table)
{
    LIST_EACH (link, &table->correction_order) {
        correction_free(table, CONTAINER_OF(link, struct correction, link));
    }
    table_free(&table->corrections);
    index_free(&table->index);
    store_free(table->store);
    shorthand_free(&table->shorthand);
    buffer_free(&table->run_starts);
    buffer_free(&table->scratch);
    buffer_free(&table->headers);
    free(table);
}
