/* A checkpoint says which records of a source partition the state log reflects. It is written in
 * every transaction, beside the group's offset, which has no room for every gap and can expire. */
#pragma once

#include "engine/keyspace.h"

/* Adds the checkpoint of a source to `effects`, counting the jobs whose entries are finished, and
 * returns the offset to commit with it. With no position yet, that is POSITION_NONE. */
struct position checkpoint_add(struct list *effects, struct partition_state *source);

/* Reads that of a topic with this id into `checkpoint`, which is valid until the log changes. */
bool checkpoint_find(struct keyspace *keyspace, const char *topic, const struct topic_id *id,
                     struct state_record *checkpoint);

/* A keyspace's first transaction also writes its *origin*: a checkpoint under the state topic's own
 * name. A log that has checkpoints and no origin has lost its beginning. */
void checkpoint_add_origin(struct list *effects, struct keyspace *keyspace);
bool checkpoint_has_origin(struct keyspace *keyspace);

/* For a source that has just been added: has it pass over what its checkpoint lists, unless someone
 * has moved the group since. */
void checkpoint_adopt(struct partition_state *source);
