/* Takes partitions on and gives them back. librdkafka waits for our answer to each rebalance, and
 * keeps the member alive meanwhile: that is the time for finding starts, and for draining. */
#include "base/memory.h"
#include "transport/kafka/member.h"

enum { ASSIGNMENT_RETRY_MS = 200, HOLDING_KEY_BYTES_MAX = 4 + TOPIC_NAME_BYTES_MAX + 1 };

static struct slice holding_key(char key[HOLDING_KEY_BYTES_MAX], const char *topic, int32_t index)
{
    size_t topic_bytes = strlen(topic) + 1;
    CHECK(sizeof index + topic_bytes <= HOLDING_KEY_BYTES_MAX);
    memcpy(key, &index, sizeof index);
    memcpy(key + sizeof index, topic, topic_bytes);
    return (struct slice){key, sizeof index + topic_bytes};
}

struct holding *assignment_find(struct member *member, const char *topic, int32_t index)
{
    struct holding *recent = member->recent;
    if (recent && recent->partition.index == index && strcmp(recent->partition.topic, topic) == 0) {
        return recent;
    }
    char key[HOLDING_KEY_BYTES_MAX];
    struct table_node *node = table_find(&member->holdings, holding_key(key, topic, index));
    member->recent = node ? CONTAINER_OF(node, struct holding, node) : NULL;
    return member->recent;
}

static struct holding *holding_new(struct member *member, const char *topic, int32_t index)
{
    CHECK(assignment_find(member, topic, index) == NULL);
    struct holding *holding = memory_zeroed(1, sizeof *holding + HOLDING_KEY_BYTES_MAX);
    table_insert(&member->holdings, &holding->node, holding_key(holding->key, topic, index));
    list_init(&holding->unflushed);
    holding->partition.topic = holding->key + sizeof index;
    holding->partition.index = index;
    holding->stored = OFFSET_NONE;
    holding->identity = identity_find(member, topic);
    if (holding->identity) {
        holding->partition.topic_id = holding->identity->id;
    }
    return holding;
}

static void holding_free(struct member *member, struct holding *holding)
{
    member->recent = NULL;
    list_remove(&holding->unflushed);
    table_remove(&member->holdings, &holding->node);
    leader_epochs_free(&holding->epochs);
    free(holding->partition.unreadable);
    free(holding);
}

static void list_drop(rd_kafka_topic_partition_list_t **list)
{
    if (*list) {
        rd_kafka_topic_partition_list_destroy(*list);
        *list = NULL;
    }
}

static void assignment_fail(struct member *member, const struct error *err)
{
    struct transport *transport = &member->kafka->transport;
    member->consumer.is_broken = true;
    transport->on_failure(transport->data, err);
}

static bool assignment_is_incremental(struct member *member)
{
    const char *protocol = rd_kafka_rebalance_protocol(member->client.rk);
    return protocol && strcmp(protocol, "COOPERATIVE") == 0;
}

/* Tells librdkafka to start or stop reading `partitions`, in the way its protocol wants. */
static void assignment_answer(struct member *member, bool taking,
                              const rd_kafka_topic_partition_list_t *partitions)
{
    rd_kafka_t *rk = member->client.rk;
    rd_kafka_resp_err_t code = RD_KAFKA_RESP_ERR_NO_ERROR;
    if (assignment_is_incremental(member)) {
        rd_kafka_error_t *error = taking ? rd_kafka_incremental_assign(rk, partitions)
                                         : rd_kafka_incremental_unassign(rk, partitions);
        code = rd_kafka_error_code(error);
        rd_kafka_error_destroy(error);
    } else {
        code = rd_kafka_assign(rk, taking ? partitions : NULL);
    }
    if (code != RD_KAFKA_RESP_ERR_NO_ERROR && member->closed == NULL) {
        struct error err;
        client_error(&err, code, NULL);
        error_wrap(&err, "cannot change the partitions that are read");
        assignment_fail(member, &err);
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
    return found && found->offset > 0 && found->offset == partition->start
               ? rd_kafka_topic_partition_get_leader_epoch(found)
               : LEADER_EPOCH_NONE;
}

/* All of such a topic was written after the group began, so none of it is to be passed over. */
static bool assignment_is_in_successor(const struct member *member,
                                       const rd_kafka_topic_partition_t *partition)
{
    const struct identity *identity = identity_find(member, partition->topic);
    return identity && identity->is_successor;
}

static void assignment_find_start(const struct member *member,
                                  const rd_kafka_topic_partition_t *partition, int64_t *offset)
{
    const struct consumer_spec *spec = &member->spec;
    if (spec->is_new_from_end && spec->callbacks->find_start) {
        spec->callbacks->find_start(spec->data, partition->topic, partition->partition, offset);
    }
}

/* `starts` has the partitions that are to be read from a given offset, such as their end. It may be
 * NULL, or `arriving` itself. */
static void assignment_take(struct member *member, const rd_kafka_topic_partition_list_t *starts)
{
    rd_kafka_topic_partition_list_t *arriving = member->arriving;
    size_t count = (size_t)arriving->cnt;
    struct partition **partitions = memory_zeroed(count, sizeof(struct partition *));
    for (size_t i = 0; i < count; i++) {
        rd_kafka_topic_partition_t *entry = &arriving->elems[i];
        struct holding *holding = holding_new(member, entry->topic, entry->partition);
        int64_t committed = offset_in(member->committed, entry);
        int64_t start = offset_in(starts, entry);
        if (committed == OFFSET_NONE && assignment_is_in_successor(member, entry)) {
            start = 0; /* As a number it can be committed at once, for other members to find. */
        } else if (committed == OFFSET_NONE) {
            assignment_find_start(member, entry, &start);
        }
        holding->partition.committed = committed;
        holding->partition.start = holding->expected = start != OFFSET_NONE ? start : committed;
        holding->epoch =
            epoch_in(committed != OFFSET_NONE ? member->committed : starts, &holding->partition);
        leader_epochs_note(&holding->epochs, 0, holding->epoch);
        rd_kafka_topic_partition_set_leader_epoch(entry, holding->epoch);
        partitions[i] = &holding->partition;
        if (committed != OFFSET_NONE) {
            /* Given no number, the library first waits for any commit of its own. */
            entry->offset = member->spec.group ? RD_KAFKA_OFFSET_STORED : committed;
        } else {
            entry->offset = start != OFFSET_NONE ? start : RD_KAFKA_OFFSET_BEGINNING;
        }
    }
    assignment_answer(member, true, arriving);
    list_drop(&member->arriving);
    list_drop(&member->committed);
    member->spec.callbacks->on_assign(member->spec.data, partitions, count);
    free((void *)partitions);
}

/* Returns true, having arranged another try, if the question failed. */
static bool assignment_must_retry(struct member *member, const struct error *err)
{
    member->request = NULL;
    if (err == NULL) {
        return false;
    }
    if (err->code == ERROR_UNAVAILABLE) {
        LOG(LOG_DEBUG, "cannot find where to start reading", log_text("cause", err->message));
    } else {
        member_complain(member, RD_KAFKA_RESP_ERR__NO_OFFSET, "cannot find where to start reading",
                        err->message);
    }
    timer_start(&member->retry, ASSIGNMENT_RETRY_MS);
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
static bool assignment_needs_end(const struct member *member,
                                 const rd_kafka_topic_partition_t *partition)
{
    const struct consumer_spec *spec = &member->spec;
    if (spec->start != START_COMMITTED) {
        return spec->start == START_END;
    }
    return spec->is_new_from_end && offset_in(member->committed, partition) == OFFSET_NONE &&
           !assignment_is_in_successor(member, partition);
}

static void assignment_find_ends(struct member *member)
{
    rd_kafka_topic_partition_list_t *wanted = rd_kafka_topic_partition_list_new(0);
    for (int i = 0; i < member->arriving->cnt; i++) {
        const rd_kafka_topic_partition_t *entry = &member->arriving->elems[i];
        if (assignment_needs_end(member, entry)) {
            rd_kafka_topic_partition_list_add(wanted, entry->topic, entry->partition);
        }
    }
    if (wanted->cnt > 0) {
        member->request = offset_request_ends(member->kafka, wanted, assignment_on_ends, member);
    } else {
        assignment_take(member, member->spec.position_count > 0 ? member->arriving : NULL);
    }
    rd_kafka_topic_partition_list_destroy(wanted);
}

static void assignment_on_committed(void *data, const rd_kafka_topic_partition_list_t *committed,
                                    const struct error *err)
{
    struct member *member = data;
    if (!assignment_must_retry(member, err)) {
        list_drop(&member->committed);
        member->committed = rd_kafka_topic_partition_list_copy(committed);
        if (identity_vet(member, member->committed)) {
            assignment_find_ends(member);
        }
    }
}

static void assignment_find_committed(struct member *member)
{
    if (member->spec.start == START_COMMITTED && member->spec.group == NULL) {
        list_drop(&member->committed);
        member->committed = rd_kafka_topic_partition_list_copy(member->arriving);
        assignment_find_ends(member);
    } else if (member->spec.start == START_COMMITTED && member->arriving->cnt > 0) {
        commit_ask(member, member->arriving, assignment_on_committed);
    } else {
        assignment_find_ends(member);
    }
}

static void assignment_on_identities(struct member *member, const struct error *err)
{
    if (!assignment_must_retry(member, err)) {
        assignment_find_committed(member);
    }
}

static void assignment_prepare(void *data);

static void assignment_on_topic(void *data, const struct topic_info *info, const struct error *err)
{
    struct member *member = data;
    if (!assignment_must_retry(member, err)) {
        rd_kafka_topic_partition_list_add_range(member->arriving,
                                                member->spec.topics[member->topics_listed++], 0,
                                                info->partitions - 1);
        assignment_prepare(member);
    }
}

/* Asks the next question that stands between `arriving` and reading. */
static void assignment_prepare(void *data)
{
    struct member *member = data;
    const struct consumer_spec *spec = &member->spec;
    if (commit_is_asking(member)) {
        timer_start(&member->retry, ASSIGNMENT_RETRY_MS); /* One question at a time. */
    } else if (spec->group == NULL && spec->position_count == 0 &&
               member->topics_listed < spec->topic_count) {
        struct topic_spec topic = {.name = spec->topics[member->topics_listed],
                                   .skips_config = true};
        member->request =
            topic_request(&member->kafka->transport, &topic, assignment_on_topic, member);
    } else if (member->identities) {
        /* Ids come first. An old id on a new offset repeats records; the reverse would skip them.
         */
        member->request = identity_ask(member, assignment_on_identities);
    } else {
        assignment_find_committed(member);
    }
}

void assignment_init(struct member *member)
{
    timer_init(&member->retry, member->kafka->loop, assignment_prepare, member);
}

void assignment_take_all(struct member *member, const struct position *positions, size_t count)
{
    member->arriving = survey_list_new(positions, count);
    timer_soon(&member->retry);
}

/* ---- Leaving ---- */

/* The group waits max.poll.interval.ms for a member to rejoin. Leave it time to do that. */
static int64_t assignment_patience_ms(struct member *member)
{
    return client_integer_property(&member->client, "max.poll.interval.ms") * 3 / 4;
}

static void assignment_revoke(struct member *member)
{
    const rd_kafka_topic_partition_list_t *leaving = member->leaving;
    struct partition **partitions = memory_zeroed((size_t)leaving->cnt, sizeof(struct partition *));
    size_t count = 0;
    for (int i = 0; i < leaving->cnt; i++) {
        struct holding *holding =
            assignment_find(member, leaving->elems[i].topic, leaving->elems[i].partition);
        if (holding) {
            holding->revoked = true;
            commit_restate(member, holding);
            partitions[count++] = &holding->partition;
        }
    }
    int64_t patience_ms =
        rd_kafka_assignment_lost(member->client.rk) ? 0 : assignment_patience_ms(member);
    member->spec.callbacks->on_revoke(member->spec.data, partitions, count, patience_ms);
    free((void *)partitions);
}

void assignment_release(struct member *member)
{
    const rd_kafka_topic_partition_list_t *leaving = member->leaving;
    CHECK(leaving != NULL);
    commit_flush(member);
    for (int i = 0; i < leaving->cnt; i++) {
        struct holding *holding =
            assignment_find(member, leaving->elems[i].topic, leaving->elems[i].partition);
        if (holding) {
            member_set_paused(member, holding, false); /* A pause would outlast the assignment. */
            holding_free(member, holding);
        }
    }
    assignment_answer(member, false, leaving); /* This commits what was stored. */
    list_drop(&member->leaving);
    member->ticks_unassigned = 0;
}

/* The library keeps positions, commits and leader epochs for as long as it lives, and has no call
 * to forget them. Only a new client is sure to be rid of them. */
static void assignment_spoil_within(struct member *member, int64_t patience_ms)
{
    member->is_spoiled = true;
    member->owes_answer = member->arriving || member->leaving;
    list_drop(&member->arriving);
    list_drop(&member->leaving);
    transport_abandon(&member->kafka->transport, member->request);
    member->request = NULL;
    timer_stop(&member->retry);
    identity_stop_watching(member);
    for (struct table_node *node = NULL; (node = table_next(&member->holdings, node));) {
        struct holding *holding = CONTAINER_OF(node, struct holding, node);
        holding->revoked = true;
        holding->partition.is_obsolete = holding->identity && holding->identity->is_obsolete;
        commit_restate(member, holding);
    }
    commit_flush(member);
    member->spec.callbacks->on_spoiled(member->spec.data, patience_ms);
}

void assignment_spoil(struct member *member)
{
    assignment_spoil_within(member, assignment_patience_ms(member));
}

/* The library does not wait for our answer when a topic comes or goes. Our view of what we hold
 * can then no longer be trusted. */
static void assignment_on_overtaken(struct member *member)
{
    if (member->spec.callbacks->on_spoiled) {
        LOG(LOG_WARN, "the group's topics changed during a rebalance; joining it afresh",
            log_text("group", member->spec.group));
        assignment_spoil(member);
        return;
    }
    struct error err;
    error_set(&err, ERROR_FAILED, "group %s rebalanced again before the last one was answered",
              member->spec.group);
    assignment_fail(member, &err);
}

void assignment_on_rebalance(rd_kafka_t *rk, rd_kafka_resp_err_t change,
                             rd_kafka_topic_partition_list_t *partitions, void *opaque)
{
    (void)rk;
    struct member *member = member_of_opaque(opaque);
    bool taking = change == RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
    if (member->closed) {
        assignment_answer(member, taking, partitions);
        return;
    }
    member->ticks_unassigned = -1;
    for (struct table_node *node = NULL; (node = table_next(&member->holdings, node));) {
        CONTAINER_OF(node, struct holding, node)->may_repeat = true;
    }
    if (member->is_spoiled) {
        member->owes_answer = true;
    } else if (member->arriving || member->leaving ||
               (taking && member->holdings.count > 0 && !assignment_is_incremental(member))) {
        assignment_on_overtaken(member);
        member->owes_answer = true;
    } else if (taking) {
        member->arriving = rd_kafka_topic_partition_list_copy(partitions);
        assignment_prepare(member);
    } else {
        member->leaving = rd_kafka_topic_partition_list_copy(partitions);
        assignment_revoke(member);
    }
}

/* A member that was overtaken unnoticed no longer hears of rebalances, or even of its eviction. The
 * library tells any other that its partitions are lost before it reports the refused commit. */
void assignment_on_evicted(struct member *member)
{
    if (member_joins_group(member) && !member->is_spoiled && member->leaving == NULL &&
        member->spec.callbacks->on_spoiled && !rd_kafka_assignment_lost(member->client.rk)) {
        LOG(LOG_WARN, "the group no longer knows this member; joining it afresh",
            log_text("group", member->spec.group));
        assignment_spoil_within(member, 0); /* Its partitions are someone else's. */
    }
}

void assignment_close(struct member *member)
{
    commit_flush(member);
    if (member->leaving) {
        assignment_release(member);
    }
    if (member->arriving && member_joins_group(member)) {
        assignment_answer(member, true, member->arriving);
    }
    list_drop(&member->arriving);
    list_drop(&member->committed);
    for (struct table_node *node = table_next(&member->holdings, NULL); node;) {
        struct holding *holding = CONTAINER_OF(node, struct holding, node);
        node = table_next(&member->holdings, node);
        holding_free(member, holding);
    }
    table_free(&member->holdings);
}
