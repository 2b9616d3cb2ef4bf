/* Our reading of whole batches, and our writing of borrowed records, held against librdkafka's
 * ordinary calls. One partition is filled once, and each test reads it in its own way. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include <cmocka.h>

#include "base/random.h"
#include "transport/kafka/kafka.h"
#include "transport/kafka/kafka_partition.h"

#define BROKERS "127.0.0.1:19092"

static const char *const codecs[] = {"none", "gzip", "snappy", "lz4", "zstd"};

/* For each codec the log has one batch that the library wrote, and then as many records that we
 * wrote. One long batch of tiny records follows them. */
enum {
    PATIENCE_MS = 60000,
    RUN = 98,
    VARIED = 2 * RUN * COUNT_OF(codecs),
    RECORDS = VARIED + 8200,
    MIB = 1024 * 1024,
    LINGER_NS_MIN = 3900 * 1000, /* The library's clock counts whole microseconds. */
};

static char filler[MIB + RECORDS];

static struct {
    struct loop *loop;
    struct timer turn;
    struct settings settings;
    struct transport *transport;
    char topic[64];
    int64_t began_ms;
    int answers;
    bool has_topic;
    size_t written_count;

    rd_kafka_t *witness;
    rd_kafka_message_t *messages[RECORDS]; /* As the witness read them, by offset. */
} rig;

static void stop_loop(void *data)
{
    loop_stop(data);
}

#define UNTIL(condition)                                                       \
    for (int64_t by_ms = loop_now_ms(rig.loop) + PATIENCE_MS; !(condition);) { \
        assert_true(loop_now_ms(rig.loop) < by_ms);                            \
        timer_start(&rig.turn, 1);                                             \
        loop_run(rig.loop);                                                    \
    }

static void set_true(void *data)
{
    *(bool *)data = true;
}

/* ---- The records ---- */

/* Null, empty, and on both sides of where a varint grows. */
static struct slice bytes_for(size_t n)
{
    static const size_t sizes[] = {5, 0, 63, 64, 8191, 8192};
    size_t choice = n % (COUNT_OF(sizes) + 1);
    return choice == COUNT_OF(sizes) ? SLICE_NULL : (struct slice){filler + n, sizes[choice]};
}

static size_t header_count_for(size_t n)
{
    return n >= VARIED ? 0 : n % RUN < 2 ? 63 + n % RUN : n % 5;
}

/* Names repeat from the fourth header on. */
static struct header header_for(size_t n, size_t i)
{
    struct slice name = bytes_for(n / 5 + i % 3);
    return (struct header){name.data ? name : SLICE("name"), bytes_for(n + i)};
}

/* Without its headers. Timestamps lie on both sides of their batch's first, by up to weeks. */
static struct record record_for(size_t n)
{
    struct record record = {.topic = rig.topic, .timestamp_ms = rig.began_ms};
    if (n >= VARIED) {
        record.value = (struct slice){filler + n, n % 70}; /* The record's own size passes 64. */
        return record;
    }
    int64_t distance_ms = ((int64_t)1 << (n % 32)) - (int64_t)(n % 3);
    record.timestamp_ms -= distance_ms;
    record.key = bytes_for(n / 7);
    record.value = n == RUN - 1 || n == 2 * RUN - 1   ? (struct slice){filler, MIB}
                   : n == RUN - 2 || n == 2 * RUN - 2 ? (struct slice){filler, MIB - 1}
                                                      : bytes_for(n);
    return record;
}

static void assert_bytes(struct slice bytes, const void *data, size_t size)
{
    assert_int_equal(bytes.size, size);
    assert_true(bytes.data && data ? memcmp(bytes.data, data, size) == 0 : bytes.data == data);
}

static void assert_fields(const struct record *record, const rd_kafka_message_t *message)
{
    assert_int_equal(record->timestamp_ms, rd_kafka_message_timestamp(message, NULL));
    assert_bytes(record->key, message->key, message->key_len);
    assert_bytes(record->value, message->payload, message->len);
}

/* With NULL, the message must have no such header. */
static void assert_header(const struct header *header, const rd_kafka_message_t *message, size_t i)
{
    rd_kafka_headers_t *headers = NULL;
    const char *name = NULL;
    const void *value = NULL;
    size_t size = 0;
    bool exists = rd_kafka_message_headers(message, &headers) == 0 &&
                  rd_kafka_header_get_all(headers, i, &name, &value, &size) == 0;
    assert_int_equal(exists, header != NULL);
    if (exists && header) {
        assert_true(slice_equal(header->name, slice_of(name)));
        assert_bytes(header->value, value, size);
    }
}

/* ---- Filling the log ---- */

static rd_kafka_t *library_client_new(rd_kafka_type_t type, const char *codec)
{
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    client_conf_set(conf, "bootstrap.servers", BROKERS);
    client_conf_set(conf, "log_level", "3");
    if (type == RD_KAFKA_PRODUCER) {
        /* Nothing is sent before the flush, which so makes one batch. */
        client_conf_set(conf, "compression.type", codec);
        client_conf_set(conf, "linger.ms", "60000");
        client_conf_set(conf, "batch.size", "16000000");
        client_conf_set(conf, "message.max.bytes", "16000000");
    } else {
        client_conf_set(conf, "fetch.wait.max.ms", "5");
    }
    rd_kafka_t *rk = rd_kafka_new(type, conf, NULL, 0);
    assert_non_null(rk);
    return rk;
}

static void library_writes(const char *codec, size_t first, size_t count)
{
    rd_kafka_t *producer = library_client_new(RD_KAFKA_PRODUCER, codec);
    for (size_t n = first; n < first + count; n++) {
        struct record record = record_for(n);
        rd_kafka_headers_t *headers = rd_kafka_headers_new(0);
        for (size_t i = 0; i < header_count_for(n); i++) {
            struct header header = header_for(n, i);
            rd_kafka_header_add(headers, header.name.data, (ssize_t)header.name.size,
                                header.value.data, (ssize_t)header.value.size);
        }
        rd_kafka_resp_err_t code = rd_kafka_producev(
            producer, RD_KAFKA_V_TOPIC(rig.topic), RD_KAFKA_V_PARTITION(0),
            RD_KAFKA_V_KEY(record.key.data, record.key.size),
            RD_KAFKA_V_VALUE((void *)record.value.data, record.value.size),
            RD_KAFKA_V_TIMESTAMP(record.timestamp_ms), RD_KAFKA_V_HEADERS(headers), RD_KAFKA_V_END);
        assert_int_equal(code, 0);
    }
    assert_int_equal(rd_kafka_flush(producer, PATIENCE_MS), 0);
    rd_kafka_destroy(producer);
}

static void on_failure(void *data, const struct error *err)
{
    (void)data;
    fail_msg("%s", err->message);
}

static void on_outage(void *data, const struct outage *outage)
{
    (void)data, (void)outage; /* A busy broker may seem to be away. */
}

static struct transport *open_transport(const struct settings *settings)
{
    struct error err;
    struct transport *transport = kafka_driver.open(rig.loop, settings, &err);
    assert_non_null(transport);
    transport->on_failure = on_failure;
    transport->on_outage = on_outage;
    return transport;
}

static void close_transport(struct transport *transport)
{
    bool is_closed = false;
    transport_close(transport, set_true, &is_closed);
    UNTIL(is_closed);
}

static void on_written(struct transport_write *write, const struct error *err)
{
    assert_null(err);
    assert_int_equal(position_number(write->record.offset), rig.written_count++);
}

static void neap_writes(const char *codec, size_t first)
{
    struct settings settings = {.brokers = BROKERS};
    properties_set(&settings.properties, "compression.type", codec);
    struct transport *transport = open_transport(&settings);
    struct transport_write writes[RUN];
    struct buffer headers[RUN] = {0};
    rig.written_count = first;
    for (size_t at = 0; at < RUN; at++) {
        for (size_t i = 0; i < header_count_for(first + at); i++) {
            struct header header = header_for(first + at, i);
            headers_append(&headers[at], header.name, header.value);
        }
        writes[at] = (struct transport_write){.record = record_for(first + at), .done = on_written};
        writes[at].record.headers = buffer_slice(&headers[at]);
        struct error err;
        assert_true(transport_write(transport, &writes[at], &err));
    }
    UNTIL(rig.written_count == first + RUN);
    close_transport(transport);
    for (size_t at = 0; at < RUN; at++) {
        buffer_free(&headers[at]);
    }
    properties_free(&settings.properties);
}

static void on_topic(void *data, const struct topic_info *info, const struct error *err)
{
    (void)data, (void)err;
    rig.answers++;
    rig.has_topic = info != NULL;
}

static void create_topic(void)
{
    (void)snprintf(rig.topic, sizeof rig.topic, "record-batch-%llx",
                   (unsigned long long)random_integer());
    struct topic_spec spec = {.name = rig.topic, .mode = TOPIC_CREATE, .partitions = 1};
    properties_set(&spec.config, "max.message.bytes", "16000000");
    for (int asked = 1; !rig.has_topic; asked++) {
        assert_true(asked < 1000);
        transport_find_topic(rig.transport, &spec, on_topic, NULL);
        UNTIL(rig.answers == asked);
    }
    properties_free(&spec.config);
}

static void witness_reads(void)
{
    rig.witness = library_client_new(RD_KAFKA_CONSUMER, NULL);
    rd_kafka_topic_t *topic = rd_kafka_topic_new(rig.witness, rig.topic, NULL);
    assert_int_equal(rd_kafka_consume_start(topic, 0, 0), 0);
    for (size_t n = 0; n < RECORDS; n++) {
        rig.messages[n] = rd_kafka_consume(topic, 0, PATIENCE_MS);
        assert_non_null(rig.messages[n]);
        assert_int_equal(rig.messages[n]->err, 0);
        assert_int_equal(rig.messages[n]->offset, n);
    }
    rd_kafka_consume_stop(topic, 0);
    rd_kafka_topic_destroy(topic);
}

static int set_up(void **state)
{
    (void)state;
    for (size_t i = 0; i < sizeof filler; i++) {
        filler[i] = (char)(1 + i % 251); /* The library ends a header's name at a NUL. */
    }
    rig.loop = loop_new();
    rig.began_ms = loop_wall_ms(rig.loop);
    timer_init(&rig.turn, rig.loop, stop_loop, rig.loop);
    rig.settings.brokers = BROKERS;
    rig.transport = open_transport(&rig.settings);
    create_topic();
    for (size_t i = 0; i < COUNT_OF(codecs); i++) {
        library_writes(codecs[i], 2 * i * RUN, RUN);
        neap_writes(codecs[i], (2 * i + 1) * RUN);
    }
    library_writes("none", VARIED, RECORDS - VARIED);
    witness_reads();
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    for (size_t n = 0; n < RECORDS; n++) {
        rd_kafka_message_destroy(rig.messages[n]);
    }
    rd_kafka_destroy(rig.witness);
    close_transport(rig.transport);
    timer_stop(&rig.turn);
    loop_free(rig.loop);
    return 0;
}

/* ---- Reading it ---- */

struct reader {
    int64_t next;                             /* The offset that must come next. */
    void (*interrupt)(struct reader *reader); /* Runs in on_record, now and then. May be NULL. */

    struct consumer *consumer;
    struct partition *partition;
    struct timer later;
    bool is_stopped; /* No record may come. */
    bool is_at_end;
    bool is_closing;
    bool is_closed;
    const char *fault; /* An assertion in a callback would leave the consumer half way. */
};

static void reader_expect(struct reader *reader, bool holds, const char *fault)
{
    reader->fault = reader->fault || holds ? reader->fault : fault;
}

static void reader_on_assign(void *data, struct partition **partitions, size_t count)
{
    assert_int_equal(count, 1);
    ((struct reader *)data)->partition = partitions[0];
}

/* This takes in the first and the last record of a batch, and two records in a row. */
static bool is_time_to_interrupt(int64_t offset)
{
    return offset < VARIED ? offset % 23 == 0 || (offset + 1) % RUN < 2 : offset % 1000 == 0;
}

static void reader_on_record(void *data, struct partition *partition, const struct record *record)
{
    (void)partition;
    struct reader *reader = data;
    int64_t offset = position_number(record->offset);
    reader_expect(reader, !reader->is_stopped, "a record came while reading was stopped");
    reader_expect(reader, offset == reader->next, "a record was lost or repeated");
    if (reader->fault) {
        return;
    }
    const rd_kafka_message_t *message = rig.messages[reader->next++];
    assert_fields(record, message);
    struct slice rest = record->headers;
    size_t count = 0;
    for (struct header header; headers_next(&rest, &header); count++) {
        assert_header(&header, message, count);
    }
    assert_header(NULL, message, count);
    if (reader->interrupt && is_time_to_interrupt(offset)) {
        reader->interrupt(reader);
    }
}

static void reader_on_end(void *data, struct partition *partition, struct position end)
{
    (void)partition;
    struct reader *reader = data;
    reader_expect(reader, position_number(end) == RECORDS && reader->next == RECORDS,
                  "the end came before the last record");
    reader->is_at_end = true;
}

static void reader_go_on(void *data)
{
    struct reader *reader = data;
    reader->is_stopped = false;
    consumer_pause(reader->consumer, reader->partition, false);
}

static void reader_close(struct reader *reader)
{
    reader->is_stopped = reader->is_closing = true;
    consumer_close(reader->consumer, set_true, &reader->is_closed);
}

/* Returns the offset at which reading ended. */
static int64_t read_from(int64_t offset, void (*interrupt)(struct reader *reader))
{
    static const struct consumer_callbacks callbacks = {
        .on_assign = reader_on_assign,
        .on_record = reader_on_record,
        .on_end = reader_on_end,
    };
    struct reader reader = {.next = offset, .interrupt = interrupt};
    timer_init(&reader.later, rig.loop, reader_go_on, &reader);
    struct properties properties = {0};
    properties_set(&properties, "fetch.wait.max.ms", "5"); /* A resume waits out a fetch. */
    struct consumer_spec spec = {
        .start = START_BEGINNING,
        .positions = &(struct partition_offset){.topic = rig.topic,
                                                .partition = 0,
                                                .offset = position_of_number(offset)},
        .position_count = 1,
        .properties = &properties,
        .callbacks = &callbacks,
        .data = &reader,
    };
    struct error err;
    reader.consumer = transport_consume(rig.transport, &spec, &err);
    properties_free(&properties);
    assert_non_null(reader.consumer);
    UNTIL(reader.is_at_end || reader.is_closing || reader.fault);
    timer_stop(&reader.later);
    if (!reader.is_closing) {
        reader_close(&reader);
    }
    UNTIL(reader.is_closed);
    assert_string_equal(reader.fault ? reader.fault : "", "");
    return reader.next;
}

static void pause_for_a_turn(struct reader *reader)
{
    consumer_pause(reader->consumer, reader->partition, true);
    reader->is_stopped = true;
    timer_soon(&reader->later);
}

static void pause_and_resume_at_once(struct reader *reader)
{
    consumer_pause(reader->consumer, reader->partition, true);
    consumer_pause(reader->consumer, reader->partition, false);
}

static void use_up_the_turn(struct reader *reader)
{
    while (!loop_turn_is_over(rig.loop)) {
    }
    reader->is_stopped = true;
    timer_soon(&reader->later);
}

/* The library does this by itself for a rebalance, on its own thread and at any moment. */
static void pause_in_the_library(struct reader *reader)
{
    rd_kafka_t *rk = CONTAINER_OF(reader->consumer, struct kafka_consumer, base)->client.rk;
    rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new(1);
    rd_kafka_topic_partition_list_add(list, rig.topic, 0);
    assert_int_equal(rd_kafka_pause_partitions(rk, list), 0);
    assert_int_equal(rd_kafka_resume_partitions(rk, list), 0);
    rd_kafka_topic_partition_list_destroy(list);
}

static void pause_in_both(struct reader *reader)
{
    pause_in_the_library(reader);
    pause_for_a_turn(reader);
}

/* ---- The tests ---- */

static void test_what_we_write_reads_as_what_the_library_writes_does(void **state)
{
    (void)state;
    for (size_t n = 0; n < RECORDS; n++) {
        struct record record = record_for(n);
        assert_fields(&record, rig.messages[n]);
        for (size_t i = 0; i < header_count_for(n); i++) {
            struct header header = header_for(n, i);
            assert_header(&header, rig.messages[n], i);
        }
        assert_header(NULL, rig.messages[n], header_count_for(n));
    }
}

static void test_batches_give_the_records_that_the_library_does(void **state)
{
    (void)state;
    assert_int_equal(read_from(0, NULL), RECORDS);
}

static void test_reading_starts_anywhere_in_a_batch(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(codecs); i++) {
        assert_int_equal(read_from((int64_t)(2 * i * RUN + 1 + 24 * i), NULL), RECORDS);
    }
    assert_int_equal(read_from(RECORDS - 1, NULL), RECORDS);
}

static void test_a_pause_stops_a_batch_and_a_resume_goes_on_with_its_next_record(void **state)
{
    (void)state;
    assert_int_equal(read_from(0, pause_for_a_turn), RECORDS);
}

static void test_a_pause_that_is_taken_back_at_once_changes_nothing(void **state)
{
    (void)state;
    assert_int_equal(read_from(0, pause_and_resume_at_once), RECORDS);
}

static void test_a_batch_gives_way_to_the_loop_and_keeps_its_place_in_the_queue(void **state)
{
    (void)state;
    assert_int_equal(read_from(0, use_up_the_turn), RECORDS);
}

static void test_a_batch_that_the_library_fetches_again_repeats_nothing(void **state)
{
    (void)state;
    assert_int_equal(read_from(23, pause_in_the_library), RECORDS);
    assert_int_equal(read_from(VARIED - 3 * RUN, pause_in_both), RECORDS);
}

static void test_closing_ends_a_batch_at_once(void **state)
{
    (void)state;
    assert_int_equal(read_from(1, reader_close), 24);
}

/* This adds to the log, so it comes last. A slow machine can only make the wait longer. */
static void test_a_write_that_may_linger_waits_for_others_and_then_goes_alone(void **state)
{
    (void)state;
    rig.written_count = RECORDS;
    for (size_t n = RECORDS; n < RECORDS + 50; n++) {
        struct transport_write write = {
            .record = record_for(VARIED),
            .may_linger = true,
            .done = on_written,
        };
        int64_t sent_ns = loop_precise_ns(rig.loop);
        struct error err;
        assert_true(transport_write(rig.transport, &write, &err));
        UNTIL(rig.written_count > n);
        assert_true(loop_precise_ns(rig.loop) - sent_ns >= LINGER_NS_MIN);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_what_we_write_reads_as_what_the_library_writes_does),
        cmocka_unit_test(test_batches_give_the_records_that_the_library_does),
        cmocka_unit_test(test_reading_starts_anywhere_in_a_batch),
        cmocka_unit_test(test_a_pause_stops_a_batch_and_a_resume_goes_on_with_its_next_record),
        cmocka_unit_test(test_a_pause_that_is_taken_back_at_once_changes_nothing),
        cmocka_unit_test(test_a_batch_gives_way_to_the_loop_and_keeps_its_place_in_the_queue),
        cmocka_unit_test(test_a_batch_that_the_library_fetches_again_repeats_nothing),
        cmocka_unit_test(test_closing_ends_a_batch_at_once),
        cmocka_unit_test(test_a_write_that_may_linger_waits_for_others_and_then_goes_alone),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
