/* The topics in which a group may have retries: the one that its options name, and any that earlier
 * options did. A former topic is read for as long as it exists, since the scheduler may hold a
 * retry for it however long ago the options changed.
 *
 * Former topics are found from the commits of the group's retry group, and by the default name. A
 * group that never had durable retries only asks about those two, and takes a denial for a no. */
#pragma once

#include "transport/transport.h"

/* After a group's name, it makes the name of its retry group and of its default retry topic. */
#define RETRY_SUFFIX ".__retry"

struct subscription;

struct retry_topics {
    char **names;
    size_t count;
    bool are_searched; /* The first search has ended, well or not, or none is needed. */

    /* The rest is private. */
    struct subscription *subscription;
    struct feed *feed; /* Reads them all. NULL while there are none. */
    char *retry_group;
    struct request *request;
    struct timer search;
};

/* Begins to look for former topics. */
void retry_topics_init(struct retry_topics *topics, struct subscription *subscription);

/* Has the subscription read this topic too, if it does not yet. */
void retry_topics_add(struct retry_topics *topics, const char *name);

/* Adds to `properties` what the consumer of these topics needs beyond the subscription's own. */
void retry_topics_configure(const struct retry_topics *topics, struct properties *properties);

void retry_topics_stop_searching(struct retry_topics *topics);

/* The search must have been stopped. */
void retry_topics_free(struct retry_topics *topics);
