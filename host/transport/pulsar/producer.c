/* A producer keeps its name, and each batch its sequence number and its records, through every
 * reconnection. So a broker that deduplicates can tell a batch that it has already. */
#include "transport/pulsar/producer.h"

#include <inttypes.h>
#include <stdio.h>

#include "transport/pulsar/entry.h"
#include "transport/pulsar/handle.h"

enum {
    /* With this many batches unanswered, one that is not full waits to grow. */
    PRODUCER_EAGER_BATCHES = 4,
    PRODUCER_BATCHES_MAX = 1000, /* A broker stops reading a connection that has more. */
    PRODUCER_BYTES_MAX = 2 * 1024 * 1024,
    PRODUCER_SILENCE_MS = 30000,
    PRODUCER_LOOK_MS = 10000, /* For partitions that are added. */
    FRAMING_BYTES = 1024,     /* At least what a frame adds to a record's own metadata. */
    SCRATCH_KEPT_BYTES_MAX = 1024 * 1024,
};

/* An entry that has been sent, or the chunks of one record. */
struct sent_batch {
    struct list member;
    uint64_t sequence;
    size_t count;
    size_t bytes;
    size_t receipts_left;
};

struct partition_producer {
    struct handle handle;
    struct timer flush;
    struct timer silence;
    struct request *delay_check;
    uint64_t sequence;

    /* What its batches were made for. */
    const struct topic_id *id;
    size_t message_bytes_max;

    /* Linked by their `handle`: those of the batches, and then from `unsent` on the rest. */
    struct transport_write *first;
    struct transport_write *last;
    struct transport_write *unsent;
    size_t unsent_count;
    size_t unsent_bytes;

    struct list batches;
    size_t batch_count;
    size_t batch_bytes;
};

struct topic_producers {
    struct pulsar_topic *topic;
    struct topic_waiter waiter;
    int64_t looked_ms;
    size_t keyless_count;
    struct buffer by_partition; /* Of pointers. */
};

static struct partition_producer *producer_of(struct handle *handle)
{
    return CONTAINER_OF(handle, struct partition_producer, handle);
}

static struct pulsar *producer_pulsar(const struct partition_producer *producer)
{
    return producer->handle.topic->pulsar;
}

/* ---- Ending writes ---- */

static struct transport_write *producer_shift(struct partition_producer *producer)
{
    struct transport_write *write = producer->first;
    producer->first = write->handle;
    return write;
}

static void producer_pass_unsent(struct partition_producer *producer)
{
    producer->unsent_count--;
    producer->unsent_bytes -= record_size(&producer->unsent->record);
    producer->unsent = producer->unsent->handle;
}

static void producer_drop_batch(struct partition_producer *producer)
{
    struct sent_batch *batch =
        CONTAINER_OF(list_shift(&producer->batches), struct sent_batch, member);
    producer->batch_count--;
    producer->batch_bytes -= batch->bytes;
    free(batch);
}

/* Makes every write unsent again. */
static void producer_unbatch(struct partition_producer *producer)
{
    while (producer->batch_count > 0) {
        producer_drop_batch(producer);
    }
    timer_stop(&producer->silence);
    producer->unsent = producer->first;
    producer->unsent_count = producer->unsent_bytes = 0;
    for (const struct transport_write *write = producer->first; write; write = write->handle) {
        producer->unsent_count++;
        producer->unsent_bytes += record_size(&write->record);
    }
}

/* With no batch before it. */
static void producer_fail_first(struct partition_producer *producer, const struct error *err)
{
    producer_pass_unsent(producer);
    struct transport_write *write = producer_shift(producer);
    write->done(write, err);
}

static void producer_fail_all(struct partition_producer *producer, const struct error *err)
{
    producer_unbatch(producer);
    for (size_t left = producer->unsent_count; left > 0; left--) {
        producer_fail_first(producer, err);
    }
}

/* ---- Sending ---- */

/* From now on it is for the topic with that id alone. But what neap keeps for itself had better
 * reach a new topic than none. */
static void write_bind(struct transport_write *write, const struct topic_id *id)
{
    if (!write->is_internal && topic_id_is_known(id) &&
        !(write->topic_id && topic_id_is_known(write->topic_id))) {
        write->topic_id = id;
    }
}

static bool producer_admits(const struct partition_producer *producer,
                            const struct transport_write *write, struct error *err)
{
    const struct pulsar_topic *topic = producer->handle.topic;
    if (topic_id_is_outlived(write->topic_id, producer->id)) {
        return FAIL(err, ERROR_INVALID,
                    "the topic %s was replaced: this was meant for the one with the id %s",
                    topic->name, write->topic_id->text);
    }
    return write->record.deliver_at_ms == 0 || topic->holds_delayed ||
           write->record.deliver_at_ms <= loop_wall_ms(topic->pulsar->loop) ||
           FAIL(err, ERROR_INVALID, "%s can no longer be trusted to hold a delayed record back",
                topic->name);
}

static void producer_send_frame(struct partition_producer *producer, const struct entry_head *head,
                                struct slice payload)
{
    struct buffer *metadata = &producer_pulsar(producer)->metadata;
    size_t shared_bytes = metadata->size;
    entry_append_head(metadata, head);
    Pulsar__Send send = PULSAR__SEND__INIT;
    send.producer_id = producer->handle.attached.id;
    send.sequence_id = head->sequence;
    send.highest_sequence_id = head->sequence + head->record_count - 1;
    send.message_count = (int32_t)head->record_count;
    send.is_chunk = head->chunk_uuid.data != NULL;
    link_send(producer->handle.attached.link, &(Pulsar__Command){COMMAND_BASE, .send = &send},
              buffer_slice(metadata), payload);
    metadata->size = shared_bytes;
}

/* Sends the metadata that has been prepared with this payload, in as many chunks as it takes. */
static void producer_send_entry(struct partition_producer *producer, struct sent_batch *batch,
                                const struct transport_write *first, struct slice payload)
{
    struct pulsar *pulsar = producer_pulsar(producer);
    struct entry_head head = {
        .producer = slice_of(producer->handle.name),
        .sequence = batch->sequence,
        .published_ms = loop_wall_ms(pulsar->loop),
        .deliver_at_ms = first->record.deliver_at_ms,
        .plain_bytes = payload.size,
        .is_batch = batch->count > 1,
        .record_count = batch->count,
    };
    /* A Key_Shared subscription gives a whole entry to one consumer, by one key. If that is the
     * same for all of a partition, no key of a record can reach two consumers. */
    char lane[16];
    (void)snprintf(lane, sizeof lane, "%" PRId32, producer->handle.partition);
    head.ordering_key = pulsar->config.batch_records_max > 1 ? slice_of(lane) : SLICE_NULL;
    batch->bytes = pulsar->metadata.size + payload.size;

    size_t room = producer->message_bytes_max - FRAMING_BYTES - pulsar->metadata.size;
    if (payload.size <= room && pulsar->config.codec != PULSAR_NONE) {
        pulsar_compress(pulsar->config.codec, payload, &pulsar->compressed);
        if (pulsar->compressed.size < payload.size) {
            head.codec = pulsar->config.codec;
            payload = buffer_slice(&pulsar->compressed);
        }
    }
    char uuid[sizeof producer->handle.name + 24];
    head.chunk_count = batch->receipts_left =
        payload.size <= room ? 1 : (payload.size - 1) / room + 1;
    if (head.chunk_count > 1) {
        (void)snprintf(uuid, sizeof uuid, "%s-%" PRIu64, producer->handle.name, batch->sequence);
        head.chunk_uuid = slice_of(uuid);
        head.chunked_bytes = payload.size;
    }
    for (; head.chunk_index < head.chunk_count; head.chunk_index++) {
        size_t at = head.chunk_index * room;
        size_t size = payload.size - at < room ? payload.size - at : room;
        producer_send_frame(producer, &head, (struct slice){payload.data + at, size});
    }
}

/* Packs up to `count_max` writes into the payload of a batch, and returns how many. */
static size_t producer_pack(const struct partition_producer *producer,
                            const struct transport_write *write, size_t count_max)
{
    struct pulsar *pulsar = producer_pulsar(producer);
    size_t bytes_max = (size_t)pulsar->config.batch_bytes_max;
    bytes_max =
        bytes_max < producer->message_bytes_max / 2 ? bytes_max : producer->message_bytes_max / 2;
    struct buffer *payload = &pulsar->payload;
    struct error ignored; /* It will be met again, when that write is the first. */
    size_t count = 0;
    for (payload->size = 0; write && count < count_max; count++, write = write->handle) {
        size_t packed = payload->size;
        if (write->record.deliver_at_ms != 0 || packed + record_size(&write->record) > bytes_max ||
            !producer_admits(producer, write, &ignored) ||
            !entry_append_batched(payload, &write->record, write->is_internal, &ignored) ||
            payload->size > bytes_max) {
            payload->size = packed;
            break;
        }
    }
    return count;
}

/* Sends at most `batch->count` writes from `first` on, and sets that to how many it was. False if
 * the first can never be sent. */
static bool producer_send(struct partition_producer *producer, struct sent_batch *batch,
                          const struct transport_write *first, struct error *err)
{
    struct pulsar *pulsar = producer_pulsar(producer);
    pulsar->metadata.size = 0;
    batch->count = batch->count > 1 ? producer_pack(producer, first, batch->count) : 1;
    if (batch->count > 1) {
        producer_send_entry(producer, batch, first, buffer_slice(&pulsar->payload));
        return true;
    }
    batch->count = 1;
    struct slice value = first->record.value.data ? first->record.value : SLICE("");
    if (!entry_append_record(&pulsar->metadata, &first->record, first->is_internal, err)) {
        return false;
    }
    /* Few clients join chunks unless they are set up to, so only neap's own topics get any. */
    size_t needed = FRAMING_BYTES + pulsar->metadata.size;
    needed += first->is_internal && value.size > FRAMING_BYTES ? value.size / 256 + FRAMING_BYTES
                                                               : value.size;
    if (needed > producer->message_bytes_max) {
        return FAIL(err, ERROR_TOO_LARGE,
                    "it is too large for the broker's maxMessageSize of %zu bytes; raise that, or "
                    "store the payload elsewhere and send a reference",
                    producer->message_bytes_max);
    }
    producer_send_entry(producer, batch, first, value);
    return true;
}

static bool producer_has_full_batch(const struct partition_producer *producer)
{
    const struct pulsar_config *config = &producer_pulsar(producer)->config;
    return producer->unsent_count >= (size_t)config->batch_records_max ||
           producer->unsent_bytes >= (size_t)config->batch_bytes_max ||
           producer->unsent->record.deliver_at_ms != 0;
}

/* Returns false when the rest must wait. */
static bool producer_send_next(struct partition_producer *producer)
{
    if (producer->batch_count >= PRODUCER_BATCHES_MAX ||
        producer->batch_bytes >= PRODUCER_BYTES_MAX ||
        (producer->batch_count >= PRODUCER_EAGER_BATCHES && !producer_has_full_batch(producer))) {
        return false;
    }
    size_t count_max = (size_t)producer_pulsar(producer)->config.batch_records_max;
    struct sent_batch made = {
        .sequence = producer->sequence,
        .count = producer->unsent_count < count_max ? producer->unsent_count : count_max,
    };
    struct error err;
    if (!producer_admits(producer, producer->unsent, &err) ||
        !producer_send(producer, &made, producer->unsent, &err)) {
        if (producer->batch_count == 0) {
            producer_fail_first(producer, &err);
        }
        return producer->batch_count == 0;
    }
    for (size_t i = 0; i < made.count; i++) {
        write_bind(producer->unsent, producer->id);
        producer_pass_unsent(producer);
    }
    struct sent_batch *batch = memory_alloc(sizeof *batch);
    *batch = made;
    list_append(&producer->batches, &batch->member);
    producer->sequence += batch->count;
    producer->batch_bytes += batch->bytes;
    if (producer->batch_count++ == 0) {
        timer_start(&producer->silence, PRODUCER_SILENCE_MS);
    }
    return true;
}

static void producer_on_flush(void *data)
{
    struct partition_producer *producer = data;
    while (producer->unsent && producer->handle.is_open && producer->delay_check == NULL &&
           producer_send_next(producer)) {
    }
    struct pulsar *pulsar = producer_pulsar(producer);
    struct buffer *scratch[] = {&pulsar->metadata, &pulsar->payload, &pulsar->compressed};
    for (size_t i = 0; i < COUNT_OF(scratch); i++) {
        if (scratch[i]->capacity > SCRATCH_KEPT_BYTES_MAX) {
            buffer_free(scratch[i]);
        }
    }
}

/* ---- The broker's side ---- */

static void producer_resume(struct partition_producer *producer, bool is_unchanged)
{
    if (!is_unchanged || producer->id != producer->handle.id ||
        producer->message_bytes_max != link_message_bytes_max(producer->handle.attached.link)) {
        producer_unbatch(producer);
    }
    producer->id = producer->handle.id;
    producer->message_bytes_max = link_message_bytes_max(producer->handle.attached.link);
    const struct transport_write *write = producer->first;
    LIST_EACH (member, &producer->batches) {
        struct sent_batch *batch = CONTAINER_OF(member, struct sent_batch, member);
        struct sent_batch again = *batch;
        struct error err;
        CHECK(write && producer_send(producer, &again, write, &err) && again.count == batch->count);
        batch->receipts_left = again.receipts_left;
        for (size_t i = 0; i < batch->count; i++) {
            write = write->handle;
        }
        timer_start(&producer->silence, PRODUCER_SILENCE_MS);
    }
    timer_soon(&producer->flush);
}

static void producer_on_delay_checked(void *data, const struct topic_info *info,
                                      const struct error *err)
{
    struct partition_producer *producer = data;
    producer->delay_check = NULL;
    if (info) {
        producer_resume(producer, info->delay->obstacle == NULL);
    } else {
        handle_fail(&producer->handle, err);
    }
}

/* The topic's policies may have changed while it was away, as its identity may. */
static void producer_on_open(struct handle *handle)
{
    struct partition_producer *producer = producer_of(handle);
    for (const struct transport_write *write = producer->first; write; write = write->handle) {
        if (write->record.deliver_at_ms != 0) {
            struct topic_spec spec = {.name = handle->topic->name, .checks_delay = true};
            producer->delay_check = transport_find_topic(&handle->topic->pulsar->transport, &spec,
                                                         producer_on_delay_checked, producer);
            return;
        }
    }
    producer_resume(producer, true);
}

static void producer_on_failure(struct handle *handle, const struct error *err)
{
    struct partition_producer *producer = producer_of(handle);
    transport_abandon(&handle->topic->pulsar->transport, producer->delay_check);
    producer->delay_check = NULL;
    timer_stop(&producer->silence);
    if (err->code != ERROR_UNAVAILABLE) {
        producer_fail_all(producer, err);
    }
    if (producer->first) {
        handle_open(handle);
    }
}

static void producer_on_silence(void *data)
{
    struct partition_producer *producer = data;
    handle_fail(&producer->handle, &(struct error){ERROR_UNAVAILABLE, "a write got no answer"});
}

static void producer_finish_batch(struct partition_producer *producer, size_t count,
                                  const Pulsar__MessageId *id)
{
    producer_drop_batch(producer);
    if (producer->batch_count > 0) {
        timer_start(&producer->silence, PRODUCER_SILENCE_MS);
    } else {
        timer_stop(&producer->silence);
    }
    for (size_t i = 0; i < count; i++) {
        struct transport_write *write = producer_shift(producer);
        write->record.partition = producer->handle.partition;
        write->record.offset =
            id ? position_of_entry(id->ledger, id->entry, (int64_t)i) : POSITION_NONE;
        write->done(write, NULL);
    }
    if (producer->unsent && !timer_is_running(&producer->flush)) {
        timer_soon(&producer->flush);
    }
}

static void producer_on_frame(struct handle *handle, const struct frame *frame,
                              const struct error *cause)
{
    struct partition_producer *producer = producer_of(handle);
    const Pulsar__SendReceipt *receipt = frame->command->send_receipt;
    struct sent_batch *batch = CONTAINER_OF(producer->batches.next, struct sent_batch, member);
    if (cause) {
        struct error err = *cause;
        const Pulsar__SendError *refusal = frame->command->send_error;
        /* That is its word for a record over one of the topic's limits. */
        err.code = refusal && refusal->code == PULSAR__SERVER_ERROR__NOT_ALLOWED ? ERROR_INVALID
                                                                                 : err.code;
        handle_fail(handle, &err);
    } else if (!receipt || producer->batch_count == 0 || receipt->sequence_id != batch->sequence) {
        handle_fail(handle, &(struct error){ERROR_UNAVAILABLE, "a receipt came out of order"});
    } else if (--batch->receipts_left == 0) {
        producer_finish_batch(producer, batch->count, receipt->id);
    }
}

/* ---- A topic's producers ---- */

static struct partition_producer *producers_find(struct topic_producers *producers,
                                                 int32_t partition)
{
    static const struct handle_ops ops = {
        .traffic = LINK_REQUESTS,
        .is_guarded = true,
        .on_open = producer_on_open,
        .on_failure = producer_on_failure,
        .on_frame = producer_on_frame,
    };
    void **slot = topic_slot(&producers->by_partition, partition);
    if (*slot == NULL) {
        struct partition_producer *producer = *slot = memory_zeroed(1, sizeof *producer);
        struct loop *loop = producers->topic->pulsar->loop;
        handle_init(&producer->handle, producers->topic, partition, &ops);
        timer_init(&producer->flush, loop, producer_on_flush, producer);
        timer_init(&producer->silence, loop, producer_on_silence, producer);
        list_init(&producer->batches);
    }
    return *slot;
}

static void producers_on_look(struct topic_waiter *waiter, const struct error *err)
{
    (void)waiter, (void)err; /* The topic has learnt its partitions. */
}

static struct topic_producers *topic_producers(struct pulsar_topic *topic)
{
    int64_t now_ms = loop_now_ms(topic->pulsar->loop);
    struct topic_producers *producers = topic->producers;
    if (producers == NULL) {
        producers = topic->producers = memory_alloc(sizeof *producers);
        *producers = (struct topic_producers){.topic = topic, .looked_ms = now_ms};
    } else if (now_ms - producers->looked_ms >= PRODUCER_LOOK_MS) {
        producers->looked_ms = now_ms;
        topic_look(topic, &producers->waiter, producers_on_look);
    }
    return producers;
}

bool producer_take(struct transport *transport, struct transport_write *write, struct error *err)
{
    struct pulsar *pulsar = pulsar_of(transport);
    const struct record *record = &write->record;
    struct pulsar_topic *topic = topic_get(pulsar, record->topic);
    if (topic->partitions == 0 || record->partition >= topic->partitions) {
        return FAIL(err, ERROR_MISSING, "%s does not exist, or has no such partition", topic->name);
    }
    struct topic_producers *producers = topic_producers(topic);
    int32_t partition = record->partition;
    if (partition == PARTITION_ANY) {
        partition = record->key.data
                        ? entry_place_key(record->key, topic->partitions)
                        : (int32_t)(producers->keyless_count++ % (size_t)topic->partitions);
    }
    struct partition_producer *producer = producers_find(producers, partition);
    write->topic_id = write->topic_id ? topic_keep_id(topic, write->topic_id) : NULL;
    if (producer->handle.is_open) {
        write_bind(write, producer->handle.id);
    }
    write->handle = NULL;
    if (producer->first) {
        producer->last->handle = write;
    } else {
        producer->first = write;
    }
    producer->last = write;
    producer->unsent = producer->unsent ? producer->unsent : write;
    producer->unsent_count++;
    producer->unsent_bytes += record_size(record);
    handle_open(&producer->handle);
    if (producer_has_full_batch(producer)) {
        timer_soon(&producer->flush);
    } else if (!timer_is_running(&producer->flush)) {
        timer_start(&producer->flush, pulsar->config.linger_ms);
    }
    return true;
}

void producers_close(struct pulsar_topic *topic)
{
    struct topic_producers *producers = topic->producers;
    if (producers == NULL) {
        return;
    }
    for (size_t i = 0; i < producers->by_partition.size / sizeof(void *); i++) {
        struct partition_producer *producer = *topic_slot(&producers->by_partition, (int32_t)i);
        if (producer) {
            producer_fail_all(producer,
                              &(struct error){ERROR_UNAVAILABLE, "the client was closed"});
            transport_abandon(&topic->pulsar->transport, producer->delay_check);
            handle_close(&producer->handle);
            timer_stop(&producer->flush);
            free(producer);
        }
    }
    topic_waiter_stop(&producers->waiter);
    buffer_free(&producers->by_partition);
    free(producers);
    topic->producers = NULL;
}
