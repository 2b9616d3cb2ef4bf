/* A key's timers. Each is a record of the state log, and becomes a job in its key's lane. */
#pragma once

#include "engine/attempt.h"
#include "engine/keyspace.h"

enum { TIMER_NAME_BYTES_MAX = 256 };

/* For a handler with state. They count only if it acks. With null `json` the timer is cleared. */
bool timers_set(struct attempt *attempt, struct slice name, int64_t due_ms, struct slice json,
                struct error *err);

/* False if the timer has been changed since it became a job, or must wait for its key's queue. */
bool timers_may_run(const struct logged *timer);

/* Sets it again, and puts its job in the state that waits for that. */
void timers_retry(struct list *effects, struct logged *timer, struct retry_action action);

/* It has been acked or given up. */
void timers_finish(struct list *effects, struct logged *timer);

/* Makes jobs of those that are due. Returns when to call it next, or INT64_MAX. */
int64_t timers_load_due(struct keyspace *keyspace, int64_t now_ms);
