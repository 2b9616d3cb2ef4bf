/* Changes to the state log. Each is an effect, and is applied to the local copy once it is durable.
 * Until then, the keyspace sees it over what the copy has. */
#pragma once

#include "engine/effect.h"
#include "engine/keyspace.h"

struct change {
    struct effect_hook hook;
    struct lane_item item; /* Among the changes to its record, oldest first. */
    struct keyspace *keyspace;
    struct effect *effect;

    /* The maker may set these. It is told when the change has been applied or dropped. */
    void (*on_end)(void *data);
    void *data;
};

/* Adds a change to `effects`, for `job`, which may be NULL. With no `record` it is a removal. */
struct change *changes_add(struct list *effects, struct keyspace *keyspace, struct job *job,
                           enum effect_kind kind, struct slice key,
                           const struct state_record *record);

/* The last change to that record that is not yet durable, or NULL. */
const struct change *changes_find(const struct keyspace *keyspace, struct slice key);

/* The one before it, or NULL. */
const struct change *change_previous(const struct change *change);

static inline const struct change *change_of(const struct effect *effect)
{
    return effect->hook ? CONTAINER_OF(effect->hook, struct change, hook) : NULL;
}

static inline struct slice change_value(const struct change *change)
{
    return change->effect->write->send.record.value;
}

/* The record's value as it will be, or null. Valid until something next changes. */
struct slice changes_get(struct keyspace *keyspace, struct slice key);

/* Makes a job of a record of the log. `record` is what its handler gets. */
struct logged *changes_load(struct keyspace *keyspace, struct state_entry entry,
                            const struct record *record, int64_t attempt);
