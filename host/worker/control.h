/* The conversation between the supervisor and each process that it starts: lines of JSON,
 * {"type", "body"}, over one socket pair. Both ends are the same binary. */
#pragma once

#include <yyjson.h>

#include "base/loop.h"
#include "runtime/settings.h"
#include "runtime/suspects.h"
#include "vm/scripts.h"

/* The hidden commands that the supervisor runs, and where they find the socket. A worker also
 * gets its watchdog page and its memberships. */
#define CONTROL_WORKER_COMMAND "__worker"
#define CONTROL_CHECK_COMMAND "__check"
enum { CONTROL_FD = 3, CONTROL_WATCHDOG_PAGE_FD = 4, CONTROL_MEMBERSHIPS_FD = 5 };

enum control_type {
    /* From the supervisor. */
    CONTROL_START,      /* A control_start. It comes first, and once. */
    CONTROL_ASK_STATUS, /* No body. */
    CONTROL_RELOAD,     /* Scripts that have passed their trial. */
    CONTROL_SUSPECTS,   /* All of them, in place of the last list. */
    CONTROL_STOP,       /* No body. Drain, then exit. */

    /* To the supervisor. */
    CONTROL_STATUS,       /* What worker_status() gives. */
    CONTROL_METRICS,      /* What metrics_take_changes() gives. It comes just before a status. */
    CONTROL_STOP_REQUEST, /* The exit status that a script asks of the host. */
    CONTROL_RELOADED,     /* Answers each reload: null, or why the old scripts go on here. */
    CONTROL_REGRESSION,   /* {"version", "finding"}: scripts on probation must be rolled back. */
    CONTROL_PASSED,       /* The place of a commit that has left suspects behind. */
    CONTROL_OUTAGE,       /* Why Kafka cannot be reached, or null when it can again. */
    CONTROL_REPORT,       /* What worker_check() gives. */
    CONTROL_REFUSAL,      /* Why the settings or scripts cannot be used. An exit follows. */
};

struct control;

struct control_callbacks {
    /* `body` is borrowed for the call. */
    void (*on_message)(void *data, enum control_type type, yyjson_val *body);

    /* Nothing more will arrive: the other end has gone, or is not making sense. */
    void (*on_end)(void *data);
};

/* Takes `fd`, and borrows `callbacks`. */
struct control *control_open(struct loop *loop, int fd, const struct control_callbacks *callbacks,
                             void *data);

/* Callbacks stop at once. What has been sent is still written out. */
void control_close(struct control *control);

/* `body` may be NULL. A message to a process that has gone is dropped. */
void control_send(struct control *control, enum control_type type, const yyjson_mut_val *body);

/* True while the other end is not keeping up. Whoever sends periodically should skip a turn. */
bool control_is_congested(const struct control *control);

/* Makes `on_end` follow what has arrived, even if a stray process holds the other end open. */
void control_hang_up(struct control *control);

/* ---- CONTROL_START ---- */

struct control_start {
    int index; /* The worker's, from 0; -1 in a check. */
    struct settings settings;
    struct scripts scripts;
    bool is_replacement; /* For a worker that had run. */
    int output_id;       /* For a worker: see output_join(). */
};

void control_send_start(struct control *control, const struct control_start *start);

/* Copies what it reads. */
void control_start_read(struct control_start *start, yyjson_val *body);
void control_start_free(struct control_start *start);

/* ---- CONTROL_SUSPECTS ---- */

void control_send_suspects(struct control *control, const struct suspects *suspects);

/* ---- CONTROL_RELOAD ---- */

void control_send_reload(struct control *control, const struct scripts *scripts);

/* Copies what it reads. Release it with scripts_free(). */
void control_scripts_read(struct scripts *scripts, yyjson_val *body);
