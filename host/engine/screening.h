/* Finds the jobs that no handler is to see, and does with each what its exclusion calls for. */
#pragma once

#include "engine/attempt.h"
#include "engine/job.h"

/* Returns false, having marked the job as excluded, unless its record is one for this handler. */
bool job_screen(struct job *job, enum attempt_kind kind, struct cloudevent *event);

/* What the events and timers in the state log have against running it now. */
enum exclusion job_exclusion_for_turn(const struct job *job);

/* An attempt at it would reach no handler, since an operator has skipped it. */
bool job_is_skipped(const struct job *job);

/* Ends an excluded job, or has it wait. It may send notices. */
void job_skip_excluded(struct job *job);

/* For a job that is refused, or whose event is the state log's: adds the effects that end it. */
void job_stand_aside(struct job *job, struct list *effects);

/* Ends a waiting job as `outcome` says, with no handler. */
void job_skip(struct job *job, const struct outcome *outcome);
