/* The transport for Apache Kafka, on librdkafka. */
#pragma once

#include "base/loop.h"
#include "runtime/settings.h"
#include "transport/transport.h"

/* Borrows `settings`. Connects in the background. Returns NULL for bad properties. */
struct transport *kafka_open(struct loop *loop, const struct settings *settings, struct error *err);

/* Whether the library would make a producer, or else a consumer, of `own` laid over `host`, which
 * may be NULL. It reads the files that they name, and reaches for no broker. */
bool kafka_try_properties(bool is_producer, const struct properties *host,
                          const struct properties *own, struct error *err);

/* Of the librdkafka that is linked, such as "2.14.2". */
const char *kafka_library_version(void);
