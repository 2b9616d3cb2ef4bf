/* A host's standard output and standard error, which never wait for their readers.
 *
 * A line is written at once if the reader has room for it. Otherwise it waits in a queue that all
 * of the host's processes share, and so outlives its worker. When the queue is full, lines are
 * dropped and counted. Lines arrive whole, and each process's lines arrive in order.
 *
 * Commands such as `neap tail` never open this, and wait for their readers like any program. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/slice.h"

enum { OUTPUT_QUEUE_BYTES = 16 * 1024 * 1024 };

/* For the supervisor. Like output_join(), it replaces stdio's `stdout` and `stderr`, which Lua's
 * `print` and `io` use, and lasts until the process exits. */
bool output_open(struct error *err);

/* What another process of the host gives to output_join(). */
int output_id(void);
bool output_join(int id, struct error *err);

/* Writes whole lines to STDOUT_FILENO or STDERR_FILENO, from any thread. Before output_open() or
 * output_join(), it is a plain blocking write. */
void output_write(int fd, struct slice lines);

/* ---- After output_open() ---- */

/* How many lines the host's processes have dropped. If both streams lead to one place, all count
 * as standard error's. */
uint64_t output_dropped(int fd);

/* True while the reader is so far behind that a line may soon be dropped. */
bool output_is_congested(int fd);

/* True if a plain write to standard output or standard error would block now. */
bool output_would_block(void);

/* For the exit: waits a few seconds at most for the reader to take what is queued, and counts the
 * rest as dropped. */
void output_flush(int fd);
