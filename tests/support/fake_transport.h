/* A transport in memory for one consumer, which a test can stall at any step. Nothing happens
 * between calls of fake_step(). */
#pragma once

#include "base/list.h"
#include "base/memory.h"
#include "support/at.h"
#include "transport/metadata.h"

enum { FAKE_PARTITIONS = 2, FAKE_TOPICS_MAX = 16, FAKE_RECORDS_MAX = 4096 };

struct fake_topic {
    char name[TOPIC_NAME_BYTES_MAX + 1];
    bool exists;
    struct topic_id id;
    bool is_unavailable;                      /* Looking it up fails. */
    bool stalled;                             /* Writes to it get no answer. */
    size_t value_bytes_max;                   /* 0 for no limit. */
    struct record *records[FAKE_RECORDS_MAX]; /* Of all partitions, in the order they landed. */
    size_t count;
    int64_t ends[FAKE_PARTITIONS];
};

/* Also a write that is waiting for its answer. */
struct fake_request {
    struct request base;
    struct fake_topic *topic;
    struct transport_write *write;
    topic_callback *on_topic;
    end_offsets_callback *on_ends;
    void *data;
    struct end_offset ends[FAKE_PARTITIONS];
    size_t count;
};

struct fake {
    struct transport transport;
    struct consumer consumer;
    struct fake_topic topics[FAKE_TOPICS_MAX];
    struct list requests;

    bool reader_stalled;
    bool refuses_ends[FAKE_PARTITIONS];
    size_t ends_asked;
    size_t releases;

    struct consumer_spec spec;
    struct fake_topic *consumed; /* NULL while there is no consumer. */
    struct partition partitions[FAKE_PARTITIONS];
    bool assigned[FAKE_PARTITIONS];
    int64_t positions[FAKE_PARTITIONS];
    void (*closed)(void *data);
    void *closed_data;
};

/* Makes it known, but not exist. */
static struct fake_topic *fake_topic(struct fake *fake, const char *name)
{
    struct fake_topic *topic = fake->topics;
    while (topic->name[0] && strcmp(topic->name, name) != 0) {
        CHECK(++topic < fake->topics + FAKE_TOPICS_MAX);
    }
    memmove(topic->name, name, strlen(name) + 1);
    return topic;
}

static const struct record *fake_append(struct fake_topic *topic, const struct record *record)
{
    CHECK(topic->count < FAKE_RECORDS_MAX);
    struct record *copy = memory_alloc(sizeof *copy + record_size(record));
    record_copy(copy, record, (char *)(copy + 1));
    copy->topic = topic->name;
    copy->partition = record->partition == PARTITION_ANY ? 0 : record->partition;
    copy->offset = AT(topic->ends[copy->partition]++);
    return topic->records[topic->count++] = copy;
}

static struct fake_request *fake_request(struct transport *transport, const char *topic)
{
    struct fake *fake = CONTAINER_OF(transport, struct fake, transport);
    struct fake_request *request = memory_zeroed(1, sizeof *request);
    request->topic = fake_topic(fake, topic);
    list_append(&fake->requests, &request->base.link);
    return request;
}

static bool fake_write(struct transport *transport, struct transport_write *write,
                       struct error *err)
{
    (void)err;
    fake_request(transport, write->record.topic)->write = write;
    return true;
}

static struct request *fake_find_topic(struct transport *transport, const struct topic_spec *spec,
                                       topic_callback *done, void *data)
{
    struct fake_request *request = fake_request(transport, spec->name);
    request->topic->exists |= spec->mode == TOPIC_CREATE;
    request->on_topic = done;
    request->data = data;
    return &request->base;
}

static struct request *fake_end_offsets(struct transport *transport, const char *topic,
                                        const int32_t *partitions, size_t count,
                                        end_offsets_callback *done, void *data)
{
    struct fake_request *request = fake_request(transport, topic);
    CONTAINER_OF(transport, struct fake, transport)->ends_asked++;
    for (size_t i = 0; i < count; i++) {
        request->ends[i] =
            (struct end_offset){partitions[i], AT(request->topic->ends[partitions[i]])};
    }
    request->count = count;
    request->on_ends = done;
    request->data = data;
    return &request->base;
}

static void fake_abandon(struct request *request)
{
    list_remove(&request->link);
    free(request);
}

static struct consumer *fake_consume(struct transport *transport, const struct consumer_spec *spec,
                                     struct error *err)
{
    (void)err;
    struct fake *fake = CONTAINER_OF(transport, struct fake, transport);
    fake->spec = *spec;
    fake->consumed = fake_topic(fake, spec->topics[0]);
    CHECK(fake->consumed->exists);
    return &fake->consumer;
}

static const char *fake_outage(const struct transport *transport)
{
    (void)transport;
    return NULL;
}

static void fake_release(struct consumer *consumer)
{
    CONTAINER_OF(consumer, struct fake, consumer)->releases++;
}

static void fake_close_consumer(struct consumer *consumer, void (*closed)(void *data), void *data)
{
    struct fake *fake = CONTAINER_OF(consumer, struct fake, consumer);
    memset(fake->assigned, 0, sizeof fake->assigned);
    fake->consumed = NULL;
    fake->closed = closed;
    fake->closed_data = data;
}

static void fake_init(struct fake *fake)
{
    static const struct transport_ops transport_ops = {
        .write = fake_write,
        .find_topic = fake_find_topic,
        .end_offsets = fake_end_offsets,
        .abandon = fake_abandon,
        .consume = fake_consume,
        .outage = fake_outage,
    };
    static const struct consumer_ops consumer_ops = {.release = fake_release,
                                                     .close = fake_close_consumer};
    memset(fake, 0, sizeof *fake);
    fake->transport.ops = &transport_ops;
    fake->consumer.ops = &consumer_ops;
    list_init(&fake->requests);
}

/* Fails the writes that are left, as closing a transport does. */
static void fake_free(struct fake *fake)
{
    struct error closed = {ERROR_UNAVAILABLE, "closed"};
    metadata_free(&fake->transport);
    LIST_EACH (link, &fake->requests) {
        struct fake_request *request = CONTAINER_OF(link, struct fake_request, base.link);
        CHECK(request->write != NULL);
        request->write->done(request->write, &closed);
        free(request);
    }
    for (size_t i = 0; i < FAKE_TOPICS_MAX; i++) {
        while (fake->topics[i].count > 0) {
            free(fake->topics[i].records[--fake->topics[i].count]);
        }
    }
}

static inline void fake_assign_all(struct fake *fake)
{
    struct partition *partitions[FAKE_PARTITIONS];
    for (int32_t i = 0; i < FAKE_PARTITIONS; i++) {
        fake->partitions[i] = (struct partition){.topic = fake->consumed->name, .index = i};
        fake->assigned[i] = true;
        fake->positions[i] = 0;
        partitions[i] = &fake->partitions[i];
    }
    fake->spec.callbacks->on_assign(fake->spec.data, partitions, FAKE_PARTITIONS);
}

static inline void fake_revoke_all(struct fake *fake, int64_t patience_ms)
{
    struct partition *partitions[FAKE_PARTITIONS];
    for (size_t i = 0; i < FAKE_PARTITIONS; i++) {
        fake->assigned[i] = false;
        partitions[i] = &fake->partitions[i];
    }
    fake->spec.callbacks->on_revoke(fake->spec.data, partitions, FAKE_PARTITIONS, patience_ms);
}

static void fake_answer(const struct fake *fake, const struct fake_request *request)
{
    static const struct error missing = {ERROR_MISSING, "no such topic"};
    static const struct error too_large = {ERROR_TOO_LARGE, "too large for its topic"};
    static const struct error leaderless = {ERROR_UNAVAILABLE, "no leader"};
    struct fake_topic *topic = request->topic;
    struct transport_write *write = request->write;
    CHECK(request->on_topic || request->on_ends || write);
    if (request->on_topic && topic->is_unavailable) {
        request->on_topic(request->data, NULL, &leaderless);
    } else if (request->on_topic) {
        struct topic_info info = {
            .id = topic->id, .partitions = FAKE_PARTITIONS, .is_imitation = true};
        request->on_topic(request->data, topic->exists ? &info : NULL,
                          topic->exists ? NULL : &missing);
    } else if (request->on_ends) {
        bool refused = false;
        for (size_t i = 0; i < request->count; i++) {
            refused |= fake->refuses_ends[request->ends[i].partition];
        }
        request->on_ends(request->data, refused ? NULL : request->ends, request->count,
                         refused ? &leaderless : NULL);
    } else if (topic->value_bytes_max > 0 && write->record.value.size > topic->value_bytes_max) {
        write->done(write, &too_large);
    } else {
        const struct record *landed = fake_append(topic, &write->record);
        write->record.partition = landed->partition;
        write->record.offset = landed->offset;
        write->done(write, NULL);
    }
}

static bool fake_answer_one(struct fake *fake)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it does not see list_remove() mend the list. */
    LIST_EACH (link, &fake->requests) {
        struct fake_request *request = CONTAINER_OF(link, struct fake_request, base.link);
        if (!(request->write && request->topic->stalled)) {
            list_remove(link);
            fake_answer(fake, request);
            free(request);
            return true;
        }
    }
    return false;
}

static bool fake_read(struct fake *fake)
{
    bool any = false;
    for (size_t i = 0; i < fake->consumed->count; i++) {
        const struct record *record = fake->consumed->records[i];
        int32_t at = record->partition;
        if (fake->assigned[at] && record->offset.index >= fake->positions[at]) {
            fake->positions[at] = record->offset.index + 1;
            fake->spec.callbacks->on_record(fake->spec.data, &fake->partitions[at], record);
            any = true;
        }
    }
    for (size_t at = 0; at < FAKE_PARTITIONS; at++) {
        if (fake->assigned[at] && fake->positions[at] < fake->consumed->ends[at]) {
            fake->positions[at] = fake->consumed->ends[at];
            fake->spec.callbacks->on_end(fake->spec.data, &fake->partitions[at],
                                         AT(fake->positions[at]));
            any = true;
        }
    }
    return any;
}

/* Does all that is not stalled. False when that was nothing. */
static bool fake_step(struct fake *fake)
{
    bool any = false;
    while (fake_answer_one(fake)) {
        any = true;
    }
    if (fake->consumed && !fake->reader_stalled) {
        any |= fake_read(fake);
    }
    if (fake->closed) {
        void (*closed)(void *data) = fake->closed;
        fake->closed = NULL;
        closed(fake->closed_data);
    }
    return any;
}
