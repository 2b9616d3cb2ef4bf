/* The Kafka consumer, as consumer.c shares it with the files that head the sections below. */
#pragma once

#include <pthread.h>

#include "transport/kafka/internal.h"
#include "transport/kafka/leader_epochs.h"

enum { KAFKA_CONSUMER_CLOSE_PATIENCE_MS = 3000 };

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

/* A partition that this member holds. */
struct kafka_partition {
    struct partition partition;
    struct table_node node;
    const struct topic_identity *identity; /* May be NULL. */
    struct list unflushed; /* In the member's list while `stored` is news to librdkafka. */
    int64_t expected;      /* The offset to be read next, holes aside, or OFFSET_NONE. */
    int64_t stored;
    int64_t asked_end; /* The partition's end, as last asked for while it was paused. */
    int32_t epoch;     /* The leader epoch of the record before `expected`. */
    struct leader_epochs epochs;
    bool paused;
    bool revoked;
    bool may_repeat; /* A rebalance can take the library back by the record that was being read. */
    char key[];      /* The index, then the topic with its NUL. */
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

    struct table partitions;
    struct kafka_partition *recent; /* Records come in runs from one partition. May be NULL. */
    struct list unflushed;
    struct timer flush;
    int64_t renew_at_ms;
    struct buffer headers; /* Those of the record that is being given. */
    rd_kafka_resp_err_t last_complaint;

    /* A rebalance that librdkafka is waiting on. At most one of the lists is set. */
    rd_kafka_topic_partition_list_t *arriving;
    rd_kafka_topic_partition_list_t *leaving;
    rd_kafka_topic_partition_list_t *committed; /* The group's positions in `arriving`. */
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

    struct request *ends_request;
    int64_t ask_ends_at_ms;

    rd_kafka_queue_t *side_queue; /* For answers that nobody reads, and for closing. */
    struct timer tick;
    bool has_let_go;     /* While closing. A second answer could wait for ever. */
    int64_t close_by_ms; /* 0 until it begins to leave the group. */
    void (*closed)(void *data);
    void *closed_data;
};

/* ---- assignment.c ---- */

void assignment_init(struct kafka_consumer *consumer);

/* In place of joining a group: takes `positions`, or finds every partition of the topics and takes
 * those. */
void assignment_take_all(struct kafka_consumer *consumer, const struct partition_offset *positions,
                         size_t count);

void assignment_on_rebalance(rd_kafka_t *rk, rd_kafka_resp_err_t change,
                             rd_kafka_topic_partition_list_t *partitions, void *opaque);

/* Lets `leaving` go. */
void assignment_release(struct kafka_consumer *consumer);

/* Stops following the group, and has the owner drain and close this member. */
void assignment_ask_restart(struct kafka_consumer *consumer);

/* The broker has refused a commit, in a partition that it holds, as no member's. */
void assignment_on_evicted(struct kafka_consumer *consumer);

/* Answers any rebalance that is waiting, and forgets every partition. */
void assignment_close(struct kafka_consumer *consumer);

/* NULL unless the member holds that partition. */
struct kafka_partition *assignment_find(struct kafka_consumer *consumer, const char *topic,
                                        int32_t index);

/* ---- consumer_protocol.c ---- */

/* Does nothing in the classic protocol. */
void consumer_protocol_on_tick(struct kafka_consumer *consumer);

/* ---- identity.c ---- */

void identity_init(struct kafka_consumer *consumer, const struct properties *replaced);
void identity_stop_watching(struct kafka_consumer *consumer);

/* NULL unless that topic is watched. */
struct topic_identity *identity_find(const struct kafka_consumer *consumer, const char *topic);

/* Learns the topics' ids afresh, however long that takes, and keeps watch on them from then on. If
 * one has changed, the member asks for a restart and `done` does not run. */
void identity_ask(struct kafka_consumer *consumer, identity_callback *done);

/* Notes in a commit which topic its offset belongs to. `identity` may be NULL. */
void identity_stamp(const struct topic_identity *identity, rd_kafka_topic_partition_t *commit);

/* Takes out the offsets that may belong to a replaced topic. Returns false, having asked for a
 * restart, if they are the first sign of a replacement. */
bool identity_vet(struct kafka_consumer *consumer, rd_kafka_topic_partition_list_t *commits);

/* ---- commit.c ---- */

void commit_init(struct kafka_consumer *consumer);

/* Gives librdkafka the offsets stored since the last call. */
void commit_flush(struct kafka_consumer *consumer);

/* Has the next flush repeat what was stored, if the broker has not confirmed it. */
void commit_restate(struct kafka_consumer *consumer, struct kafka_partition *assigned);

/* Commits again, now and then, the offsets that have not moved. Call it every tick. */
void commit_renew(struct kafka_consumer *consumer);

void commit_on_result(rd_kafka_t *rk, rd_kafka_resp_err_t code,
                      rd_kafka_topic_partition_list_t *offsets, void *opaque);

/* Finds the group's offsets, with their metadata. One is negative where the group has none. `done`
 * gets the member, unless that needs a restart or has closed. Ask one question at a time. */
void commit_ask(struct kafka_consumer *consumer, const rd_kafka_topic_partition_list_t *partitions,
                offsets_callback *done);

/* While it is, the client must not be destroyed. */
static inline bool commit_is_asking(const struct kafka_consumer *consumer)
{
    return consumer->query.found != NULL;
}

/* ---- consumer.c ---- */

void kafka_consumer_set_paused(struct kafka_consumer *consumer, struct kafka_partition *assigned,
                               bool paused);

/* Logs a fault unless it is the one that was logged last. */
void kafka_consumer_complain(struct kafka_consumer *consumer, rd_kafka_resp_err_t code,
                             const char *message, const char *cause);

static inline rd_kafka_topic_partition_t *
kafka_partition_add_to(rd_kafka_topic_partition_list_t *list,
                       const struct kafka_partition *assigned)
{
    return rd_kafka_topic_partition_list_add(list, assigned->partition.topic,
                                             assigned->partition.index);
}

static inline struct kafka_consumer *kafka_consumer_of_opaque(void *opaque)
{
    return CONTAINER_OF(opaque, struct kafka_consumer, client);
}

static inline bool kafka_consumer_joins_group(const struct kafka_consumer *consumer)
{
    return consumer->spec.group && consumer->spec.position_count == 0;
}
