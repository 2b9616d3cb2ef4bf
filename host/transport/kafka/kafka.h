/* The transport for Apache Kafka, on librdkafka. */
#pragma once

#include "transport/driver.h"

extern const struct driver kafka_driver;

/* Of the librdkafka that is linked, such as "2.14.2". */
const char *kafka_library_version(void);
