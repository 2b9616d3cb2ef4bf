/* The headers that neap adds to records. Those it shares with @protoutil/pubsub keep their names.
 */
#pragma once

#include "base/slice.h"

#define HEADER_PREFIX_SHARED "protoutil-pubsub-"
#define HEADER_PREFIX_OWN "neap-"

#define HEADER_SHARED(name) SLICE(HEADER_PREFIX_SHARED name)
#define HEADER_OWN(name) SLICE(HEADER_PREFIX_OWN name)

#define HEADER_ATTEMPT HEADER_SHARED("attempt")

static inline bool header_is_ours(struct slice name)
{
    return slice_starts_with(name, HEADER_SHARED("")) || slice_starts_with(name, HEADER_OWN(""));
}

/* Of a schedule: the id that its target had. A replay of a parked one drops it. */
#define HEADER_TARGET_ID_NAME HEADER_PREFIX_OWN "target-topic-id"
