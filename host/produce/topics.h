/* The topics that neap creates. */
#pragma once

#include "base/loop.h"
#include "runtime/settings.h"
#include "transport/metadata.h"

/* What a name says that its topic is for, whichever application it belongs to. */
enum topic_purpose topic_purpose_of(const struct settings *settings, const char *name);

/* Whether a topic of failures is neap's to alter and trim: it has one of neap's names, or the size
 * limit that neap creates topics with. */
bool topic_is_managed(const char *name, const struct topic_info *info);

/* Borrows `name`. With TOPIC_FOR_EVENTS, the name may know better. */
struct topic_spec topic_spec_for(const struct settings *settings, enum topic_purpose purpose,
                                 const char *name);
