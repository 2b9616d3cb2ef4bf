/* A member's commits: gives librdkafka what was stored, and asks what the group has. */
#include "transport/kafka/member.h"

enum {
    COMMIT_POLL_MS = 2,
    COMMIT_RENEW_MS = 10000, /* A broker's offsets.retention.minutes can be as low as 1. */
};

/* ---- Writing ---- */

static void commit_add_to(rd_kafka_topic_partition_list_t *list, struct holding *holding)
{
    rd_kafka_topic_partition_t *commit = holding_add_to(list, holding);
    commit->offset = holding->stored;
    rd_kafka_topic_partition_set_leader_epoch(
        commit, leader_epochs_take(&holding->epochs, holding->stored));
    identity_stamp(holding->identity, commit);
}

/* With no group there is nobody to tell. */
static void commit_confirm_stored(struct member *member)
{
    for (struct list *link; !member->closed && (link = list_shift(&member->unflushed));) {
        struct holding *holding = CONTAINER_OF(link, struct holding, unflushed);
        holding->partition.committed = holding->stored;
        member->spec.callbacks->on_committed(member->spec.data, &holding->partition);
    }
}

void commit_flush(struct member *member)
{
    timer_stop(&member->flush);
    if (member->spec.group == NULL) {
        commit_confirm_stored(member);
        return;
    }
    rd_kafka_t *rk = member->client.rk;
    rd_kafka_topic_partition_list_t *stored = rd_kafka_topic_partition_list_new(0);
    rd_kafka_topic_partition_list_t *urgent = rd_kafka_topic_partition_list_new(0);
    for (struct list *link; (link = list_shift(&member->unflushed));) {
        struct holding *holding = CONTAINER_OF(link, struct holding, unflushed);
        if (holding->partition.is_obsolete) {
            /* This withdraws the last offset, which the library would commit as it lets go. */
            holding_add_to(stored, holding)->offset = RD_KAFKA_OFFSET_INVALID;
            continue;
        }
        commit_add_to(stored, holding);
        /* The library's own commits wait out a rebalance, which a step back must not do either. */
        if (holding->revoked || holding->stored < holding->partition.committed) {
            commit_add_to(urgent, holding);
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

void commit_restate(struct member *member, struct holding *holding)
{
    if (list_is_empty(&holding->unflushed) && holding->stored != OFFSET_NONE &&
        (holding->stored != holding->partition.committed || holding->partition.is_obsolete)) {
        list_append(&member->unflushed, &holding->unflushed);
        timer_soon(&member->flush);
    }
}

/* Kafka expires an offset by its age, unless a member of the group subscribes to its topic at that
 * moment. A subscription with listed partitions has no member, and under group.protocol=consumer
 * a restart is absence enough for an idle partition to lose its offset. */
void commit_renew(struct member *member)
{
    int64_t now_ms = loop_now_ms(member->kafka->loop);
    if (member->spec.group == NULL || now_ms < member->renew_at_ms) {
        return;
    }
    member->renew_at_ms = now_ms + COMMIT_RENEW_MS;
    for (struct table_node *node = NULL; (node = table_next(&member->holdings, node));) {
        struct holding *holding = CONTAINER_OF(node, struct holding, node);
        if (holding->stored == OFFSET_NONE) {
            holding->stored = holding->partition.committed;
        }
        if (holding->stored != OFFSET_NONE && !holding->revoked &&
            list_is_empty(&holding->unflushed)) {
            list_append(&member->unflushed, &holding->unflushed);
            timer_soon(&member->flush);
        }
    }
}

void commit_on_result(rd_kafka_t *rk, rd_kafka_resp_err_t code,
                      rd_kafka_topic_partition_list_t *offsets, void *opaque)
{
    (void)rk;
    struct member *member = member_of_opaque(opaque);
    if (code == RD_KAFKA_RESP_ERR__NO_OFFSET || code == RD_KAFKA_RESP_ERR_REBALANCE_IN_PROGRESS) {
        return; /* There was nothing to commit, or the next try will do it. */
    }
    for (int i = 0; offsets && i < offsets->cnt; i++) {
        const rd_kafka_topic_partition_t *entry = &offsets->elems[i];
        rd_kafka_resp_err_t fault = code != RD_KAFKA_RESP_ERR_NO_ERROR ? code : entry->err;
        if (entry->offset < 0) {
            continue;
        }
        struct holding *holding =
            member->closed ? NULL : assignment_find(member, entry->topic, entry->partition);
        if (fault != RD_KAFKA_RESP_ERR_NO_ERROR) {
            member_complain(member, fault, "a commit failed", rd_kafka_err2str(fault));
            if (holding && fault == RD_KAFKA_RESP_ERR_UNKNOWN_MEMBER_ID) {
                assignment_on_evicted(member);
            }
            continue;
        }
        member->last_complaint = RD_KAFKA_RESP_ERR_NO_ERROR;
        if (holding && holding->partition.committed != entry->offset) {
            holding->partition.committed = entry->offset;
            member->spec.callbacks->on_committed(member->spec.data, &holding->partition);
        }
    }
}

/* ---- Asking ---- */

/* This blocks, and so has a thread. The admin API would not, but it would look the coordinator up
 * and open a second connection to it, where this uses the member's own. */
static void *commit_query_run(void *data)
{
    struct member *member = data;
    struct commit_query *query = &member->query;
    query->code = rd_kafka_committed(member->client.rk, query->found, MEMBER_CLOSE_PATIENCE_MS);
    return NULL;
}

static void commit_on_poll(void *data)
{
    struct member *member = data;
    struct commit_query *query = &member->query;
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
    if (member->closed == NULL && !member->is_spoiled) {
        query->done(member, succeeded ? found : NULL, succeeded ? NULL : &err);
    }
    rd_kafka_topic_partition_list_destroy(found);
}

void commit_ask(struct member *member, const rd_kafka_topic_partition_list_t *partitions,
                offsets_callback *done)
{
    struct commit_query *query = &member->query;
    CHECK(!commit_is_asking(member));
    query->done = done;
    query->found = offset_list_like(partitions);
    offset_mark_unanswered(query->found);
    CHECK(pthread_create(&query->thread, NULL, commit_query_run, member) == 0);
    timer_start(&query->poll, COMMIT_POLL_MS);
}

void commit_init(struct member *member)
{
    list_init(&member->unflushed);
    timer_init(&member->flush, member->kafka->loop, commit_on_flush, member);
    timer_init(&member->query.poll, member->kafka->loop, commit_on_poll, member);
}
