/* The transactions of a producer that has a transactional id. */
#pragma once

#include "base/properties.h"
#include "transport/transaction.h"

struct kafka;

extern const struct transaction_ops transactor_ops;

/* Adds what such a producer needs, over the host's properties. */
void transactor_configure(struct properties *own, const struct properties *host, const char *id);

/* Sets `kafka->transactor`, which the other calls need. */
void transactor_open(struct kafka *kafka);

/* Call it whenever the producer is served. */
void transactor_serve(struct kafka *kafka);

/* False while writes must wait. */
bool transactor_takes_writes(const struct kafka *kafka);

/* A write has failed, and so must its transaction. */
void transactor_on_refused(struct kafka *kafka);

/* No callback runs from here on. Returns false if a call into the library is still under way. */
bool transactor_close(struct kafka *kafka);

/* Waits for any such call. It may run on any thread, before the producer is destroyed. */
void transactor_free(void *kafka);
