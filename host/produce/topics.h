/* The topics that neap creates. */
#pragma once

#include "base/loop.h"
#include "runtime/settings.h"
#include "transport/metadata.h"

enum topic_purpose {
    TOPIC_FOR_EVENTS,    /* One that scripts subscribe to. */
    TOPIC_FOR_FAILURES,  /* Retries, dead letters and parked schedules. */
    TOPIC_FOR_SCHEDULES, /* Compacted. */
    TOPIC_FOR_HISTORY,
    TOPIC_FOR_CONTROL, /* Compacted, with one partition. */
};

/* How long the schedules topic keeps every record. The scheduler's rules rely on it. */
enum { SCHEDULES_COMPACTION_LAG_MS = 6 * 60 * 60 * 1000 };

/* How long it keeps a tombstone after that, which bounds how long a replay may take. */
enum { SCHEDULES_TOMBSTONE_LIFE_MS = 24 * 60 * 60 * 1000 };

/* Where schedules are parked. Free the result. */
char *topic_name_for_parking(const struct settings *settings);

/* What a name says that its topic is for, whichever application it belongs to. */
enum topic_purpose topic_purpose_of(const struct settings *settings, const char *name);

/* Whether a topic of failures is neap's to alter and trim: it has one of neap's names, or the size
 * limit that neap creates topics with. */
bool topic_is_managed(const char *name, const struct properties *config);

/* Borrows `name`. Free the result's `config`. With TOPIC_FOR_EVENTS, the name may know better. */
struct topic_spec topic_spec_for(const struct settings *settings, enum topic_purpose purpose,
                                 const char *name);

/* Adds a setting that the topic must have, in place of any that neap prefers. */
void topic_spec_require(struct topic_spec *spec, const char *name, const char *value);
bool topic_spec_requires(const struct topic_spec *spec, const char *name);
