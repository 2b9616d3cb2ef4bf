/* Replays a sink's queue over its channel, whenever this worker is the queue's reader. */
#pragma once

#include "sink/channel.h"
#include "sink/spool/spool_dir.h"

struct spool_replay;

/* Borrows its arguments. `wake` gets timer_soon() whenever there is reason to step. */
struct spool_replay *spool_replay_new(const struct runtime *runtime, const char *name,
                                      struct channel *channel, struct timer *wake);

/* It must be idle. */
void spool_replay_free(struct spool_replay *replay);

/* Copies what it needs, and hurries. */
void spool_replay_configure(struct spool_replay *replay, const struct sink_spec *spec);

/* Makes the next step try the broker, however recent the last try. */
void spool_replay_hurry(struct spool_replay *replay);

/* Removes what is acknowledged and, if `may_send`, sends more. Call it every so often too, to take
 * over from a reader that has died. `dir` may differ from the last only while it is idle. */
void spool_replay_step(struct spool_replay *replay, struct spool_dir *dir, bool may_send);

/* Gives up what the broker has not acknowledged, which stays in the queue. */
void spool_replay_abandon(struct spool_replay *replay);

/* True when it is not the reader. */
bool spool_replay_is_idle(const struct spool_replay *replay);

/* Why its oldest record cannot be parked, or NULL. */
const char *spool_replay_blocked_reason(const struct spool_replay *replay);
