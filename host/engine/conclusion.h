/* What an outcome makes of a job: an ack, a retry of one kind or another, or a dead letter. */
#pragma once

#include "engine/job.h"

/* Adds the effects that the outcome needs. A retry in place needs none.
 * `*chance` is negative until a back-off needs it. */
void job_conclude(struct job *job, const struct outcome *outcome, struct list *effects,
                  double *chance);

/* Shows the outcome to the runtime's observer, as job_conclude() does. */
void job_observe(const struct job *job, const struct outcome *outcome);

/* The job just ahead of this one in its lane, if the same attempt has left that to be retried in
 * place. */
const struct job *job_holder(const struct job *job);
