/* A throwaway broker inside this process, for `neap dev`. It keeps only its latest few megabytes a
 * partition, in memory, and makes topics on first use. */
#pragma once

#include "base/listener.h"
#include "base/loop.h"
#include "base/properties.h"

enum { EMBEDDED_BROKER_PARTITIONS = 4 }; /* Of a topic that it makes on first use. */

struct embedded_broker;

/* Other clients can bootstrap from `listener`, whose socket it duplicates. */
struct embedded_broker *embedded_broker_open(struct loop *loop, const struct listener *listener,
                                             struct error *err);
void embedded_broker_close(struct embedded_broker *broker);

/* Clients cannot choose a topic's partitions, but this can. It leaves one that exists alone. */
void embedded_broker_create_topic(struct embedded_broker *broker, const char *name, int partitions);

/* The broker's own address. */
const char *embedded_broker_address(const struct embedded_broker *broker);

/* Adds the client properties that make it answer quickly, except those that are set. */
void embedded_broker_tune(struct properties *properties);
