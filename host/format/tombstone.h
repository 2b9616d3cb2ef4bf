/* A tombstone is a record with a null value, which says that its key has been deleted. */
#pragma once

#include "format/codec.h"

/* Of a record with a null value: `codec` reads it as a CloudEvent with no payload. */
bool tombstone_is_event(const struct codec *codec, const struct record *record);

/* Describes a tombstone as an event of the type "neap.tombstone" with no data, for logs, notices
 * and interceptors. `event` points into `origin` and `scratch`, which is overwritten. */
void tombstone_describe(struct cloudevent *event, const struct origin *origin,
                        struct buffer *scratch);
