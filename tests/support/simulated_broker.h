/* A broker on simulated time, and the transports that reach it through a slow network. All chance
 * comes from one seed. Only the schedules topic keeps its records. */
#pragma once

#include "base/list.h"
#include "base/memory.h"
#include "format/header_names.h"
#include "support/at.h"
#include "transport/metadata.h"

#define SCHEDULES "schedules"
#define HISTORY "history"

enum { PARTITIONS = 3, LOG_RECORDS_MAX = 8192 };

struct log {
    struct record *records[LOG_RECORDS_MAX]; /* By place. NULL once compacted away. */
    int64_t end;
    int64_t cursor; /* Where its owners have trimmed it to. */
};

struct broker {
    uint64_t random;
    int64_t now_ms; /* The true time. */
    struct log logs[PARTITIONS];
    struct list requests;

    int64_t stride; /* An offset is a place times this, as if other ids lay between. */
    int64_t latency_ms_max;
    int64_t targets_missing_until_ms;
    int refused_ends_percent;
    bool stamps_history;

    /* Unless this is 0, its owners must trim the log, and its records are old after this long. */
    int64_t aging_ms;
    int trim_count;

    /* Each of these takes one safeguard away from the schedulers. */
    bool strips_versions;
    bool answers_with_position;
    bool drops_copies;

    void (*on_delivery)(const struct record *record, int client);
};

/* One process's connection. */
struct client {
    struct transport transport;
    struct consumer consumer;
    struct broker *broker;
    int index;
    bool is_cut_off; /* Nothing more that it writes leaves the process. */

    struct consumer_spec spec;
    bool is_member;
    bool owes_release;
    struct partition partitions[PARTITIONS];
    enum { HOLD_NONE, HOLD_READING, HOLD_REVOKED } holds[PARTITIONS];
    int64_t positions[PARTITIONS]; /* As places. */
    int64_t stalled_until_ms[PARTITIONS];
    void (*closed)(void *data);
    void *closed_data;
};

/* A question or a write. The broker acts on it at one time, and the client hears at a later one. */
struct simulated_request {
    struct request base;
    struct client *client;
    int64_t arrives_ms;
    int64_t returns_ms;
    bool has_arrived;
    const struct error *refusal;

    struct record *record;         /* A copy, which outlives a crash. */
    struct transport_write *write; /* NULL once its sender is gone. */
    topic_callback *on_topic;
    end_offsets_callback *on_ends;
    void *data;
    struct end_offset ends[PARTITIONS];
    size_t count;
    char topic[];
};

/* In [0, bound), by a linear congruential generator's high bits. */
static int64_t broker_draw(struct broker *broker, int64_t bound)
{
    broker->random = broker->random * UINT64_C(6364136223846793005) + 1;
    return (int64_t)(broker->random >> 24) % bound;
}

/* Mostly short, with a long tail. */
static int64_t broker_latency_ms(struct broker *broker)
{
    int64_t most_ms = broker->latency_ms_max / (broker_draw(broker, 5) == 0 ? 1 : 10);
    return broker_draw(broker, most_ms + 1);
}

static struct record *record_clone(const struct record *record, const char *topic)
{
    struct record *copy = memory_alloc(sizeof *copy + record_size(record));
    record_copy(copy, record, (char *)(copy + 1));
    copy->topic = topic;
    return copy;
}

static int64_t broker_append(struct broker *broker, struct record record)
{
    struct buffer kept = {0};
    for (struct header header; headers_next(&record.headers, &header);) {
        if (!broker->strips_versions || !slice_equal(header.name, HEADER_OWN("version"))) {
            headers_append(&kept, header.name, header.value);
        }
    }
    struct log *log = &broker->logs[record.partition];
    CHECK(log->end < LOG_RECORDS_MAX);
    record.headers = buffer_slice(&kept);
    record.offset = AT(log->end * broker->stride);
    record.timestamp_ms = broker->now_ms - SCHEDULES_COMPACTION_LAG_MS + broker->aging_ms;
    bool is_copy = headers_find(record.headers, HEADER_OWN("pending-at")).data != NULL;
    log->records[log->end++] =
        is_copy && broker->drops_copies ? NULL : record_clone(&record, SCHEDULES);
    buffer_free(&kept);
    return record.offset.index;
}

/* Keeps each key's last record among those below `end`, and no tombstone below `expired_end`. */
static inline void log_compact(struct log *log, int64_t end, int64_t expired_end)
{
    for (int64_t at = 0; at < end; at++) {
        struct record *record = log->records[at];
        bool goes = record && record->value.data == NULL && at < expired_end;
        for (int64_t later = at + 1; record && !goes && later < end; later++) {
            goes = log->records[later] && slice_equal(log->records[later]->key, record->key);
        }
        if (goes) {
            free(record);
            log->records[at] = NULL;
        }
    }
}

/* ---- The transport ---- */

static struct simulated_request *request_of(struct list *link)
{
    return CONTAINER_OF(link, struct simulated_request, base.link);
}

static struct simulated_request *request_new(struct transport *transport, const char *topic,
                                             void *data)
{
    struct client *client = CONTAINER_OF(transport, struct client, transport);
    struct broker *broker = client->broker;
    struct simulated_request *request = memory_zeroed(1, sizeof *request + strlen(topic) + 1);
    memcpy(request->topic, topic, strlen(topic) + 1);
    request->client = client;
    request->data = data;
    request->arrives_ms =
        client->is_cut_off ? INT64_MAX : broker->now_ms + broker_latency_ms(broker);
    list_append(&broker->requests, &request->base.link);
    return request;
}

static void request_free(struct simulated_request *request)
{
    list_remove(&request->base.link);
    free(request->record);
    free(request);
}

static void request_abandon(struct request *request)
{
    request_free(request_of(&request->link));
}

static bool client_write(struct transport *transport, struct transport_write *write,
                         struct error *err)
{
    (void)err;
    struct simulated_request *request = request_new(transport, write->record.topic, NULL);
    request->write = write;
    request->record = record_clone(&write->record, request->topic);
    LIST_EACH (link, &request->client->broker->requests) {
        const struct simulated_request *ahead = request_of(link);
        if (ahead->client == request->client && ahead->write &&
            ahead->record->partition == write->record.partition &&
            strcmp(ahead->topic, request->topic) == 0 && ahead->arrives_ms > request->arrives_ms) {
            request->arrives_ms = ahead->arrives_ms;
        }
    }
    return true;
}

static struct request *client_find_topic(struct transport *transport, const struct topic_spec *spec,
                                         topic_callback *done, void *data)
{
    struct simulated_request *request = request_new(transport, spec->name, data);
    request->on_topic = done;
    return &request->base;
}

static struct request *client_end_offsets(struct transport *transport, const char *topic,
                                          const int32_t *partitions, size_t count,
                                          end_offsets_callback *done, void *data)
{
    struct simulated_request *request = request_new(transport, topic, data);
    request->on_ends = done;
    for (; request->count < count; request->count++) {
        request->ends[request->count].partition = partitions[request->count];
    }
    return &request->base;
}

static struct consumer *client_consume(struct transport *transport,
                                       const struct consumer_spec *spec, struct error *err)
{
    (void)err;
    struct client *client = CONTAINER_OF(transport, struct client, transport);
    client->spec = *spec;
    client->is_member = true;
    return &client->consumer;
}

static const char *client_outage(const struct transport *transport)
{
    (void)transport;
    return NULL;
}

static void client_release(struct consumer *consumer)
{
    struct client *client = CONTAINER_OF(consumer, struct client, consumer);
    CHECK(client->owes_release);
    client->owes_release = false;
    for (size_t i = 0; i < PARTITIONS; i++) {
        client->holds[i] = client->holds[i] == HOLD_REVOKED ? HOLD_NONE : client->holds[i];
    }
}

static void client_leave(struct consumer *consumer, void (*closed)(void *data), void *data)
{
    struct client *client = CONTAINER_OF(consumer, struct client, consumer);
    memset(client->holds, 0, sizeof client->holds);
    client->is_member = false;
    client->closed = closed;
    client->closed_data = data;
}

static void client_trim(struct consumer *consumer, struct partition *partition,
                        struct position offset)
{
    struct client *client = CONTAINER_OF(consumer, struct client, consumer);
    struct broker *broker = client->broker;
    struct log *log = &broker->logs[partition->index];
    int64_t place = (offset.index + broker->stride - 1) / broker->stride;
    log->cursor = place > log->cursor ? place : log->cursor;
    broker->trim_count++;
}

static void client_init(struct client *client, struct broker *broker, int index)
{
    static const struct transport_ops transport_ops = {
        .write = client_write,
        .find_topic = client_find_topic,
        .end_offsets = client_end_offsets,
        .abandon = request_abandon,
        .consume = client_consume,
        .outage = client_outage,
    };
    static const struct consumer_ops consumer_ops = {.release = client_release,
                                                     .close = client_leave};
    static const struct consumer_ops trimming_ops = {
        .trim = client_trim, .release = client_release, .close = client_leave};
    *client = (struct client){.transport.ops = &transport_ops,
                              .consumer.ops = broker->aging_ms ? &trimming_ops : &consumer_ops,
                              .broker = broker,
                              .index = index};
}

/* Fails its writes, as closing a transport does. Those that have left may still land. */
static void client_close(struct client *client)
{
    static const struct error closed = {ERROR_UNAVAILABLE, "closed"};
    struct broker *broker = client->broker;
    metadata_free(&client->transport);
    int64_t lost_from_ms = broker->now_ms + broker_draw(broker, 2 * broker->latency_ms_max + 1);
    LIST_EACH (link, &broker->requests) {
        struct simulated_request *request = request_of(link);
        if (request->client != client) {
            continue;
        }
        CHECK(request->record != NULL);
        if (request->write) {
            request->write->done(request->write, &closed);
            request->write = NULL;
        }
        if (request->arrives_ms >= lost_from_ms) {
            request_free(request);
        }
    }
}

/* ---- The passing of time ---- */

static void request_arrive(struct broker *broker, struct simulated_request *request)
{
    static const struct error missing = {ERROR_MISSING, "no such topic"};
    static const struct error leaderless = {ERROR_UNAVAILABLE, "no leader"};
    bool is_target = !slice_starts_with(slice_of(request->topic), SLICE(SCHEDULES)) &&
                     strcmp(request->topic, HISTORY) != 0;
    request->has_arrived = true;
    request->returns_ms = broker->now_ms + broker_latency_ms(broker);
    if (is_target && broker->now_ms < broker->targets_missing_until_ms) {
        request->refusal = &missing;
    } else if (request->on_ends) {
        request->refusal =
            broker_draw(broker, 100) < broker->refused_ends_percent ? &leaderless : NULL;
        for (struct end_offset *end = request->ends; end < request->ends + request->count; end++) {
            end->offset.index = broker->answers_with_position
                                    ? request->client->positions[end->partition]
                                    : broker->logs[end->partition].end;
            end->offset.index *= broker->stride;
        }
    } else if (request->record && is_target) {
        broker->on_delivery(request->record, request->client->index);
    } else if (request->record && strcmp(request->topic, SCHEDULES) == 0) {
        request->record->offset = AT(broker_append(broker, *request->record));
    } else if (request->write && broker->stamps_history) {
        request->write->appended_ms = broker->now_ms;
    }
}

static void request_return(struct simulated_request *request)
{
    const struct error *refusal = request->refusal;
    if (request->on_topic) {
        struct topic_info info = {.partitions = PARTITIONS, .is_imitation = true};
        request->on_topic(request->data, refusal ? NULL : &info, refusal);
    } else if (request->on_ends) {
        request->on_ends(request->data, refusal ? NULL : request->ends, request->count, refusal);
    } else if (request->write) {
        request->write->record.offset = request->record->offset;
        request->write->done(request->write, refusal);
    }
    request_free(request);
}

static void broker_step(struct broker *broker)
{
    struct list returning;
    list_init(&returning);
    LIST_EACH (link, &broker->requests) {
        struct simulated_request *request = request_of(link);
        if (!request->has_arrived && request->arrives_ms <= broker->now_ms) {
            request_arrive(broker, request);
        }
        if (request->has_arrived && request->returns_ms <= broker->now_ms) {
            list_remove(link);
            list_append(&returning, link);
        }
    }
    /* One at a time, since a callback may abandon any other request. */
    for (struct list *link; (link = list_shift(&returning));) {
        request_return(request_of(link));
    }
}

/* Gives the client a few records of each partition, so that a replay takes time. */
static void client_fetch(struct client *client)
{
    for (size_t i = 0; i < PARTITIONS; i++) {
        const struct log *log = &client->broker->logs[i];
        int64_t *position = &client->positions[i];
        if (client->holds[i] != HOLD_READING || *position == log->end ||
            client->broker->now_ms < client->stalled_until_ms[i]) {
            continue;
        }
        const struct consumer_callbacks *callbacks = client->spec.callbacks;
        for (int64_t left = broker_draw(client->broker, 8); left > 0 && *position < log->end;) {
            const struct record *record = log->records[(*position)++];
            if (record) {
                callbacks->on_record(client->spec.data, &client->partitions[i], record);
                left--;
            }
        }
        if (*position == log->end) {
            callbacks->on_end(client->spec.data, &client->partitions[i],
                              AT(log->end * client->broker->stride));
        }
    }
}
