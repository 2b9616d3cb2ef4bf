/* A subscription runs a handler on each event and commits what is settled. It is a member of a
 * consumer group, unless it lists its partitions or is a broadcast, which commits nothing. */
#pragma once

#include <yyjson.h>

#include "base/metrics.h"
#include "consume/attempt.h"
#include "consume/bookmarks.h"
#include "consume/source.h"
#include "format/plain.h"
#include "runtime/notice.h"

enum ordering { ORDERING_PARTITION, ORDERING_KEY, ORDERING_NONE };

struct batch_spec {
    size_t size; /* 0 when events are handled one by one. */
    size_t max_bytes;
    int64_t wait_ms;
};

/* Complete and checked. Owns its strings. */
struct subscription_spec {
    char *group; /* For a broadcast, only its name. */
    char **topics;
    size_t topic_count;
    int32_t *partitions; /* Rising. If there are any, the host's workers read only these. */
    size_t partition_count;
    bool is_broadcast;
    struct bookmark *bookmarks; /* See subscription_bequeath(). */
    char *retry_topic;          /* NULL when retries are made in place. */
    char *dead_letter_topic;    /* NULL commits without a copy. */
    bool start_at_end;
    struct properties properties; /* Of its consumers. */
    struct source source;

    struct plain_reading plain;
    bool handles_tombstones; /* Otherwise they are committed unseen. */
    enum ordering ordering;
    size_t concurrency;
    struct retry_policy retry;
    struct batch_spec batch;
};

void subscription_spec_free(struct subscription_spec *spec);

/* Sees how each attempt ends, before that is acted on. It must call nothing back. */
struct outcome_observer {
    void (*on_outcome)(void *data, const char *group, const struct attempt *attempt,
                       const struct outcome *outcome);
    void *data;
};

/* Borrowed, with all it points to, until the subscription is freed. */
struct subscription_context {
    struct loop *loop;
    const struct settings *settings;
    struct connection home;        /* The host's own. It takes emits and durable retries. */
    struct control_topic *control; /* May be NULL. */
    struct notifier *notifier;
    struct metrics *metrics;
    const struct outcome_observer *observer; /* May be NULL. */

    /* A subscription has become placed or ready, or has stopped. It may be freed in the last case.
     */
    void (*on_change)(void *data);

    /* A subscription cannot start. It must still be stopped. */
    void (*on_failure)(void *data, const struct error *err);
    void *data;
};

struct subscription;

/* Takes the contents of `spec`, and borrows `handler`. Creates the topics, then joins the group. */
struct subscription *subscription_open(const struct subscription_context *context,
                                       struct subscription_spec *spec, struct handler *handler);

/* Takes `spec`, of the same group, and `handler` for each attempt from now on, with no rebalance.
 * Returns false and takes nothing if that cannot be done: it is stopping, or the topics, the
 * partitions, the source or the consumer's properties differ. */
bool subscription_update(struct subscription *subscription, struct subscription_spec *spec,
                         struct handler *handler);

/* Drains and leaves the group, beginning after this call. Harmless when repeated. */
void subscription_stop(struct subscription *subscription);

/* Likewise, but the drain takes no longer than `patience_ms`. */
void subscription_stop_within(struct subscription *subscription, int64_t patience_ms);

/* While it is held, it starts no handlers. */
void subscription_hold(struct subscription *subscription, bool is_held);

/* Has the broadcast that `heir` describes go on from where this one has stopped, if it reads the
 * same cluster. */
void subscription_bequeath(struct subscription *subscription, struct subscription_spec *heir);

/* It must have stopped. */
void subscription_free(struct subscription *subscription);

const char *subscription_group(const struct subscription *subscription);

/* True once it has joined its group and the group's position in each partition is fixed, or has
 * been told to stop. Also once it has found that its cluster, not the host's, is out of reach. */
bool subscription_is_ready(const struct subscription *subscription);
bool subscription_is_stopping(const struct subscription *subscription); /* Or has stopped. */
bool subscription_is_stopped(const struct subscription *subscription);
bool subscription_is_broadcast(const struct subscription *subscription);

/* It is ready, or has found that there is no topic to read yet. */
bool subscription_is_placed(const struct subscription *subscription);

yyjson_mut_val *subscription_status(const struct subscription *subscription, yyjson_mut_doc *doc);
