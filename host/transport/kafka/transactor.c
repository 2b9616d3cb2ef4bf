/* librdkafka's calls for transactions block, so each order of ours runs on a thread of its own. */
#include "transport/kafka/transactor.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/thread.h"
#include "transport/kafka/commit.h"
#include "transport/kafka/internal.h"
#include "transport/kafka/kafka_consumer.h"

enum {
    CALL_TIMEOUT_MS = 250, /* Of a call that can be resumed. A close waits no longer. */
    CALL_PAUSE_MS = 20,
    OFFSETS_TIMEOUT_MS = 5000,
    INIT_PATIENCE_MS = 10000,
    END_PATIENCE_MS = 30000, /* By then the broker has ended the transaction itself. */
};

/* What the thread is to do. With no `offsets`, that is to abort and begin again. */
struct order {
    transaction_callback *done; /* NULL if nobody asked for it. */
    void *data;
    rd_kafka_topic_partition_list_t *offsets;
    rd_kafka_consumer_group_metadata_t *member;
    bool has_failed;
    struct error err;
    rd_kafka_resp_err_t code;
};

struct transactor {
    rd_kafka_t *rk;
    struct order next;
    bool has_next;
    bool is_open;        /* A transaction has begun, and no order waits or runs. */
    bool is_spoiled;     /* Since the owner's last order, a write has failed. */
    bool omits_finished; /* The brokers have refused as much metadata. */
    bool has_thread;
    pthread_t thread;

    /* These are the thread's while there is one. */
    struct order running;
    bool is_initialised;
    bool has_begun;

    pthread_mutex_t lock; /* For the rest. */
    uv_async_t *wake;     /* NULL once it is closing. */
    bool has_ended;
};

/* ---- On the thread ---- */

static bool transactor_is_closing(struct transactor *transactor)
{
    pthread_mutex_lock(&transactor->lock);
    bool is_closing = transactor->wake == NULL;
    pthread_mutex_unlock(&transactor->lock);
    return is_closing;
}

static rd_kafka_error_t *transactor_resume(struct transactor *transactor,
                                           rd_kafka_error_t *(*call)(rd_kafka_t *, int),
                                           int patience_ms)
{
    uint64_t until_ns = uv_hrtime() + ((uint64_t)patience_ms * 1000000);
    for (;;) {
        rd_kafka_error_t *error = call(transactor->rk, CALL_TIMEOUT_MS);
        if (error == NULL || !rd_kafka_error_is_retriable(error) || uv_hrtime() > until_ns ||
            transactor_is_closing(transactor)) {
            return error;
        }
        rd_kafka_error_destroy(error);
        uv_sleep(CALL_PAUSE_MS);
    }
}

/* Takes `error`, and returns true if it is NULL. */
static bool order_check(struct order *order, rd_kafka_error_t *error, bool is_final)
{
    if (error == NULL) {
        return true;
    }
    order->has_failed = true;
    order->code = rd_kafka_error_code(error);
    client_error(&order->err, order->code, rd_kafka_error_string(error));
    if (is_final || rd_kafka_error_is_fatal(error)) {
        order->err.code = ERROR_FAILED;
    }
    rd_kafka_error_destroy(error);
    return false;
}

static void transactor_commit_now(struct transactor *transactor, struct order *order)
{
    rd_kafka_error_t *error = rd_kafka_send_offsets_to_transaction(
        transactor->rk, order->offsets, order->member, OFFSETS_TIMEOUT_MS);
    if (order_check(order, error, false)) {
        error = transactor_resume(transactor, rd_kafka_commit_transaction, END_PATIENCE_MS);
        transactor->has_begun =
            !order_check(order, error, error && !rd_kafka_error_txn_requires_abort(error));
    }
}

static void transactor_perform(struct transactor *transactor, struct order *order)
{
    if (!transactor->is_initialised) {
        transactor->is_initialised = order_check(
            order, transactor_resume(transactor, rd_kafka_init_transactions, INIT_PATIENCE_MS),
            false);
    } else if (order->offsets) {
        transactor_commit_now(transactor, order);
    }
    if (!transactor->is_initialised || (order->has_failed && order->err.code == ERROR_FAILED)) {
        return;
    }
    if (transactor->has_begun &&
        !order_check(order,
                     transactor_resume(transactor, rd_kafka_abort_transaction, END_PATIENCE_MS),
                     true)) {
        return;
    }
    /* The broker hears of a transaction only with its first write, so it may stay open. */
    transactor->has_begun = order_check(order, rd_kafka_begin_transaction(transactor->rk), true);
}

static void *transactor_run(void *data)
{
    struct transactor *transactor = data;
    transactor_perform(transactor, &transactor->running);
    pthread_mutex_lock(&transactor->lock);
    transactor->has_ended = true;
    if (transactor->wake) {
        uv_async_send(transactor->wake);
    }
    pthread_mutex_unlock(&transactor->lock);
    return NULL;
}

/* ---- On the loop ---- */

static void order_free(struct order *order)
{
    if (order->offsets) {
        rd_kafka_topic_partition_list_destroy(order->offsets);
    }
    if (order->member) {
        rd_kafka_consumer_group_metadata_destroy(order->member);
    }
    order->offsets = NULL;
    order->member = NULL;
}

static void transactor_start_next(struct transactor *transactor)
{
    if (transactor->has_thread || !transactor->has_next) {
        return;
    }
    transactor->running = transactor->next;
    transactor->next = (struct order){0};
    transactor->has_next = transactor->has_ended = false;
    transactor->has_thread = true;
    CHECK(thread_start(&transactor->thread, transactor_run, transactor) == 0);
}

static void transactor_order(struct transactor *transactor, const struct order *order)
{
    CHECK(transactor->next.done == NULL);
    transactor->next = *order;
    transactor->has_next = true;
    transactor->is_open = false;
    transactor->is_spoiled = order->done == NULL;
    transactor_start_next(transactor);
}

static bool transactor_join_if_ended(struct transactor *transactor)
{
    pthread_mutex_lock(&transactor->lock);
    bool has_ended = transactor->has_thread && transactor->has_ended;
    pthread_mutex_unlock(&transactor->lock);
    if (has_ended) {
        CHECK(pthread_join(transactor->thread, NULL) == 0);
        transactor->has_thread = false;
    }
    return has_ended;
}

void transactor_serve(struct kafka *kafka)
{
    struct transactor *transactor = kafka->transactor;
    if (!transactor_join_if_ended(transactor)) {
        return;
    }
    order_free(&transactor->running);
    struct order ended = transactor->running;
    transactor->omits_finished |= ended.code == RD_KAFKA_RESP_ERR_OFFSET_METADATA_TOO_LARGE;
    if (ended.done == NULL && ended.has_failed) {
        kafka->transport.on_failure(kafka->transport.data, &ended.err);
        return;
    }
    transactor->is_open = !ended.has_failed && !transactor->has_next;
    transactor_start_next(transactor);
    if (ended.done) {
        ended.done(ended.data, ended.has_failed ? &ended.err : NULL);
    }
}

bool transactor_takes_writes(const struct kafka *kafka)
{
    return kafka->transactor->is_open;
}

/* The library takes no more writes until the transaction is aborted. */
void transactor_on_refused(struct kafka *kafka)
{
    if (kafka->transactor->is_open) {
        transactor_order(kafka->transactor, &(struct order){0});
    }
}

static void transactor_begin(struct transport *transport, transaction_callback *done, void *data)
{
    transactor_order(kafka_of(transport)->transactor, &(struct order){.done = done, .data = data});
}

/* NULL unless the member is in its group. A broker takes a commit that names no generation for one
 * from outside the group, and does not fence it. */
static rd_kafka_consumer_group_metadata_t *transactor_membership(struct kafka_consumer *member)
{
    rd_kafka_t *rk = member->client.rk;
    rd_kafka_consumer_group_metadata_t *metadata = rd_kafka_consumer_group_metadata(rk);
    if (metadata && (rd_kafka_consumer_group_metadata_generation_id(metadata) <= 0 ||
                     rd_kafka_assignment_lost(rk) || member->needs_restart)) {
        rd_kafka_consumer_group_metadata_destroy(metadata);
        return NULL;
    }
    return metadata;
}

static void transactor_commit(struct transport *transport, const struct transaction_commit *commit,
                              transaction_callback *done, void *data)
{
    CHECK(commit->count > 0);
    struct kafka *kafka = kafka_of(transport);
    struct transactor *transactor = kafka->transactor;
    struct kafka_consumer *member = kafka_consumer_of(commit->member);
    struct order order = {.done = done, .data = data};
    order.member = transactor->is_spoiled ? NULL : transactor_membership(member);
    if (order.member == NULL) {
        order.has_failed = true;
        error_set(&order.err, ERROR_UNAVAILABLE, "%s",
                  transactor->is_spoiled ? "a write had to be sent again"
                                         : "this worker is not in the group at the moment");
    } else {
        order.offsets = commit_list_for_transaction(kafka_consumer_of(commit->source), commit,
                                                    transactor->omits_finished);
    }
    if (order.offsets && kafka->cluster == CLUSTER_MOCK) { /* It drops a transaction's offsets. */
        rd_kafka_commit(member->client.rk, order.offsets, true);
    }
    transactor_order(transactor, &order);
}

const struct transaction_ops transactor_ops = {transactor_begin, transactor_commit};

/* ---- Beginning and end ---- */

void transactor_configure(struct properties *own, const struct properties *host, const char *id)
{
    static const char *const defaults[][2] = {
        /* Readers of a dead worker's partitions wait this long for its transaction to end. */
        {"transaction.timeout.ms", "10000"},
        /* The broker turns a transaction away until it has finished with the one before. */
        {"retry.backoff.ms", "2"},
    };
    for (size_t i = 0; i < COUNT_OF(defaults); i++) {
        if (properties_get(host, defaults[i][0]) == NULL) {
            properties_set(own, defaults[i][0], defaults[i][1]);
        }
    }
    properties_set(own, "transactional.id", id);
}

void transactor_open(struct kafka *kafka)
{
    struct transactor *transactor = kafka->transactor = memory_zeroed(1, sizeof *transactor);
    transactor->rk = kafka->producer.rk;
    transactor->wake = &kafka->producer.wake;
    CHECK(pthread_mutex_init(&transactor->lock, NULL) == 0);
}

bool transactor_close(struct kafka *kafka)
{
    struct transactor *transactor = kafka->transactor;
    pthread_mutex_lock(&transactor->lock);
    transactor->wake = NULL;
    pthread_mutex_unlock(&transactor->lock);
    transactor->is_open = false;
    transactor_join_if_ended(transactor);
    return !transactor->has_thread;
}

void transactor_free(void *kafka)
{
    struct transactor *transactor = ((struct kafka *)kafka)->transactor;
    if (transactor->has_thread) {
        CHECK(pthread_join(transactor->thread, NULL) == 0);
    }
    order_free(&transactor->running);
    order_free(&transactor->next);
    pthread_mutex_destroy(&transactor->lock);
    free(transactor);
}
