/* LMDB, used as one long write transaction that is committed whenever it has grown to a batch.
 *
 * Puts wait in a queue until something is read. When a whole batch of them gathers, as in a replay,
 * a thread of its own writes it while the next is gathered: the kernel's share of writing is a
 * quarter of a replay. Only one side has LMDB at a time, so nothing is locked.
 *
 * MDB_WRITEMAP would be faster, but the file is sparse: a full disk would be a SIGBUS instead of an
 * error from write(). */
#include "store/store.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include <lmdb.h>
#include <sys/stat.h>

#include "base/buffer.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/thread.h"
#include "store/boot_lock.h"

/* A batch's pages are in the heap until its commit. */
enum { BATCH_BYTES = 512 * 1024, BATCH_CHANGES = 2048 };

/* A kept store commits later, since a page that changes again and again is written only once. */
enum { KEPT_BATCH_BYTES = 4 * 1024 * 1024, KEPT_BATCH_PAGES = 1024 };

/* The map can grow only between batches, so it is kept this much larger than the file. */
#define MAP_SPARE_BYTES ((size_t)2 * STORE_VALUE_BYTES_MAX)

/* The functions on this return LMDB's status. */
struct database {
    MDB_env *env;
    MDB_txn *batch; /* NULL between batches. It never passes from one thread to another. */
    MDB_cursor *cursor;
    size_t batch_bytes;
    size_t batch_changes;
    size_t page_count; /* As the batch began. */
    bool is_kept;      /* Its batches end only when its owner says so. */
};

/* In a queue, this precedes the key and the value. */
struct put_sizes {
    size_t key;
    size_t value;
};

struct store {
    struct database database;
    struct buffer queue;

    /* While it runs, the writer has the database and these. */
    bool has_writer;
    pthread_t writer;
    struct buffer writer_queue;
    int writer_status;

    char *folder;
    int lock; /* -1 unless it is kept. */
    bool has_failed;
    struct error failure;
};

/* ---- The database ---- */

static int database_make_room(struct database *database)
{
    MDB_envinfo info;
    MDB_stat stat;
    CHECK(mdb_env_info(database->env, &info) == 0 && mdb_env_stat(database->env, &stat) == 0);
    database->page_count = info.me_last_pgno + 1;
    size_t used_bytes = database->page_count * stat.ms_psize;
    if (info.me_mapsize >= used_bytes + MAP_SPARE_BYTES) {
        return MDB_SUCCESS;
    }
    return mdb_env_set_mapsize(database->env, 2 * used_bytes + MAP_SPARE_BYTES);
}

/* Begins a batch, unless one is under way. */
static int database_begin(struct database *database)
{
    if (database->batch) {
        return MDB_SUCCESS;
    }
    MDB_dbi table = 0;
    database->batch_bytes = 0;
    database->batch_changes = 0;
    int status = database_make_room(database);
    status = status ? status : mdb_txn_begin(database->env, NULL, 0, &database->batch);
    status = status ? status : mdb_dbi_open(database->batch, NULL, 0, &table);
    return status ? status : mdb_cursor_open(database->batch, table, &database->cursor);
}

/* Commits the batch, if there is one. After a failing `status` it drops it instead. */
static int database_end(struct database *database, int status)
{
    MDB_txn *batch = database->batch;
    database->batch = NULL;
    if (batch && status) {
        mdb_txn_abort(batch);
    }
    return batch && !status ? mdb_txn_commit(batch) : status;
}

/* Counts a change that is about to be made, first starting a new batch if this one is full. */
static int database_prepare(struct database *database, size_t bytes)
{
    bool is_full = database->batch_bytes >= BATCH_BYTES || database->batch_changes >= BATCH_CHANGES;
    int status = is_full && !database->is_kept ? database_end(database, MDB_SUCCESS) : MDB_SUCCESS;
    status = status ? status : database_begin(database);
    database->batch_bytes += bytes;
    database->batch_changes++;
    return status;
}

/* Appending needs no search, and leaves each page full where an ordinary put would split it. */
static int database_put(struct database *database, MDB_val key, MDB_val value)
{
    MDB_val appended = value;
    int status = database_prepare(database, value.mv_size);
    status = status ? status : mdb_cursor_put(database->cursor, &key, &appended, MDB_APPEND);
    bool is_not_highest = status == MDB_KEYEXIST;
    return is_not_highest ? mdb_cursor_put(database->cursor, &key, &value, 0) : status;
}

/* Empties `queue`. */
static int database_put_all(struct database *database, struct buffer *queue)
{
    int status = MDB_SUCCESS;
    struct put_sizes sizes;
    for (size_t at = 0; at < queue->size && !status; at += sizeof sizes + sizes.key + sizes.value) {
        memcpy(&sizes, queue->data + at, sizeof sizes);
        char *key = queue->data + at + sizeof sizes;
        status = database_put(database, (MDB_val){sizes.key, key},
                              (MDB_val){sizes.value, key + sizes.key});
    }
    queue->size = 0;
    return status;
}

/* ---- The queue and its writer ---- */

/* Takes an LMDB status, and is true when the store can go on. */
static bool store_check(struct store *store, int status)
{
    if (status != MDB_SUCCESS) {
        database_end(&store->database, status);
        store->has_failed = true;
        /* LMDB reports a write that was cut short as EIO. */
        error_set(&store->failure, ERROR_FAILED,
                  "cannot keep a store in %s: %s; make room there, or choose another --state-dir",
                  store->folder,
                  status == EIO ? "the disk is full or failing" : mdb_strerror(status));
    }
    return !store->has_failed;
}

static void *store_run_writer(void *data)
{
    struct store *store = data;
    int status = database_put_all(&store->database, &store->writer_queue);
    store->writer_status = database_end(&store->database, status);
    return NULL;
}

static bool store_await_writer(struct store *store)
{
    if (!store->has_writer) {
        return !store->has_failed;
    }
    CHECK(pthread_join(store->writer, NULL) == 0);
    store->has_writer = false;
    return store_check(store, store->writer_status);
}

static void store_write_behind(struct store *store)
{
    if (!store_await_writer(store) ||
        !store_check(store, database_end(&store->database, MDB_SUCCESS))) {
        return;
    }
    struct buffer emptied = store->writer_queue;
    store->writer_queue = store->queue;
    store->queue = emptied;

    store->has_writer = thread_start(&store->writer, store_run_writer, store) == 0;
    if (!store->has_writer) {
        store_check(store, database_put_all(&store->database, &store->writer_queue));
    }
}

/* Brings the database up to date, and leaves a batch open. */
static bool store_catch_up(struct store *store)
{
    return store_await_writer(store) &&
           store_check(store, database_put_all(&store->database, &store->queue)) &&
           store_check(store, database_begin(&store->database));
}

/* ---- The store ---- */

static int database_open(struct database *database, const char *path)
{
    int status = mdb_env_open(database->env, path, MDB_NOSUBDIR | MDB_NOLOCK | MDB_NOSYNC, 0600);
    int file = -1;
    if (status == MDB_SUCCESS) { /* LMDB leaves this descriptor open across exec. */
        CHECK(mdb_env_get_fd(database->env, &file) == MDB_SUCCESS);
        CHECK(fcntl(file, F_SETFD, FD_CLOEXEC) == 0);
    }
    return status;
}

static int store_open_file(struct store *store)
{
    char *path = memory_printf("%s/store-XXXXXX", store->folder);
    int file = mkstemp(path);
    int status = errno == ENOENT && disk_is_full(store->folder) ? ENOSPC : errno;
    if (file >= 0) {
        close(file);
        status = database_open(&store->database, path);
        unlink(path);
    }
    free(path);
    return status;
}

/* Reading beyond the end of a file that has been cut short would be a SIGBUS. */
static int store_open_kept_file(struct store *store, const char *path, bool is_trusted)
{
    MDB_envinfo info;
    MDB_stat pages;
    struct stat file;
    struct database *database = &store->database;
    if (is_trusted && database_open(database, path) == MDB_SUCCESS && stat(path, &file) == 0 &&
        mdb_env_info(database->env, &info) == 0 && mdb_env_stat(database->env, &pages) == 0 &&
        (size_t)file.st_size >= (info.me_last_pgno + 1) * pages.ms_psize) {
        return MDB_SUCCESS;
    }
    mdb_env_close(database->env);
    CHECK(mdb_env_create(&database->env) == MDB_SUCCESS);
    return unlink(path) == 0 || errno == ENOENT ? database_open(database, path) : errno;
}

static struct store *store_alloc(const char *folder)
{
    (void)folder_make(folder,
                      &(struct error){0}); /* If that fails, so does opening a file there. */
    struct store *store = memory_zeroed(1, sizeof *store);
    store->folder = memory_strdup(folder);
    store->lock = -1;
    CHECK(mdb_env_create(&store->database.env) == MDB_SUCCESS);
    return store;
}

static struct store *store_finish_opening(struct store *store, int status, struct error *err)
{
    if (!store_check(store, status) || !store_catch_up(store)) {
        *err = store->failure;
        err->code = status == EWOULDBLOCK ? ERROR_UNAVAILABLE : ERROR_FAILED;
        store_free(store);
        return NULL;
    }
    return store;
}

struct store *store_new(const char *folder, struct error *err)
{
    struct store *store = store_alloc(folder);
    return store_finish_opening(store, store_open_file(store), err);
}

struct store *store_open(const char *folder, const char *name, struct error *err)
{
    struct store *store = store_alloc(folder);
    char *path = memory_printf("%s/%s.mdb", folder, name);
    char *lock_path = memory_printf("%s/%s.lock", folder, name);
    bool is_trusted = false;
    store->database.is_kept = true;
    store->lock = boot_lock_take(lock_path, &is_trusted);
    int status = store->lock < 0 ? errno : store_open_kept_file(store, path, is_trusted);
    free(lock_path);
    free(path);
    return store_finish_opening(store, status, err);
}

void store_free(struct store *store)
{
    store_await_writer(store);
    database_end(&store->database, ECANCELED);
    mdb_env_close(store->database.env);
    if (store->lock >= 0) {
        if (store->has_failed) {
            boot_lock_distrust(store->lock);
        }
        close(store->lock);
    }
    buffer_free(&store->queue);
    buffer_free(&store->writer_queue);
    free(store->folder);
    free(store);
}

void store_fail_as_damaged(struct store *store)
{
    if (store_await_writer(store)) {
        store_check(store, MDB_CORRUPTED);
    }
}

const struct error *store_failure(const struct store *store)
{
    return store->has_failed ? &store->failure : NULL;
}

void store_commit(struct store *store)
{
    if (store->database.is_kept && !store->has_failed) {
        store_check(store, database_end(&store->database, MDB_SUCCESS));
    }
}

/* Each change may have copied another page, unless there are few to copy. */
bool store_should_commit(const struct store *store)
{
    const struct database *database = &store->database;
    return database->is_kept && database->batch &&
           (database->batch_bytes >= KEPT_BATCH_BYTES ||
            (database->batch_changes >= KEPT_BATCH_PAGES &&
             database->page_count > KEPT_BATCH_PAGES));
}

void store_sync(struct store *store)
{
    if (store->lock >= 0 && !store->has_failed && mdb_env_sync(store->database.env, true) == 0) {
        boot_lock_mark_synced(store->lock);
    }
}

void store_clear(struct store *store)
{
    if (store_catch_up(store)) {
        store_check(store,
                    mdb_drop(store->database.batch, mdb_cursor_dbi(store->database.cursor), false));
    }
}

void store_rest(struct store *store)
{
    store_catch_up(store);
    buffer_free(&store->queue);
    buffer_free(&store->writer_queue);
}

static void store_put_now(struct store *store, struct slice key, const struct slice *parts,
                          size_t count, size_t bytes)
{
    MDB_val value = {.mv_size = bytes};
    if (store_check(store, database_prepare(&store->database, key.size + bytes)) &&
        store_check(store,
                    mdb_cursor_put(store->database.cursor, &(MDB_val){key.size, (void *)key.data},
                                   &value, MDB_RESERVE))) {
        char *at = value.mv_data;
        for (size_t i = 0; i < count; i++) {
            slice_copy(parts[i], &at);
        }
    }
}

void store_put(struct store *store, struct slice key, const struct slice *parts, size_t count)
{
    struct put_sizes sizes = {.key = key.size};
    for (size_t i = 0; i < count; i++) {
        sizes.value += parts[i].size;
    }
    CHECK(key.size > 0 && key.size <= STORE_KEY_BYTES_MAX);
    CHECK(sizes.value <= STORE_VALUE_BYTES_MAX);
    if (store->has_failed) {
        return;
    }
    if (store->database.is_kept) {
        store_put_now(store, key, parts, count, sizes.value);
        return;
    }
    char *at = buffer_extend(&store->queue, sizeof sizes + sizes.key + sizes.value);
    slice_copy((struct slice){(const char *)&sizes, sizeof sizes}, &at);
    slice_copy(key, &at);
    for (size_t i = 0; i < count; i++) {
        slice_copy(parts[i], &at);
    }
    if (store->queue.size > (size_t)2 * BATCH_BYTES) {
        store_rest(store); /* So large a put must not leave a queue of its size behind. */
    } else if (store->queue.size >= BATCH_BYTES) {
        store_write_behind(store);
    }
}

static struct slice store_find(struct store *store, struct slice *key, MDB_cursor_op how)
{
    if (!store_catch_up(store)) {
        return SLICE_NULL;
    }
    MDB_val name = {key->size, (void *)key->data};
    MDB_val value = {0};
    int status = mdb_cursor_get(store->database.cursor, &name, &value, how);
    if (status == MDB_NOTFOUND || !store_check(store, status)) {
        return SLICE_NULL;
    }
    *key = (struct slice){name.mv_data, name.mv_size};
    return (struct slice){value.mv_data, value.mv_size};
}

bool store_delete(struct store *store, struct slice key)
{
    return store_catch_up(store) && store_check(store, database_prepare(&store->database, 0)) &&
           store_find(store, &key, MDB_SET).data &&
           store_check(store, mdb_cursor_del(store->database.cursor, 0));
}

struct slice store_get(struct store *store, struct slice key)
{
    return store_find(store, &key, MDB_SET);
}

struct slice store_seek(struct store *store, struct slice *key)
{
    return store_find(store, key, MDB_SET_RANGE);
}

struct slice store_seek_before(struct store *store, struct slice *key)
{
    MDB_cursor_op how = store_seek(store, key).data ? MDB_PREV : MDB_LAST;
    return store_find(store, key, how);
}
