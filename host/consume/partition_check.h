/* Decides whether a group's source topics and its state log fit together, so that each key is in
 * one partition, and in the one that has its state. */
#pragma once

#include "consume/subscription_spec.h"
#include "engine/keyspace.h"
#include "produce/control_topic.h"

struct checked_topic {
    int32_t partitions; /* 0 until it is found. */
    struct topic_id id;
};

struct partition_check {
    struct checked_topic *topics; /* As in the spec. */
    struct error fault;           /* Its message is empty if there is none. */

    /* The rest is private. */
    const struct subscription_spec *spec;
    struct engine *engine;
    struct timer *on_change;
    struct control_sync sync;
    bool has_control;
    bool is_log_new; /* The group has had another state topic. */
    bool is_final;   /* The fault is in what has been stored, and lasts. */
};

/* Borrows its arguments. `on_change` gets timer_soon() when it has learned something. */
void partition_check_init(struct partition_check *check, const struct subscription_spec *spec,
                          struct engine *engine, struct timer *on_change);
void partition_check_free(struct partition_check *check);

void partition_check_on_topic(struct partition_check *check, const char *name,
                              const struct topic_info *info);

/* True when all is known and fits. It sets the engine's `source_partition_count`, and `fault`. */
bool partition_check_review(struct partition_check *check);

/* For a keyspace that has its sources. Sets `fault` if its state cannot be the group's. */
void partition_check_keyspace(struct partition_check *check, struct keyspace *keyspace);
