/* The way out to one topic. A topic queue keeps its writes in order from the moment they are sent
 * until they are done, so that after any failure it can start again from the first. */
#pragma once

#include "base/table.h"
#include "produce/publisher.h"
#include "produce/retention.h"
#include "transport/metadata.h"

struct topic_queue {
    /* These are the publisher's. The last two may be NULL. */
    struct table_node node;
    struct writer *writer;
    struct topic_gate *gate;

    struct loop *loop;
    struct transport *transport;
    struct topic_spec spec;
    bool is_declared; /* Looks for its topic even with nothing to write. */

    enum {
        TOPIC_QUEUE_UNSURE, /* The topic must be looked up, once no write is in flight. */
        TOPIC_QUEUE_LOOKING,
        TOPIC_QUEUE_OPEN,
    } state;
    struct lookup *lookup;
    struct topic_info info;
    bool has_redated;
    struct metadata_reader metadata;
    struct timer step;
    struct retention_review *retention; /* NULL unless the topic holds failures. */

    /* The transport may keep writes for a long time when their topic has been deleted. Asking
     * about the topic creates it again. */
    struct topic_watch watch;
    bool has_heard; /* Of a write, since the watch last looked. */

    struct list writes;
    struct list *unsent; /* While open, the first write not in flight. May be `&writes`. */
    size_t write_count;
    size_t in_flight_count;
    size_t in_flight_bytes;
    bool is_sending_alone;
    int64_t resume_ms; /* A refused write is not tried again before this. */

    bool is_blocked;
    int64_t blocked_since_ms;
    struct error blocked_reason;
    char name[];
};

/* Copies `spec`. */
struct topic_queue *topic_queue_new(struct loop *loop, struct transport *transport,
                                    const struct topic_spec *spec);

/* Does nothing but the first time, and for a topic of failures. See retention_review_new(). */
void topic_queue_review_retention(struct topic_queue *queue, const struct topic_info *info);

/* Writes that are in flight must have been abandoned, and are freed when the transport is done. */
void topic_queue_free(struct topic_queue *queue);

/* From now on the topic is created as `spec` says. */
void topic_queue_declare(struct topic_queue *queue, const struct topic_spec *spec);

void topic_queue_push(struct topic_queue *queue, struct write *write);

/* Takes out a write that is not in flight. */
void topic_queue_withdraw(struct topic_queue *queue, struct write *write);
