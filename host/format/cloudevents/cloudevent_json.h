/* The JSON form of an event. */
#pragma once

#include "format/cloudevents/cloudevent.h"

/* Overwrites `scratch`, into which `event` then points. `content_type`, unless null, is the
 * `datacontenttype` of an event that names none. */
bool cloudevent_json_read(struct cloudevent *event, struct slice text, struct slice content_type,
                          struct buffer *scratch, struct error *err);

/* Appends an event that has been checked. Fails if its data is not the JSON that it claims to be.
 */
bool cloudevent_json_write(const struct cloudevent *event, struct buffer *out, struct error *err);
