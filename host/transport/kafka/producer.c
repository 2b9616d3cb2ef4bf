/* Hands writes to librdkafka's producer, and their reports back. */
#include "base/memory.h"
#include "transport/kafka/kafka_topic.h"
#include "transport/kafka/transactor.h"

enum { PRODUCER_LINGER_MS = 4 };

bool producer_write(struct transport *transport, struct transport_write *write, struct error *err)
{
    struct kafka *kafka = kafka_of(transport);
    if (kafka->transactor && write->compression != COMPRESSION_USUAL) {
        /* A side producer would write it outside the transaction. */
        return FAIL(
            err, ERROR_TOO_LARGE,
            "it is larger than the topic's max.message.bytes; raise that, or set compression.type");
    }
    if (kafka->transactor && !transactor_takes_writes(kafka)) {
        return FAIL(err, ERROR_UNAVAILABLE, "no transaction is open");
    }
    if (write->compression != COMPRESSION_USUAL) {
        kafka = side_producer_get(
            kafka, write->compression == COMPRESSION_GZIP ? SIDE_GZIP : SIDE_ZSTD, err);
        if (kafka == NULL) {
            return false;
        }
    }
    const struct record *record = &write->record;
    struct kafka_topic *handle = kafka_topic_find(kafka, record->topic);
    if (record->key.data == NULL && record->partition == PARTITION_ANY) {
        write->turn = handle->turn++;
    }
    _Static_assert(PARTITION_ANY == RD_KAFKA_PARTITION_UA, "the two mean the same");
    const rd_kafka_message_t message = {
        .rkt = handle->rkt,
        .partition = record->partition,
        .key = (void *)record->key.data,
        .key_len = record->key.size,
        .payload = (void *)record->value.data,
        .len = record->value.size,
        ._private = write,
    };
    rd_kafka_resp_err_t code = rd_kafka_produce_borrowed(
        &message, record->timestamp_ms, (int)headers_count(record->headers), record->headers.data,
        record->headers.size, write->may_linger ? PRODUCER_LINGER_MS : 0);
    if (code != RD_KAFKA_RESP_ERR_NO_ERROR) {
        if (code == RD_KAFKA_RESP_ERR__FATAL && kafka->closed == NULL) {
            timer_soon(&kafka->fail);
        } else if (code == RD_KAFKA_RESP_ERR__STATE && kafka->transactor) {
            transactor_on_refused(kafka);
        }
        client_error(err, code, NULL);
        return false;
    }
    kafka_topic_on_sent(handle, write);
    return true;
}

/* 0 when the broker gave no time. */
static int64_t producer_appended_ms(const rd_kafka_message_t *report)
{
    enum { MOCK_BROKER_MS = 1234 }; /* What the embedded broker answers every write with. */
    rd_kafka_timestamp_type_t type = RD_KAFKA_TIMESTAMP_NOT_AVAILABLE;
    int64_t at_ms = rd_kafka_message_timestamp(report, &type);
    return type == RD_KAFKA_TIMESTAMP_LOG_APPEND_TIME && at_ms > MOCK_BROKER_MS ? at_ms : 0;
}

static void producer_on_report(const rd_kafka_message_t *report)
{
    struct transport_write *write = report->_private;
    kafka_topic_on_reported(write);
    rd_kafka_resp_err_t code = report->err;
    if (code == RD_KAFKA_RESP_ERR_UNSUPPORTED_COMPRESSION_TYPE &&
        write->compression != COMPRESSION_USUAL) {
        code = RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE; /* Which is why it was compressed. */
    }
    if (code == RD_KAFKA_RESP_ERR_NO_ERROR) {
        write->record.partition = report->partition;
        write->record.offset = position_of_number(report->offset);
        write->appended_ms = producer_appended_ms(report);
        write->done(write, NULL);
    } else {
        struct kafka *kafka = ((struct kafka_topic *)write->handle)->kafka;
        if (kafka->transactor) {
            transactor_on_refused(kafka);
        }
        struct error err;
        client_error(&err, code, NULL);
        write->done(write, &err);
    }
}

/* Writes leave the cache while they wait for the broker. They are taken in groups, so that the
 * processor loads a whole group at once rather than wait for each in turn. */
void producer_on_reports(rd_kafka_event_t *event)
{
    enum {
        GROUP_SIZE = 16,
        WRITE_BYTES = 2 * sizeof(struct transport_write) /* With its owner's. */
    };
    const rd_kafka_message_t *reports[GROUP_SIZE];
    for (size_t count = GROUP_SIZE; count == GROUP_SIZE;) {
        for (count = 0; count < GROUP_SIZE && (reports[count] = rd_kafka_event_message_next(event));
             count++) {
            memory_prefetch(reports[count]->_private, WRITE_BYTES);
        }
        for (size_t i = 0; i < count; i++) {
            const struct transport_write *write = reports[i]->_private;
            for (size_t j = 0; j < COUNT_OF(write->needed); j++) {
                memory_prefetch(write->needed[j].data, write->needed[j].size);
            }
        }
        for (size_t i = 0; i < count; i++) {
            producer_on_report(reports[i]);
        }
    }
}
