/* Changes gather on the loop while a thread writes the batch before them, so the slower the disk,
 * the more of them share a sync. The thread is the queue's own: it may wait long for the disk or
 * for another worker, and name lookups need libuv's pool. */
#include "store/queue.h"

#include <pthread.h>
#include <stdatomic.h>

#include "base/list.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"
#include "store/queue_database.h"
#include "store/queue_folder.h"

/* LMDB has a transaction's pages in the heap until its commit. */
enum { BATCH_BYTES = 4 * 1024 * 1024, BATCH_APPENDS = 4096 };

enum { GROWN_BYTES = 2 * 1024 * 1024 }; /* The first record takes over half of this. */

struct queue_change {
    struct list link;
    queue_callback *done;
    void *data;
    uint64_t number;    /* Of a removal. */
    uint64_t max_bytes; /* Of an append, like the rest. */
    size_t size;
    char entry[];
};

/* The writer's from when it is woken until it sets `is_written`. */
struct queue_batch {
    struct list removals;
    uint64_t remove_to;
    bool has_removed;
    struct error removal_failure;

    struct list appends;
    struct queue_entry entries[BATCH_APPENDS];
    size_t count;
    size_t appended;
    struct error append_failure;

    atomic_bool is_written;
};

struct queue {
    struct queue_folder folder;
    struct queue_database *database;
    struct queue_level level; /* The last that could be read. */
    bool is_unreadable;

    struct list removals; /* These two wait for a batch. */
    struct list appends;
    struct list refused; /* Appends that fail with `refusal`, and are yet to be told. */
    struct error refusal;

    struct queue_batch batch;
    bool is_writing;
    pthread_t writer;
    uv_sem_t writer_wake; /* With an empty batch, it ends the writer. */
    uv_async_t written;
    struct timer step;
    bool is_stepping; /* So a callback may be running, and may ask for more. */

    bool is_closing;
    void (*closed)(void *data);
    void *closed_data;
};

static struct queue_change *change_of(struct list *link)
{
    return CONTAINER_OF(link, struct queue_change, link);
}

static void changes_move(struct list *to, struct list *from)
{
    for (struct list *link; (link = list_shift(from));) {
        list_append(to, link);
    }
}

static void changes_finish_first(struct list *changes, const struct error *err)
{
    struct queue_change *change = change_of(list_shift(changes));
    change->done(change->data, err);
    free(change);
}

static void queue_name_in(const struct queue *queue, struct error *err)
{
    error_wrap(err, "the queue in %s", queue->folder.path);
}

/* ---- The writer ---- */

static bool batch_is_empty(const struct queue_batch *batch)
{
    return list_is_empty(&batch->removals) && list_is_empty(&batch->appends);
}

static void *queue_run_writer(void *data)
{
    struct queue *queue = data;
    struct queue_batch *batch = &queue->batch;
    for (uv_sem_wait(&queue->writer_wake); !batch_is_empty(batch);
         uv_sem_wait(&queue->writer_wake)) {
        /* Removals go first, to make room, and apart, since they must work when appends do not. */
        batch->has_removed =
            batch->remove_to == 0 ||
            queue_database_remove(queue->database, batch->remove_to, &batch->removal_failure);
        if (batch->count > 0) {
            batch->appended = queue_database_append(queue->database, batch->entries, batch->count,
                                                    &batch->append_failure);
        }
        atomic_store(&batch->is_written, true);
        uv_async_send(&queue->written);
    }
    return NULL;
}

static bool queue_start_writer(struct queue *queue, struct error *err)
{
    CHECK(uv_sem_init(&queue->writer_wake, 0) == 0);
    int status = thread_start(&queue->writer, queue_run_writer, queue);
    if (status != 0) {
        uv_sem_destroy(&queue->writer_wake);
        return FAIL(err, ERROR_FAILED, "cannot start a thread: %s", strerror(status));
    }
    return true;
}

/* ---- Batches ---- */

static void queue_begin_batch(struct queue *queue)
{
    struct queue_batch *batch = &queue->batch;
    batch->remove_to = 0;
    LIST_EACH (link, &queue->removals) {
        uint64_t number = change_of(link)->number;
        batch->remove_to = number > batch->remove_to ? number : batch->remove_to;
    }
    changes_move(&batch->removals, &queue->removals);

    batch->count = 0;
    batch->appended = 0;
    size_t bytes = 0;
    while (!list_is_empty(&queue->appends) && batch->count < BATCH_APPENDS && bytes < BATCH_BYTES) {
        struct queue_change *change = change_of(list_shift(&queue->appends));
        list_append(&batch->appends, &change->link);
        batch->entries[batch->count++] =
            (struct queue_entry){{change->entry, change->size}, change->max_bytes};
        bytes += change->size;
    }

    if (!batch_is_empty(batch)) {
        queue->is_writing = true;
        uv_sem_post(&queue->writer_wake);
    }
}

static void queue_end_batch(struct queue *queue)
{
    struct queue_batch *batch = &queue->batch;
    queue->is_writing = false;
    if (!batch->has_removed) {
        queue_name_in(queue, &batch->removal_failure);
    }
    while (!list_is_empty(&batch->removals)) {
        changes_finish_first(&batch->removals, batch->has_removed ? NULL : &batch->removal_failure);
    }
    for (size_t i = 0; i < batch->appended; i++) {
        changes_finish_first(&batch->appends, NULL);
    }
    if (batch->appended < batch->count) {
        queue->refusal = batch->append_failure;
        queue_name_in(queue, &queue->refusal);
        changes_move(&queue->refused, &batch->appends);
        changes_move(&queue->refused, &queue->appends);
    }
}

/* Those that the callbacks add wait for another step, so that retrying cannot hold the loop. */
static void queue_tell_refused(struct queue *queue)
{
    const struct list *last = queue->refused.prev;
    for (bool has_more = !list_is_empty(&queue->refused); has_more;) {
        has_more = queue->refused.next != last;
        changes_finish_first(&queue->refused, &queue->refusal);
    }
}

static void queue_on_closed(uv_handle_t *handle)
{
    struct queue *queue = handle->data;
    void (*closed)(void *data) = queue->closed;
    void *data = queue->closed_data;
    free(queue);
    if (closed) {
        closed(data);
    }
}

bool queue_exists(const char *folder)
{
    return queue_database_file_bytes(folder) >= 0;
}

bool queue_has_grown(const char *folder)
{
    return queue_database_file_bytes(folder) > GROWN_BYTES;
}

/* The caller has the gate. This looks for a record, since damage could falsify the count. */
static bool queue_can_be_deleted(struct queue *queue)
{
    struct error err;
    struct record record;
    struct buffer memory = {0};
    uint64_t number = 0;
    bool can = queue_has_grown(queue->folder.path) && queue_folder_is_alone(&queue->folder) &&
               queue_database_read(queue->database, 0, &number, &record, &memory, &err) &&
               number == 0;
    buffer_free(&memory);
    return can;
}

static void queue_close_if_idle(struct queue *queue)
{
    if (queue->is_stepping || queue->is_writing || !list_is_empty(&queue->removals) ||
        !list_is_empty(&queue->appends) || !list_is_empty(&queue->refused)) {
        return;
    }
    timer_stop(&queue->step);
    uv_sem_post(&queue->writer_wake);
    CHECK(pthread_join(queue->writer, NULL) == 0);
    uv_sem_destroy(&queue->writer_wake);
    queue_folder_take_gate(&queue->folder);
    bool deletes = queue_can_be_deleted(queue);
    queue_database_free(queue->database);
    if (deletes) {
        queue_database_delete(queue->folder.path);
    }
    queue_folder_close(&queue->folder);
    uv_close((uv_handle_t *)&queue->written, queue_on_closed);
}

static void queue_on_step(void *data)
{
    struct queue *queue = data;
    queue->is_stepping = true;
    if (atomic_exchange(&queue->batch.is_written, false)) {
        queue_end_batch(queue);
    }
    queue_tell_refused(queue);
    if (!queue->is_writing) {
        queue_begin_batch(queue);
    }
    queue->is_stepping = false;
    if (queue->is_closing) {
        queue_close_if_idle(queue);
    }
}

static void queue_on_written(uv_async_t *handle)
{
    struct queue *queue = handle->data;
    timer_soon(&queue->step);
}

static void queue_ask(struct queue *queue, struct list *changes, struct queue_change *change)
{
    CHECK(!uv_is_closing((uv_handle_t *)&queue->written));
    list_append(changes, &change->link);
    timer_soon(&queue->step);
}

/* ---- The interface ---- */

static bool queue_open_parts(struct queue *queue, const char *folder, int64_t host_id,
                             struct error *err)
{
    if (!queue_folder_open(&queue->folder, folder, host_id, err)) {
        return false;
    }
    queue->database = queue_database_new(queue->folder.path, err);
    struct queue_state state;
    if (queue->database && queue_database_state(queue->database, &state, err) &&
        (state.last_number > 0 || queue_folder_sync(&queue->folder, err)) &&
        queue_start_writer(queue, err)) {
        queue->level = (struct queue_level){state.count, state.bytes};
        queue_folder_leave_gate(&queue->folder);
        return true;
    }
    if (queue->database) {
        queue_database_free(queue->database);
    }
    queue_folder_close(&queue->folder);
    return false;
}

struct queue *queue_open(struct loop *loop, const char *folder, int64_t host_id, struct error *err)
{
    struct queue *queue = memory_zeroed(1, sizeof *queue);
    if (!queue_open_parts(queue, folder, host_id, err)) {
        error_wrap(err, "opening the queue in %s", folder);
        free(queue);
        return NULL;
    }
    list_init(&queue->removals);
    list_init(&queue->appends);
    list_init(&queue->refused);
    list_init(&queue->batch.removals);
    list_init(&queue->batch.appends);
    timer_init(&queue->step, loop, queue_on_step, queue);
    CHECK(uv_async_init(loop_uv(loop), &queue->written, queue_on_written) == 0);
    queue->written.data = queue;
    return queue;
}

void queue_close(struct queue *queue, void (*closed)(void *data), void *data)
{
    CHECK(!queue->is_closing);
    queue->is_closing = true;
    queue->closed = closed;
    queue->closed_data = data;
    queue_close_if_idle(queue); /* If it is not, a step is due. */
}

/* Logs once for each run of failures. */
static void queue_note_reading(struct queue *queue, bool ok, const struct error *err)
{
    if (!ok && !queue->is_unreadable) {
        LOG(LOG_ERROR, "cannot read the queue", log_text("path", queue->folder.path),
            log_text("error", err->message));
    }
    queue->is_unreadable = !ok;
}

struct queue_level queue_level(struct queue *queue)
{
    struct error err;
    struct queue_state state;
    if (queue_database_state(queue->database, &state, &err)) {
        queue->level = (struct queue_level){state.count, state.bytes};
    } else {
        queue_note_reading(queue, false, &err);
    }
    return queue->level;
}

uint64_t queue_record_bytes(const struct record *record)
{
    return queue_format_record_bytes(record);
}

void queue_append(struct queue *queue, const struct record *record, uint64_t max_bytes,
                  queue_callback *done, void *data)
{
    size_t size = queue_format_record_bytes(record);
    struct queue_change *change = memory_alloc(sizeof *change + size);
    *change =
        (struct queue_change){.done = done, .data = data, .max_bytes = max_bytes, .size = size};
    queue_format_put_record(change->entry, record);
    queue_ask(queue, list_is_empty(&queue->refused) ? &queue->appends : &queue->refused, change);
}

bool queue_claim(struct queue *queue)
{
    return queue_folder_claim(&queue->folder);
}

void queue_resign(struct queue *queue)
{
    queue_folder_resign(&queue->folder);
}

uint64_t queue_read(struct queue *queue, uint64_t after, struct record *record,
                    struct buffer *memory)
{
    struct error err;
    uint64_t number = 0;
    bool ok = queue_database_read(queue->database, after, &number, record, memory, &err);
    queue_note_reading(queue, ok, &err);
    return number;
}

void queue_remove(struct queue *queue, uint64_t number, queue_callback *done, void *data)
{
    struct queue_change *change = memory_alloc(sizeof *change);
    *change = (struct queue_change){.done = done, .data = data, .number = number};
    queue_ask(queue, &queue->removals, change);
}
