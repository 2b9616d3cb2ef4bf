/* A record of a state log: a line with its key, and then its value. */
#include "fuzz.h"
#include "state/state_record.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice value = input_of(data, size);
    struct slice key = take_until(&value, '\n');
    struct state_record record;
    struct error err;
    if (!state_record_read(&record, key, value, &err)) {
        return 0;
    }
    struct buffer written = {0};
    struct state_record again;
    state_record_write(&record, &written);
    CHECK(state_record_read(&again, key, buffer_slice(&written), &err));
    CHECK(again.time_ms == record.time_ms && again.attempt == record.attempt);
    CHECK(slice_equal(again.key, record.key) && slice_equal(again.data, record.data));

    if (record.kind == STATE_WAITING) {
        state_queue_of(&written, &record, key);
        (void)headers_find(record.headers, SLICE("name"));
    } else if (record.kind == STATE_CHECKPOINT) {
        struct finished finished = {0};
        state_record_get_finished(&record, &finished);
        (void)finished_has(&finished, finished.end);
        finished_free(&finished);
    }
    buffer_free(&written);
    return 0;
}
