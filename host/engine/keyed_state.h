/* The state that handlers keep for a key, as JSON, and its expiry. */
#pragma once

#include "engine/attempt.h"
#include "engine/keyspace.h"

enum { KEYED_STATE_BYTES_MAX = 1024 * 1024 };

/* Null if the key has none. Valid until anything is saved or set. False if the local copy has
 * failed, and then the attempt must not go on. */
bool keyed_state_load(const struct attempt *attempt, struct slice *json, struct error *err);

/* It counts only if the handler acks. Null `json` removes the state. */
void keyed_state_save(struct attempt *attempt, struct slice json);

/* Adds the removals of what has expired. Returns when to call it next, or INT64_MAX. */
int64_t keyed_state_sweep(struct list *effects, struct keyspace *keyspace, int64_t now_ms);
