/* Hands writes to librdkafka's producer, and their reports back. */
#include "transport/kafka/kafka_topic.h"
#include "transport/kafka/wire_headers.h"

bool producer_write(struct transport *transport, struct transport_write *write, struct error *err)
{
    struct kafka *kafka = kafka_of(transport);
    if (write->compression != COMPRESSION_USUAL) {
        kafka = side_producer_get(
            kafka, write->compression == COMPRESSION_GZIP ? SIDE_GZIP : SIDE_ZSTD, err);
        if (kafka == NULL) {
            return false;
        }
    }
    const struct record *record = &write->record;
    rd_kafka_headers_t *headers = wire_headers_new(record->headers);
    struct kafka_topic *handle = kafka_topic_find(kafka, record->topic);
    if (record->key.data == NULL && record->partition == PARTITION_ANY) {
        write->turn = handle->turn++;
    }
    _Static_assert(PARTITION_ANY == RD_KAFKA_PARTITION_UA, "the two mean the same");

    /* With no flags the value is borrowed, until its report. */
    rd_kafka_resp_err_t code = rd_kafka_producev(
        kafka->producer.rk, RD_KAFKA_V_RKT(handle->rkt), RD_KAFKA_V_PARTITION(record->partition),
        RD_KAFKA_V_KEY(record->key.data, record->key.size),
        RD_KAFKA_V_VALUE((void *)record->value.data, record->value.size),
        RD_KAFKA_V_HEADERS(headers), RD_KAFKA_V_TIMESTAMP(record->timestamp_ms),
        RD_KAFKA_V_OPAQUE(write), RD_KAFKA_V_END);
    if (code != RD_KAFKA_RESP_ERR_NO_ERROR) {
        rd_kafka_headers_destroy(headers); /* They change hands only on success. */
        if (code == RD_KAFKA_RESP_ERR__FATAL && kafka->closed == NULL) {
            timer_soon(&kafka->fail);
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

void producer_on_reports(rd_kafka_event_t *event)
{
    for (const rd_kafka_message_t *report; (report = rd_kafka_event_message_next(event));) {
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
            struct error err;
            client_error(&err, code, NULL);
            write->done(write, &err);
        }
    }
}
