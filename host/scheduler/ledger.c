/* The store has four sections, told apart by the first byte of a key:
 *
 *     ended, version               the chore for a put that a client has ended, and that put
 *     interrupted, version         the chore for one that was being delivered, should that fail
 *     finished, run, fingerprint   the highest version that finished in that run of offsets
 *     put, version                 the put
 *
 * Every write lands near the end of its section, and every delete comes from a scan in key order,
 * because LMDB is many times slower at both when they are scattered. */
#include "scheduler/ledger.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>

#include <xxhash.h>

#include "base/memory.h"
#include "base/table.h"
#include "codec/schedule.h"
#include "io/store.h"
#include "publish/topics.h"
#include "scheduler/shorthand.h"

enum section {
    SECTION_ENDED = 'e',
    SECTION_FINISHED = 'f',
    SECTION_INTERRUPTED = 'i',
    SECTION_PUT = 'p',
};

enum {
    RUN_OFFSETS = 16 * 1024,
    REPLAY_RECALL_RUNS = 3,
    REMEMBER_MS = SCHEDULES_COMPACTION_LAG_MS,

    /* Tidying is paid for by what makes the file grow, so an idle ledger does none. */
    TIDY_AFTER_WRITES = 256,
    TIDY_AFTER_BYTES = 1024 * 1024,
    TIDY_STEPS_PER_WRITE = 4,
};

struct key {
    char section;
    char number[sizeof(uint64_t)]; /* Big-endian, so that keys sort by it. */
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
    enum chore chore;
    int64_t version;
    char id[];
};

struct ledger {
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
    size_t ended_count;
    size_t interrupted_count;

    int64_t last_run;
    int64_t first_run;        /* Those before it are forgotten. */
    int64_t first_stored_run; /* The store has nothing of those before it. */
    int64_t aging_run;        /* The last run at `aging_since_ms`. */
    int64_t aging_since_ms;

    size_t stored_puts; /* Pending or not. */
    int64_t sweep_version;
    size_t untidy_writes;
    size_t untidy_bytes;
};

/* ---- Keys and values ---- */

static struct slice key_for(struct key *key, enum section section, int64_t number)
{
    uint64_t big_endian = htobe64((uint64_t)number);
    key->section = (char)section;
    memcpy(key->number, &big_endian, sizeof big_endian);
    return (struct slice){&key->section, offsetof(struct key, fingerprint)};
}

static struct slice key_for_finished(struct key *key, int64_t run, struct fingerprint fingerprint)
{
    key_for(key, SECTION_FINISHED, run);
    memcpy(key->fingerprint, &fingerprint, sizeof fingerprint);
    return (struct slice){&key->section, sizeof *key};
}

/* An item of the store, with a copy of its key. */
struct item {
    struct key key;
    size_t key_bytes;
    int64_t number;
    struct slice value;
};

static bool ledger_seek(struct ledger *ledger, enum section section, int64_t from,
                        struct item *item)
{
    struct slice found = key_for(&item->key, section, from);
    item->value = store_seek(ledger->store, &found);
    if (item->value.data == NULL || found.data[0] != (char)section) {
        return false;
    }
    uint64_t big_endian = 0;
    memmove(&item->key, found.data, found.size);
    memcpy(&big_endian, item->key.number, sizeof big_endian);
    item->key_bytes = found.size;
    item->number = (int64_t)be64toh(big_endian);
    return true;
}

static void ledger_delete(struct ledger *ledger, const struct item *item)
{
    store_delete(ledger->store, (struct slice){&item->key.section, item->key_bytes});
}

static struct fingerprint ledger_fingerprint(const struct ledger *ledger, struct slice id)
{
    XXH128_hash_t hash =
        XXH3_128bits_withSecret(id.data, id.size, ledger->secret, sizeof ledger->secret);
    return (struct fingerprint){{hash.low64, hash.high64}};
}

static struct record ledger_unpack(struct ledger *ledger, int64_t version, struct slice value)
{
    struct put_head head;
    memcpy(&head, value.data, sizeof head);
    const char *at = value.data + sizeof head;
    struct record put = {.topic = ledger->topic, .partition = ledger->partition, .offset = version};
    put.key = head.key_bytes < 0 ? SLICE_NULL : (struct slice){at, (size_t)head.key_bytes};
    struct slice headers = {at + put.key.size, (size_t)head.headers_bytes};
    ledger->headers.size = 0;
    shorthand_read(&ledger->shorthand, headers, put.key, &ledger->headers);
    put.headers = buffer_slice(&ledger->headers);
    at += put.key.size + headers.size;
    put.value = (struct slice){at, value.size - (size_t)(at - value.data)};
    return put;
}

static struct slice ledger_get_put(struct ledger *ledger, int64_t version)
{
    struct key key;
    struct slice value = store_get(ledger->store, key_for(&key, SECTION_PUT, version));
    CHECK(value.data || ledger_failure(ledger));
    return value;
}

static bool ledger_load_version(struct ledger *ledger, int64_t version, struct record *put)
{
    struct slice value = ledger_get_put(ledger, version);
    if (value.data) {
        *put = ledger_unpack(ledger, version, value);
    }
    return value.data != NULL;
}

static bool ledger_item_is_pending(const struct ledger *ledger, const struct item *item)
{
    struct put_head head;
    memcpy(&head, item->value.data, sizeof head);
    const struct entry *entry = index_find(&ledger->index, head.fingerprint);
    return entry && entry->version == item->number;
}

/* ---- Finished versions ---- */

static int64_t ledger_finished_in(struct ledger *ledger, int64_t run,
                                  struct fingerprint fingerprint)
{
    struct key key;
    struct slice value = store_get(ledger->store, key_for_finished(&key, run, fingerprint));
    int64_t version = OFFSET_NONE;
    if (value.data) {
        memcpy(&version, value.data, sizeof version);
    }
    return version;
}

/* The highest version that has finished since the offset `since`. */
static struct held ledger_recall(struct ledger *ledger, struct fingerprint fingerprint,
                                 int64_t since)
{
    struct held held = {OFFSET_NONE, PHASE_UNKNOWN};
    for (int64_t run = ledger->last_run; run >= ledger->first_run && run >= since / RUN_OFFSETS;
         run--) {
        int64_t finished = ledger_finished_in(ledger, run, fingerprint);
        if (finished > held.version) {
            held = (struct held){finished, PHASE_FINISHED};
        }
    }
    return held;
}

static void ledger_remember(struct ledger *ledger, struct fingerprint fingerprint, int64_t version)
{
    struct key key;
    struct slice value = {(const char *)&version, sizeof version};
    store_put(ledger->store, key_for_finished(&key, ledger->last_run, fingerprint), &value, 1);
    ledger->untidy_writes++;
}

/* ---- Tidying ---- */

static void ledger_forget(struct ledger *ledger, size_t steps, int64_t now_ms)
{
    if (now_ms - ledger->aging_since_ms >= REMEMBER_MS) {
        if (ledger->aging_run > ledger->first_run) {
            ledger->first_run = ledger->aging_run;
        }
        ledger->aging_run = ledger->last_run;
        ledger->aging_since_ms = now_ms;
    }
    for (struct item item; steps > 0 && ledger->first_stored_run < ledger->first_run; steps--) {
        if (ledger_seek(ledger, SECTION_FINISHED, 0, &item) && item.number < ledger->first_run) {
            ledger_delete(ledger, &item);
        } else {
            ledger->first_stored_run = ledger->first_run;
        }
    }
}

/* Goes round the puts and deletes those no longer pending, while they are over a third of all. */
static void ledger_sweep(struct ledger *ledger, size_t steps)
{
    for (; steps > 0 && ledger->stored_puts * 2 > ledger->index.count * 3; steps--) {
        struct item item;
        if (!ledger_seek(ledger, SECTION_PUT, ledger->sweep_version, &item)) {
            ledger->sweep_version = 0;
            continue;
        }
        ledger->sweep_version = item.number + 1;
        if (!ledger_item_is_pending(ledger, &item)) {
            ledger_delete(ledger, &item);
            ledger->stored_puts--;
        }
    }
}

static void ledger_tidy(struct ledger *ledger, int64_t now_ms)
{
    if (ledger->untidy_writes >= TIDY_AFTER_WRITES || ledger->untidy_bytes >= TIDY_AFTER_BYTES) {
        size_t steps = ledger->untidy_writes * TIDY_STEPS_PER_WRITE;
        ledger_forget(ledger, steps, now_ms);
        ledger_sweep(ledger, steps);
        ledger->untidy_writes = 0;
        ledger->untidy_bytes = 0;
    }
}

/* ---- Chores ---- */

static void correction_free(struct ledger *ledger, struct correction *correction)
{
    table_remove(&ledger->corrections, &correction->node);
    list_remove(&correction->link);
    free(correction);
}

static void ledger_owe_correction(struct ledger *ledger, struct slice id, enum chore chore,
                                  int64_t version)
{
    struct correction *correction = memory_alloc(sizeof *correction + id.size);
    *correction = (struct correction){.chore = chore, .version = version};
    char *at = correction->id;
    table_insert(&ledger->corrections, &correction->node, slice_copy(id, &at));
    list_append(&ledger->correction_order, &correction->link);
}

/* Moves a value out of the store, where the next change would pull it from under its reader. */
static struct slice ledger_keep(struct ledger *ledger, struct slice value)
{
    ledger->scratch.size = 0;
    buffer_append(&ledger->scratch, value);
    return buffer_slice(&ledger->scratch);
}

static size_t *ledger_chore_count(struct ledger *ledger, enum section section)
{
    return section == SECTION_ENDED ? &ledger->ended_count : &ledger->interrupted_count;
}

/* A client's `record` ends the put of `entry`. History is owed only by the owner that sees that
 * happen. Parking is owed by any owner, until a tombstone for that version says that it is done. */
static void ledger_owe_for_ending(struct ledger *ledger, const struct entry *entry,
                                  const struct record *record, bool live)
{
    bool is_cancel = record->value.data == NULL && !schedule_is_superseding(record);
    char chore = (char)(is_cancel ? CHORE_CANCELLED : CHORE_REPLACED);
    struct record put;
    if (schedule_may_collide(record) && ledger_load(ledger, entry, &put) &&
        schedules_collide(&put, record)) {
        chore = CHORE_DISPLACED;
    } else if (!live) {
        return;
    }
    enum section section = entry->place == ENTRY_TAKEN ? SECTION_INTERRUPTED : SECTION_ENDED;
    struct key key;
    struct slice parts[] = {{&chore, 1}, SLICE("")};
    if (section == SECTION_ENDED) {
        parts[1] = ledger_keep(ledger, ledger_get_put(ledger, entry->version));
    }
    store_put(ledger->store, key_for(&key, section, entry->version), parts, COUNT_OF(parts));
    ++*ledger_chore_count(ledger, section);
}

/* Returns what was owed for that version, if anything. */
static enum chore ledger_drop_chore(struct ledger *ledger, enum section section, int64_t version)
{
    size_t *count = ledger_chore_count(ledger, section);
    struct key key;
    struct slice value =
        *count > 0 ? store_get(ledger->store, key_for(&key, section, version)) : SLICE_NULL;
    if (value.data == NULL) {
        return CHORE_NONE;
    }
    enum chore chore = (enum chore)value.data[0];
    store_delete(ledger->store, key_for(&key, section, version));
    --*count;
    return chore;
}

bool ledger_has_chores(const struct ledger *ledger)
{
    return (ledger->corrections.count > 0 || ledger->ended_count > 0) && !ledger_failure(ledger);
}

enum chore ledger_take_chore(struct ledger *ledger, struct record *put)
{
    if (!ledger_has_chores(ledger)) {
        return CHORE_NONE;
    }
    if (ledger->corrections.count > 0) {
        struct correction *correction =
            CONTAINER_OF(ledger->correction_order.next, struct correction, link);
        enum chore chore = correction->chore;
        *put = (struct record){.topic = ledger->topic,
                               .partition = ledger->partition,
                               .offset = correction->version,
                               .key = ledger_keep(ledger, correction->node.key)};
        correction_free(ledger, correction);
        bool loaded = chore == CHORE_TOMBSTONE || ledger_load_version(ledger, put->offset, put);
        return loaded ? chore : CHORE_NONE;
    }
    struct item item;
    if (!ledger_seek(ledger, SECTION_ENDED, 0, &item)) {
        CHECK(ledger_failure(ledger));
        return CHORE_NONE;
    }
    struct slice kept = ledger_keep(ledger, item.value);
    *put = ledger_unpack(ledger, item.number, (struct slice){kept.data + 1, kept.size - 1});
    return ledger_drop_chore(ledger, SECTION_ENDED, item.number);
}

enum chore ledger_take_missed_chore(struct ledger *ledger, const struct record *put)
{
    return ledger_drop_chore(ledger, SECTION_INTERRUPTED, put->offset);
}

/* ---- Reading ---- */

struct slice ledger_id(const struct record *record, char text[LEDGER_ID_BYTES])
{
    if (record->key.data) {
        return record->key;
    }
    (void)snprintf(text, LEDGER_ID_BYTES, "neap.keyless.%" PRId64, record->offset);
    return slice_of(text);
}

static void ledger_put(struct ledger *ledger, struct entry *entry, const struct record *record,
                       int64_t version, int64_t due_ms)
{
    ledger->scratch.size = 0;
    shorthand_write(&ledger->shorthand, record, &ledger->scratch);
    struct slice headers = buffer_slice(&ledger->scratch);
    struct put_head head = {
        .fingerprint = entry->fingerprint,
        .key_bytes = record->key.data ? (int32_t)record->key.size : -1,
        .headers_bytes = (int32_t)headers.size,
    };
    struct key key;
    struct slice parts[] = {
        {(const char *)&head, sizeof head}, record->key, headers, record->value};
    store_put(ledger->store, key_for(&key, SECTION_PUT, version), parts, COUNT_OF(parts));
    ledger->stored_puts++;
    ledger->untidy_writes++;
    ledger->untidy_bytes += record_size(record);

    index_take(&ledger->index, entry);
    entry->version = version;
    entry->partition = ledger->partition;
    index_time(&ledger->index, entry, due_ms);
}

void ledger_read(struct ledger *ledger, const struct record *record, bool live, int64_t now_ms)
{
    if (ledger_failure(ledger) || (record->key.data == NULL && record->value.data == NULL)) {
        return;
    }
    if (ledger->last_run < 0) {
        ledger->first_run = record->offset / RUN_OFFSETS;
    }
    ledger->last_run = record->offset / RUN_OFFSETS;

    char text[LEDGER_ID_BYTES];
    struct slice id = ledger_id(record, text);
    struct fingerprint fingerprint = ledger_fingerprint(ledger, id);
    index_prefetch(&ledger->index, fingerprint);
    int64_t due_ms = record->value.data ? schedule_due_ms(record) : 0;
    struct sighting sighting = {
        .offset = record->offset,
        .version = record->key.data ? schedule_version(record) : record->offset,
        .has_value = record->value.data != NULL,
    };
    struct entry *entry = index_find(&ledger->index, fingerprint);
    struct held held = {OFFSET_NONE, PHASE_UNKNOWN};
    if (entry) {
        held.version = entry->version;
        held.phase = entry->place == ENTRY_TAKEN ? PHASE_FIRING : PHASE_PENDING;
    } else if (!sighting_is_clients(sighting)) {
        /* A compacted log is full of tombstones whose puts are long gone, and a search back to each
         * would make recovery quadratic. One that is stale follows soon after what outdated it. */
        int64_t recent = record->offset - (int64_t)REPLAY_RECALL_RUNS * RUN_OFFSETS;
        bool limited = !live && !sighting.has_value && sighting.version < recent;
        held = ledger_recall(ledger, fingerprint, limited ? recent : sighting.version);
    }

    struct table_node *outdated = table_find(&ledger->corrections, id);
    if (outdated) {
        correction_free(ledger, CONTAINER_OF(outdated, struct correction, node));
    }
    enum verdict verdict = rules_read(&held, sighting);
    if (sighting_is_clients(sighting) || schedule_is_limited(record)) {
        if (entry && (verdict == VERDICT_PUT || verdict == VERDICT_FINISH)) {
            ledger_owe_for_ending(ledger, entry, record, live);
        }
    } else if (!sighting.has_value) { /* An owner has delivered or parked that version. */
        ledger_drop_chore(ledger, SECTION_ENDED, sighting.version);
        ledger_drop_chore(ledger, SECTION_INTERRUPTED, sighting.version);
    }
    switch (verdict) {
    case VERDICT_PUT:
        ledger_put(ledger, entry ? entry : index_add(&ledger->index, fingerprint), record,
                   held.version, due_ms);
        break;
    case VERDICT_FINISH:
        /* Most of clients' tombstones find nothing, as they go to every partition. Whatever had
         * their id was remembered when it finished, unless compaction hid that from a replay. */
        if (entry || !live || !sighting_is_clients(sighting)) {
            ledger_remember(ledger, fingerprint, held.version);
        }
        if (entry) {
            index_remove(&ledger->index, entry);
        }
        break;
    case VERDICT_NO_CHANGE:
        break;
    case VERDICT_NEEDS_REPAIR:
        ledger_owe_correction(ledger, id, CHORE_REPAIR, held.version);
        break;
    case VERDICT_NEEDS_TOMBSTONE:
        ledger_owe_correction(ledger, id, CHORE_TOMBSTONE, held.version);
        break;
    }
    ledger_tidy(ledger, now_ms);
}

/* ---- Questions ---- */

bool ledger_load(struct ledger *ledger, const struct entry *entry, struct record *put)
{
    return ledger_load_version(ledger, entry->version, put);
}

struct entry *ledger_find(struct ledger *ledger, const struct record *put)
{
    char text[LEDGER_ID_BYTES];
    struct entry *entry =
        index_find(&ledger->index, ledger_fingerprint(ledger, ledger_id(put, text)));
    return entry && entry->version == put->offset ? entry : NULL;
}

bool ledger_next_pending(struct ledger *ledger, int64_t version, struct record *put)
{
    for (struct item item; ledger_seek(ledger, SECTION_PUT, version, &item);
         version = item.number + 1) {
        if (ledger_item_is_pending(ledger, &item)) {
            *put = ledger_unpack(ledger, item.number, item.value);
            return true;
        }
    }
    return false;
}

void ledger_rest(struct ledger *ledger)
{
    store_rest(ledger->store);
}

const struct error *ledger_failure(const struct ledger *ledger)
{
    return store_failure(ledger->store);
}

int32_t ledger_partition(const struct ledger *ledger)
{
    return ledger->partition;
}

struct index *ledger_index(struct ledger *ledger)
{
    return &ledger->index;
}

struct ledger *ledger_new(const char *folder, const char *topic, int32_t partition,
                          struct error *err)
{
    struct store *store = store_new(folder, err);
    if (store == NULL) {
        return NULL;
    }
    struct ledger *ledger = memory_alloc(sizeof *ledger);
    *ledger = (struct ledger){
        .topic = topic,
        .partition = partition,
        .store = store,
        .last_run = -1,
    };
    CHECK(getentropy(ledger->secret, sizeof ledger->secret) == 0);
    list_init(&ledger->correction_order);
    return ledger;
}

void ledger_free(struct ledger *ledger)
{
    LIST_EACH (link, &ledger->correction_order) {
        correction_free(ledger, CONTAINER_OF(link, struct correction, link));
    }
    table_free(&ledger->corrections);
    index_free(&ledger->index);
    store_free(ledger->store);
    shorthand_free(&ledger->shorthand);
    buffer_free(&ledger->scratch);
    buffer_free(&ledger->headers);
    free(ledger);
}
