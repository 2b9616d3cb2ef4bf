/* Drives a worker through virtual time, and keeps one that never rests from hanging its caller. */
#include "tools/testbed.h"

#include <time.h>

#include "base/memory.h"
#include "transport/memory/memory.h"

/* What may happen while the clock stands still. More is taken for an endless loop. */
enum { INSTANT_TURNS_MAX = 1000000, INSTANT_RECORDS_MAX = 100000 };

enum { DELIVERY_DAYS_MAX = 7, CLOSING_TURNS_PER_SECOND = 10000 };

#define DAY_MS INT64_C(86400000)

/* The start of the year 2200: in nanoseconds, the clock overflows not long after. */
#define WALL_MS_MAX INT64_C(7258118400000)

/* A record that the spec has put, with each group's verdict on it. */
struct put_record {
    const struct record *record;
    int32_t partition; /* Where its original is, under `neap try`. */
    struct position offset;
    struct verdict *verdicts;
    size_t verdict_count;
};

struct testbed {
    struct runtime runtime;
    const struct scripts *scripts;
    struct outcome_observer observer;
    struct worker *worker; /* NULL unless it is running. */
    bool has_failed;

    struct put_record *deliveries;
    size_t delivery_count;
    size_t last_found;
    bool has_delivered; /* The deliveries are kept only for their verdicts. */
};

/* Outcomes come mostly in order, so the search begins where the last one ended. */
static struct put_record *testbed_find(struct testbed *testbed, const struct record *record)
{
    for (size_t i = 0; i < testbed->delivery_count; i++) {
        size_t at = (testbed->last_found + i) % testbed->delivery_count;
        const struct record *put = testbed->deliveries[at].record;
        if (position_equal(put->offset, record->offset) && put->partition == record->partition &&
            strcmp(put->topic, record->topic) == 0) {
            testbed->last_found = at;
            return &testbed->deliveries[at];
        }
    }
    return NULL;
}

static void testbed_on_outcome(void *data, const char *group, const struct record *record,
                               struct slice type, const struct outcome *outcome)
{
    struct testbed *testbed = data;
    struct put_record *put = testbed->has_delivered ? NULL : testbed_find(testbed, record);
    if (put == NULL) {
        return;
    }
    for (size_t i = 0; i < put->verdict_count; i++) {
        if (strcmp(put->verdicts[i].group, group) == 0) {
            return; /* This was a retry in place. */
        }
    }
    put->verdicts = memory_resize(put->verdicts, (put->verdict_count + 1) * sizeof(struct verdict));
    struct verdict *verdict = &put->verdicts[put->verdict_count++];
    *verdict = (struct verdict){
        .group = memory_strdup(group),
        .disposition = outcome->disposition,
        .retry = outcome->retry,
        .has_reason = outcome->reason.data != NULL,
    };
    buffer_append(&verdict->type, type);
    buffer_append(&verdict->reason, outcome->reason);
}

static void testbed_find_origin(void *data, const struct record *copy, struct origin *origin)
{
    const struct put_record *put = testbed_find(data, copy);
    if (put) {
        origin->partition = put->partition;
        origin->offset = put->offset;
    }
}

static void testbed_forget_deliveries(struct testbed *testbed)
{
    for (; testbed->delivery_count > 0; testbed->delivery_count--) {
        struct put_record *put = &testbed->deliveries[testbed->delivery_count - 1];
        for (size_t i = 0; i < put->verdict_count; i++) {
            free(put->verdicts[i].group);
            buffer_free(&put->verdicts[i].type);
            buffer_free(&put->verdicts[i].reason);
        }
        free(put->verdicts);
    }
    testbed->has_delivered = false;
}

/* The worker has stopped its subscriptions, and there is no process to end. */
static void testbed_on_stop_request(void *data, int status)
{
    (void)data;
    (void)status;
}

static void testbed_on_failure(void *data, const struct error *err)
{
    (void)err; /* The worker has logged it. */
    struct testbed *testbed = data;
    testbed->has_failed = true;
}

/* Runs all that can run without the clock moving. */
static bool testbed_settle(struct testbed *testbed, struct error *err)
{
    struct loop *loop = testbed->runtime.loop;
    const struct transport *transport = testbed->runtime.transport;
    size_t records_max = memory_transport_count(transport) + INSTANT_RECORDS_MAX;
    for (int turns = 0; loop_fire_next(loop, loop_now_ms(loop)); turns++) {
        if (turns > INSTANT_TURNS_MAX || memory_transport_count(transport) > records_max) {
            return FAIL(err, ERROR_FAILED,
                        "the app never comes to rest; look for a handler that publishes what it "
                        "handles, or that retries or sleeps for ever with no delay");
        }
    }
    return !testbed->has_failed ||
           FAIL(err, ERROR_FAILED, "the worker has failed; its log says why");
}

struct testbed *testbed_new(const struct settings *settings, const struct scripts *scripts,
                            const struct stubs *stubs, int64_t wall_ms)
{
    struct testbed *testbed = memory_zeroed(1, sizeof *testbed);
    struct loop *loop = loop_new_virtual(wall_ms);
    testbed->observer = (struct outcome_observer){testbed_on_outcome, testbed, testbed_find_origin,
                                                  settings->is_offline};
    testbed->scripts = scripts;
    testbed->runtime = (struct runtime){
        .loop = loop,
        .settings = settings,
        .transport = memory_driver.open(loop, settings, &(struct error){0}),
        .observer = &testbed->observer,
        .stubs = stubs,
        .on_stop_request = testbed_on_stop_request,
        .on_failure = testbed_on_failure,
        .data = testbed,
    };
    testbed->runtime.connections = connections_open(loop, settings, testbed->runtime.transport);
    return testbed;
}

bool testbed_start(struct testbed *testbed, struct error *err)
{
    CHECK(testbed->worker == NULL);
    testbed->worker = worker_open(&testbed->runtime, testbed->scripts, err);
    return testbed->worker && testbed_settle(testbed, err);
}

static void testbed_on_closed(void *data)
{
    *(bool *)data = true;
}

/* The clock is pushed now and then, so that timeouts end even a script that never rests. */
static void testbed_await(struct testbed *testbed, const bool *is_closed)
{
    struct loop *loop = testbed->runtime.loop;
    for (int64_t turns = 1; !*is_closed; turns++) {
        CHECK(loop_fire_next(loop, INT64_MAX));
        if (turns % CLOSING_TURNS_PER_SECOND == 0) {
            loop_skip_to(loop, loop_now_ms(loop) + 1000);
        }
    }
}

void testbed_stop(struct testbed *testbed)
{
    if (testbed->worker) {
        bool is_closed = false;
        worker_close(testbed->worker, testbed_on_closed, &is_closed);
        testbed->worker = NULL;
        testbed_await(testbed, &is_closed);
    }
}

void testbed_free(struct testbed *testbed)
{
    testbed_stop(testbed);
    bool is_closed = false;
    connections_close(testbed->runtime.connections, testbed_on_closed, &is_closed);
    testbed_await(testbed, &is_closed);
    is_closed = false;
    transport_close(testbed->runtime.transport, testbed_on_closed, &is_closed);
    testbed_await(testbed, &is_closed);
    loop_free(testbed->runtime.loop);
    testbed_forget_deliveries(testbed);
    free(testbed->deliveries);
    free(testbed);
}

bool testbed_put(struct testbed *testbed, const struct record *record, size_t *number,
                 struct error *err)
{
    struct transport *transport = testbed->runtime.transport;
    if (testbed->has_delivered) {
        testbed_forget_deliveries(testbed);
    }
    if (memory_transport_readers(transport, record->topic, PARTITION_ANY) == 0) {
        return FAIL(err, ERROR_INVALID,
                    "no subscription is reading the topic \"%s\"; neap check lists their topics",
                    record->topic);
    }
    const struct record *landed = memory_transport_append(transport, record, err);
    if (landed == NULL && testbed->runtime.settings->is_offline) {
        /* The scripts have declared fewer partitions than the real topic has. */
        struct record anywhere = *record;
        anywhere.partition = PARTITION_ANY;
        landed = memory_transport_append(transport, &anywhere, err);
    }
    if (landed == NULL) {
        return false;
    }
    *number = testbed->delivery_count++;
    if ((*number & (*number - 1)) == 0) { /* Doubles at each power of two. */
        testbed->deliveries =
            memory_resize(testbed->deliveries, (2 * *number + 1) * sizeof(struct put_record));
    }
    testbed->deliveries[*number] = (struct put_record){
        .record = landed, .partition = record->partition, .offset = record->offset};
    return true;
}

static bool testbed_has_verdicts(const struct testbed *testbed, const struct put_record *put)
{
    const struct record *record = put->record;
    return strcmp(record->topic, testbed->runtime.settings->schedules_topic) == 0 ||
           put->verdict_count >= memory_transport_readers(testbed->runtime.transport, record->topic,
                                                          record->partition);
}

static bool testbed_await_verdicts(struct testbed *testbed, struct error *err)
{
    struct loop *loop = testbed->runtime.loop;
    int64_t until_ms = loop_now_ms(loop) + DELIVERY_DAYS_MAX * DAY_MS;
    size_t done = 0;
    while (testbed_settle(testbed, err)) {
        while (done < testbed->delivery_count &&
               testbed_has_verdicts(testbed, &testbed->deliveries[done])) {
            done++;
        }
        if (done == testbed->delivery_count) {
            return true;
        }
        if (!loop_fire_next(loop, until_ms)) {
            return FAIL(err, ERROR_FAILED,
                        "the event was not handled within %d days; look for an earlier one that "
                        "holds its lane",
                        DELIVERY_DAYS_MAX);
        }
    }
    return false;
}

bool testbed_deliver(struct testbed *testbed, struct error *err)
{
    bool ok = testbed_await_verdicts(testbed, err);
    testbed->has_delivered = true;
    return ok;
}

const struct verdict *testbed_verdicts(const struct testbed *testbed, size_t number, size_t *count)
{
    CHECK(number < testbed->delivery_count);
    *count = testbed->deliveries[number].verdict_count;
    return testbed->deliveries[number].verdicts;
}

bool testbed_advance(struct testbed *testbed, int64_t duration_ms, struct error *err)
{
    struct loop *loop = testbed->runtime.loop;
    if (duration_ms > WALL_MS_MAX - loop_wall_ms(loop)) {
        return FAIL(err, ERROR_INVALID, "the clock cannot pass the year 2200; advance by less");
    }
    int64_t until_ms = loop_now_ms(loop) + duration_ms;
    do {
        if (!testbed_settle(testbed, err)) {
            return false;
        }
    } while (loop_fire_next(loop, until_ms));
    loop_skip_to(loop, until_ms);
    return true;
}

int64_t testbed_wall_ms(const struct testbed *testbed)
{
    return loop_wall_ms(testbed->runtime.loop);
}

const struct transport *testbed_transport(const struct testbed *testbed)
{
    return testbed->runtime.transport;
}
