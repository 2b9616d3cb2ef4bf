/* The loop of the bare consumers that drain a backlog, at least once, until SIGTERM. */
#pragma once

#include <signal.h>

#include "consumer.h"
#include "event.h"

enum { PARTITIONS_MAX = 64, STORE_EVERY = 1024 };

static volatile sig_atomic_t must_stop;
static int64_t next_offsets[PARTITIONS_MAX]; /* Of each partition: all before it is settled. */

static inline void on_sigterm(int signal)
{
    (void)signal;
    must_stop = 1;
}

/* Offers the settled records to the next commit. */
static inline void store_offsets(rd_kafka_t *consumer)
{
    const char *topic = required_env("BENCH_TOPIC");
    rd_kafka_topic_partition_list_t *offsets = rd_kafka_topic_partition_list_new(1);
    for (int32_t partition = 0; partition < PARTITIONS_MAX; partition++) {
        if (next_offsets[partition] > 0) {
            rd_kafka_topic_partition_list_add(offsets, topic, partition)->offset =
                next_offsets[partition];
        }
    }
    if (offsets->cnt > 0 && rd_kafka_offsets_store(consumer, offsets)) {
        errx(1, "cannot store offsets");
    }
    rd_kafka_topic_partition_list_destroy(offsets);
}

static inline void settle(rd_kafka_message_t *record)
{
    next_offsets[record->partition] = record->offset + 1;
    rd_kafka_message_destroy(record);
}

/* `handle` takes the record, and returns what it read of it, for the sum in the marks. */
static inline void drain(rd_kafka_t *consumer, int64_t (*handle)(rd_kafka_message_t *record))
{
    const int64_t warm_at = required_number("BENCH_WARMUP");
    const int64_t done_at = required_number("BENCH_EVENTS");
    signal(SIGTERM, on_sigterm);
    for (int64_t handled = 0, sum = 0; !must_stop;) {
        rd_kafka_message_t *record = rd_kafka_consumer_poll(consumer, 100);
        if (!record) {
            continue;
        }
        if (record->err || record->partition >= PARTITIONS_MAX) {
            errx(1, "partition %d: %s", record->partition, rd_kafka_err2str(record->err));
        }
        sum += handle(record);
        if (++handled % STORE_EVERY == 0) {
            store_offsets(consumer);
        }
        if (handled == warm_at || handled == done_at) {
            printf("%" PRId64 " %" PRId64 "\n", handled, sum);
            fflush(stdout);
        }
    }
}

static inline void commit_and_close(rd_kafka_t *consumer)
{
    store_offsets(consumer);
    rd_kafka_consumer_close(consumer);
    rd_kafka_destroy(consumer);
}

/* The whole of a program that writes nothing. Each of `properties` is PROPERTY=VALUE. */
static inline void consume(char **properties, int64_t (*handle)(rd_kafka_message_t *record))
{
    rd_kafka_t *consumer = subscribe(conf_new(properties), required_env("BENCH_TOPIC"));
    drain(consumer, handle);
    commit_and_close(consumer);
}
