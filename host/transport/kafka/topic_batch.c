/* A batch is a request of its own, which hands each of its questions their part of the result. */
#include "transport/kafka/topic_batch.h"

#include "transport/kafka/internal.h"

/* The library searches a request's names for each topic in the answer, so batches are bounded.
 * Further questions wait here, where they can gather and do not time out. */
enum { BATCH_TOPICS_MAX = 250, BATCHES_OPEN_MAX = 2 };

struct topic_batch {
    struct kafka_request request;
    struct topic_batcher *batcher;
    struct list questions;
};

static struct topic_question *question_of(struct list *link)
{
    return CONTAINER_OF(link, struct topic_question, link);
}

/* The library puts each answer at the index of its name in the request. */
static const void *batch_answer_at(rd_kafka_event_t *result, size_t index)
{
    size_t count = 0;
    if (rd_kafka_event_error(result)) {
        return NULL;
    }
    if (rd_kafka_event_type(result) == RD_KAFKA_EVENT_DESCRIBECONFIGS_RESULT) {
        const rd_kafka_ConfigResource_t **configs =
            rd_kafka_DescribeConfigs_result_resources(result, &count);
        return index < count ? configs[index] : NULL;
    }
    const rd_kafka_TopicDescription_t **topics =
        rd_kafka_DescribeTopics_result_topics(result, &count);
    return index < count ? topics[index] : NULL;
}

static bool batch_on_result(struct kafka_request *request, rd_kafka_event_t *result)
{
    struct topic_batch *batch = CONTAINER_OF(request, struct topic_batch, request);
    batch->batcher->open_count--;
    bool may_ask_another = false;
    if (request->kafka->closed == NULL) {
        timer_soon(&batch->batcher->send);
        may_ask_another = rd_kafka_event_error(result) == RD_KAFKA_RESP_ERR__TIMED_OUT &&
                          health_doubt_informant(request->kafka);
    }
    for (struct list *link; (link = list_shift(&batch->questions));) {
        struct topic_question *question = question_of(link);
        if (may_ask_another && !question->is_repeated) {
            question->is_repeated = true;
            list_append(&batch->batcher->waiting, link);
        } else if (question->request->abandoned ||
                   !question->on_answer(question, result,
                                        batch_answer_at(result, question->index))) {
            request_free(question->request);
        }
    }
    return false;
}

/* Returns the number of names. The library refuses a request that repeats one. */
static size_t batch_fill(struct topic_batch *batch, const char **names)
{
    struct table firsts = {0};
    for (struct list *link;
         firsts.count < BATCH_TOPICS_MAX && (link = list_shift(&batch->batcher->waiting));) {
        struct topic_question *question = question_of(link);
        if (question->request->abandoned) {
            request_free(question->request);
            continue;
        }
        struct table_node *first = table_find(&firsts, slice_of(question->topic));
        if (first) {
            question->index = CONTAINER_OF(first, struct topic_question, node)->index;
        } else {
            question->index = firsts.count;
            names[question->index] = question->topic;
            table_insert(&firsts, &question->node, slice_of(question->topic));
        }
        list_append(&batch->questions, link);
    }
    size_t count = firsts.count;
    table_free(&firsts);
    return count;
}

static void batch_describe(struct kafka_request *request, const char **names, size_t count,
                           bool checks_rights)
{
    struct client *client = &request->kafka->producer;
    rd_kafka_TopicCollection_t *topics = rd_kafka_TopicCollection_of_topic_names(names, count);
    rd_kafka_AdminOptions_t *options =
        request_metadata_options(request, request->kafka->informant, REQUEST_TIMEOUT_MS);
    CHECK(!rd_kafka_AdminOptions_set_include_authorized_operations(options, checks_rights));
    rd_kafka_DescribeTopics(client->rk, topics, options, client->queue);
    rd_kafka_AdminOptions_destroy(options);
    rd_kafka_TopicCollection_destroy(topics);
}

static void batch_read_configs(struct kafka_request *request, const char **names, size_t count)
{
    struct client *client = &request->kafka->producer;
    rd_kafka_ConfigResource_t *resources[BATCH_TOPICS_MAX];
    for (size_t i = 0; i < count; i++) {
        resources[i] = rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, names[i]);
    }
    rd_kafka_AdminOptions_t *options =
        request_metadata_options(request, request->kafka->informant, REQUEST_TIMEOUT_MS);
    rd_kafka_DescribeConfigs(client->rk, resources, count, options, client->queue);
    rd_kafka_AdminOptions_destroy(options);
    rd_kafka_ConfigResource_destroy_array(resources, count);
}

static void batcher_on_send(void *data)
{
    struct topic_batcher *batcher = data;
    ptrdiff_t kind = batcher - batcher->kafka->batchers;
    while (!list_is_empty(&batcher->waiting) && batcher->open_count < BATCHES_OPEN_MAX) {
        if (question_of(batcher->waiting.next)->is_repeated &&
            !list_is_empty(&batcher->kafka->probes)) {
            return; /* Until a broker has answered, or none has. */
        }
        struct topic_batch *batch = request_new(batcher->kafka, sizeof *batch, batch_on_result);
        batch->request.is_internal = true;
        batch->batcher = batcher;
        list_init(&batch->questions);
        const char *names[BATCH_TOPICS_MAX] = {0};
        size_t count = batch_fill(batch, names);
        if (count == 0) {
            request_free(&batch->request);
            return;
        }
        batcher->open_count++;
        if (kind == BATCH_CONFIG) {
            batch_read_configs(&batch->request, names, count);
        } else {
            batch_describe(&batch->request, names, count, kind == BATCH_DESCRIBE_RIGHTS);
        }
    }
}

void topic_batch_ask(struct topic_question *question, enum topic_batch_kind kind)
{
    struct topic_batcher *batcher = &question->request->kafka->batchers[kind];
    question->is_repeated = false;
    list_append(&batcher->waiting, &question->link);
    if (batcher->kafka->closed == NULL) {
        timer_soon(&batcher->send);
    }
}

void topic_batchers_init(struct kafka *kafka)
{
    for (size_t kind = 0; kind < BATCH_KIND_COUNT; kind++) {
        struct topic_batcher *batcher = &kafka->batchers[kind];
        batcher->kafka = kafka;
        list_init(&batcher->waiting);
        timer_init(&batcher->send, kafka->loop, batcher_on_send, batcher);
    }
}

void topic_batchers_close(struct kafka *kafka)
{
    for (size_t kind = 0; kind < BATCH_KIND_COUNT; kind++) {
        timer_stop(&kafka->batchers[kind].send);
    }
}
