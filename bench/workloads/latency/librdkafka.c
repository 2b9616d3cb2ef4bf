/* The floor for latency: one thread publishes BENCH_RATE invoices a second, and another consumes
 * them. Its arguments are PROPERTY=VALUE. It prints what neap/main.lua prints. */
#include <pthread.h>

#include "../../drain.h"

static int64_t total;

static int64_t now_us(void)
{
    return (int64_t)(now_s() * 1e6);
}

static void *publish(void *producer)
{
    const int64_t gap_ns = 1000000000 / required_number("BENCH_RATE");
    const int64_t began_ns = now_us() * 1000;
    for (int32_t number = 0; number < total; number++) {
        int64_t at_ns = began_ns + number * gap_ns;
        struct timespec at = {at_ns / 1000000000, at_ns % 1000000000};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &at, NULL);
        event_produce(producer, required_env("BENCH_TOPIC"), EVENT_PROTOBUF, number, number,
                      now_us());
        rd_kafka_poll(producer, 0);
    }
    return NULL;
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void print_result(double *latencies_ms, int64_t count, double duration_s, int duplicates)
{
    static const int percents[] = {50, 95, 99};
    qsort(latencies_ms, (size_t)count, sizeof *latencies_ms, compare);
    printf("%" PRId64 " %.1f", count, duration_s * 1000);
    for (size_t i = 0; i < sizeof percents / sizeof *percents; i++) {
        printf(" %.3f", latencies_ms[(count * percents[i] + 99) / 100 - 1]);
    }
    printf(" %d\n", duplicates);
}

int main(int argc, char **argv)
{
    (void)argc;
    const int64_t warmup = required_number("BENCH_WARMUP");
    total = warmup + required_number("BENCH_EVENTS");
    double *latencies_ms = calloc((size_t)total, sizeof *latencies_ms);
    rd_kafka_t *consumer = subscribe(conf_new(argv + 1), required_env("BENCH_TOPIC"));
    rd_kafka_t *producer = producer_new("0", NULL);
    pthread_t publisher;
    if (!latencies_ms || pthread_create(&publisher, NULL, publish, producer) != 0) {
        errx(1, "cannot start publishing");
    }

    int duplicates = 0;
    double began_s = now_s();
    for (int64_t handled = 0; handled < total;) {
        rd_kafka_message_t *record = rd_kafka_consumer_poll(consumer, 1000);
        if (!record) {
            continue;
        }
        if (record->err) {
            errx(1, "partition %d: %s", record->partition, rd_kafka_err2str(record->err));
        }
        Acme__Invoice *invoice = envelope_invoice(envelope_scan(record));
        if (latencies_ms[invoice->number] > 0) {
            duplicates++;
        } else {
            latencies_ms[invoice->number] = (double)(now_us() - invoice->issued_at_us) / 1000;
            began_s = ++handled == warmup ? now_s() : began_s;
        }
        acme__invoice__free_unpacked(invoice, NULL);
        settle(record);
        store_offsets(consumer);
    }
    print_result(latencies_ms + warmup, total - warmup, now_s() - began_s, duplicates);

    pthread_join(publisher, NULL);
    rd_kafka_destroy(producer);
    commit_and_close(consumer);
    free(latencies_ms);
    return 0;
}
