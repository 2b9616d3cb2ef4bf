/* The ceiling for the copy workload: writes each record to BENCH_TARGET as it is, with no decoding
 * and no copy of its value, and settles it once the broker has it. Its arguments are
 * PROPERTY=VALUE. */
#include "../../drain.h"

enum { POLL_EVERY = 256, FLUSH_TIMEOUT_MS = 60000 };

static rd_kafka_t *producer;
static rd_kafka_topic_t *target;

/* A record keeps its partition, so each partition's reports come in its order. */
static void on_delivery(rd_kafka_t *client, const rd_kafka_message_t *report, void *opaque)
{
    (void)client, (void)opaque;
    if (report->err) {
        errx(1, "writing a copy: %s", rd_kafka_err2str(report->err));
    }
    settle(report->_private);
}

static int64_t handle(rd_kafka_message_t *record)
{
    static unsigned count;
    size_t seen = envelope_scan(record).type_and_id_bytes;
    rd_kafka_headers_t *headers = NULL;
    rd_kafka_message_detach_headers(record, &headers);
    rd_kafka_resp_err_t code;
    while ((code = rd_kafka_producev(
                producer, RD_KAFKA_V_RKT(target), RD_KAFKA_V_PARTITION(record->partition),
                RD_KAFKA_V_KEY(record->key, record->key_len),
                RD_KAFKA_V_VALUE(record->payload, record->len), RD_KAFKA_V_HEADERS(headers),
                RD_KAFKA_V_OPAQUE(record), RD_KAFKA_V_END)) == RD_KAFKA_RESP_ERR__QUEUE_FULL) {
        rd_kafka_poll(producer, 10);
    }
    if (code != RD_KAFKA_RESP_ERR_NO_ERROR) {
        errx(1, "writing a copy: %s", rd_kafka_err2str(code));
    }
    if (++count % POLL_EVERY == 0) {
        rd_kafka_poll(producer, 0);
    }
    return (int64_t)seen;
}

int main(int argc, char **argv)
{
    (void)argc;
    producer = producer_new("4", on_delivery); /* As long as neap lingers with a backlog. */
    target = rd_kafka_topic_new(producer, required_env("BENCH_TARGET"), NULL);
    rd_kafka_t *consumer = subscribe(conf_new(argv + 1), required_env("BENCH_TOPIC"));
    drain(consumer, handle);
    if (rd_kafka_flush(producer, FLUSH_TIMEOUT_MS)) {
        errx(1, "the broker did not take every copy");
    }
    commit_and_close(consumer);
    rd_kafka_topic_destroy(target);
    rd_kafka_destroy(producer);
    return 0;
}
