/* Takes partitions on and gives them back. librdkafka waits for our answer to each rebalance, and
 * keeps the member alive meanwhile: that is the time for finding starts, and for draining. */
#include "transport/kafka/assignment.h"
#include "base/memory.h"
#include "transport/kafka/commit.h"
#include "transport/kafka/commit_metadata.h"
#include "transport/kafka/identity.h"

enum { ASSIGNMENT_RETRY_MS = 200 };

static void list_drop(rd_kafka_topic_partition_list_t **list)
{
    if (*list) {
        rd_kafka_topic_partition_list_destroy(*list);
        *list = NULL;
    }
}

static void assignment_fail(struct kafka_consumer *consumer, const struct error *err)
{
    struct transport *transport = &consumer->kafka->transport;
    consumer->base.is_broken = true;
    transport->on_failure(transport->data, err);
}

static bool assignment_is_incremental(struct kafka_consumer *consumer)
{
    const char *protocol = rd_kafka_rebalance_protocol(consumer->client.rk);
    return consumer->spec.is_dynamic || (protocol && strcmp(protocol, "COOPERATIVE") == 0);
}

/* Tells librdkafka to start or stop reading `partitions`, in the way its protocol wants. */
static void assignment_answer(struct kafka_consumer *consumer, bool taking,
                              const rd_kafka_topic_partition_list_t *partitions)
{
    rd_kafka_t *rk = consumer->client.rk;
    rd_kafka_resp_err_t code = RD_KAFKA_RESP_ERR_NO_ERROR;
    if (assignment_is_incremental(consumer)) {
        rd_kafka_error_t *error = taking ? rd_kafka_incremental_assign(rk, partitions)
                                         : rd_kafka_incremental_unassign(rk, partitions);
        code = rd_kafka_error_code(error);
        rd_kafka_error_destroy(error);
    } else {
        code = rd_kafka_assign(rk, taking ? partitions : NULL);
    }
    if (code != RD_KAFKA_RESP_ERR_NO_ERROR && consumer->closed == NULL) {
        struct error err;
        client_error(&err, code, NULL);
        error_wrap(&err, "cannot change the partitions that are read");
        assignment_fail(consumer, &err);
    }
}

/* ---- Arriving ---- */

static int64_t offset_in(const rd_kafka_topic_partition_list_t *list,
                         const rd_kafka_topic_partition_t *partition)
{
    const rd_kafka_topic_partition_t *found =
        list ? rd_kafka_topic_partition_list_find(list, partition->topic, partition->partition)
             : NULL;
    return found && found->offset >= 0 ? found->offset : OFFSET_NONE;
}

/* The leader epoch that `list` has for the offset at which the partition is to be read. */
static int32_t epoch_in(const rd_kafka_topic_partition_list_t *list,
                        const struct partition *partition)
{
    const rd_kafka_topic_partition_t *found =
        list ? rd_kafka_topic_partition_list_find(list, partition->topic, partition->index) : NULL;
    return found && found->offset > 0 && found->offset == position_number(partition->start)
               ? rd_kafka_topic_partition_get_leader_epoch(found)
               : LEADER_EPOCH_NONE;
}

/* All of such a topic was written after the group began, so none of it is to be passed over. */
static bool assignment_is_in_successor(const struct kafka_consumer *consumer,
                                       const rd_kafka_topic_partition_t *partition)
{
    const struct topic_identity *identity = identity_find(consumer, partition->topic);
    return identity && identity->is_successor;
}

static void assignment_find_start(const struct kafka_consumer *consumer,
                                  const rd_kafka_topic_partition_t *partition, int64_t *offset)
{
    const struct consumer_spec *spec = &consumer->spec;
    if (spec->is_new_from_end && spec->callbacks->find_start) {
        struct position start = position_of_number(*offset);
        spec->callbacks->find_start(spec->data, partition->topic, partition->partition, &start);
        *offset = position_number(start);
    }
}

static void assignment_inherit_finished(const struct kafka_consumer *consumer,
                                        struct kafka_partition *assigned)
{
    struct partition *partition = &assigned->partition;
    const rd_kafka_topic_partition_t *commit =
        consumer->committed ? rd_kafka_topic_partition_list_find(consumer->committed,
                                                                 partition->topic, partition->index)
                            : NULL;
    if (commit) {
        struct slice text = {commit->metadata, commit->metadata_size};
        commit_metadata_read_finished(text, commit->offset, &partition->finished,
                                      &assigned->finished_epoch);
        partition->waiting_count = commit_metadata_read_waiting(text);
        commit_metadata_read_keys(text, commit->offset, &partition->waiting_keys);
    }
}

/* `starts` has the partitions that are to be read from a given offset, such as their end. It may be
 * NULL, or `arriving` itself. */
static void assignment_take(struct kafka_consumer *consumer,
                            const rd_kafka_topic_partition_list_t *starts)
{
    rd_kafka_topic_partition_list_t *arriving = consumer->arriving;
    size_t count = (size_t)arriving->cnt;
    struct partition **partitions = memory_zeroed(count, sizeof(struct partition *));
    for (size_t i = 0; i < count; i++) {
        rd_kafka_topic_partition_t *entry = &arriving->elems[i];
        struct kafka_partition *assigned =
            kafka_partition_new(consumer, entry->topic, entry->partition);
        assigned->identity = identity_find(consumer, entry->topic);
        if (assigned->identity) {
            assigned->partition.topic_id = assigned->identity->id;
        }
        int64_t committed = offset_in(consumer->committed, entry);
        assignment_inherit_finished(consumer, assigned);
        int64_t start = offset_in(starts, entry);
        if (consumer->spec.is_dynamic && entry->offset >= 0) {
            start = committed == OFFSET_NONE ? entry->offset : OFFSET_NONE;
        } else if (committed == OFFSET_NONE && assignment_is_in_successor(consumer, entry)) {
            start = 0; /* As a number it can be committed at once, for other members to find. */
        } else if (committed == OFFSET_NONE) {
            assignment_find_start(consumer, entry, &start);
        }
        assigned->partition.committed = position_of_number(committed);
        assigned->expected = start != OFFSET_NONE ? start : committed;
        assigned->partition.start = position_of_number(assigned->expected);
        assigned->epoch =
            epoch_in(committed != OFFSET_NONE ? consumer->committed : starts, &assigned->partition);
        leader_epochs_note(&assigned->epochs, 0, assigned->epoch);
        rd_kafka_topic_partition_set_leader_epoch(entry, assigned->epoch);
        partitions[i] = &assigned->partition;
        if (committed != OFFSET_NONE) {
            /* Given no number, the library first waits for any commit of its own. Only a member is
             * sure that nobody else has committed since it asked. */
            entry->offset =
                kafka_consumer_joins_group(consumer) ? RD_KAFKA_OFFSET_STORED : committed;
        } else {
            entry->offset = start != OFFSET_NONE ? start : RD_KAFKA_OFFSET_BEGINNING;
        }
    }
    assignment_answer(consumer, true, arriving);
    list_drop(&consumer->arriving);
    list_drop(&consumer->committed);
    if (consumer->added) {
        consumer->arriving = consumer->added;
        consumer->added = NULL;
        timer_soon(&consumer->retry);
    }
    consumer->spec.callbacks->on_assign(consumer->spec.data, partitions, count);
    free((void *)partitions);
}

/* Returns true, having arranged another try, if the question failed. */
static bool assignment_must_retry(struct kafka_consumer *consumer, const struct error *err)
{
    consumer->request = NULL;
    if (err == NULL) {
        return false;
    }
    if (err->code == ERROR_UNAVAILABLE) {
        LOG(LOG_DEBUG, "cannot find where to start reading", log_text("cause", err->message));
    } else {
        kafka_consumer_complain(consumer, RD_KAFKA_RESP_ERR__NO_OFFSET,
                                "cannot find where to start reading", err->message);
    }
    timer_start(&consumer->retry, ASSIGNMENT_RETRY_MS);
    return true;
}

static void assignment_on_ends(void *data, const rd_kafka_topic_partition_list_t *ends,
                               const struct error *err)
{
    if (!assignment_must_retry(data, err)) {
        assignment_take(data, ends);
    }
}

/* Even if find_start knows the offset, only the broker's answer has the leader epoch for it. */
static bool assignment_needs_end(const struct kafka_consumer *consumer,
                                 const rd_kafka_topic_partition_t *partition)
{
    const struct consumer_spec *spec = &consumer->spec;
    if (spec->start != START_COMMITTED) {
        return spec->start == START_END;
    }
    return spec->is_new_from_end && offset_in(consumer->committed, partition) == OFFSET_NONE &&
           !assignment_is_in_successor(consumer, partition);
}

static void assignment_find_ends(struct kafka_consumer *consumer)
{
    rd_kafka_topic_partition_list_t *wanted = rd_kafka_topic_partition_list_new(0);
    for (int i = 0; i < consumer->arriving->cnt; i++) {
        const rd_kafka_topic_partition_t *entry = &consumer->arriving->elems[i];
        if (assignment_needs_end(consumer, entry)) {
            rd_kafka_topic_partition_list_add(wanted, entry->topic, entry->partition);
        }
    }
    if (wanted->cnt > 0) {
        consumer->request = offset_request_ends(consumer->kafka, wanted, REQUEST_TIMEOUT_MS,
                                                assignment_on_ends, consumer);
    } else {
        assignment_take(consumer, consumer->spec.position_count > 0 ? consumer->arriving : NULL);
    }
    rd_kafka_topic_partition_list_destroy(wanted);
}

static void assignment_on_committed(void *data, const rd_kafka_topic_partition_list_t *committed,
                                    const struct error *err)
{
    struct kafka_consumer *consumer = data;
    if (!assignment_must_retry(consumer, err)) {
        list_drop(&consumer->committed);
        consumer->committed = rd_kafka_topic_partition_list_copy(committed);
        if (identity_vet(consumer, consumer->committed)) {
            assignment_find_ends(consumer);
        }
    }
}

static void assignment_find_committed(struct kafka_consumer *consumer)
{
    if (consumer->spec.start == START_COMMITTED && consumer->spec.group == NULL) {
        list_drop(&consumer->committed);
        consumer->committed = rd_kafka_topic_partition_list_copy(consumer->arriving);
        assignment_find_ends(consumer);
    } else if (consumer->spec.start == START_COMMITTED && consumer->arriving->cnt > 0) {
        commit_ask(consumer, consumer->arriving, assignment_on_committed);
    } else {
        assignment_find_ends(consumer);
    }
}

static void assignment_prepare(void *data);

static void assignment_on_topic(void *data, const struct topic_info *info, const struct error *err)
{
    struct kafka_consumer *consumer = data;
    if (!assignment_must_retry(consumer, err)) {
        rd_kafka_topic_partition_list_add_range(consumer->arriving,
                                                consumer->spec.topics[consumer->topics_listed++], 0,
                                                info->partitions - 1);
        assignment_prepare(consumer);
    }
}

/* Asks the next question that stands between `arriving` and reading. */
static void assignment_prepare(void *data)
{
    struct kafka_consumer *consumer = data;
    const struct consumer_spec *spec = &consumer->spec;
    if (commit_is_asking(consumer)) {
        timer_start(&consumer->retry, ASSIGNMENT_RETRY_MS); /* One question at a time. */
    } else if (spec->group == NULL && spec->position_count == 0 && !spec->is_dynamic &&
               consumer->topics_listed < spec->topic_count) {
        struct topic_spec topic = {.name = spec->topics[consumer->topics_listed],
                                   .skips_config = true};
        consumer->request =
            topic_request(&consumer->kafka->transport, &topic, assignment_on_topic, consumer);
    } else if (consumer->identities) {
        /* Ids come first. An old id on a new offset repeats records; the reverse would skip them.
         */
        identity_ask(consumer, assignment_find_committed);
    } else {
        assignment_find_committed(consumer);
    }
}

void assignment_init(struct kafka_consumer *consumer)
{
    timer_init(&consumer->retry, consumer->kafka->loop, assignment_prepare, consumer);
}

void assignment_take_all(struct kafka_consumer *consumer, const struct partition_offset *positions,
                         size_t count)
{
    consumer->arriving = admin_list_new(positions, count);
    timer_soon(&consumer->retry);
}

void assignment_add(struct kafka_consumer *consumer, const struct partition_offset *positions,
                    size_t count)
{
    CHECK(consumer->spec.is_dynamic);
    consumer->quiet_ticks = 0;
    if (consumer->needs_restart) {
        return;
    }
    if (consumer->arriving == NULL) {
        assignment_take_all(consumer, positions, count);
        return;
    }
    consumer->added = consumer->added ? consumer->added : rd_kafka_topic_partition_list_new(0);
    for (size_t i = 0; i < count; i++) {
        rd_kafka_topic_partition_list_add(consumer->added, positions[i].topic,
                                          positions[i].partition)
            ->offset = position_number(positions[i].offset);
    }
}

/* ---- Leaving ---- */

void assignment_drop(struct kafka_consumer *consumer, struct kafka_partition *assigned)
{
    rd_kafka_topic_partition_list_t *dropped = rd_kafka_topic_partition_list_new(1);
    kafka_partition_add_to(dropped, assigned);
    kafka_partition_set_paused(consumer, assigned,
                               false); /* A pause would outlast the assignment. */
    kafka_partition_free(consumer, assigned);
    assignment_answer(consumer, false, dropped);
    rd_kafka_topic_partition_list_destroy(dropped);
}

/* The group waits max.poll.interval.ms for a member to rejoin. Leave it time to do that. */
static int64_t assignment_patience_ms(struct kafka_consumer *consumer)
{
    return client_integer_property(&consumer->client, "max.poll.interval.ms") * 3 / 4;
}

static void assignment_revoke(struct kafka_consumer *consumer)
{
    const rd_kafka_topic_partition_list_t *leaving = consumer->leaving;
    struct partition **partitions = memory_zeroed((size_t)leaving->cnt, sizeof(struct partition *));
    size_t count = 0;
    for (int i = 0; i < leaving->cnt; i++) {
        struct kafka_partition *assigned =
            kafka_partition_find(consumer, leaving->elems[i].topic, leaving->elems[i].partition);
        if (assigned) {
            assigned->revoked = true;
            commit_restate(consumer, assigned);
            partitions[count++] = &assigned->partition;
        }
    }
    int64_t patience_ms =
        rd_kafka_assignment_lost(consumer->client.rk) ? 0 : assignment_patience_ms(consumer);
    consumer->spec.callbacks->on_revoke(consumer->spec.data, partitions, count, patience_ms);
    free((void *)partitions);
}

void assignment_release(struct kafka_consumer *consumer)
{
    const rd_kafka_topic_partition_list_t *leaving = consumer->leaving;
    CHECK(leaving != NULL);
    commit_flush(consumer);
    for (int i = 0; i < leaving->cnt; i++) {
        struct kafka_partition *assigned =
            kafka_partition_find(consumer, leaving->elems[i].topic, leaving->elems[i].partition);
        if (assigned) {
            kafka_partition_set_paused(consumer, assigned,
                                       false); /* A pause would outlast the assignment. */
            kafka_partition_free(consumer, assigned);
        }
    }
    assignment_answer(consumer, false, leaving); /* This commits what was stored. */
    list_drop(&consumer->leaving);
    consumer->ticks_unassigned = 0;
}

/* The library keeps positions, commits and leader epochs for as long as it lives, and has no call
 * to forget them. Only a new client is sure to be rid of them. */
static void assignment_ask_restart_within(struct kafka_consumer *consumer, int64_t patience_ms)
{
    consumer->needs_restart = true;
    consumer->owes_answer = !consumer->spec.is_dynamic && (consumer->arriving || consumer->leaving);
    list_drop(&consumer->arriving);
    list_drop(&consumer->leaving);
    transport_abandon(&consumer->kafka->transport, consumer->request);
    consumer->request = NULL;
    timer_stop(&consumer->retry);
    identity_stop_watching(consumer);
    for (struct table_node *node = NULL; (node = table_next(&consumer->partitions, node));) {
        struct kafka_partition *assigned = CONTAINER_OF(node, struct kafka_partition, node);
        assigned->revoked = true;
        assigned->partition.is_obsolete = assigned->identity && assigned->identity->is_obsolete;
        commit_restate(consumer, assigned);
    }
    commit_flush(consumer);
    consumer->spec.callbacks->on_needs_restart(consumer->spec.data, patience_ms);
}

void assignment_ask_restart(struct kafka_consumer *consumer)
{
    assignment_ask_restart_within(consumer, assignment_patience_ms(consumer));
}

/* The library does not wait for our answer when a topic comes or goes. Our view of what we hold
 * can then no longer be trusted. */
static void assignment_on_overtaken(struct kafka_consumer *consumer)
{
    if (consumer->spec.callbacks->on_needs_restart) {
        LOG(LOG_WARN, "the group's topics changed during a rebalance; joining it afresh",
            log_text("group", consumer->spec.group));
        assignment_ask_restart(consumer);
        return;
    }
    struct error err;
    error_set(&err, ERROR_FAILED, "group %s rebalanced again before the last one was answered",
              consumer->spec.group);
    assignment_fail(consumer, &err);
}

void assignment_on_rebalance(rd_kafka_t *rk, rd_kafka_resp_err_t change,
                             rd_kafka_topic_partition_list_t *partitions, void *opaque)
{
    (void)rk;
    struct kafka_consumer *consumer = kafka_consumer_of_opaque(opaque);
    bool taking = change == RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
    if (consumer->closed) {
        assignment_answer(consumer, taking, partitions);
        return;
    }
    consumer->ticks_unassigned = -1;
    consumer->quiet_ticks = 0;
    if (consumer->needs_restart) {
        consumer->owes_answer = true;
    } else if (consumer->arriving || consumer->leaving ||
               (taking && consumer->partitions.count > 0 && !assignment_is_incremental(consumer))) {
        assignment_on_overtaken(consumer);
        consumer->owes_answer = true;
    } else if (taking) {
        consumer->arriving = rd_kafka_topic_partition_list_copy(partitions);
        assignment_prepare(consumer);
    } else {
        consumer->leaving = rd_kafka_topic_partition_list_copy(partitions);
        assignment_revoke(consumer);
    }
}

/* A member that was overtaken unnoticed no longer hears of rebalances, or even of its eviction. The
 * library tells any other that its partitions are lost before it reports the refused commit. */
void assignment_on_evicted(struct kafka_consumer *consumer)
{
    if (kafka_consumer_joins_group(consumer) && !consumer->needs_restart &&
        consumer->leaving == NULL && consumer->spec.callbacks->on_needs_restart &&
        !rd_kafka_assignment_lost(consumer->client.rk)) {
        LOG(LOG_WARN, "the group no longer knows this member; joining it afresh",
            log_text("group", consumer->spec.group));
        assignment_ask_restart_within(consumer, 0); /* Its partitions are someone else's. */
    }
}

void assignment_close(struct kafka_consumer *consumer)
{
    commit_flush(consumer);
    if (consumer->leaving) {
        assignment_release(consumer);
    }
    if (consumer->arriving && kafka_consumer_joins_group(consumer)) {
        assignment_answer(consumer, true, consumer->arriving);
    }
    list_drop(&consumer->arriving);
    list_drop(&consumer->added);
    list_drop(&consumer->committed);
    for (struct table_node *node = table_next(&consumer->partitions, NULL); node;) {
        struct kafka_partition *assigned = CONTAINER_OF(node, struct kafka_partition, node);
        node = table_next(&consumer->partitions, node);
        kafka_partition_free(consumer, assigned);
    }
    table_free(&consumer->partitions);
}

/* ---- What librdkafka leaves unsaid under group.protocol=consumer ---- */

enum { LOOKUP_TICKS = 4 };

static bool kafka_consumer_has_epoch(const struct kafka_consumer *consumer)
{
    rd_kafka_consumer_group_metadata_t *group =
        rd_kafka_consumer_group_metadata(consumer->client.rk);
    if (group == NULL) {
        return false;
    }
    bool has_epoch = rd_kafka_consumer_group_metadata_generation_id(group) > 0;
    rd_kafka_consumer_group_metadata_destroy(group);
    return has_epoch;
}

/* The library reports only changes, so a member that is given nothing hears nothing. Partitions
 * that came with its epoch are reported once their topics' names have been looked up. Nothing shows
 * that a lookup is under way, so it is given a few ticks. */
static void assignment_report_empty(struct kafka_consumer *consumer)
{
    if (consumer->ticks_unassigned >= 0 && kafka_consumer_has_epoch(consumer) &&
        ++consumer->ticks_unassigned == LOOKUP_TICKS) {
        consumer->ticks_unassigned = -1;
        consumer->spec.callbacks->on_assign(consumer->spec.data, NULL, 0);
    }
}

void assignment_on_tick(struct kafka_consumer *consumer)
{
    if (kafka_consumer_joins_group(consumer) && !consumer->needs_restart &&
        !client_is_classic(&consumer->client)) {
        assignment_report_empty(consumer);
    }
}
