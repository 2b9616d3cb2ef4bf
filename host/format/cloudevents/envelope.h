/* The protobuf form of an event: proto/cloudevents.proto. The readers of the other forms transcode
 * to this one, or use its checks, so that what makes an event valid is decided in one place. */
#pragma once

#include "format/cloudevents/cloudevent.h"

enum envelope_field {
    ENVELOPE_ID = 1,
    ENVELOPE_SOURCE,
    ENVELOPE_SPECVERSION,
    ENVELOPE_TYPE,
    ENVELOPE_ATTRIBUTES,
    ENVELOPE_BINARY_DATA,
    ENVELOPE_TEXT_DATA,
    ENVELOPE_PROTO_DATA,
};

/* Reads in place, and checks every attribute. `text_data` that is not UTF-8 reads as DATA_BINARY.
 */
bool envelope_read(struct cloudevent *event, struct slice bytes, struct error *err);

/* Appends the envelope of an event that has been checked. */
void envelope_write(const struct cloudevent *event, struct buffer *out);

/* Fails with ERROR_INVALID unless the required attributes are set, and they and `type_url` valid.
 */
bool envelope_check_fields(const struct cloudevent *event, struct error *err);

/* Where the attribute `name` goes: a required one's own field, or ENVELOPE_ATTRIBUTES. */
enum envelope_field envelope_field_of(struct slice name);
