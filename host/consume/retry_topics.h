/* The topics in which a group may have retries: the one that its options name, and any that earlier
 * options did. A former topic is read for as long as it exists, since the scheduler may hold a
 * retry for it however long ago the options changed.
 *
 * Former topics are found from the commits of the group's retry group, and by the default name. A
 * group that never had durable retries only asks about those two, and takes a denial for a no. */
#pragma once

#include "consume/subscription_spec.h"

/* After a group's name, it makes the name of its retry group and of its default retry topic. */
#define RETRY_SUFFIX ".__retry"

/* The first search has ended or, with `has_more`, a topic has been added. */
typedef void retry_topics_callback(void *data, bool has_more);

struct retry_topics {
    char **names;
    size_t count;
    char *retry_group;
    bool are_searched; /* The first search has ended, well or not, or none is needed. */

    /* The rest is private. */
    const struct subscription_spec *spec;
    const struct engine *engine;
    retry_topics_callback *on_change;
    void *data;
    struct request *request;
    struct timer search;
};

/* True for a retry topic that the subscription's options no longer name. */
static inline bool retry_topic_is_former(const struct subscription_spec *spec, const char *topic)
{
    return !slice_equal(slice_of(topic), slice_of(spec->engine.retry_topic));
}

/* Borrows its arguments, and begins to look for former topics. */
void retry_topics_init(struct retry_topics *topics, const struct subscription_spec *spec,
                       const struct engine *engine, retry_topics_callback *on_change, void *data);

/* Has the subscription read this topic too, if it does not yet. */
void retry_topics_add(struct retry_topics *topics, const char *name);

/* Adds to `properties` what the consumer of these topics needs beyond the subscription's own. */
void retry_topics_configure(const struct retry_topics *topics, struct properties *properties);

void retry_topics_stop_searching(struct retry_topics *topics);

/* The search must have been stopped. */
void retry_topics_free(struct retry_topics *topics);
