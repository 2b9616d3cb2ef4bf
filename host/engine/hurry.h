/* Ends back-offs early, for an operator. */
#pragma once

#include "engine/engine.h"

/* Has each retry that waits in place or in the state log run now. Returns how many events wait. */
int64_t hurry_retries(struct engine *engine);

/* Has the records that are to be skipped stop waiting, and cancels their handlers. */
void hurry_skips(struct engine *engine);
