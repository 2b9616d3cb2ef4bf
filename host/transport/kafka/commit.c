/* A member's commits: gives librdkafka what was stored, and asks what the group has. */
#include "transport/kafka/commit.h"
#include "base/thread.h"
#include "transport/kafka/commit_metadata.h"

enum {
    COMMIT_POLL_MS = 2,
    COMMIT_RENEW_MS = 10000, /* A broker's offsets.retention.minutes can be as low as 1. */
};

/* ---- Writing ---- */

static void commit_write_metadata(struct kafka_partition *assigned, int64_t offset,
                                  size_t bytes_max, struct finished *finished)
{
    if (assigned->epoch > assigned->finished_epoch) {
        assigned->finished_epoch = assigned->epoch;
    }
    assigned->metadata.size = 0;
    commit_metadata_write(&assigned->metadata, bytes_max,
                          assigned->identity ? &assigned->identity->id : &(struct topic_id){0},
                          offset, finished, assigned->finished_epoch);
    commit_metadata_write_waiting(&assigned->metadata, bytes_max,
                                  assigned->partition.waiting_count);
    commit_metadata_write_keys(&assigned->metadata, bytes_max, offset,
                               buffer_slice(&assigned->partition.waiting_keys));
}

static void commit_add_to(rd_kafka_topic_partition_list_t *list, struct kafka_partition *assigned,
                          int64_t offset)
{
    rd_kafka_topic_partition_t *commit = kafka_partition_add_to(list, assigned);
    commit->offset = offset;
    rd_kafka_topic_partition_set_leader_epoch(commit,
                                              leader_epochs_take(&assigned->epochs, offset));
    if (assigned->metadata.size > 0) {
        commit->metadata_size = assigned->metadata.size;
        commit->metadata =
            rd_kafka_mem_malloc(NULL, commit->metadata_size); /* Its list frees it. */
        memcpy(commit->metadata, assigned->metadata.data, commit->metadata_size);
    }
}

rd_kafka_topic_partition_list_t *
commit_list_for_transaction(struct kafka_consumer *source, const struct transaction_commit *commit,
                            bool omits_finished)
{
    rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new((int)commit->count);
    for (size_t i = 0; i < commit->count; i++) {
        struct kafka_partition *assigned = kafka_partition_of(commit->offsets[i].partition);
        int64_t offset = position_number(commit->offsets[i].offset);
        struct finished listed = {0}; /* A copy, since it may be cut to fit. */
        if (!omits_finished) {
            finished_copy(&listed, &assigned->partition.finished);
        }
        commit_write_metadata(assigned, offset, source->metadata_bytes_max, &listed);
        commit_add_to(list, assigned, offset);
        finished_free(&listed);
    }
    return list;
}

/* There is no group to tell, or a transaction has told it. */
static void commit_confirm_stored(struct kafka_consumer *consumer)
{
    for (struct list *link; !consumer->closed && (link = list_shift(&consumer->unflushed));) {
        struct kafka_partition *assigned = CONTAINER_OF(link, struct kafka_partition, unflushed);
        assigned->partition.committed = position_of_number(assigned->stored);
        assigned->partition.has_new_finished = false;
        consumer->spec.callbacks->on_committed(consumer->spec.data, &assigned->partition);
    }
}

void commit_flush(struct kafka_consumer *consumer)
{
    timer_stop(&consumer->flush);
    if (!kafka_consumer_commits(consumer)) {
        commit_confirm_stored(consumer);
        return;
    }
    rd_kafka_t *rk = consumer->client.rk;
    rd_kafka_topic_partition_list_t *stored = rd_kafka_topic_partition_list_new(0);
    rd_kafka_topic_partition_list_t *urgent = rd_kafka_topic_partition_list_new(0);
    for (struct list *link; (link = list_shift(&consumer->unflushed));) {
        struct kafka_partition *assigned = CONTAINER_OF(link, struct kafka_partition, unflushed);
        if (assigned->partition.is_obsolete) {
            /* This withdraws the last offset, which the library would commit as it lets go. */
            kafka_partition_add_to(stored, assigned)->offset = RD_KAFKA_OFFSET_INVALID;
            continue;
        }
        commit_write_metadata(assigned, assigned->stored, consumer->metadata_bytes_max,
                              &assigned->partition.finished);
        commit_add_to(stored, assigned, assigned->stored);
        /* The library's own commits wait out a rebalance, which a step back must not do either. */
        if (assigned->revoked ||
            assigned->stored < position_number(assigned->partition.committed)) {
            commit_add_to(urgent, assigned, assigned->stored);
        }
    }
    if (stored->cnt > 0) {
        rd_kafka_offsets_store(rk, stored);
    }
    if (urgent->cnt > 0) {
        rd_kafka_commit(rk, urgent, true);
    }
    rd_kafka_topic_partition_list_destroy(urgent);
    rd_kafka_topic_partition_list_destroy(stored);
}

static void commit_on_flush(void *data)
{
    commit_flush(data);
}

static void commit_queue(struct kafka_consumer *consumer, struct kafka_partition *assigned)
{
    if (list_is_empty(&assigned->unflushed) && assigned->stored != OFFSET_NONE) {
        list_append(&consumer->unflushed, &assigned->unflushed);
        timer_soon(&consumer->flush);
    }
}

static bool commit_is_owed(const struct kafka_partition *assigned)
{
    const struct partition *partition = &assigned->partition;
    return assigned->stored != OFFSET_NONE && !partition->is_obsolete &&
           (assigned->stored != position_number(partition->committed) ||
            partition->has_new_finished);
}

void commit_restate(struct kafka_consumer *consumer, struct kafka_partition *assigned)
{
    if (commit_is_owed(assigned) || assigned->partition.is_obsolete) {
        commit_queue(consumer, assigned);
    }
}

/* Kafka expires an offset by its age, unless a member of the group subscribes to its topic at that
 * moment. A subscription with listed partitions has no member, and under group.protocol=consumer
 * a restart is absence enough for an idle partition to lose its offset. */
void commit_renew(struct kafka_consumer *consumer)
{
    int64_t now_ms = loop_now_ms(consumer->kafka->loop);
    if (!kafka_consumer_commits(consumer) || now_ms < consumer->renew_at_ms) {
        return;
    }
    consumer->renew_at_ms = now_ms + COMMIT_RENEW_MS;
    for (struct table_node *node = NULL; (node = table_next(&consumer->partitions, node));) {
        struct kafka_partition *assigned = CONTAINER_OF(node, struct kafka_partition, node);
        if (assigned->stored == OFFSET_NONE) {
            assigned->stored = position_number(assigned->partition.committed);
        }
        if (!assigned->revoked) {
            commit_queue(consumer, assigned);
        }
    }
}

/* The broker's limit cannot be asked for without rights on the cluster, and so it is found. */
static void commit_on_too_large(struct kafka_consumer *consumer, struct kafka_partition *assigned,
                                size_t refused_bytes)
{
    if (refused_bytes / 2 < consumer->metadata_bytes_max) {
        consumer->metadata_bytes_max = refused_bytes / 2;
    }
    assigned->partition.has_new_finished = true;
    commit_restate(consumer, assigned);
}

static void commit_on_confirmed(struct kafka_consumer *consumer, struct kafka_partition *assigned,
                                const rd_kafka_topic_partition_t *commit)
{
    struct partition *partition = &assigned->partition;
    bool is_news = position_number(partition->committed) != commit->offset;
    partition->committed = position_of_number(commit->offset);
    if (partition->has_new_finished && commit->offset == assigned->stored) {
        if (list_is_empty(&assigned->unflushed) &&
            slice_equal((struct slice){commit->metadata, commit->metadata_size},
                        buffer_slice(&assigned->metadata))) {
            partition->has_new_finished = false;
            is_news = true;
        } else {
            commit_restate(consumer, assigned); /* The library goes by the offset, and is done. */
        }
    }
    if (is_news) {
        consumer->spec.callbacks->on_committed(consumer->spec.data, partition);
    }
}

bool commit_on_result(struct kafka_consumer *consumer, rd_kafka_resp_err_t code,
                      const rd_kafka_topic_partition_list_t *offsets)
{
    if (code == RD_KAFKA_RESP_ERR__NO_OFFSET || code == RD_KAFKA_RESP_ERR_REBALANCE_IN_PROGRESS) {
        return true; /* There was nothing to commit, or the next try will do it. */
    }
    bool is_member = true;
    for (int i = 0; offsets && i < offsets->cnt; i++) {
        const rd_kafka_topic_partition_t *entry = &offsets->elems[i];
        rd_kafka_resp_err_t fault = code != RD_KAFKA_RESP_ERR_NO_ERROR ? code : entry->err;
        if (entry->offset < 0) {
            continue;
        }
        struct kafka_partition *assigned =
            consumer->closed ? NULL
                             : kafka_partition_find(consumer, entry->topic, entry->partition);
        if (fault == RD_KAFKA_RESP_ERR_NO_ERROR) {
            consumer->last_complaint = fault;
        } else {
            kafka_consumer_complain(consumer, fault, "a commit failed", rd_kafka_err2str(fault));
        }
        if (assigned && fault == RD_KAFKA_RESP_ERR_NO_ERROR) {
            commit_on_confirmed(consumer, assigned, entry);
        } else if (assigned && fault == RD_KAFKA_RESP_ERR_OFFSET_METADATA_TOO_LARGE) {
            commit_on_too_large(consumer, assigned, entry->metadata_size);
        } else if (assigned && fault == RD_KAFKA_RESP_ERR_UNKNOWN_MEMBER_ID) {
            is_member = false;
        }
    }
    return is_member;
}

rd_kafka_topic_partition_list_t *commit_list_owed(struct kafka_consumer *consumer)
{
    rd_kafka_topic_partition_list_t *owed = rd_kafka_topic_partition_list_new(0);
    for (struct table_node *node = NULL; (node = table_next(&consumer->partitions, node));) {
        const struct kafka_partition *assigned = CONTAINER_OF(node, struct kafka_partition, node);
        if (kafka_consumer_commits(consumer) && commit_is_owed(assigned)) {
            kafka_partition_add_to(owed, assigned)->offset = assigned->stored;
        }
    }
    return owed;
}

void commit_strike_confirmed(rd_kafka_topic_partition_list_t *owed,
                             const rd_kafka_topic_partition_list_t *answer)
{
    for (int i = owed->cnt - 1; answer && i >= 0; i--) {
        const rd_kafka_topic_partition_t *debt = &owed->elems[i];
        const rd_kafka_topic_partition_t *commit =
            rd_kafka_topic_partition_list_find(answer, debt->topic, debt->partition);
        if (commit && commit->err == RD_KAFKA_RESP_ERR_NO_ERROR && commit->offset == debt->offset) {
            rd_kafka_topic_partition_list_del_by_idx(owed, i);
        }
    }
}

/* ---- Asking ---- */

/* This blocks, and so has a thread. The admin API would not, but it would look the coordinator up
 * and open a second connection to it, where this uses the member's own. */
static void *commit_query_run(void *data)
{
    struct kafka_consumer *consumer = data;
    struct commit_query *query = &consumer->query;
    query->code =
        rd_kafka_committed(consumer->client.rk, query->found, KAFKA_CONSUMER_CLOSE_PATIENCE_MS);
    return NULL;
}

static void commit_on_poll(void *data)
{
    struct kafka_consumer *consumer = data;
    struct commit_query *query = &consumer->query;
    if (pthread_tryjoin_np(query->thread, NULL) != 0) {
        timer_start(&query->poll, COMMIT_POLL_MS);
        return;
    }
    rd_kafka_topic_partition_list_t *found = query->found;
    query->found = NULL;
    struct error err;
    bool succeeded = query->code == RD_KAFKA_RESP_ERR_NO_ERROR;
    if (succeeded) {
        succeeded = offset_all_answered(found, &err);
    } else {
        client_error(&err, query->code, NULL);
    }
    if (consumer->closed == NULL && !consumer->needs_restart) {
        query->done(consumer, succeeded ? found : NULL, succeeded ? NULL : &err);
    }
    rd_kafka_topic_partition_list_destroy(found);
}

void commit_ask(struct kafka_consumer *consumer, const rd_kafka_topic_partition_list_t *partitions,
                offsets_callback *done)
{
    struct commit_query *query = &consumer->query;
    CHECK(!commit_is_asking(consumer));
    query->done = done;
    query->found = offset_list_like(partitions);
    offset_mark_unanswered(query->found);
    CHECK(thread_start(&query->thread, commit_query_run, consumer) == 0);
    timer_start(&query->poll, COMMIT_POLL_MS);
}

void commit_init(struct kafka_consumer *consumer)
{
    consumer->metadata_bytes_max = COMMIT_METADATA_BYTES_MAX;
    list_init(&consumer->unflushed);
    timer_init(&consumer->flush, consumer->kafka->loop, commit_on_flush, consumer);
    timer_init(&consumer->query.poll, consumer->kafka->loop, commit_on_poll, consumer);
}
