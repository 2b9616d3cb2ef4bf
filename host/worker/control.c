/* Frames control messages on a socket. Paths and secrets need not be UTF-8, so neither need these
 * lines. */
#include "worker/control.h"

#include <sys/socket.h>

#include "base/buffer.h"
#include "base/memory.h"

enum { CONTROL_CHUNK_BYTES = 16 * 1024, CONTROL_LINE_BYTES_MAX = 64 * 1024 * 1024 };

static const char *const type_names[] = {
    [CONTROL_START] = "start",       [CONTROL_ASK_STATUS] = "ask_status",
    [CONTROL_RELOAD] = "reload",     [CONTROL_SUSPECTS] = "suspects",
    [CONTROL_STOP] = "stop",         [CONTROL_STATUS] = "status",
    [CONTROL_METRICS] = "metrics",   [CONTROL_STOP_REQUEST] = "stop_request",
    [CONTROL_RELOADED] = "reloaded", [CONTROL_PASSED] = "passed",
    [CONTROL_REPORT] = "report",     [CONTROL_REFUSAL] = "refusal",
    [CONTROL_OUTAGE] = "outage",     [CONTROL_REGRESSION] = "regression",
};

struct control {
    uv_pipe_t pipe;
    uv_shutdown_t shutdown;
    int fd;
    const struct control_callbacks *callbacks;
    void *data;
    bool closing;
    struct buffer line; /* As much of the next one as has arrived. */
    char chunk[CONTROL_CHUNK_BYTES];
};

struct control_write {
    uv_write_t request;
    struct buffer line;
};

static bool control_deliver_line(struct control *control)
{
    yyjson_doc *doc =
        yyjson_read(control->line.data, control->line.size, YYJSON_READ_ALLOW_INVALID_UNICODE);
    control->line.size = 0;
    yyjson_val *message = yyjson_doc_get_root(doc);
    bool known = false;
    for (size_t type = 0; type < COUNT_OF(type_names) && !known; type++) {
        known = yyjson_equals_str(yyjson_obj_get(message, "type"), type_names[type]);
        if (known) {
            control->callbacks->on_message(control->data, (enum control_type)type,
                                           yyjson_obj_get(message, "body"));
        }
    }
    yyjson_doc_free(doc);
    return known;
}

static bool control_receive(struct control *control, struct slice bytes)
{
    while (bytes.size > 0 && !control->closing) {
        const char *newline = memchr(bytes.data, '\n', bytes.size);
        size_t size = newline ? (size_t)(newline - bytes.data) + 1 : bytes.size;
        buffer_append(&control->line, (struct slice){bytes.data, size});
        bytes = (struct slice){bytes.data + size, bytes.size - size};
        if (control->line.size > CONTROL_LINE_BYTES_MAX ||
            (newline && !control_deliver_line(control))) {
            return false;
        }
    }
    return true;
}

static void control_on_alloc(uv_handle_t *handle, size_t suggested_bytes, uv_buf_t *space)
{
    (void)suggested_bytes;
    struct control *control = handle->data;
    *space = uv_buf_init(control->chunk, sizeof control->chunk);
}

static void control_on_read(uv_stream_t *stream, ssize_t count, const uv_buf_t *space)
{
    struct control *control = stream->data;
    if (count < 0 || !control_receive(control, (struct slice){space->base, (size_t)count})) {
        uv_read_stop(stream);
        control->callbacks->on_end(control->data);
    }
}

struct control *control_open(struct loop *loop, int fd, const struct control_callbacks *callbacks,
                             void *data)
{
    struct control *control = memory_zeroed(1, sizeof *control);
    control->fd = fd;
    control->callbacks = callbacks;
    control->data = data;
    uv_pipe_init(loop_uv(loop), &control->pipe, false);
    control->pipe.data = control;
    CHECK(uv_pipe_open(&control->pipe, fd) == 0);
    CHECK(uv_read_start((uv_stream_t *)&control->pipe, control_on_alloc, control_on_read) == 0);
    return control;
}

static void control_on_closed(uv_handle_t *handle)
{
    struct control *control = handle->data;
    buffer_free(&control->line);
    free(control);
}

static void control_on_shutdown(uv_shutdown_t *request, int status)
{
    (void)status;
    uv_close((uv_handle_t *)request->handle, control_on_closed);
}

void control_close(struct control *control)
{
    uv_stream_t *stream = (uv_stream_t *)&control->pipe;
    control->closing = true;
    uv_read_stop(stream);
    if (!control_is_congested(control) ||
        uv_shutdown(&control->shutdown, stream, control_on_shutdown) != 0) {
        uv_close((uv_handle_t *)stream, control_on_closed);
    }
}

static void control_on_written(uv_write_t *request, int status)
{
    (void)status; /* The reading side notices a lost peer. */
    struct control_write *write = CONTAINER_OF(request, struct control_write, request);
    buffer_free(&write->line);
    free(write);
}

void control_send(struct control *control, enum control_type type, const yyjson_mut_val *body)
{
    char *json = body ? yyjson_mut_val_write(body, YYJSON_WRITE_ALLOW_INVALID_UNICODE, NULL) : NULL;
    CHECK(json || !body);
    struct control_write *write = memory_zeroed(1, sizeof *write);
    buffer_printf(&write->line, "{\"type\":\"%s\",\"body\":%s}\n", type_names[type],
                  json ? json : "null");
    free(json);

    uv_buf_t bytes = uv_buf_init(write->line.data, (unsigned)write->line.size);
    int status =
        uv_write(&write->request, (uv_stream_t *)&control->pipe, &bytes, 1, control_on_written);
    if (status != 0) {
        control_on_written(&write->request, status);
    }
}

bool control_is_congested(const struct control *control)
{
    return uv_stream_get_write_queue_size((const uv_stream_t *)&control->pipe) > 0;
}

void control_hang_up(struct control *control)
{
    (void)shutdown(control->fd, SHUT_RDWR);
}

void control_send_suspects(struct control *control, const struct suspects *suspects)
{
    yyjson_mut_doc *doc = yyjson_mut_doc_new(NULL);
    control_send(control, CONTROL_SUSPECTS, suspects_to_json(suspects, doc));
    yyjson_mut_doc_free(doc);
}

static void add_scripts(yyjson_mut_doc *doc, yyjson_mut_val *body, const struct scripts *scripts)
{
    yyjson_mut_obj_add_str(doc, body, "version", scripts->version);
    yyjson_mut_obj_add_int(doc, body, "probation", scripts->probation);
    yyjson_mut_val *folders = yyjson_mut_obj_add_arr(doc, body, "folders");
    for (size_t i = 0; i < scripts->folder_count; i++) {
        yyjson_mut_val *folder = yyjson_mut_arr_add_obj(doc, folders);
        yyjson_mut_obj_add_str(doc, folder, "path", scripts->folders[i].path);
        yyjson_mut_obj_add_str(doc, folder, "origin", scripts->folders[i].origin);
    }
}

void control_send_reload(struct control *control, const struct scripts *scripts)
{
    yyjson_mut_doc *doc = yyjson_mut_doc_new(NULL);
    yyjson_mut_val *body = yyjson_mut_obj(doc);
    add_scripts(doc, body, scripts);
    control_send(control, CONTROL_RELOAD, body);
    yyjson_mut_doc_free(doc);
}

void control_send_start(struct control *control, const struct control_start *start)
{
    yyjson_mut_doc *doc = yyjson_mut_doc_new(NULL);
    yyjson_mut_val *body = yyjson_mut_obj(doc);
    yyjson_mut_obj_add_int(doc, body, "index", start->index);
    yyjson_mut_obj_add_bool(doc, body, "is_replacement", start->is_replacement);
    yyjson_mut_obj_add_int(doc, body, "output_id", start->output_id);
    yyjson_mut_obj_add_val(doc, body, "settings", settings_to_json(&start->settings, doc));
    add_scripts(doc, body, &start->scripts);
    control_send(control, CONTROL_START, body);
    yyjson_mut_doc_free(doc);
}

static char *copy_member(yyjson_val *object, const char *name)
{
    const char *text = yyjson_get_str(yyjson_obj_get(object, name));
    CHECK(text);
    return memory_strdup(text);
}

void control_start_read(struct control_start *start, yyjson_val *body)
{
    start->index = yyjson_get_int(yyjson_obj_get(body, "index"));
    start->is_replacement = yyjson_get_bool(yyjson_obj_get(body, "is_replacement"));
    start->output_id = yyjson_get_int(yyjson_obj_get(body, "output_id"));
    settings_from_json(&start->settings, yyjson_obj_get(body, "settings"));
    control_scripts_read(&start->scripts, body);
}

void control_scripts_read(struct scripts *scripts, yyjson_val *body)
{
    *scripts = (struct scripts){0};
    yyjson_val *folders = yyjson_obj_get(body, "folders");
    scripts->version = copy_member(body, "version");
    scripts->probation = (enum probation_kind)yyjson_get_int(yyjson_obj_get(body, "probation"));
    scripts->folder_count = yyjson_arr_size(folders);
    scripts->folders = memory_zeroed(scripts->folder_count, sizeof *scripts->folders);
    for (size_t i = 0; i < scripts->folder_count; i++) {
        scripts->folders[i].path = copy_member(yyjson_arr_get(folders, i), "path");
        scripts->folders[i].origin = copy_member(yyjson_arr_get(folders, i), "origin");
    }
}

void control_start_free(struct control_start *start)
{
    settings_free(&start->settings);
    scripts_free(&start->scripts);
}
