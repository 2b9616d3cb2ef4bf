/* The headers of schedules, of their history, and of retries and dead letters. */
#include "format/failure.h"
#include "fuzz.h"
#include "scheduler/schedule_admin.h"
#include "scheduler/shorthand.h"

enum { SCRATCH_COUNT = 5 };

/* A readable schedule can be delivered, put again unchanged, and moved. */
static void check_readable(const struct record *put, const struct schedule *schedule,
                           struct buffer scratch[SCRATCH_COUNT])
{
    struct record out;
    struct schedule again;
    struct error err;
    CHECK(schedule->due_ms - schedule->lead_ms == schedule_wake_ms(put));
    CHECK(topic_name_check(slice_of(schedule->record.topic), &err));
    schedule_write_delivery(schedule, &scratch[1], &out);
    CHECK(slice_equal(out.value, schedule->record.value));

    schedule_write_repair(put, &scratch[1], &out);
    out.offset = position_next(put->offset);
    CHECK(position_equal(schedule_version(&out), put->offset));
    CHECK(schedule_read(&again, &out, &scratch[2], &err) && again.due_ms == schedule->due_ms);
    CHECK(slice_equal(again.record.key, schedule->record.key));
    CHECK(slice_equal(again.record.headers, schedule->record.headers));

    schedule_write_again(put, &(struct timestamp){.seconds = 7}, &scratch[3], &scratch[1], &out);
    CHECK(position_equal(schedule_version(&out), out.offset));
    CHECK(schedule_read(&again, &out, &scratch[2], &err) && again.due_ms == 7000);
}

/* Any record at all can be parked, noted in the history, and stored. */
static void check_any(const struct record *put, struct buffer scratch[SCRATCH_COUNT])
{
    struct record out;
    struct history history;
    CHECK(!position_less(put->offset, schedule_version(put)));
    history_read(&history, put, &scratch[1]);
    schedule_write_parked(put, "cause", "parked", &scratch[1], &out);
    schedule_write_history(put, SCHEDULE_PARKED, 5, "history", &scratch[1], &out);
    CHECK(history_read(&history, &out, &scratch[2]) && history.at_ms == 5);

    struct shorthand shorthand = {0};
    for (int pass = 0; pass < 2; pass++) { /* The second has the first as its model. */
        scratch[1].size = scratch[2].size = 0;
        shorthand_write(&shorthand, put, &scratch[1]);
        shorthand_read(&shorthand, buffer_slice(&scratch[1]), put->key, &scratch[2]);
        CHECK(slice_equal(buffer_slice(&scratch[2]), put->headers));
    }
    shorthand_free(&shorthand);
}

/* A record keeps its origin through a retry. */
static void check_failure(const struct record *record, struct buffer *headers)
{
    struct origin origin = failure_read_origin(record, true);
    struct received received = {.record = *record};
    failure_read_history(&received, true);
    CHECK(received.attempt >= 1);
    headers->size = 0;
    failure_write_retry(headers, record, &origin, "group");
    struct record retry = {.topic = "retries", .headers = buffer_slice(headers)};
    struct origin again = failure_read_origin(&retry, true);
    CHECK(slice_equal(again.topic, origin.topic) && position_equal(again.offset, origin.offset));
    failure_write_dead_letter(headers, record,
                              &(struct dead_letter){.origin = &origin, .group = "group"});
    failure_write_replay(headers, record, true);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct buffer scratch[SCRATCH_COUNT] = {{0}};
    struct record put = record_of(input_of(data, size), &scratch[4]);
    struct schedule schedule;
    struct error err;
    if (schedule_read(&schedule, &put, &scratch[0], &err)) {
        check_readable(&put, &schedule, scratch);
    }
    check_any(&put, scratch);
    check_failure(&put, &scratch[1]);
    for (size_t i = 0; i < SCRATCH_COUNT; i++) {
        buffer_free(&scratch[i]);
    }
    return 0;
}
