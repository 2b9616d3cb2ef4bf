/* Passes hiredis's interest in its socket to a poll handle, and the socket's events back. */
#include "net/redis_watch.h"

#include <string.h>
#include <sys/ioctl.h>

#include "base/memory.h"

enum { HIREDIS_READ_BYTES = 16 * 1024 }; /* The most that it takes at once. */

struct redis_watch {
    uv_poll_t poll;
    redisAsyncContext *context; /* NULL once hiredis has freed it. */
    redis_read_callback *on_read;
    int events;
    bool is_held;
};

/* Given an error, hiredis finds its cause by trying the socket. */
static void watch_on_ready(uv_poll_t *poll, int status, int events)
{
    struct redis_watch *watch = poll->data;
    int bytes = 0;
    if ((events & UV_READABLE) && ioctl(watch->context->c.fd, FIONREAD, &bytes) == 0) {
        watch->on_read(watch->context, bytes < HIREDIS_READ_BYTES ? bytes : HIREDIS_READ_BYTES);
    }
    if (watch->context && !watch->is_held && (status < 0 || (events & UV_READABLE))) {
        redisAsyncHandleRead(watch->context);
    }
    if (watch->context && (events & UV_WRITABLE)) {
        redisAsyncHandleWrite(watch->context);
    }
}

static void watch_poll(struct redis_watch *watch)
{
    int events = watch->is_held ? watch->events & ~UV_READABLE : watch->events;
    CHECK(uv_poll_start(&watch->poll, events, watch_on_ready) == 0);
}

void redis_watch_hold(redisAsyncContext *context, bool is_held)
{
    struct redis_watch *watch = context->ev.data;
    watch->is_held = is_held;
    watch_poll(watch);
}

static void watch_set(struct redis_watch *watch, int event, bool is_wanted)
{
    int events = is_wanted ? watch->events | event : watch->events & ~event;
    /* libuv stops the handle when it reports an error. */
    if (events != watch->events || !uv_is_active((uv_handle_t *)&watch->poll)) {
        watch->events = events;
        watch_poll(watch);
    }
}

static void watch_add_read(void *data)
{
    watch_set(data, UV_READABLE, true);
}

static void watch_drop_read(void *data)
{
    watch_set(data, UV_READABLE, false);
}

static void watch_add_write(void *data)
{
    watch_set(data, UV_WRITABLE, true);
}

static void watch_drop_write(void *data)
{
    watch_set(data, UV_WRITABLE, false);
}

static void watch_on_closed(uv_handle_t *handle)
{
    free(handle->data);
}

static void watch_close(void *data)
{
    struct redis_watch *watch = data;
    memset(&watch->context->ev, 0, sizeof watch->context->ev);
    watch->context = NULL;
    uv_close((uv_handle_t *)&watch->poll, watch_on_closed);
}

bool redis_watch_attach(redisAsyncContext *context, struct loop *loop, redis_read_callback *on_read,
                        struct error *err)
{
    struct redis_watch *watch = memory_zeroed(1, sizeof *watch);
    int status = uv_poll_init_socket(loop_uv(loop), &watch->poll, context->c.fd);
    if (status < 0) {
        free(watch);
        return FAIL(err, ERROR_UNAVAILABLE, "%s", uv_strerror(status));
    }
    watch->poll.data = watch;
    watch->context = context;
    watch->on_read = on_read;
    context->ev.data = watch;
    context->ev.addRead = watch_add_read;
    context->ev.delRead = watch_drop_read;
    context->ev.addWrite = watch_add_write;
    context->ev.delWrite = watch_drop_write;
    context->ev.cleanup = watch_close;
    return true;
}
