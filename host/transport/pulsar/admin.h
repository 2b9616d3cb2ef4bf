/* Questions about groups, which are subscriptions, and the trimming of topics of failures. */
#pragma once

#include "transport/admin.h"
#include "transport/pulsar/cluster.h"

/* Pulsar lists subscriptions only by topic, so a question about every topic is about those in the
 * default namespace. */
extern const struct admin_ops pulsar_admin_ops;

/* Moves the keeper's cursor. Pulsar then deletes the ledgers that every cursor has passed. */
struct request *pulsar_admin_trim(struct transport *transport,
                                  const struct partition_offset *positions, size_t count,
                                  int64_t before_ms, end_offsets_callback *done, void *data);

/* No question may be open. */
void pulsar_admin_close(struct pulsar *pulsar);
