/* A durable queue of records in a folder, which the workers of one host share. Any of them appends,
 * and one at a time, the reader, takes from the front. */
#pragma once

#include "base/loop.h"
#include "runtime/record.h"

struct queue;

/* As of the last change that any worker has synced. Cheap enough to ask for each record. */
struct queue_level {
    uint64_t count;
    uint64_t bytes;
};

/* Runs on the loop, never inside the call that caused it. `err` is NULL once the change is on disk.
 */
typedef void queue_callback(void *data, const struct error *err);

/* Makes the folder if need be. `host_id` is the settings': the same in all of one host's workers,
 * and in no other's. Errors name the remedy. It fails with ERROR_UNAVAILABLE while another host has
 * the folder, or this process does, by whatever path; and with ERROR_INVALID, touching nothing, if
 * the folder holds something else or a later release's format. The loop must not be virtual. */
struct queue *queue_open(struct loop *loop, const char *folder, int64_t host_id, struct error *err);

/* Changes that were asked for are finished, and called back, first. So are those that their
 * callbacks ask for. The loop must run until `closed`, which may be NULL, is due. With no change
 * under way, the folder can be opened again as soon as this returns.
 *
 * LMDB's file never shrinks, so the last process to close an empty queue deletes a file that has
 * grown. Records are then numbered from 1 again. */
void queue_close(struct queue *queue, void (*closed)(void *data), void *data);

/* Whether the folder has a queue's file, and whether that has grown. It need not be open. */
bool queue_exists(const char *folder);
bool queue_has_grown(const char *folder);

struct queue_level queue_level(struct queue *queue);

/* What the record adds to the level's `bytes`. */
uint64_t queue_record_bytes(const struct record *record);

/* Copies `record`, but for its offset; the caller bounds how many wait. Appends land and call back
 * in order, and many share one sync. One fails with ERROR_TOO_LARGE if the queue would go over
 * `max_bytes`, and with ERROR_FAILED if the disk is full or failing; then so does every append made
 * before that callback, so that none can overtake. */
void queue_append(struct queue *queue, const struct record *record, uint64_t max_bytes,
                  queue_callback *done, void *data);

/* Tries, without waiting, to become the reader until it resigns, closes or dies. */
bool queue_claim(struct queue *queue);
void queue_resign(struct queue *queue);

/* For the reader: finds the first record whose number is above `after`, which is 0 for the front.
 * It is copied into `memory`, which is overwritten. Returns its number, or 0 if there is none or
 * the disk fails, which is logged. Numbers only rise. A damaged record has a NULL topic, and what
 * was stored as its value. */
uint64_t queue_read(struct queue *queue, uint64_t after, struct record *record,
                    struct buffer *memory);

/* For the reader: removes every record up to that number. It works on a full disk too. */
void queue_remove(struct queue *queue, uint64_t number, queue_callback *done, void *data);
