/* One attempt at several events: what a subscription gives a batch handler, and gets back. */
#pragma once

#include "consume/attempt.h"
#include "runtime/watchdog_page.h"

/* Its events are numbered from 0, in the order they arrived. */
size_t batch_size(const struct batch *batch);

/* Returns the attempt at one event, or NULL for a record that is no event, which is then excluded.
 * Call it once for each, inside the handler's `start`. `event` is valid until the next call. */
const struct attempt *batch_read(struct batch *batch, size_t index, struct cloudevent *event);

/* Rejects an event that the script will not see, whatever becomes of the others. */
void batch_exclude(struct batch *batch, size_t index, struct slice reason);

#define BATCH_WHOLE SIZE_MAX

/* As attempt_emit(). The write is sent if the event at `index` acks, or with BATCH_WHOLE, if any
 * does. */
bool batch_emit(struct batch *batch, size_t index, struct write *write, struct error *err);

/* The records to suspect if the worker dies in this batch. None for a batch of one, which is
 * blamed as any attempt is. */
const struct record_range *batch_ranges(const struct batch *batch, size_t *count);

/* As attempt_finish(), with an outcome for each event. Those of excluded events are ignored. */
void batch_finish(struct batch *batch, const struct outcome *outcomes);

/* In place of batch_finish(): its events run again in batches half as large, spending no attempt.
 */
void batch_split(struct batch *batch);
