/* Where a store-and-forward queue may be. Its source is committed once a record is in the queue, so
 * the folder must outlast the host, and only the operator can say which folder does. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "runtime/settings.h"

/* Appends the queue's folder: `path`, or if that is NULL the folder `name` in the host's queues.
 * Creates nothing. For a host whose source lasts, fails with ERROR_INVALID and the remedy if nobody
 * chose the folder, or if it is in memory. */
bool queue_location_find(const struct settings *settings, const char *path, const char *name,
                         struct buffer *folder, struct error *err);
