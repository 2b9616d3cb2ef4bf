/* LMDB copies each page that it changes, so even a removal needs free pages. An append is therefore
 * committed only if the file, allocated ahead, still has a reserve of them afterwards.
 *
 * MDB_WRITEMAP is not used: it would make a full disk a SIGBUS instead of an error from write().
 * Static functions that return an int return LMDB's status, which may be an errno. */
#include "store/queue_database.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <lmdb.h>

#include "base/memory.h"

enum {
    MAP_FIRST_BYTES = 16 * 1024 * 1024,
    LOCK_FILE_BYTES = 128 * 1024, /* LMDB fits its readers to this, at 64 bytes each. */
    RESERVE_PAGES = 256,
    GROWTH_BYTES = 256 * 1024,
    /* LMDB lists the pages that a transaction frees, and a long list needs adjacent free pages. */
    REMOVAL_BYTES = 8 * 1024 * 1024,
    REMOVAL_CRAMPED_BYTES = 256 * 1024,
    /* LMDB does not write pages that a transaction took and freed, even at the end of the file. */
    UNWRITTEN_PAGES_MAX = 32,
    FREE_LIST_DBI = 0,
};

struct queue_database {
    MDB_env *env;
    MDB_dbi dbi;
    int fd;
    MDB_txn *reading;          /* Reset between uses, so that it holds no pages back. */
    pthread_rwlock_t map_lock; /* Shared by transactions. The map moves only when there is none. */
};

/* The body of a write transaction. It may be run again, after an attempt that was rolled back. */
typedef int change_function(struct queue_database *database, MDB_txn *txn,
                            struct queue_state *state, void *data);

static struct slice slice_of_value(MDB_val value)
{
    return (struct slice){value.mv_data, value.mv_size};
}

/* LMDB reports a write that was cut short as EIO. */
static bool status_may_mean_full(int status)
{
    return status == ENOSPC || status == EDQUOT || status == EFBIG || status == EIO;
}

static bool status_check(int status, struct error *err)
{
    if (status == MDB_SUCCESS) {
        return true;
    }
    const char *remedy = "";
    if (status_may_mean_full(status)) {
        remedy = "; the disk is full or failing: make room on it, or lower `max_bytes`";
    } else if (status == MDB_PANIC) {
        remedy = "; check the disk, and restart the host";
    } else if (status == MDB_INVALID || status == MDB_VERSION_MISMATCH || status == MDB_CORRUPTED ||
               status == MDB_PAGE_NOTFOUND) {
        remedy = "; the queue is damaged: restore the folder, or move it away to start a new one";
    }
    return FAIL(err, ERROR_FAILED, "%s%s", mdb_strerror(status), remedy);
}

/* ---- Room ---- */

static int database_grow_map(struct queue_database *database)
{
    pthread_rwlock_wrlock(&database->map_lock);
    MDB_envinfo info;
    mdb_env_info(database->env, &info);
    size_t bytes = 2 * info.me_mapsize;
    /* LMDB gives up the old map first, and cannot go on without a new one. So try the size out. */
    void *trial = mmap(NULL, bytes, PROT_READ, MAP_SHARED, database->fd, 0);
    int status = trial == MAP_FAILED ? errno : MDB_SUCCESS;
    if (trial != MAP_FAILED) {
        munmap(trial, bytes);
        CHECK(mdb_env_set_mapsize(database->env, bytes) == MDB_SUCCESS);
    }
    pthread_rwlock_unlock(&database->map_lock);
    return status;
}

static size_t pages_of(const MDB_stat *tree)
{
    return tree->ms_branch_pages + tree->ms_leaf_pages + tree->ms_overflow_pages;
}

static int file_allocate(int fd, size_t bytes)
{
    struct stat file;
    if (fstat(fd, &file) != 0) {
        return errno;
    }
    off_t missing = (off_t)bytes - file.st_size;
    return missing > 0 ? posix_fallocate(fd, file.st_size, missing) : MDB_SUCCESS;
}

static int database_keep_reserve(struct queue_database *database, MDB_txn *txn)
{
    MDB_stat entries;
    MDB_stat free_list;
    CHECK(mdb_stat(txn, database->dbi, &entries) == MDB_SUCCESS);
    CHECK(mdb_stat(txn, FREE_LIST_DBI, &free_list) == MDB_SUCCESS);
    size_t bytes = (pages_of(&entries) + pages_of(&free_list) + RESERVE_PAGES) * entries.ms_psize;
    return file_allocate(database->fd, (bytes / GROWTH_BYTES + 1) * GROWTH_BYTES);
}

/* ---- Entries ---- */

static int entry_put(struct queue_database *database, MDB_txn *txn, uint64_t number,
                     struct slice entry, unsigned flags)
{
    char key[QUEUE_KEY_BYTES];
    queue_format_put_key(key, number);
    return mdb_put(txn, database->dbi, &(MDB_val){sizeof key, key},
                   &(MDB_val){entry.size, (void *)entry.data}, flags);
}

/* Finds the first record above `after`. Sets `*number` to 0 if there is none. */
static int entry_find(struct queue_database *database, MDB_txn *txn, uint64_t after,
                      uint64_t *number, struct slice *entry)
{
    *number = 0;
    if (after == UINT64_MAX) {
        return MDB_SUCCESS;
    }
    MDB_cursor *cursor = NULL;
    int status = mdb_cursor_open(txn, database->dbi, &cursor);
    if (status != MDB_SUCCESS) {
        return status;
    }
    char wanted[QUEUE_KEY_BYTES];
    queue_format_put_key(wanted, after + 1);
    MDB_val key = {sizeof wanted, wanted};
    MDB_val value;
    status = mdb_cursor_get(cursor, &key, &value, MDB_SET_RANGE);
    mdb_cursor_close(cursor);
    if (status != MDB_SUCCESS) {
        return status == MDB_NOTFOUND ? MDB_SUCCESS : status;
    }
    if (key.mv_size != QUEUE_KEY_BYTES) {
        return MDB_CORRUPTED;
    }
    *number = queue_format_get_key(key.mv_data);
    *entry = slice_of_value(value);
    return MDB_SUCCESS;
}

/* Counts the records afresh when the state is missing, as in a new queue, or damaged. */
static int state_get(struct queue_database *database, MDB_txn *txn, struct queue_state *state)
{
    char key[QUEUE_KEY_BYTES] = {0};
    MDB_val value;
    if (mdb_get(txn, database->dbi, &(MDB_val){sizeof key, key}, &value) == MDB_SUCCESS &&
        queue_format_get_state(slice_of_value(value), state)) {
        return MDB_SUCCESS;
    }
    *state = (struct queue_state){0};
    for (;;) {
        uint64_t number = 0;
        struct slice entry;
        int status = entry_find(database, txn, state->last_number, &number, &entry);
        if (number == 0) {
            return status;
        }
        *state = (struct queue_state){number, state->count + 1, state->bytes + entry.size};
    }
}

static int state_put(struct queue_database *database, MDB_txn *txn, const struct queue_state *state)
{
    char entry[QUEUE_STATE_BYTES];
    queue_format_put_state(entry, state);
    return entry_put(database, txn, 0, (struct slice){entry, sizeof entry}, 0);
}

/* ---- Writing ---- */

static int database_transact(struct queue_database *database, change_function *change, void *data)
{
    /* A process that was killed while it read would keep freed pages from ever being used. */
    (void)mdb_reader_check(database->env, NULL);
    MDB_txn *txn = NULL;
    int status = mdb_txn_begin(database->env, NULL, 0, &txn);
    if (status != MDB_SUCCESS) {
        return status;
    }
    struct queue_state state;
    status = state_get(database, txn, &state);
    if (status == MDB_SUCCESS) {
        status = change(database, txn, &state, data);
    }
    if (status != MDB_SUCCESS) {
        mdb_txn_abort(txn);
        return status;
    }
    return mdb_txn_commit(txn);
}

static int database_write(struct queue_database *database, change_function *change, void *data)
{
    for (;;) {
        pthread_rwlock_rdlock(&database->map_lock);
        int status = database_transact(database, change, data);
        pthread_rwlock_unlock(&database->map_lock);
        if (status != MDB_MAP_FULL && status != MDB_MAP_RESIZED) {
            return status;
        }
        status = database_grow_map(database);
        if (status != MDB_SUCCESS) {
            return status;
        }
    }
}

/* The pages that one commit frees cannot be used until after the next. This makes a next. */
static int change_nothing(struct queue_database *database, MDB_txn *txn, struct queue_state *state,
                          void *data)
{
    (void)data;
    return state_put(database, txn, state);
}

struct appending {
    const struct queue_entry *entries;
    size_t count;
    size_t accepted;
};

static int change_append(struct queue_database *database, MDB_txn *txn, struct queue_state *state,
                         void *data)
{
    struct appending *appending = data;
    for (appending->accepted = 0; appending->accepted < appending->count; appending->accepted++) {
        const struct queue_entry *entry = &appending->entries[appending->accepted];
        if (state->bytes + entry->bytes.size > entry->max_bytes) {
            break;
        }
        int status = entry_put(database, txn, ++state->last_number, entry->bytes, MDB_APPEND);
        if (status != MDB_SUCCESS) {
            return status;
        }
        state->count++;
        state->bytes += entry->bytes.size;
    }
    if (appending->accepted == 0) {
        return MDB_SUCCESS;
    }
    int status = state_put(database, txn, state);
    return status == MDB_SUCCESS ? database_keep_reserve(database, txn) : status;
}

size_t queue_database_append(struct queue_database *database, const struct queue_entry *entries,
                             size_t count, struct error *err)
{
    struct appending appending = {entries, count, 0};
    int status = database_write(database, change_append, &appending);
    if (status_may_mean_full(status) &&
        database_write(database, change_nothing, NULL) == MDB_SUCCESS) {
        status = database_write(database, change_append, &appending);
    }
    if (!status_check(status, err)) {
        return 0;
    }
    if (appending.accepted < count) {
        error_set(err, ERROR_TOO_LARGE, "it is full, at a `max_bytes` of %" PRIu64,
                  entries[appending.accepted].max_bytes);
    }
    return appending.accepted;
}

struct removal {
    uint64_t last_number;
    size_t step_bytes; /* A transaction ends once it has removed this much. */
    bool is_finished;
};

static int change_remove(struct queue_database *database, MDB_txn *txn, struct queue_state *state,
                         void *data)
{
    struct removal *removal = data;
    size_t removed_bytes = 0;
    do {
        uint64_t number = 0;
        struct slice entry;
        int status = entry_find(database, txn, 0, &number, &entry);
        if (status != MDB_SUCCESS) {
            return status;
        }
        removal->is_finished = number == 0 || number > removal->last_number;
        if (number == 0) {
            /* Whatever damage did to the sums, an empty queue must read as one. */
            *state = (struct queue_state){.last_number = state->last_number};
        }
        if (removal->is_finished) {
            break;
        }
        char key[QUEUE_KEY_BYTES];
        queue_format_put_key(key, number);
        status = mdb_del(txn, database->dbi, &(MDB_val){sizeof key, key}, NULL);
        if (status != MDB_SUCCESS) {
            return status;
        }
        state->count--;
        state->bytes -= entry.size;
        removed_bytes += entry.size;
    } while (removed_bytes < removal->step_bytes);
    return state_put(database, txn, state);
}

bool queue_database_remove(struct queue_database *database, uint64_t number, struct error *err)
{
    struct removal removal = {.last_number = number, .step_bytes = REMOVAL_BYTES};
    int status = MDB_SUCCESS;
    while (status == MDB_SUCCESS && !removal.is_finished) {
        status = database_write(database, change_remove, &removal);
        if (status_may_mean_full(status) &&
            database_write(database, change_nothing, NULL) == MDB_SUCCESS) {
            removal.step_bytes = REMOVAL_CRAMPED_BYTES;
            status = database_write(database, change_remove, &removal);
        }
    }
    return status_check(status, err);
}

/* ---- Reading ---- */

/* On success, database_end_reading() must follow. */
static int database_begin_reading(struct queue_database *database)
{
    for (;;) {
        pthread_rwlock_rdlock(&database->map_lock);
        int status = database->reading
                         ? mdb_txn_renew(database->reading)
                         : mdb_txn_begin(database->env, NULL, MDB_RDONLY, &database->reading);
        if (status == MDB_SUCCESS) {
            return status;
        }
        pthread_rwlock_unlock(&database->map_lock);
        if (status == MDB_MAP_RESIZED) {
            status = database_grow_map(database);
        }
        if (status != MDB_SUCCESS) {
            return status;
        }
    }
}

static void database_end_reading(struct queue_database *database)
{
    mdb_txn_reset(database->reading);
    pthread_rwlock_unlock(&database->map_lock);
}

bool queue_database_state(struct queue_database *database, struct queue_state *state,
                          struct error *err)
{
    int status = database_begin_reading(database);
    if (status == MDB_SUCCESS) {
        status = state_get(database, database->reading, state);
        database_end_reading(database);
    }
    return status_check(status, err);
}

bool queue_database_read(struct queue_database *database, uint64_t after, uint64_t *number,
                         struct record *record, struct buffer *memory, struct error *err)
{
    *number = 0;
    if (!status_check(database_begin_reading(database), err)) {
        return false;
    }
    struct slice entry;
    int status = entry_find(database, database->reading, after, number, &entry);
    if (*number != 0 && !queue_format_get_record(entry, record, memory)) {
        memory->size = 0;
        buffer_append(memory, entry);
        *record = (struct record){
            .partition = PARTITION_ANY, .offset = POSITION_NONE, .value = buffer_slice(memory)};
    }
    database_end_reading(database);
    return status_check(status, err);
}

/* ---- Opening ---- */

/* LMDB would make this file sparse and write to it through a map: a SIGBUS on a full disk. */
static int lock_file_allocate(const char *folder)
{
    char *path = memory_printf("%s/lock.mdb", folder);
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    int status = fd < 0 ? errno : file_allocate(fd, LOCK_FILE_BYTES);
    if (fd >= 0) {
        close(fd);
    }
    free(path);
    return status;
}

static int database_open_files(struct queue_database *database, const char *folder)
{
    bool is_new = queue_database_file_bytes(folder) < 0;
    CHECK(mdb_env_set_mapsize(database->env, MAP_FIRST_BYTES) == MDB_SUCCESS);
    int status = mdb_env_open(database->env, folder, MDB_NOTLS, 0600);
    if (status != MDB_SUCCESS && is_new) {
        queue_database_delete(folder); /* Half of a header would pass for damage next time. */
    }
    if (status != MDB_SUCCESS) {
        return status;
    }
    /* This is the one descriptor that LMDB leaves open across exec. */
    CHECK(mdb_env_get_fd(database->env, &database->fd) == MDB_SUCCESS);
    CHECK(fcntl(database->fd, F_SETFD, FD_CLOEXEC) == 0);
    return mdb_reader_check(database->env, NULL);
}

/* Reading a file that was cut short, as by a copy that failed, would be a SIGBUS. */
static int database_check_length(struct queue_database *database)
{
    MDB_envinfo info;
    MDB_stat entries;
    struct stat file;
    mdb_env_info(database->env, &info);
    mdb_env_stat(database->env, &entries);
    if (fstat(database->fd, &file) != 0) {
        return errno;
    }
    size_t pages = (size_t)file.st_size / entries.ms_psize;
    bool is_whole = pages > pages_of(&entries) && pages + UNWRITTEN_PAGES_MAX > info.me_last_pgno;
    return is_whole ? MDB_SUCCESS : MDB_CORRUPTED;
}

static int database_open_tree(struct queue_database *database)
{
    int status = database_begin_reading(database);
    if (status == MDB_SUCCESS) {
        /* The unnamed tree's handle, unlike others, outlives a transaction that is reset. */
        status = mdb_dbi_open(database->reading, NULL, 0, &database->dbi);
        database_end_reading(database);
    }
    return status;
}

struct queue_database *queue_database_new(const char *folder, struct error *err)
{
    struct queue_database *database = memory_zeroed(1, sizeof *database);
    CHECK(pthread_rwlock_init(&database->map_lock, NULL) == 0);
    CHECK(mdb_env_create(&database->env) == MDB_SUCCESS);
    if (status_check(lock_file_allocate(folder), err) &&
        status_check(database_open_files(database, folder), err) &&
        status_check(database_check_length(database), err) &&
        status_check(database_open_tree(database), err)) {
        return database;
    }
    queue_database_free(database);
    return NULL;
}

int64_t queue_database_file_bytes(const char *folder)
{
    char *path = memory_printf("%s/data.mdb", folder);
    struct stat file;
    int64_t bytes = stat(path, &file) == 0 ? file.st_size : errno == ENOENT ? -1 : 0;
    free(path);
    return bytes;
}

void queue_database_delete(const char *folder)
{
    char *path = memory_printf("%s/data.mdb", folder);
    unlink(path);
    free(path);
}

void queue_database_free(struct queue_database *database)
{
    if (database->reading) {
        mdb_txn_abort(database->reading);
    }
    mdb_env_close(database->env);
    pthread_rwlock_destroy(&database->map_lock);
    free(database);
}
