/* Sends the questions about topics that come up in one turn of the loop as one request. A broker
 * answers one request of a connection at a time, so thousands of small ones would all time out. */
#pragma once

#include "base/list.h"
#include "base/table.h"
#include "transport/kafka/client.h"

struct kafka;
struct kafka_request;

enum topic_batch_kind { BATCH_DESCRIBE, BATCH_DESCRIBE_RIGHTS, BATCH_CONFIG, BATCH_KIND_COUNT };

/* One step of a request, which holds it. */
struct topic_question {
    struct kafka_request *request;
    const char *topic;

    /* `answer` is the topic's rd_kafka_TopicDescription_t, or for BATCH_CONFIG its
     * rd_kafka_ConfigResource_t. It is NULL if `result` failed or left the topic out. Returns what
     * a request's `on_result` does. */
    bool (*on_answer)(struct topic_question *question, rd_kafka_event_t *result,
                      const void *answer);

    /* These are the batch's own. */
    struct list link;
    struct table_node node;
    size_t index;
    bool is_repeated; /* The broker that was asked first was silent. */
};

/* The questions of one kind that have yet to be sent. */
struct topic_batcher {
    struct kafka *kafka;
    struct list waiting;
    struct timer send;
    size_t open_count;
};

void topic_batchers_init(struct kafka *kafka);

/* Sends nothing more. The questions that are left go with their requests. */
void topic_batchers_close(struct kafka *kafka);

/* The question is sent after this call, and never joins one that has left already. */
void topic_batch_ask(struct topic_question *question, enum topic_batch_kind kind);
