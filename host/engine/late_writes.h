/* With no transactions, nothing keeps a former owner from writing a waiting event to the state log
 * after its successor has handled that event and later ones of its key. So each commit lists the
 * keys that have waiting events, and where those begin. Any other event that it has settled is
 * handled, and the next owner removes it from the log.
 *
 * The list is a byte for its format, which is 1, and then two varints for each queue: where its key
 * is placed among 2^21 partitions, and the offset of its first event. */
#pragma once

#include "engine/keyspace.h"

/* Takes over the list that came with the source's commit. */
void late_writes_inherit(struct keyspace *keyspace, struct partition *source);

/* Once the log is restored, and before any of its events runs. */
void late_writes_remove(struct keyspace *keyspace, const struct partition_state *source);

/* Writes the list for the source's next commits. It is left empty if too many keys wait. */
void late_writes_list_keys(struct keyspace *keyspace, struct buffer *list);
