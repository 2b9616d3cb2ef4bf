/* Deletes the retries that a group has handled. A retry topic has no retention, which could take
 * retries that still wait, and so nothing else would keep it from growing for ever. */
#pragma once

#include "consume/subscription_spec.h"
#include "transport/ownership.h"

struct retry_trimmer;

/* Borrows its arguments. `topic` is one of the retry topics of `ownership`. */
struct retry_trimmer *retry_trimmer_new(const struct subscription_spec *spec,
                                        const struct engine *engine,
                                        const struct ownership *ownership, const char *topic);

/* `trimmer` may be NULL. */
void retry_trimmer_free(struct retry_trimmer *trimmer);
