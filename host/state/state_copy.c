/* One store holds the log's records under their own keys, which begin in lower case, and indexes
 * under names that do not:
 *
 *     Q SIZE QUEUE PLACE   a waiting event, in its queue. The value is the event's name
 *     D KIND TIME NAME     what is due. It moves to T when it is taken, or to U if unhandled
 *     N TOPIC              how many of that topic's events wait
 *     #                    the copy's layout and identity, and then its progress
 *
 * Numbers in names are big-endian, so that they sort. */
#include "state/state_copy.h"

#include <endian.h>
#include <openssl/sha.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/memory.h"
#include "format/protobuf/wire.h"
#include "store/store.h"
#include "transport/placement.h"

enum {
    LAYOUT = 2,
    /* A longer key is named by its start and its digest, and is kept in front of its value. */
    NAME_PLAIN_BYTES_MAX = 400,
    NAME_DIGESTED_BYTES = NAME_PLAIN_BYTES_MAX + SHA256_DIGEST_LENGTH,
    DUE_PREFIX_BYTES = 2 + sizeof(uint64_t),
    PLACE_BYTES = 2 * sizeof(uint64_t),
};

enum index { INDEX_QUEUE = 'Q', INDEX_DUE = 'D', INDEX_TAKEN = 'T', INDEX_UNHANDLED = 'U' };

struct state_copy {
    struct store *store;
    char *label; /* Its layout and identity. */
    char *topic;
    struct state_progress progress;
    struct state_progress saved;
    struct buffer queue;
    struct buffer key;
};

struct name {
    size_t size;
    char data[STORE_KEY_BYTES_MAX];
};

/* ---- Names ---- */

static struct slice name_slice(const struct name *name)
{
    return (struct slice){name->data, name->size};
}

static void name_add(struct name *name, struct slice bytes)
{
    CHECK(name->size + bytes.size <= sizeof name->data);
    memcpy(name->data + name->size, bytes.data, bytes.size);
    name->size += bytes.size;
}

static void name_set(struct name *name, struct slice bytes)
{
    name->size = 0;
    name_add(name, bytes);
}

static void name_add_number(struct name *name, uint64_t number)
{
    number = htobe64(number);
    name_add(name, (struct slice){(const char *)&number, sizeof number});
}

static uint64_t number_at(const char *bytes)
{
    uint64_t number = 0;
    memcpy(&number, bytes, sizeof number);
    return be64toh(number);
}

static void name_add_key(struct name *name, struct slice key)
{
    if (key.size <= NAME_PLAIN_BYTES_MAX) {
        name_add(name, key);
        return;
    }
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)key.data, key.size, digest);
    name_add(name, (struct slice){key.data, NAME_PLAIN_BYTES_MAX});
    name_add(name, (struct slice){(const char *)digest, sizeof digest});
}

static void name_queue(struct name *name, struct slice queue)
{
    name_set(name, (struct slice){&(char){INDEX_QUEUE}, 1});
    name_add_number(name, queue.size);
    name_add_key(name, queue);
}

static void name_place(struct name *name, struct slice queue, struct queue_place place)
{
    name_queue(name, queue);
    name_add_number(name, place.rank);
    name_add_number(name, place.tie);
}

static struct queue_place place_in(struct slice name)
{
    const char *place = name.data + name.size - PLACE_BYTES;
    return (struct queue_place){number_at(place), number_at(place + sizeof(uint64_t))};
}

static void name_due(struct name *name, struct slice key, int64_t time_ms)
{
    name_set(name, (struct slice){(const char[]){INDEX_DUE, key.data[0]}, 2});
    name_add_number(name, (uint64_t)time_ms);
    name_add_key(name, key);
}

/* ---- Records ---- */

static struct state_entry entry_of(struct state_copy *copy, struct slice name, struct slice stored)
{
    struct state_entry entry = {name, stored};
    bool is_whole = true;
    if (stored.data && name.size == NAME_DIGESTED_BYTES) {
        is_whole = wire_take_bytes(&entry.value, sizeof(uint64_t), &entry.key) &&
                   wire_take_bytes(&entry.value, number_at(stored.data), &entry.key);
    }
    struct state_record record;
    struct error err;
    if (stored.data && is_whole && state_record_read(&record, entry.key, entry.value, &err)) {
        return entry;
    }
    if (stored.data) {
        store_fail_as_damaged(copy->store);
    }
    return (struct state_entry){0};
}

static struct state_entry copy_find(struct state_copy *copy, struct slice name)
{
    return entry_of(copy, name, name.data ? store_get(copy->store, name) : SLICE_NULL);
}

struct slice state_copy_get(struct state_copy *copy, struct slice key)
{
    struct name name;
    name.size = 0;
    name_add_key(&name, key);
    return copy_find(copy, name_slice(&name)).value;
}

static void copy_store(struct state_copy *copy, struct slice key, struct slice value)
{
    struct name name;
    name.size = 0;
    name_add_key(&name, key);
    uint64_t key_size = htobe64(key.size);
    const struct slice parts[] = {{(const char *)&key_size, sizeof key_size}, key, value};
    size_t skipped = name.size == NAME_DIGESTED_BYTES ? 0 : 2;
    if (value.data) {
        store_put(copy->store, name_slice(&name), parts + skipped, COUNT_OF(parts) - skipped);
    } else {
        store_delete(copy->store, name_slice(&name));
    }
}

/* Finds the first name from `*name` on, if it begins with `prefix`. */
static struct slice copy_seek(struct state_copy *copy, struct slice prefix, struct slice *name)
{
    struct slice value = store_seek(copy->store, name);
    return value.data && slice_starts_with(*name, prefix) ? value : SLICE_NULL;
}

static struct state_entry copy_next(struct state_copy *copy, struct slice prefix,
                                    struct buffer *cursor)
{
    struct slice name = cursor->size > 0 ? buffer_slice(cursor) : prefix;
    struct slice stored = copy_seek(copy, prefix, &name);
    if (stored.data) {
        cursor->size = 0;
        buffer_append(cursor, name);
        buffer_append_byte(cursor, '\0');
    }
    return entry_of(copy, name, stored);
}

struct state_entry state_copy_next_value(struct state_copy *copy, struct buffer *cursor)
{
    return copy_next(copy, (struct slice){&(char){STATE_VALUE}, 1}, cursor);
}

/* ---- What is due ---- */

static void due_put(struct state_copy *copy, struct name *name, enum index index)
{
    name->data[0] = (char)index;
    store_put(copy->store, name_slice(name), NULL, 0);
    copy->progress.unhandled_count += index == INDEX_UNHANDLED;
}

static bool due_delete(struct state_copy *copy, struct name *name, enum index index)
{
    name->data[0] = (char)index;
    bool was_there = store_delete(copy->store, name_slice(name));
    copy->progress.unhandled_count -= was_there && index == INDEX_UNHANDLED;
    return was_there;
}

/* `entry` may point into the store, and may be null. */
static void due_set(struct state_copy *copy, struct state_entry entry, bool is_due)
{
    if (entry.value.data == NULL) {
        return;
    }
    struct name name;
    name_due(&name, entry.key, state_record_of(entry.key, entry.value).time_ms);
    (void)(due_delete(copy, &name, INDEX_DUE) || due_delete(copy, &name, INDEX_TAKEN) ||
           due_delete(copy, &name, INDEX_UNHANDLED));
    if (is_due) {
        due_put(copy, &name, INDEX_DUE);
    }
}

/* Null if there is none. */
static struct slice due_first(struct state_copy *copy, struct slice prefix)
{
    struct slice name = prefix;
    return copy_seek(copy, prefix, &name).data ? name : SLICE_NULL;
}

static void due_move(struct state_copy *copy, struct slice found, enum index to)
{
    struct name name;
    name_set(&name, found);
    due_delete(copy, &name, (enum index)name.data[0]);
    due_put(copy, &name, to);
    if (store_should_commit(copy->store)) {
        state_copy_save(copy);
    }
}

static void due_restore(struct state_copy *copy, enum index from)
{
    const char prefix = (char)from;
    for (struct slice name; (name = due_first(copy, (struct slice){&prefix, 1})).data;) {
        due_move(copy, name, INDEX_DUE);
    }
}

struct state_entry state_copy_first_due(struct state_copy *copy, enum state_kind kind)
{
    struct slice name = due_first(copy, (struct slice){(const char[]){INDEX_DUE, (char)kind}, 2});
    return copy_find(
        copy, name.data ? (struct slice){name.data + DUE_PREFIX_BYTES, name.size - DUE_PREFIX_BYTES}
                        : SLICE_NULL);
}

void state_copy_take_due(struct state_copy *copy, enum state_kind kind, bool is_unhandled)
{
    struct slice name = due_first(copy, (struct slice){(const char[]){INDEX_DUE, (char)kind}, 2});
    if (name.data) {
        due_move(copy, name, is_unhandled ? INDEX_UNHANDLED : INDEX_TAKEN);
    }
}

void state_copy_restore_unhandled(struct state_copy *copy)
{
    due_restore(copy, INDEX_UNHANDLED);
}

/* Keys that share a very long start share this too, which is harmless. */
static void due_restore_timers(struct state_copy *copy, struct slice key)
{
    struct buffer cursor = {0};
    state_key_of_timer(&copy->key, key, SLICE(""));
    struct slice prefix = buffer_slice(&copy->key);
    prefix.size = prefix.size < NAME_PLAIN_BYTES_MAX ? prefix.size : NAME_PLAIN_BYTES_MAX;
    for (struct state_entry timer; (timer = copy_next(copy, prefix, &cursor)).value.data;) {
        due_set(copy, timer, true);
    }
    buffer_free(&cursor);
}

/* ---- Queues ---- */

struct queue_place state_copy_place(const struct state_copy *copy, struct slice key,
                                    const struct state_record *waiting)
{
    return (struct queue_place){(uint64_t)(copy->topic ? waiting->offset : waiting->rank) + 1,
                                (uint64_t)placement_of_key(key, INT32_MAX) + 1};
}

struct state_entry state_copy_queue_next(struct state_copy *copy, struct slice queue,
                                         struct queue_place *place)
{
    struct name name;
    name_place(&name, queue, (struct queue_place){place->rank, place->tie + 1});
    struct slice found = name_slice(&name);
    struct slice event =
        copy_seek(copy, (struct slice){name.data, name.size - PLACE_BYTES}, &found);
    if (event.data) {
        *place = place_in(found);
    }
    return copy_find(copy, event);
}

struct queue_place state_copy_queue_last(struct state_copy *copy, struct slice queue)
{
    struct name name;
    name_place(&name, queue, (struct queue_place){UINT64_MAX, UINT64_MAX});
    struct slice found = name_slice(&name);
    bool has_any = store_seek_before(copy->store, &found).data &&
                   slice_starts_with(found, (struct slice){name.data, name.size - PLACE_BYTES});
    return has_any ? place_in(found) : (struct queue_place){0};
}

struct state_entry state_copy_next_queue(struct state_copy *copy, struct buffer *cursor)
{
    const struct slice prefix = {&(char){INDEX_QUEUE}, 1};
    struct slice name = cursor->size > 0 ? buffer_slice(cursor) : prefix;
    struct slice event = copy_seek(copy, prefix, &name);
    if (event.data) {
        cursor->size = 0;
        buffer_append(cursor, (struct slice){name.data, name.size - PLACE_BYTES});
        memset(buffer_extend(cursor, PLACE_BYTES), 0xff, PLACE_BYTES);
    }
    return copy_find(copy, event);
}

static struct state_entry queue_first(struct state_copy *copy)
{
    return state_copy_queue_next(copy, buffer_slice(&copy->queue), &(struct queue_place){0});
}

static int64_t topic_count_add(struct state_copy *copy, struct slice topic, int64_t change)
{
    struct name name;
    name_set(&name, SLICE("N"));
    name_add(&name, topic);
    struct slice stored = store_get(copy->store, name_slice(&name));
    uint64_t count = (stored.data ? number_at(stored.data) : 0) + (uint64_t)change;
    if (change != 0) {
        store_put(copy->store, name_slice(&name),
                  &(struct slice){(const char *)&(uint64_t){htobe64(count)}, sizeof count}, 1);
        copy->progress.waiting_count += change;
    }
    return (int64_t)count;
}

int64_t state_copy_count_waiting(struct state_copy *copy, const char *topic)
{
    return copy->progress.waiting_count > 0 ? topic_count_add(copy, slice_of(topic), 0) : 0;
}

/* Adds an event to its queue and stores it, or else removes both. `value` is the event's, and may
 * point into the store. */
static void queue_change(struct state_copy *copy, struct slice key, struct slice value, bool adds)
{
    struct state_record waiting = state_record_of(key, value);
    struct queue_place place = state_copy_place(copy, key, &waiting);
    struct queue_place first = {0};
    struct name entry;
    state_queue_of(&copy->queue, &waiting, key);
    name_place(&entry, buffer_slice(&copy->queue), place);
    struct state_entry head = state_copy_queue_next(copy, buffer_slice(&copy->queue), &first);
    bool changes_head = head.value.data == NULL || !queue_place_less(first, place);
    if (changes_head) {
        due_set(copy, head, false);
    }
    copy_store(copy, key, adds ? value : SLICE_NULL);
    if (adds) {
        struct name name = {0};
        name_add_key(&name, key);
        store_put(copy->store, name_slice(&entry), &(struct slice){name.data, name.size}, 1);
    } else {
        store_delete(copy->store, name_slice(&entry));
    }
    topic_count_add(copy, waiting.name, adds ? 1 : -1);
    if (copy->progress.waiting_count == 0) {
        copy->progress.waiting_end = 0;
    } else if (adds && waiting.offset >= copy->progress.waiting_end) {
        copy->progress.waiting_end = waiting.offset + 1;
    }
    if (changes_head) {
        due_set(copy, queue_first(copy), true);
    }
}

static void copy_apply_waiting(struct state_copy *copy, struct slice key, struct slice value)
{
    struct slice old = state_copy_get(copy, key);
    if (old.data) {
        queue_change(copy, key, old, false);
    }
    if (value.data) {
        queue_change(copy, key, value, true);
    } else if (old.data && copy->progress.timer_count > 0 && copy->queue.data[0] == STATE_VALUE &&
               queue_first(copy).value.data == NULL) {
        due_restore_timers(copy, buffer_from(&copy->queue, 2));
    }
}

/* ---- Applying ---- */

void state_copy_apply(struct state_copy *copy, struct slice key, struct slice value)
{
    enum state_kind kind = (enum state_kind)key.data[0];
    if (copy->topic && (kind != STATE_WAITING || !slice_equal(state_record_of(key, SLICE_NULL).name,
                                                              slice_of(copy->topic)))) {
        return;
    }
    if (kind == STATE_WAITING) {
        copy_apply_waiting(copy, key, value);
    } else {
        struct state_entry old = {key, state_copy_get(copy, key)};
        int64_t change = (value.data != NULL) - (old.value.data != NULL);
        copy->progress.key_count += kind == STATE_VALUE ? change : 0;
        copy->progress.timer_count += kind == STATE_TIMER ? change : 0;
        if (kind == STATE_TIMER || kind == STATE_RECEIPT) {
            due_set(copy, old, false);
            due_set(copy, (struct state_entry){key, value}, true);
        }
        copy_store(copy, key, value);
    }
    if (store_should_commit(copy->store)) {
        state_copy_save(copy);
    }
}

/* ---- The copy ---- */

void state_copy_save(struct state_copy *copy)
{
    if (memcmp(&copy->saved, &copy->progress, sizeof copy->saved) != 0) {
        copy->saved = copy->progress;
        const struct slice parts[] = {slice_of(copy->label),
                                      {(const char *)&copy->saved, sizeof copy->saved}};
        store_put(copy->store, SLICE("#"), parts, COUNT_OF(parts));
    }
    store_commit(copy->store);
}

void state_copy_clear(struct state_copy *copy)
{
    store_clear(copy->store);
    copy->progress = (struct state_progress){.position = POSITION_FIRST};
    copy->saved.position = POSITION_NONE;
    state_copy_save(copy);
}

struct state_copy *state_copy_open(const struct state_copy_spec *spec, struct error *err)
{
    struct store *store = spec->name ? store_open(spec->folder, spec->name, err) : NULL;
    if (store == NULL && (spec->name == NULL || err->code == ERROR_UNAVAILABLE)) {
        store = store_new(spec->folder, err);
    }
    if (store == NULL) {
        return NULL;
    }
    struct state_copy *copy = memory_zeroed(1, sizeof *copy);
    copy->store = store;
    copy->label = memory_printf("%d %s\n", LAYOUT, spec->identity);
    copy->topic = spec->topic ? memory_strdup(spec->topic) : NULL;
    struct slice header = store_get(store, SLICE("#"));
    size_t label_bytes = strlen(copy->label);
    if (header.size == label_bytes + sizeof copy->saved &&
        slice_starts_with(header, slice_of(copy->label))) {
        memcpy(&copy->saved, header.data + label_bytes, sizeof copy->saved);
        copy->progress = copy->saved;
        due_restore(copy, INDEX_TAKEN);
        due_restore(copy, INDEX_UNHANDLED);
    } else {
        state_copy_clear(copy);
    }
    return copy;
}

void state_copy_free(struct state_copy *copy, bool must_sync)
{
    if (copy == NULL) {
        return;
    }
    state_copy_save(copy);
    if (must_sync) {
        store_sync(copy->store);
    }
    store_free(copy->store);
    buffer_free(&copy->queue);
    buffer_free(&copy->key);
    free(copy->label);
    free(copy->topic);
    free(copy);
}

const struct error *state_copy_failure(const struct state_copy *copy)
{
    return store_failure(copy->store);
}

struct state_progress *state_copy_progress(struct state_copy *copy)
{
    return &copy->progress;
}
