/* The committer makes an attempt's effects durable, and only then lets its jobs be committed: each
 * record is handled at least once. It passes those that belong in a transaction on to that. */
#pragma once

#include "engine/effect.h"

/* Takes the effects, whose order is the order of their writes, and the jobs that they belong to. A
 * null job is passed over. A job with nothing to wait for is settled, and so freed, in this call.
 */
void committer_commit(struct job *const *jobs, size_t count, struct list *effects);

/* Why the job's effects are not getting through, or NULL. */
const char *committer_blocked_reason(const struct job *job);

/* Whether an emit waits for a topic that is missing or forbidden. It visits every job. */
bool committer_has_refused_emit(const struct engine *engine);

/* For a job that an operator has skipped: gives up the effects of its ack, if they are not getting
 * through. Jobs may be settled later, but none in this call. */
void committer_skip(struct job *job);

/* For effects that belong to no job, and may fail. Each is in `owner` until it has ended. */
void committer_send_unawaited(struct list *effects, struct list *owner);
