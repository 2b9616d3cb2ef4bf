/* Who may use a durable queue's folder. The kernel drops a process's locks when it dies. */
#pragma once

#include <stdint.h>

#include "base/error.h"

struct queue_folder {
    char *path; /* Absolute, with no links in it. */
    int fd;     /* Of the file that names the format, and bears the locks. */
};

/* Fails as queue_open() does. On success the caller has the gate. */
bool queue_folder_open(struct queue_folder *folder, const char *path, int64_t host_id,
                       struct error *err);

/* Lets go of every lock. */
void queue_folder_close(struct queue_folder *folder);

/* One process at a time has the gate, to open or close the database. Taking it waits. */
void queue_folder_take_gate(struct queue_folder *folder);
void queue_folder_leave_gate(struct queue_folder *folder);

/* Whether no other process has the folder open. That lasts for as long as the caller has the gate.
 */
bool queue_folder_is_alone(const struct queue_folder *folder);

/* Makes the names of the folder and its files durable. */
bool queue_folder_sync(const struct queue_folder *folder, struct error *err);

bool queue_folder_claim(struct queue_folder *folder);
void queue_folder_resign(struct queue_folder *folder);
