/* A process that runs a hidden command of this same binary, and its control socket. */
#pragma once

#include "base/error.h"
#include "worker/control.h"

struct child;

struct child_exit {
    int status;
    int signal;    /* The one that ended it, or 0. */
    char text[80]; /* "exited with status 3", "was killed by signal 9 (Killed)". */
};

/* Where its standard output and standard error go. */
enum child_output { CHILD_OUTPUT_SHARED, CHILD_OUTPUT_TO_STDERR, CHILD_OUTPUT_DISCARDED };

struct child_spec {
    const char *command;
    const struct control_start *start;
    enum child_output output;
    int watchdog_page_fd; /* These two are borrowed for the call. 0 for none. */
    int memberships_fd;
    void (*on_message)(void *data, enum control_type type, yyjson_val *body);

    /* Follows the last message. The child is freed with it. */
    void (*on_exit)(void *data, const struct child_exit *outcome);
    void *data;
};

/* Starts the process and sends it `spec->start`. Returns NULL if it cannot be started. */
struct child *child_spawn(struct loop *loop, const struct child_spec *spec, struct error *err);

int child_pid(const struct child *child);
struct control *child_control(const struct child *child);

/* Sends the signal to the thread that runs its loop. */
void child_signal(struct child *child, int number);

/* With SIGKILL. `on_exit` follows. */
void child_kill(struct child *child);
