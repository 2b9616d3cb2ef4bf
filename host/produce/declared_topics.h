/* The topics that the scripts declare. Each is created if it is missing. How one that exists
 * differs is logged, and never altered. */
#pragma once

#include "produce/topics.h"

/* Owns what it points to. */
struct declared_topic {
    char *name;
    enum topic_purpose purpose;
    int32_t partitions;         /* 0 where the script does not say. */
    int32_t replication_factor; /* Likewise. */
    struct properties config;
};

struct declared_topics;

/* Borrows its arguments. */
struct declared_topics *declared_topics_new(struct loop *loop, struct transport *transport,
                                            const struct settings *settings);
void declared_topics_free(struct declared_topics *declared_topics);

/* Copies `topics` in place of those it had, and starts to look for each. */
void declared_topics_replace(struct declared_topics *declared_topics,
                             const struct declared_topic *topics, size_t count);

/* How the topic is to be created, or NULL if it is not declared. Valid until it is replaced. */
const struct topic_spec *declared_topics_find(const struct declared_topics *declared_topics,
                                              const char *name);

/* True from when the broker has first answered for every topic, if only to say that it is missing.
 */
bool declared_topics_is_ready(const struct declared_topics *declared_topics);
