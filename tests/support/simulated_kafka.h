/* Kafka on simulated time, with one consumer group, as each of several clients sees it. */
#pragma once

#include "support/simulated_logs.h"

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

static struct sim_cursor sim_cursor_at(int topic, int32_t index, struct position start)
{
    return (struct sim_cursor){
        .partition = {.topic = sim_topics[topic], .index = index, .start = start},
        .phase = CURSOR_ADDED,
        .told_end = -1,
    };
}

static void sim_read_commit(struct sim_cursor *cursor, int topic)
{
    struct partition *partition = &cursor->partition;
    int64_t committed = topic <= SIM_RIGHT ? sim.offsets[topic][partition->index] - 1 : -1;
    cursor->stored = partition->committed = position_of_number(committed);
    partition->start = committed >= 0 ? partition->committed : partition->start;
    cursor->next = position_number(position_max(partition->start, POSITION_FIRST));
    cursor->phase = CURSOR_HELD;
    if (committed >= 0) {
        const struct sim_metadata *metadata = &sim.metadata[partition->index];
        finished_copy(&partition->finished, &metadata->finished);
        partition->waiting_count = metadata->waiting_count;
        buffer_append(&partition->waiting_keys, buffer_slice(&metadata->waiting_keys));
    }
}

static void sim_write_commit(struct sim_cursor *cursor, int topic)
{
    const struct partition *partition = &cursor->partition;
    struct sim_metadata *metadata = &sim.metadata[partition->index];
    sim.offsets[topic][partition->index] = position_number(cursor->stored) + 1;
    finished_copy(&metadata->finished, &partition->finished);
    metadata->waiting_count = partition->waiting_count;
    metadata->waiting_keys.size = 0;
    buffer_append(&metadata->waiting_keys, buffer_slice(&partition->waiting_keys));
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
        struct sim_cursor *cursor = &member->cursors[member->topic][i];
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
            struct sim_cursor *cursor = &member->cursors[member->topic][i];
            *cursor = sim_cursor_at(member->topic, i, POSITION_NONE);
            sim_read_commit(cursor, member->topic);
            changed[count++] = &cursor->partition;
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

static void sim_fetch(struct sim_consumer *consumer, struct sim_cursor *cursor, int64_t count)
{
    const struct consumer_callbacks *callbacks = consumer->spec.callbacks;
    struct partition *partition = &cursor->partition;
    const struct sim_log *log = &sim.logs[sim_topic(partition->topic)][partition->index];
    for (; !cursor->is_paused && cursor->next < log->end; cursor->next++) {
        const struct sim_transaction *transaction = log->transactions[cursor->next];
        const struct record *record = log->records[cursor->next];
        if (transaction && transaction->fate == SIM_OPEN) {
            break;
        }
        if (count-- == 0) {
            return;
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
}

static void sim_confirm(struct sim_consumer *consumer, struct sim_cursor *cursor)
{
    cursor->partition.has_new_finished = false;
    cursor->partition.committed = cursor->stored;
    consumer->spec.callbacks->on_committed(consumer->spec.data, &cursor->partition);
}

/* For a consumer that is no member, and so commits nothing itself. */
static void sim_serve_cursor(struct sim_consumer *consumer, struct sim_cursor *cursor, int topic)
{
    struct partition *partition = &cursor->partition;
    if (cursor->phase == CURSOR_ADDED && sim_offset_is_stable(topic, partition->index)) {
        sim_read_commit(cursor, topic);
        consumer->spec.callbacks->on_assign(consumer->spec.data, &partition, 1);
    }
    if (cursor->phase == CURSOR_HELD) {
        sim_fetch(consumer, cursor, INT64_MAX);
        if (partition->has_new_finished) {
            sim_confirm(consumer, cursor);
        }
    }
}

/* For a member that reads the source itself. Its records come a few at a time. */
static void sim_serve_source(struct sim_consumer *member, int index)
{
    struct sim_cursor *cursor = &member->cursors[member->topic][index];
    const struct partition *partition = &cursor->partition;
    if (cursor->phase == CURSOR_HELD && !member->is_revoking[index] && sim_roll(3) == 0) {
        sim_fetch(member, cursor, sim_roll(12));
    }
    if (cursor->phase == CURSOR_HELD && sim.owners[index] == member && sim_roll(60) == 0 &&
        (partition->has_new_finished || !position_equal(cursor->stored, partition->committed))) {
        sim_write_commit(cursor, member->topic);
        sim_confirm(member, cursor);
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
        *cursor = sim_cursor_at(topic, positions[i].partition, positions[i].offset);
    }
}

static void sim_drop(struct consumer *consumer, struct partition *partition)
{
    (void)consumer;
    finished_free(&partition->finished);
    buffer_free(&partition->waiting_keys);
    sim_cursor_of(partition)->phase = CURSOR_UNUSED;
}

static void sim_let_go(struct sim_consumer *member, int index)
{
    sim_drop(&member->consumer, &member->cursors[member->topic][index].partition);
    LIST_EACH (link, &member->client->steps) {
        struct sim_step *step = CONTAINER_OF(link, struct sim_step, request.link);
        step->is_lost |= step->write && sim_partition_of(&step->write->record) == index &&
                         (sim.loses_late_writes || member->client->is_dead);
    }
}

static void sim_release(struct consumer *consumer)
{
    struct sim_consumer *member = sim_consumer_of(consumer);
    for (int i = 0; i < SIM_PARTITIONS; i++) {
        if (member->is_revoking[i]) {
            member->is_revoking[i] = false;
            sim_let_go(member, i);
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
    consumer->topic = spec->is_dynamic ? 0 : sim_topic(spec->topics[0]);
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
        for (int i = 0; !consumer->spec.is_dynamic && i < SIM_PARTITIONS; i++) {
            sim_let_go(consumer, i);
        }
        list_remove(&consumer->link);
        consumer->closed(consumer->closed_data);
        free(consumer);
    } else if (consumer->spec.is_dynamic) {
        for (int i = 0; !client->is_dead && i < SIM_TOPICS * SIM_PARTITIONS; i++) {
            sim_serve_cursor(consumer, &consumer->cursors[i % SIM_TOPICS][i / SIM_TOPICS],
                             i % SIM_TOPICS);
        }
    } else if (!client->is_dead) {
        if (sim_now_ms() >= client->deaf_until_ms) {
            sim_serve_member(consumer);
        }
        for (int i = 0; consumer->topic != SIM_STATE && i < SIM_PARTITIONS; i++) {
            sim_serve_source(consumer, i);
        }
    }
}

static struct sim_step *sim_next_step(const struct sim_client *client)
{
    LIST_EACH (link, &client->steps) {
        struct sim_step *step = CONTAINER_OF(link, struct sim_step, request.link);
        if (step->write == NULL || step->transport->is_transactional ||
            (!client->is_dead &&
             sim_now_ms() >= sim.stalled_until_ms[sim_topic(step->write->record.topic)])) {
            return step;
        }
    }
    return NULL;
}

static void sim_on_tick(void *data)
{
    struct sim_client *client = data;
    sim_time_out_transactions();
    for (struct sim_step *step; (step = sim_next_step(client)) && step->at_ms <= sim_now_ms();) {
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
    for (int i = 0; i < SIM_PARTITIONS; i++) {
        finished_free(&sim.metadata[i].finished);
        buffer_free(&sim.metadata[i].waiting_keys);
    }
    for (int i = 0; i < SIM_TOPICS * SIM_PARTITIONS; i++) {
        struct sim_log *log = &sim.logs[i % SIM_TOPICS][i / SIM_TOPICS];
        while (log->end > 0) {
            free(log->records[--log->end]);
        }
    }
}
