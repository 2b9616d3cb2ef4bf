/* Gets a fetched record's headers into our packed form. */
#pragma once

#include <librdkafka/rdkafka.h>

#include "runtime/record.h"

/* Replaces the contents of `packed`, and returns them. Malformed headers read as none, as they do
 * in librdkafka. */
struct slice header_reader_read(struct buffer *packed, const rd_kafka_message_t *message);
