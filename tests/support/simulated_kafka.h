/* Kafka's transactions and one consumer group, on simulated time. Each step of a client reaches the
 * broker after a delay, and all chance comes from one seed. */
#pragma once

#include <stdlib.h>

#include "base/memory.h"
#include "transport/metadata.h"
#include "transport/placement.h"
#include "transport/transaction.h"

enum {
    SIM_PARTITIONS = 2,
    SIM_TOPICS = 5,
    SIM_RECORDS_MAX = 16384,
    SIM_TRANSACTIONS_MAX = 16384,
    SIM_CLIENTS = 3,
    SIM_TICK_MS = 4,
    SIM_TRANSACTION_TIMEOUT_MS = 2500,
};

enum { SIM_LEFT, SIM_RIGHT, SIM_OUT, SIM_STATE, SIM_LETTERS };
static const char *const sim_topics[SIM_TOPICS] = {"left", "right", "out", "g.__state", "letters"};

struct sim_transaction {
    enum { SIM_OPEN, SIM_COMMITTED, SIM_ABORTED } fate;
    int64_t began_ms;
    int64_t offsets[2][SIM_PARTITIONS]; /* One more than each that it is to commit, or 0. */
};

struct sim_log {
    struct record *records[SIM_RECORDS_MAX];
    const struct sim_transaction *transactions[SIM_RECORDS_MAX]; /* NULL outside any. */
    int64_t end;
};

struct sim_cursor {
    struct partition partition;
    enum { CURSOR_UNUSED, CURSOR_ADDED, CURSOR_HELD } phase;
    int64_t next;
    int64_t told_end;
    struct position stored;
    bool is_paused;
};

struct sim_consumer {
    struct consumer consumer;
    struct list link;
    struct sim_client *client;
    struct consumer_spec spec;
    struct sim_cursor cursors[SIM_TOPICS][SIM_PARTITIONS];
    void (*closed)(void *data);
    void *closed_data;

    /* For a member. */
    int generation; /* As it last heard. */
    bool is_evicted;
    bool is_revoking[SIM_PARTITIONS];
    bool owes_release;
};

/* A step of a client's, which it takes in order. */
struct sim_step {
    struct request request;
    int64_t at_ms;
    void (*take)(struct sim_step *step);
    struct sim_transport *transport;
    struct transport_write *write;
    topic_callback *on_topic;
    end_offsets_callback *on_ends;
    transaction_callback *on_transaction;
    void (*closed)(void *data);
    void *data;
    int32_t partitions[SIM_PARTITIONS];
    size_t count;
    int generation;
    int64_t offsets[2][SIM_PARTITIONS];
    struct error *failure;
};

struct sim_transport {
    struct transport transport;
    struct sim_client *client;
    struct sim_transaction *transaction;
    bool is_transactional;
    bool is_closing;
};

struct sim_client {
    struct sim_transport main;
    struct list steps;
    struct list consumers;
    struct timer tick;
    struct sim_consumer *member; /* As the broker has it. */
    int64_t deaf_until_ms;       /* It hears nothing from the group, but its writes get through. */
    bool is_dead;                /* Nothing gets through. */
};

static struct sim {
    struct loop *loop;
    uint64_t random;
    struct sim_log logs[SIM_TOPICS][SIM_PARTITIONS];
    struct sim_transaction transactions[SIM_TRANSACTIONS_MAX];
    size_t transaction_count;
    size_t oldest_open;
    int64_t offsets[2][SIM_PARTITIONS]; /* As in a transaction. */
    struct sim_client clients[SIM_CLIENTS];
    struct sim_consumer *owners[SIM_PARTITIONS];
    int generation;
    int turn; /* Moves the partitions round the members. */
    bool is_calm;
    int fenced_count;

    /* Each of these takes one safeguard away. */
    bool ignores_generations;
    bool hides_checkpoints;
} sim;

static int64_t sim_roll(int64_t count)
{
    sim.random = sim.random * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)((sim.random >> 33) % (uint64_t)count);
}

static int64_t sim_now_ms(void)
{
    return loop_now_ms(sim.loop);
}

static int sim_topic(const char *name)
{
    int topic = 0;
    while (strcmp(sim_topics[topic], name) != 0) {
        CHECK(++topic < SIM_TOPICS);
    }
    return topic;
}

static const struct record *sim_append(const struct record *record,
                                       const struct sim_transaction *transaction)
{
    int topic = sim_topic(record->topic);
    int32_t partition = record->partition == PARTITION_ANY
                            ? placement_of_key(record->key, SIM_PARTITIONS)
                            : record->partition;
    struct sim_log *log = &sim.logs[topic][partition];
    CHECK(log->end < SIM_RECORDS_MAX);
    struct record *copy = log->records[log->end] = memory_alloc(sizeof *copy + record_size(record));
    record_copy(copy, record, (char *)(copy + 1));
    copy->topic = sim_topics[topic];
    copy->partition = partition;
    copy->offset = position_of_number(log->end);
    copy->timestamp_ms = loop_wall_ms(sim.loop);
    log->transactions[log->end++] = transaction;
    return copy;
}

static bool sim_is_committed(const struct sim_log *log, int64_t offset)
{
    return log->transactions[offset] == NULL || log->transactions[offset]->fate == SIM_COMMITTED;
}

/* ---- Steps ---- */

static struct sim_transport *sim_transport_of(struct transport *transport)
{
    return CONTAINER_OF(transport, struct sim_transport, transport);
}

static void sim_queue(struct sim_step *step, void (*take)(struct sim_step *step))
{
    bool is_slow = !sim.is_calm && sim_roll(300) == 0;
    step->at_ms = sim_now_ms() + sim_roll(is_slow ? 1500 : 6);
    step->take = take;
    list_append(&step->transport->client->steps, &step->request.link);
}

static struct sim_step *sim_step_new(struct transport *transport,
                                     void (*take)(struct sim_step *step), void *data)
{
    struct sim_step *step = memory_zeroed(1, sizeof *step);
    step->transport = sim_transport_of(transport);
    step->data = data;
    sim_queue(step, take);
    return step;
}

static void sim_abandon(struct request *request)
{
    list_remove(&request->link);
    free(CONTAINER_OF(request, struct sim_step, request));
}

static struct sim_transaction *sim_join_transaction(struct sim_transport *transport)
{
    if (transport->is_transactional && transport->transaction == NULL) {
        CHECK(sim.transaction_count < SIM_TRANSACTIONS_MAX);
        transport->transaction = &sim.transactions[sim.transaction_count++];
        transport->transaction->began_ms = sim_now_ms();
    }
    return transport->transaction;
}

static void sim_take_write(struct sim_step *step)
{
    if (!step->transport->client->is_dead) {
        const struct record *landed =
            sim_append(&step->write->record, sim_join_transaction(step->transport));
        step->write->record.partition = landed->partition;
        step->write->record.offset = landed->offset;
    }
    step->write->done(step->write, NULL);
}

static bool sim_write(struct transport *transport, struct transport_write *write, struct error *err)
{
    (void)err;
    sim_step_new(transport, sim_take_write, NULL)->write = write;
    return true;
}

static void sim_take_topic(struct sim_step *step)
{
    step->on_topic(step->data,
                   &(struct topic_info){.partitions = SIM_PARTITIONS, .is_imitation = true}, NULL);
}

static struct request *sim_find_topic(struct transport *transport, const struct topic_spec *spec,
                                      topic_callback *done, void *data)
{
    (void)spec;
    struct sim_step *step = sim_step_new(transport, sim_take_topic, data);
    step->on_topic = done;
    return &step->request;
}

static void sim_take_ends(struct sim_step *step)
{
    struct end_offset ends[SIM_PARTITIONS];
    for (size_t i = 0; i < step->count; i++) {
        ends[i] = (struct end_offset){
            step->partitions[i], position_of_number(sim.logs[SIM_STATE][step->partitions[i]].end)};
    }
    step->on_ends(step->data, ends, step->count, NULL);
}

static struct request *sim_end_offsets(struct transport *transport, const char *topic,
                                       const int32_t *partitions, size_t count,
                                       end_offsets_callback *done, void *data)
{
    CHECK(sim_topic(topic) == SIM_STATE);
    struct sim_step *step = sim_step_new(transport, sim_take_ends, data);
    memcpy(step->partitions, partitions, count * sizeof *partitions);
    step->count = count;
    step->on_ends = done;
    return &step->request;
}

/* ---- Transactions ---- */

static void sim_take_answer(struct sim_step *step)
{
    if (!step->transport->is_closing) {
        step->on_transaction(step->data, step->failure);
    }
}

static void sim_end_transaction(struct sim_step *step, bool commits)
{
    static struct error fenced = {ERROR_UNAVAILABLE, "the generation is stale"};
    static struct error unknown = {ERROR_FAILED, "the outcome is unknown"};
    struct sim_transaction *transaction = step->transport->transaction;
    bool is_lost =
        step->transport->client->is_dead || (transaction && transaction->fate != SIM_OPEN);
    if (transaction && !is_lost) {
        transaction->fate = commits ? SIM_COMMITTED : SIM_ABORTED;
    }
    for (int i = 0; commits && !is_lost && i < 2 * SIM_PARTITIONS; i++) {
        int64_t offset = transaction->offsets[i % 2][i / 2];
        sim.offsets[i % 2][i / 2] = offset ? offset : sim.offsets[i % 2][i / 2];
    }
    step->transport->transaction = NULL;
    step->failure = is_lost || (!sim.is_calm && sim_roll(150) == 0) ? &unknown
                    : !commits && step->count > 0                   ? &fenced
                                                                    : NULL;
    sim_queue(step, sim_take_answer);
}

static void sim_take_abort(struct sim_step *step)
{
    sim_end_transaction(step, false);
}

static void sim_take_commit(struct sim_step *step)
{
    sim_end_transaction(step, true);
}

/* As Kafka does, it goes by the generation alone, and a transaction that has passed may end later.
 */
static void sim_take_offsets(struct sim_step *step)
{
    bool passes = step->generation == sim.generation || sim.ignores_generations;
    sim.fenced_count += !passes;
    if (passes && !step->transport->client->is_dead) {
        memcpy(sim_join_transaction(step->transport)->offsets, step->offsets, sizeof step->offsets);
    }
    sim_queue(step, passes ? sim_take_commit : sim_take_abort);
}

static void sim_begin(struct transport *transport, transaction_callback *done, void *data)
{
    sim_step_new(transport, sim_take_abort, data)->on_transaction = done;
}

static void sim_commit(struct transport *transport, const struct transaction_commit *commit,
                       transaction_callback *done, void *data)
{
    struct sim_step *step = sim_step_new(transport, sim_take_offsets, data);
    step->on_transaction = done;
    step->count = commit->count;
    step->generation = CONTAINER_OF(commit->member, struct sim_consumer, consumer)->generation;
    for (size_t i = 0; i < commit->count; i++) {
        const struct partition *partition = commit->offsets[i].partition;
        step->offsets[sim_topic(partition->topic)][partition->index] =
            position_number(commit->offsets[i].offset) + 1;
    }
}

static bool sim_offset_is_stable(int topic, int32_t partition)
{
    for (size_t i = sim.oldest_open; topic <= SIM_RIGHT && i < sim.transaction_count; i++) {
        if (sim.transactions[i].fate == SIM_OPEN && sim.transactions[i].offsets[topic][partition]) {
            return false;
        }
    }
    return true;
}

static void sim_time_out_transactions(void)
{
    for (; sim.oldest_open < sim.transaction_count; sim.oldest_open++) {
        struct sim_transaction *oldest = &sim.transactions[sim.oldest_open];
        if (oldest->fate == SIM_OPEN &&
            sim_now_ms() < oldest->began_ms + SIM_TRANSACTION_TIMEOUT_MS) {
            break;
        }
        oldest->fate = oldest->fate == SIM_OPEN ? SIM_ABORTED : oldest->fate;
    }
}

/* ---- The group ---- */

static void sim_evict(struct sim_client *client)
{
    for (int i = 0; client->member && i < SIM_PARTITIONS; i++) {
        sim.owners[i] = sim.owners[i] == client->member ? NULL : sim.owners[i];
    }
    if (client->member) {
        client->member->is_evicted = true;
        client->member = NULL;
        sim.generation++;
    }
}

static struct sim_consumer *sim_rightful_owner(int partition)
{
    for (int i = 0; i < SIM_CLIENTS; i++) {
        struct sim_consumer *member = sim.clients[(partition + sim.turn + i) % SIM_CLIENTS].member;
        if (member) {
            return member;
        }
    }
    return NULL;
}

static void sim_serve_member(struct sim_consumer *member)
{
    struct partition *changed[SIM_PARTITIONS];
    size_t count = 0;
    if (!member->is_evicted) {
        member->generation = sim.generation;
    }
    for (int i = 0; !member->owes_release && i < SIM_PARTITIONS; i++) {
        struct sim_cursor *cursor = &member->cursors[SIM_STATE][i];
        if (cursor->phase == CURSOR_HELD &&
            (member->is_evicted || sim_rightful_owner(i) != member)) {
            member->is_revoking[i] = true;
            changed[count++] = &cursor->partition;
        }
    }
    if (count > 0) {
        member->owes_release = true;
        member->spec.callbacks->on_revoke(member->spec.data, changed, count,
                                          member->is_evicted ? 0 : 5000);
    }
    if (member->owes_release) {
        return;
    }
    bool has_joined = member->client->member == NULL;
    member->is_evicted = false;
    member->client->member = member;
    for (int i = 0; i < SIM_PARTITIONS; i++) {
        if (sim.owners[i] == NULL && sim_rightful_owner(i) == member) {
            sim.owners[i] = member;
            member->cursors[SIM_STATE][i] = (struct sim_cursor){
                .partition = {.topic = sim_topics[SIM_STATE], .index = i}, .phase = CURSOR_HELD};
            changed[count++] = &member->cursors[SIM_STATE][i].partition;
        }
    }
    if (count > 0 || has_joined) {
        member->generation = ++sim.generation;
        member->spec.callbacks->on_assign(member->spec.data, changed, count);
    }
}

/* ---- Consumers ---- */

static struct sim_consumer *sim_consumer_of(struct consumer *consumer)
{
    return CONTAINER_OF(consumer, struct sim_consumer, consumer);
}

static struct sim_cursor *sim_cursor_of(struct partition *partition)
{
    return CONTAINER_OF(partition, struct sim_cursor, partition);
}

static void sim_serve_cursor(struct sim_consumer *consumer, struct sim_cursor *cursor, int topic)
{
    const struct consumer_callbacks *callbacks = consumer->spec.callbacks;
    struct partition *partition = &cursor->partition;
    if (cursor->phase == CURSOR_ADDED && sim_offset_is_stable(topic, partition->index)) {
        int64_t committed = topic <= SIM_RIGHT ? sim.offsets[topic][partition->index] - 1 : -1;
        cursor->stored = partition->committed = position_of_number(committed);
        partition->start = committed >= 0 ? partition->committed : partition->start;
        cursor->next = position_number(position_max(partition->start, POSITION_FIRST));
        cursor->phase = CURSOR_HELD;
        callbacks->on_assign(consumer->spec.data, &partition, 1);
    }
    if (cursor->phase != CURSOR_HELD) {
        return;
    }
    const struct sim_log *log = &sim.logs[topic][partition->index];
    for (; !cursor->is_paused && cursor->next < log->end; cursor->next++) {
        const struct sim_transaction *transaction = log->transactions[cursor->next];
        const struct record *record = log->records[cursor->next];
        if (transaction && transaction->fate == SIM_OPEN) {
            break;
        }
        if (sim_is_committed(log, cursor->next) &&
            !(sim.hides_checkpoints && slice_starts_with(record->key, SLICE("c/")))) {
            callbacks->on_record(consumer->spec.data, partition, record);
        }
    }
    if (!cursor->is_paused && cursor->told_end != cursor->next) {
        cursor->told_end = cursor->next;
        callbacks->on_end(consumer->spec.data, partition, position_of_number(cursor->next));
    }
    if (partition->has_new_finished) {
        partition->has_new_finished = false;
        partition->committed = cursor->stored;
        callbacks->on_committed(consumer->spec.data, partition);
    }
}

static void sim_pause(struct consumer *consumer, struct partition *partition, bool paused)
{
    (void)consumer;
    sim_cursor_of(partition)->is_paused = paused;
}

static void sim_store(struct consumer *consumer, struct partition *partition,
                      struct position offset)
{
    (void)consumer;
    sim_cursor_of(partition)->stored = offset;
}

static void sim_add(struct consumer *consumer, const struct partition_offset *positions,
                    size_t count)
{
    for (size_t i = 0; i < count; i++) {
        int topic = sim_topic(positions[i].topic);
        struct sim_cursor *cursor =
            &sim_consumer_of(consumer)->cursors[topic][positions[i].partition];
        CHECK(cursor->phase == CURSOR_UNUSED);
        *cursor = (struct sim_cursor){.partition = {.topic = sim_topics[topic],
                                                    .index = positions[i].partition,
                                                    .start = positions[i].offset},
                                      .phase = CURSOR_ADDED,
                                      .told_end = -1};
    }
}

static void sim_drop(struct consumer *consumer, struct partition *partition)
{
    (void)consumer;
    finished_free(&partition->finished);
    buffer_free(&partition->waiting_keys);
    sim_cursor_of(partition)->phase = CURSOR_UNUSED;
}

static void sim_release(struct consumer *consumer)
{
    struct sim_consumer *member = sim_consumer_of(consumer);
    for (int i = 0; i < SIM_PARTITIONS; i++) {
        if (member->is_revoking[i]) {
            member->is_revoking[i] = false;
            member->cursors[SIM_STATE][i].phase = CURSOR_UNUSED;
            sim.owners[i] = sim.owners[i] == member ? NULL : sim.owners[i];
        }
    }
    member->owes_release = false;
}

static void sim_close_consumer(struct consumer *consumer, void (*closed)(void *data), void *data)
{
    sim_consumer_of(consumer)->closed = closed;
    sim_consumer_of(consumer)->closed_data = data;
}

static struct consumer *sim_consume(struct transport *transport, const struct consumer_spec *spec,
                                    struct error *err)
{
    (void)err;
    static const struct consumer_ops ops = {.pause = sim_pause,
                                            .store = sim_store,
                                            .add = sim_add,
                                            .drop = sim_drop,
                                            .release = sim_release,
                                            .close = sim_close_consumer};
    struct sim_consumer *consumer = memory_zeroed(1, sizeof *consumer);
    consumer->consumer.ops = &ops;
    consumer->client = sim_transport_of(transport)->client;
    consumer->spec = *spec;
    list_append(&consumer->client->consumers, &consumer->link);
    return &consumer->consumer;
}

/* ---- Clients ---- */

static void sim_serve_consumer(struct sim_consumer *consumer)
{
    struct sim_client *client = consumer->client;
    if (consumer->closed) {
        if (client->member == consumer) {
            sim_evict(client);
        }
        list_remove(&consumer->link);
        consumer->closed(consumer->closed_data);
        free(consumer);
    } else if (consumer->spec.is_dynamic) {
        for (int i = 0; !client->is_dead && i < SIM_TOPICS * SIM_PARTITIONS; i++) {
            sim_serve_cursor(consumer, &consumer->cursors[i % SIM_TOPICS][i / SIM_TOPICS],
                             i % SIM_TOPICS);
        }
    } else if (!client->is_dead && sim_now_ms() >= client->deaf_until_ms) {
        sim_serve_member(consumer);
    }
}

static void sim_on_tick(void *data)
{
    struct sim_client *client = data;
    sim_time_out_transactions();
    while (!list_is_empty(&client->steps)) {
        struct sim_step *step = CONTAINER_OF(client->steps.next, struct sim_step, request.link);
        if (step->at_ms > sim_now_ms()) {
            break;
        }
        list_remove(&step->request.link);
        step->take(step);
        if (list_is_empty(&step->request.link)) {
            free(step);
        }
    }
    LIST_EACH (link, &client->consumers) {
        sim_serve_consumer(CONTAINER_OF(link, struct sim_consumer, link));
    }
    timer_start(&client->tick, SIM_TICK_MS);
}

static void sim_take_close(struct sim_step *step)
{
    LIST_EACH (link, &step->transport->client->steps) {
        if (CONTAINER_OF(link, struct sim_step, request.link)->transport == step->transport) {
            sim_queue(step, sim_take_close); /* A commit that is under way goes on without it. */
            return;
        }
    }
    free(step->transport);
    step->closed(step->data);
}

static void sim_close(struct transport *transport, void (*closed)(void *data), void *data)
{
    metadata_free(transport);
    sim_transport_of(transport)->is_closing = true;
    sim_step_new(transport, sim_take_close, data)->closed = closed;
}

static const char *sim_outage(const struct transport *transport)
{
    (void)transport;
    return NULL;
}

static struct transport *sim_open_transactional(struct transport *transport, const char *id,
                                                struct error *err)
{
    (void)id, (void)err;
    struct sim_transport *opened = memory_zeroed(1, sizeof *opened);
    opened->transport.ops = transport->ops;
    opened->client = sim_transport_of(transport)->client;
    opened->is_transactional = true;
    return &opened->transport;
}

static void sim_client_init(struct sim_client *client)
{
    static const struct transaction_ops transaction = {sim_begin, sim_commit};
    static const struct transport_ops ops = {
        .write = sim_write,
        .find_topic = sim_find_topic,
        .end_offsets = sim_end_offsets,
        .abandon = sim_abandon,
        .consume = sim_consume,
        .outage = sim_outage,
        .close = sim_close,
        .open_transactional = sim_open_transactional,
        .transaction = &transaction,
    };
    client->main = (struct sim_transport){.transport.ops = &ops, .client = client};
    list_init(&client->steps);
    list_init(&client->consumers);
    timer_init(&client->tick, sim.loop, sim_on_tick, client);
    timer_soon(&client->tick);
}

static void sim_free(void)
{
    for (int i = 0; i < SIM_CLIENTS; i++) {
        CHECK(list_is_empty(&sim.clients[i].steps) && list_is_empty(&sim.clients[i].consumers));
        timer_stop(&sim.clients[i].tick);
    }
    for (int i = 0; i < SIM_TOPICS * SIM_PARTITIONS; i++) {
        struct sim_log *log = &sim.logs[i % SIM_TOPICS][i / SIM_TOPICS];
        while (log->end > 0) {
            free(log->records[--log->end]);
        }
    }
}
