/* Starts children by exec, because librdkafka does not survive a bare fork. Their settings travel
 * on the socket, so that no secret shows on a command line. */
#include "supervisor/child.h"

#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/memory.h"

struct child {
    uv_process_t process;
    struct control *control;
    struct child_spec spec;
    struct child_exit outcome;
    bool exited;
    bool silent; /* Its last message has been read. */
};

static void child_on_closed(uv_handle_t *handle)
{
    free(handle->data);
}

static void child_finish_if_gone(struct child *child)
{
    if (child->exited && child->silent) {
        control_close(child->control);
        uv_close((uv_handle_t *)&child->process, child_on_closed);
        child->spec.on_exit(child->spec.data, &child->outcome);
    }
}

static void child_on_exit(uv_process_t *process, int64_t status, int signal)
{
    struct child *child = process->data;
    struct child_exit *outcome = &child->outcome;
    *outcome = (struct child_exit){.status = (int)status, .signal = signal};
    if (signal != 0) {
        (void)snprintf(outcome->text, sizeof outcome->text, "was killed by signal %d (%s)", signal,
                       strsignal(signal));
    } else {
        (void)snprintf(outcome->text, sizeof outcome->text, "exited with status %d", (int)status);
    }
    child->exited = true;
    control_hang_up(child->control);
    child_finish_if_gone(child);
}

static void child_on_message(void *data, enum control_type type, yyjson_val *body)
{
    struct child *child = data;
    child->spec.on_message(child->spec.data, type, body);
}

static void child_on_end(void *data)
{
    struct child *child = data;
    child->silent = true;
    child_finish_if_gone(child);
}

static int child_exec(struct child *child, struct loop *loop, int control_fd)
{
    enum child_output output = child->spec.output;
    uv_stdio_flags output_flags = output == CHILD_OUTPUT_DISCARDED ? UV_IGNORE : UV_INHERIT_FD;
    uv_stdio_container_t stdio[] = {
        [STDIN_FILENO] = {.flags = UV_IGNORE},
        [STDOUT_FILENO] = {output_flags,
                           {.fd = output == CHILD_OUTPUT_SHARED ? STDOUT_FILENO : STDERR_FILENO}},
        [STDERR_FILENO] = {output_flags, {.fd = STDERR_FILENO}},
        [CONTROL_FD] = {UV_INHERIT_FD, {.fd = control_fd}},
        [CONTROL_WATCHDOG_PAGE_FD] = {child->spec.watchdog_page_fd ? UV_INHERIT_FD : UV_IGNORE,
                                      {.fd = child->spec.watchdog_page_fd}},
        [CONTROL_MEMBERSHIPS_FD] = {child->spec.memberships_fd ? UV_INHERIT_FD : UV_IGNORE,
                                    {.fd = child->spec.memberships_fd}},
    };
    char *arguments[] = {"neap", (char *)child->spec.command, NULL};
    const uv_process_options_t options = {
        .file = "/proc/self/exe", /* Still this version, after an upgrade has replaced the file. */
        .args = arguments,
        .stdio = stdio,
        .stdio_count = COUNT_OF(stdio),
        .exit_cb = child_on_exit,
    };
    child->process.data = child;
    return uv_spawn(loop_uv(loop), &child->process, &options);
}

struct child *child_spawn(struct loop *loop, const struct child_spec *spec, struct error *err)
{
    static const struct control_callbacks callbacks = {child_on_message, child_on_end};

    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0) {
        error_set(err, ERROR_FAILED, "cannot start a process: %s", strerror(errno));
        return NULL;
    }
    struct child *child = memory_zeroed(1, sizeof *child);
    child->spec = *spec;
    child->spec.start = NULL;
    int status = child_exec(child, loop, sockets[1]);
    close(sockets[1]);
    if (status != 0) {
        error_set(err, ERROR_FAILED, "cannot start a process: %s", uv_strerror(status));
        close(sockets[0]);
        uv_close((uv_handle_t *)&child->process, child_on_closed);
        return NULL;
    }
    child->control = control_open(loop, sockets[0], &callbacks, child);
    control_send_start(child->control, spec->start);
    return child;
}

int child_pid(const struct child *child)
{
    return child->process.pid;
}

struct control *child_control(const struct child *child)
{
    return child->control;
}

void child_signal(struct child *child, int number)
{
    if (!child->exited) {
        (void)tgkill(child->process.pid, child->process.pid, number);
    }
}

void child_kill(struct child *child)
{
    if (!child->exited) { /* Afterwards, the id may be another process's. */
        (void)uv_process_kill(&child->process, SIGKILL);
    }
}
