/* Writes 1,000 events a second to BENCH_TOPIC, and reads their counts in BENCH_TARGET once they are
 * committed. Prints the 50th, 95th and 99th percentiles of the time between the two, in ms. */
#include "../../consumer.h"
#include "../../event.h"

enum { RATE = 1000, WARMUP = 5000, EVENTS = 15000, KEY_NUMBER_AT = 24 };

static double sent_s[EVENTS];
static double waited_ms[EVENTS];

static int compare(const void *left, const void *right)
{
    return (*(const double *)left > *(const double *)right) -
           (*(const double *)left < *(const double *)right);
}

/* Each event has a key of its own, which ends with its number. */
static void take(const rd_kafka_message_t *record)
{
    char key[EVENT_ID_BYTES] = "";
    memcpy(key, record->key, record->key_len % sizeof key);
    long number = strtol(key + KEY_NUMBER_AT, NULL, 10) % EVENTS;
    if (waited_ms[number] != 0) {
        errx(1, "event %ld was counted twice", number);
    }
    waited_ms[number] = (now_s() - sent_s[number]) * 1e3;
}

int main(void)
{
    rd_kafka_t *producer = producer_new("0", NULL);
    rd_kafka_t *consumer = subscribe(conf_new((char *[]){NULL}), required_env("BENCH_TARGET"));
    double began_s = 0;
    for (int sent = 0, seen = 0; seen < EVENTS;) {
        /* The first event goes alone, and shows that the peer and this reader are running. */
        while (sent == 0 || (seen > 0 && sent < EVENTS && sent < (now_s() - began_s) * RATE)) {
            sent_s[sent] = now_s();
            event_produce(producer, required_env("BENCH_TOPIC"), EVENT_PROTOBUF, sent, sent, 0);
            sent++;
        }
        rd_kafka_message_t *record = rd_kafka_consumer_poll(consumer, 1);
        if (record && record->err == RD_KAFKA_RESP_ERR_NO_ERROR) {
            take(record);
            began_s = seen++ == 0 ? now_s() : began_s;
        }
        if (record) {
            rd_kafka_message_destroy(record);
        }
    }
    const double *measured = waited_ms + WARMUP;
    size_t count = EVENTS - WARMUP;
    qsort(waited_ms + WARMUP, count, sizeof *measured, compare);
    printf("%.1f %.1f %.1f\n", measured[count / 2], measured[count * 95 / 100],
           measured[count * 99 / 100]);
    return 0;
}
