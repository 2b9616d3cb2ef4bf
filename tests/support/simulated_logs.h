/* The simulated Kafka's logs, and the writes and transactions that fill them. Each step of a client
 * reaches the broker after a delay, and all chance comes from one seed. */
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

/* What goes with an offset that is committed outside a transaction. */
struct sim_metadata {
    struct finished finished;
    int64_t waiting_count;
    struct buffer waiting_keys;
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
    int topic;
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
    bool is_lost; /* The write never reaches the broker. */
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
    struct sim_metadata metadata[SIM_PARTITIONS];
    struct sim_client clients[SIM_CLIENTS];
    struct sim_consumer *owners[SIM_PARTITIONS];
    int generation;
    int turn; /* Moves the partitions round the members. */
    bool is_calm;
    int64_t stalled_until_ms[SIM_TOPICS]; /* Writes to other topics go ahead. */
    bool loses_late_writes; /* What a member has yet to send goes when its partition does. */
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

/* SIM_TOPICS if there is none of that name. */
static int sim_topic(const char *name)
{
    int topic = 0;
    while (topic < SIM_TOPICS && strcmp(sim_topics[topic], name) != 0) {
        topic++;
    }
    return topic;
}

static int32_t sim_partition_of(const struct record *record)
{
    return record->partition == PARTITION_ANY ? placement_of_key(record->key, SIM_PARTITIONS)
                                              : record->partition;
}

static const struct record *sim_append(const struct record *record,
                                       const struct sim_transaction *transaction)
{
    int topic = sim_topic(record->topic);
    int32_t partition = sim_partition_of(record);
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
    if (!step->transport->client->is_dead && !step->is_lost) {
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

static void sim_take_missing(struct sim_step *step)
{
    step->on_topic(step->data, NULL, &(struct error){ERROR_MISSING, "there is no such topic"});
}

static struct request *sim_find_topic(struct transport *transport, const struct topic_spec *spec,
                                      topic_callback *done, void *data)
{
    bool exists = sim_topic(spec->name) < SIM_TOPICS;
    struct sim_step *step =
        sim_step_new(transport, exists ? sim_take_topic : sim_take_missing, data);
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
