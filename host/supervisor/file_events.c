/* Reads inotify itself, because libuv's file events do not say when a file is closed. */
#include "supervisor/file_events.h"

#include <limits.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "base/memory.h"
#include "supervisor/script_tree.h"

enum {
    WATCHES_MAX = 512, /* The kernel's allowance is shared with the user's other programs. */
    WRITES_MAX = 64,

    WRITE_EVENTS = IN_MODIFY | IN_CLOSE_WRITE | IN_ATTRIB,
    ENTRY_EVENTS = IN_CREATE | IN_DELETE | IN_MOVE | IN_DELETE_SELF | IN_MOVE_SELF,
};

struct watched_folder {
    int id;
    bool is_named;
};

/* A file that is open, and has been written to. */
struct open_file {
    int watch_id;
    char name[NAME_MAX + 1];
};

struct file_events {
    struct loop *loop;
    uv_poll_t poll;
    int fd; /* -1 until a folder is named, and for as long as the kernel refuses. */
    void (*on_event)(void *data);
    void *data;

    struct watched_folder watches[WATCHES_MAX];
    size_t watch_count;
    bool has_missed_a_folder;

    bool has_heard;
    struct open_file *writes;
    size_t write_count;
    char saved[NAME_MAX + 1];
};

/* ---- Events ---- */

static void file_events_set_writing(struct file_events *events, const struct inotify_event *event,
                                    bool is_writing)
{
    for (size_t i = 0; i < events->write_count; i++) {
        struct open_file *known = &events->writes[i];
        if (known->watch_id == event->wd && strcmp(known->name, event->name) == 0) {
            *known = events->writes[--events->write_count];
            break;
        }
    }
    if (is_writing && events->write_count < WRITES_MAX) {
        events->writes =
            memory_resize(events->writes, (events->write_count + 1) * sizeof *events->writes);
        struct open_file *added = &events->writes[events->write_count++];
        added->watch_id = event->wd;
        (void)snprintf(added->name, sizeof added->name, "%s", event->name);
    }
}

/* Returns false if the event cannot concern a script. A hidden entry that comes or goes can: that
 * is how Kubernetes replaces the files of a ConfigMap. */
static bool file_events_note(struct file_events *events, const struct inotify_event *event)
{
    if (event->len == 0 || script_tree_skips(event->name)) {
        return event->len == 0 || (event->mask & ENTRY_EVENTS) != 0;
    }
    if (event->mask & (IN_MODIFY | IN_CLOSE_WRITE | IN_DELETE | IN_MOVE)) {
        file_events_set_writing(events, event, (event->mask & IN_MODIFY) != 0);
    }
    if (event->mask & (IN_CLOSE_WRITE | IN_MOVED_TO)) {
        (void)snprintf(events->saved, sizeof events->saved, "%s", event->name);
    }
    return true;
}

void file_events_read(struct file_events *events)
{
    _Alignas(struct inotify_event) char bytes[16384];
    ssize_t size = events->fd < 0 ? 0 : read(events->fd, bytes, sizeof bytes);
    bool matters = false;
    for (ssize_t at = 0; at < size;) {
        const struct inotify_event *event = (const struct inotify_event *)(bytes + at);
        matters |= file_events_note(events, event);
        at += (ssize_t)(sizeof *event + event->len);
    }
    if (matters) {
        events->has_heard = true;
        events->on_event(events->data);
    }
}

static void file_events_on_readable(uv_poll_t *poll, int status, int ready)
{
    (void)status, (void)ready;
    file_events_read(poll->data);
}

void file_events_forget(struct file_events *events)
{
    events->has_heard = false;
    events->write_count = 0;
    events->saved[0] = '\0';
}

bool file_events_heard(const struct file_events *events)
{
    return events->has_heard;
}

bool file_events_is_writing(const struct file_events *events)
{
    return events->write_count > 0;
}

bool file_events_saved_last(const struct file_events *events, const char *path)
{
    return strcmp(basename(path), events->saved) == 0;
}

/* ---- Folders ---- */

static bool file_events_connect(struct file_events *events)
{
    if (events->fd < 0 && (events->fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) >= 0) {
        CHECK(uv_poll_init(loop_uv(events->loop), &events->poll, events->fd) == 0);
        events->poll.data = events;
        CHECK(uv_poll_start(&events->poll, UV_READABLE, file_events_on_readable) == 0);
    }
    return events->fd >= 0;
}

/* The kernel gives a folder that is watched already the same id again. */
void file_events_watch(struct file_events *events, const char *folder)
{
    int id = !file_events_connect(events) || events->watch_count == WATCHES_MAX
                 ? -1
                 : inotify_add_watch(events->fd, folder, WRITE_EVENTS | ENTRY_EVENTS | IN_ONLYDIR);
    if (id < 0) {
        events->has_missed_a_folder = true;
        return;
    }
    size_t i = 0;
    while (i < events->watch_count && events->watches[i].id != id) {
        i++;
    }
    events->watch_count += i == events->watch_count;
    events->watches[i] = (struct watched_folder){id, true};
}

bool file_events_sweep(struct file_events *events)
{
    size_t kept = 0;
    for (size_t i = 0; i < events->watch_count; i++) {
        if (events->watches[i].is_named) {
            events->watches[kept++] = (struct watched_folder){events->watches[i].id, false};
        } else {
            (void)inotify_rm_watch(events->fd, events->watches[i].id);
        }
    }
    events->watch_count = kept;
    bool is_complete = !events->has_missed_a_folder;
    events->has_missed_a_folder = false;
    return is_complete;
}

/* ---- Beginning and end ---- */

struct file_events *file_events_open(struct loop *loop, void (*on_event)(void *data), void *data)
{
    struct file_events *events = memory_zeroed(1, sizeof *events);
    events->on_event = on_event;
    events->data = data;
    events->loop = loop;
    events->fd = -1;
    return events;
}

static void file_events_on_closed(uv_handle_t *handle)
{
    free(handle->data);
}

void file_events_close(struct file_events *events)
{
    free(events->writes);
    if (events->fd < 0) {
        free(events);
        return;
    }
    uv_close((uv_handle_t *)&events->poll, file_events_on_closed);
    close(events->fd);
}
