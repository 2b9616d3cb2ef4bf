/* A tombstone is a record with a null value, which says that its key has been deleted. */
#pragma once

#include "format/cloudevents/cloudevent.h"
#include "format/failure.h"

/* Of a record with a null value: its headers say that it is a CloudEvent with no payload. */
bool tombstone_is_event(const struct record *record);

/* Describes a tombstone as an event of the type "neap.tombstone" with no data, for logs, notices
 * and interceptors. `event` points into `origin` and `scratch`, which is overwritten. */
void tombstone_describe(struct cloudevent *event, const struct origin *origin,
                        struct buffer *scratch);
