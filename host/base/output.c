/* Every line goes through a ring in shared memory. Whoever adds one writes out what the ring holds,
 * for as long as that takes no waiting, and a thread of the supervisor does the writes that block.
 *
 * O_NONBLOCK would do without the threads, but it belongs to the open file, which the shell and
 * other programs share. RWF_NOWAIT affects one write. Where the kernel refuses it, as for a
 * terminal, the thread does all the writing. */
#include "base/output.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/thread.h"

enum {
    OUTPUT_LOCK_TIMEOUT_S = 1,
    OUTPUT_FLUSH_STILL_MS = 2000, /* A reader that takes nothing for this long has stopped. */
    OUTPUT_FLUSH_MS_MAX = 5000,
};

/* A process may be killed at any point, so each change takes effect by a single store. */
struct output_queue {
    pthread_mutex_t adding;  /* Guards `end` and `origin`, and is held only for a copy. */
    pthread_mutex_t sending; /* Guards `start`. Only the supervisor's thread waits for it. */
    sem_t wake;
    _Atomic uint64_t start; /* These three count all the bytes that were ever added. */
    _Atomic uint64_t end;
    _Atomic uint64_t origin; /* Moves up when the ring is empty, so few pages are ever touched. */
    _Atomic uint64_t dropped;
    int fd;
    bool is_file; /* A file has no reader to wait for, and its lines skip the ring. */
    char ring[OUTPUT_QUEUE_BYTES];
};

struct output_memory {
    bool is_joined; /* Both streams lead to one place, and take turns in the queue for errors. */
    struct output_queue out;
    struct output_queue errors;
};

/* One of stdio's streams, in this process. The FILE's lock guards it. */
struct output_stream {
    int fd;
    FILE *file;
    struct buffer unfinished; /* A line whose end has yet to be written. */
};

static struct output_memory *shared;
static int shared_id = -1;
static struct output_stream streams[] = {{.fd = STDOUT_FILENO}, {.fd = STDERR_FILENO}};

static struct output_queue *output_queue_of(int fd)
{
    return fd == STDOUT_FILENO && !shared->is_joined ? &shared->out : &shared->errors;
}

static uint64_t output_count_lines(struct slice text)
{
    uint64_t count = 0;
    for (size_t i = 0; i < text.size; i++) {
        count += text.data[i] == '\n';
    }
    return count;
}

/* Returns what could not be written. */
static struct slice output_write_all(int fd, struct slice text)
{
    while (text.size > 0) {
        ssize_t count = write(fd, text.data, text.size);
        if (count >= 0) {
            text = (struct slice){text.data + count, text.size - (size_t)count};
        } else if (errno == EAGAIN) { /* Another program has set O_NONBLOCK. */
            (void)poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            break;
        }
    }
    return text;
}

/* ---- The queue ---- */

/* Takes the result of a call that locks `mutex`. */
static bool output_is_locked(pthread_mutex_t *mutex, int status)
{
    return status == 0 || (status == EOWNERDEAD && pthread_mutex_consistent(mutex) == 0);
}

/* The holder may have been stopped by a signal or a debugger. That is waited for only once. */
static bool output_lock_for_adding(struct output_queue *queue)
{
    static atomic_bool is_stuck;
    struct timespec deadline;
    CHECK(clock_gettime(CLOCK_REALTIME, &deadline) == 0);
    deadline.tv_sec += is_stuck ? 0 : OUTPUT_LOCK_TIMEOUT_S;
    bool is_locked =
        output_is_locked(&queue->adding, pthread_mutex_timedlock(&queue->adding, &deadline));
    is_stuck = !is_locked;
    return is_locked;
}

/* Finds the place of `size` bytes from `position` on. Returns how many come before the wrap. */
static size_t output_locate(struct output_queue *queue, uint64_t position, size_t size, char **at)
{
    size_t offset = (position - queue->origin) % OUTPUT_QUEUE_BYTES;
    *at = queue->ring + offset;
    return size < OUTPUT_QUEUE_BYTES - offset ? size : OUTPUT_QUEUE_BYTES - offset;
}

static bool output_add(struct output_queue *queue, struct slice lines)
{
    if (!output_lock_for_adding(queue)) {
        return false;
    }
    uint64_t end = queue->end;
    uint64_t used = end - queue->start;
    bool has_room = used + lines.size <= OUTPUT_QUEUE_BYTES;
    if (has_room) {
        if (used == 0) {
            queue->origin = end;
        }
        char *at = NULL;
        size_t first = output_locate(queue, end, lines.size, &at);
        memcpy(at, lines.data, first);
        memcpy(queue->ring, lines.data + first, lines.size - first);
        queue->end = end + lines.size;
    }
    pthread_mutex_unlock(&queue->adding);
    return has_room;
}

/* Copies the front of a queue that is not empty. A pipe takes this much all at once, so ending it
 * with a line keeps other programs' output out of ours. */
static struct slice output_peek(struct output_queue *queue, char space[static PIPE_BUF])
{
    uint64_t used = queue->end - queue->start;
    size_t size = used < PIPE_BUF ? used : PIPE_BUF;
    char *at = NULL;
    size_t first = output_locate(queue, queue->start, size, &at);
    memcpy(space, at, first);
    memcpy(space + first, queue->ring, size - first);
    const char *newline = memrchr(space, '\n', size);
    return (struct slice){space, newline ? (size_t)(newline - space) + 1 : size};
}

static void output_wake_thread(struct output_queue *queue)
{
    int pending = 0;
    if (queue->start < queue->end && sem_getvalue(&queue->wake, &pending) == 0 && pending == 0) {
        (void)sem_post(&queue->wake);
    }
}

static void output_send_without_waiting(struct output_queue *queue)
{
    if (output_is_locked(&queue->sending, pthread_mutex_trylock(&queue->sending))) {
        ssize_t count = 1;
        for (uint64_t end = queue->end; count > 0 && queue->start < end;) {
            char space[PIPE_BUF];
            const struct iovec piece = {space, output_peek(queue, space).size};
            count = pwritev2(queue->fd, &piece, 1, -1, RWF_NOWAIT);
            queue->start += count > 0 ? (uint64_t)count : 0;
        }
        pthread_mutex_unlock(&queue->sending);
    }
    output_wake_thread(queue);
}

static void *output_run_thread(void *data)
{
    struct output_queue *queue = data;
    for (;;) {
        (void)sem_wait(&queue->wake);
        CHECK(output_is_locked(&queue->sending, pthread_mutex_lock(&queue->sending)));
        while (queue->start < queue->end) {
            char space[PIPE_BUF];
            struct slice piece = output_peek(queue, space);
            queue->dropped += output_count_lines(output_write_all(queue->fd, piece));
            queue->start += piece.size;
        }
        pthread_mutex_unlock(&queue->sending);
    }
    return NULL;
}

void output_write(int fd, struct slice lines)
{
    struct output_queue *queue = shared ? output_queue_of(fd) : NULL;
    if (queue == NULL) {
        (void)output_write_all(fd, lines);
    } else if (queue->is_file) {
        queue->dropped += output_count_lines(output_write_all(fd, lines));
    } else if (output_add(queue, lines)) {
        output_send_without_waiting(queue);
    } else {
        queue->dropped += output_count_lines(lines);
    }
}

uint64_t output_dropped(int fd)
{
    return fd == STDOUT_FILENO ? shared->out.dropped : shared->errors.dropped;
}

bool output_is_congested(int fd)
{
    const struct output_queue *queue = output_queue_of(fd);
    uint64_t start = queue->start;
    return queue->end - start > OUTPUT_QUEUE_BYTES / 2;
}

bool output_would_block(void)
{
    struct pollfd both[] = {{STDOUT_FILENO, POLLOUT, 0}, {STDERR_FILENO, POLLOUT, 0}};
    return poll(both, COUNT_OF(both), 0) < (int)COUNT_OF(both);
}

/* A signal handler may call this. It counts steps, so that time spent suspended does not count. */
void output_flush(int fd)
{
    struct output_queue *queue = fd == STDOUT_FILENO ? &shared->out : &shared->errors;
    (void)sem_post(&queue->wake); /* A worker may have died before it could. */
    int still_ms = 0;
    for (int ms = 0; ms < OUTPUT_FLUSH_MS_MAX && still_ms < OUTPUT_FLUSH_STILL_MS; ms++) {
        uint64_t start = queue->start;
        if (start == queue->end) {
            return;
        }
        (void)poll(NULL, 0, 1);
        still_ms = queue->start == start ? still_ms + 1 : 0;
    }
    uint64_t start = queue->start;
    size_t size = queue->end - start;
    char *at = NULL;
    size_t first = output_locate(queue, start, size, &at);
    queue->dropped += output_count_lines((struct slice){at, first}) +
                      output_count_lines((struct slice){queue->ring, size - first});
}

/* ---- stdio ---- */

static ssize_t output_on_stdio(void *data, const char *bytes, size_t size)
{
    struct output_stream *stream = data;
    struct buffer *unfinished = &stream->unfinished;
    const char *newline = memrchr(bytes, '\n', size);
    struct slice lines = {bytes, newline ? (size_t)(newline - bytes) + 1 : 0};
    if (newline && unfinished->size == 0) {
        output_write(stream->fd, lines);
    } else if (newline || unfinished->size > OUTPUT_QUEUE_BYTES) {
        buffer_append(unfinished, lines);
        output_write(stream->fd, buffer_slice(unfinished));
        unfinished->size = 0;
    }
    buffer_append(unfinished, (struct slice){bytes + lines.size, size - lines.size});
    return (ssize_t)size;
}

static void output_finish_lines(void)
{
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        (void)fflush(streams[i].file); /* A script may have given it a buffer. */
        if (streams[i].unfinished.size > 0) {
            (void)fputs("\n", streams[i].file);
            (void)fflush(streams[i].file);
        }
    }
}

/* ---- Beginning and end ---- */

static bool output_attach(int id, struct error *err)
{
    void *memory = id >= 0 ? shmat(id, NULL, 0) : NULL;
    if (memory == NULL || (intptr_t)memory == -1) {
        return FAIL(err, ERROR_FAILED, "cannot share memory for the logs: %s", strerror(errno));
    }
    shared = memory;
    shared_id = id;
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        streams[i].file =
            fopencookie(&streams[i], "w", (cookie_io_functions_t){.write = output_on_stdio});
        CHECK(streams[i].file && setvbuf(streams[i].file, NULL, _IONBF, 0) == 0);
    }
    stdout = streams[0].file;
    stderr = streams[1].file;
    return true;
}

bool output_join(int id, struct error *err)
{
    return output_attach(id, err) && atexit(output_finish_lines) == 0;
}

int output_id(void)
{
    return shared_id;
}

static void output_start_queue(struct output_queue *queue, int fd, struct stat *target)
{
    CHECK(fstat(fd, target) == 0);
    queue->fd = fd;
    queue->is_file = S_ISREG(target->st_mode);
    pthread_mutexattr_t kind;
    CHECK(pthread_mutexattr_init(&kind) == 0 &&
          pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED) == 0 &&
          pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST) == 0 &&
          pthread_mutex_init(&queue->adding, &kind) == 0 &&
          pthread_mutex_init(&queue->sending, &kind) == 0 && sem_init(&queue->wake, true, 0) == 0);

    pthread_t thread = 0;
    CHECK(thread_start(&thread, output_run_thread, queue) == 0);
}

static void output_on_abort(int number)
{
    (void)number;
    output_flush(STDERR_FILENO); /* The last line says why. */
}

bool output_open(struct error *err)
{
    /* Linux keeps a removed segment, and lets others attach it, until its last process ends. */
    int id = shmget(IPC_PRIVATE, sizeof *shared, S_IRUSR | S_IWUSR | SHM_NORESERVE);
    bool is_attached = output_attach(id, err);
    (void)shmctl(id, IPC_RMID, NULL);
    if (!is_attached) {
        return false;
    }
    struct stat out;
    struct stat errors;
    output_start_queue(&shared->out, STDOUT_FILENO, &out);
    output_start_queue(&shared->errors, STDERR_FILENO, &errors);
    shared->is_joined = out.st_dev == errors.st_dev && out.st_ino == errors.st_ino;
    (void)signal(SIGABRT, output_on_abort);
    return true;
}
