/* Converts a record's headers between Kafka's wire form and our packed one. */
#pragma once

#include <librdkafka/rdkafka.h>

#include "runtime/record.h"

/* Replaces the contents of `packed`, and returns them. Malformed headers read as none, as they do
 * in librdkafka. */
struct slice wire_headers_read(struct buffer *packed, const rd_kafka_message_t *message);

/* For rd_kafka_producev(), and of no other use. */
rd_kafka_headers_t *wire_headers_new(struct slice packed);
