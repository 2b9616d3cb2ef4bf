/* What the files of the Kafka consumer share. kafka_consumer.c calls on fetch.c, watermark.c
 * and assignment.c, which calls on commit.c and identity.c. */
#pragma once

#include <pthread.h>

#include "transport/kafka/internal.h"

enum {
    /* An idle consumer has no events to wake it, yet must poll within max.poll.interval.ms. */
    KAFKA_CONSUMER_TICK_MS = 500,
    KAFKA_CONSUMER_CLOSE_PATIENCE_MS = 3000,
};

struct kafka_consumer;

typedef void identity_callback(struct kafka_consumer *consumer);

/* Which topic one of the group's names stands for. */
struct topic_identity {
    struct topic_id id; /* The first that this member learned. */
    bool is_successor;  /* It replaced a topic that the group was reading. */
    bool is_obsolete;   /* It has been replaced under this member. */
    bool is_awaited;    /* An assignment waits for the broker's word on it. */
    struct kafka_consumer *consumer;
    struct topic_watch watch;
};

/* `found` and `code` are the thread's until it has been joined. */
struct commit_query {
    pthread_t thread;
    struct timer poll;
    rd_kafka_topic_partition_list_t *found; /* NULL between questions. */
    rd_kafka_resp_err_t code;
    offsets_callback *done;
};

struct kafka_consumer {
    struct consumer base;
    struct kafka *kafka;
    struct client client;
    struct consumer_spec spec; /* Its strings are our copies. It has no properties. */

    rd_kafka_member_t *membership; /* May be NULL. See runtime/memberships.h. */
    struct table partitions;
    struct kafka_partition *recent;  /* Records come in runs from one partition. May be NULL. */
    struct kafka_partition *reading; /* While its records are being given, or else NULL. */
    struct list unflushed;
    struct timer flush;
    int64_t renew_at_ms;
    size_t metadata_bytes_max; /* Lowered when the broker refuses as much. */
    rd_kafka_resp_err_t last_complaint;

    /* A rebalance that librdkafka is waiting on. At most one of the lists is set. */
    rd_kafka_topic_partition_list_t *arriving;
    rd_kafka_topic_partition_list_t *leaving;
    rd_kafka_topic_partition_list_t *committed; /* The group's positions in `arriving`. */
    rd_kafka_topic_partition_list_t *added;     /* To a dynamic consumer, while others arrive. */
    size_t topics_listed;                       /* With no group: how many `arriving` covers. */
    struct request *request;
    struct commit_query query;
    struct timer retry;
    int ticks_unassigned; /* Since it joined or last let go. Negative if it awaits nothing. */
    bool needs_restart;
    bool owes_answer; /* Since it asked for a restart, to a rebalance that it no longer follows. */

    struct topic_identity *identities; /* One for each topic, or NULL if they are not watched. */
    struct timer identity_review;
    identity_callback *on_identities;
    void (*ask_restart)(struct kafka_consumer *consumer);

    /* See watermark.c. */
    struct request *ends_request;
    struct request *lost_ends_request;
    int64_t ask_ends_at_ms;
    int64_t check_ends_at_ms;
    uint64_t checked_fault_count;

    rd_kafka_queue_t *close_queue;         /* NULL until it is closing. */
    rd_kafka_topic_partition_list_t *owed; /* From then on, the commits that are in doubt. */
    struct timer tick;
    int64_t quiet_ticks;   /* Since its last record or rebalance. */
    int64_t fetch_wait_ms; /* As configured. */
    bool is_held;          /* See consumer_hold(). */
    bool is_idle;
    bool has_let_go;     /* While closing. A second answer could wait for ever. */
    int64_t close_by_ms; /* 0 until it begins to leave the group. */
    void (*closed)(void *data);
    void *closed_data;
};

static inline struct kafka_consumer *kafka_consumer_of(struct consumer *base)
{
    return CONTAINER_OF(base, struct kafka_consumer, base);
}

static inline struct kafka_consumer *kafka_consumer_of_opaque(void *opaque)
{
    return CONTAINER_OF(opaque, struct kafka_consumer, client);
}

static inline bool kafka_consumer_joins_group(const struct kafka_consumer *consumer)
{
    return consumer->spec.group && consumer->spec.position_count == 0 && !consumer->spec.is_dynamic;
}

/* What is stored goes to the broker. */
static inline bool kafka_consumer_commits(const struct kafka_consumer *consumer)
{
    return consumer->spec.group && !consumer->spec.is_dynamic;
}

static inline void kafka_consumer_note_error(struct kafka_consumer *consumer,
                                             rd_kafka_resp_err_t code, const char *reason)
{
    consumer->base.is_broken |= code == RD_KAFKA_RESP_ERR__FATAL;
    kafka_note_error(consumer->kafka, consumer->client.rk, code, reason);
}

/* Logs a fault unless it is the one that was logged last. */
static inline void kafka_consumer_complain(struct kafka_consumer *consumer,
                                           rd_kafka_resp_err_t code, const char *message,
                                           const char *cause)
{
    bool is_news = code != consumer->last_complaint && !consumer->kafka->unreachable;
    consumer->last_complaint = code;
    if (code == RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED) {
        is_news = is_news && consumer->spec.group; /* A reader has one only in name. */
        message = "the cluster's ACLs deny the group; grant this user Read on it";
    } else if (code == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED) {
        message = "the cluster's ACLs deny a topic; grant this user Read on the group's topics";
    } else if (code == RD_KAFKA_RESP_ERR_OFFSET_METADATA_TOO_LARGE) {
        message = "commits list fewer finished records than they might, so a stop may repeat some; "
                  "set the brokers' offset.metadata.max.bytes to 4096 or more";
    } else if (code == RD_KAFKA_RESP_ERR_UNKNOWN_MEMBER_ID &&
               !kafka_consumer_joins_group(consumer)) {
        message = "commits are refused while the group has ordinary members; stop those, or give "
                  "the subscription with `partitions` a group of its own";
    }
    LOG(is_news ? LOG_WARN : LOG_DEBUG, message, log_text("group", consumer->spec.group),
        log_text("cause", cause));
}
