/* A window is limited in records, in bytes and in offsets, and an engine by the worker's budget. */
#include "engine/back_pressure.h"

enum {
    WINDOW_OPEN_COUNT_MAX = 10000,
    WINDOW_SPAN_MAX = 100000,
    WINDOW_RECEIPTS_MAX = 2 * WINDOW_SPAN_MAX, /* Reached only while commits are failing. */

    /* An engine's partitions share this, so that one stalled engine leaves the others room. */
    WINDOW_BYTES_SHARED = BUDGET_READ_AHEAD - 2 * BUDGET_SLACK_BYTES,
    WINDOW_BYTES_MAX = 16 * 1024 * 1024,

    /* A window holds this many batches, so that one can fill while another runs, and a pause ends
     * before they have run out. */
    WINDOW_BATCHES = 4,

    PARTITION_TOP_UP_MS = 1000,
};

static size_t larger(size_t a, size_t b)
{
    return a > b ? a : b;
}

static size_t batch_bytes(const struct batch_spec *batch)
{
    return batch->size > 0 ? batch->max_bytes + batch->size * sizeof(struct job) : 0;
}

static size_t engine_reserve_bytes(const struct engine *engine)
{
    return larger(ENGINE_RESERVE_BYTES, batch_bytes(&engine->spec->batch));
}

/* For batches, a partition may go beyond its share of bytes while the others leave theirs unused.
 */
static struct window_limits partition_state_limits(const struct partition_state *state,
                                                   bool may_read_ahead)
{
    const struct engine *engine = state->engine;
    const struct batch_spec *batch = &engine->spec->batch;
    struct window_limits limits = {WINDOW_OPEN_COUNT_MAX, engine->window_bytes, WINDOW_SPAN_MAX};
    if (batch->size > 0) {
        size_t bytes = WINDOW_BATCHES * batch_bytes(batch);
        limits.open_count = larger(limits.open_count, WINDOW_BATCHES * batch->size);
        limits.span = larger(limits.span, WINDOW_BATCHES * batch->size);
        if (engine->job_bytes < larger(WINDOW_BYTES_SHARED, bytes)) {
            limits.open_bytes = larger(limits.open_bytes, bytes);
        }
    }
    if (!may_read_ahead) {
        limits.open_bytes = engine_reserve_bytes(engine) / engine->partition_count;
    }
    return limits;
}

static void partition_state_set_paused(struct partition_state *state, bool paused)
{
    state->is_paused = paused;
    state->toggled_ms = loop_now_ms(state->gap.loop);
    consumer_pause(state->consumer, state->partition, paused);
}

void back_pressure_pause(struct partition_state *state)
{
    partition_state_set_paused(state, true);
}

/* A paused window usually waits until it is half empty, as each pause drops what was fetched ahead.
 * Behind a hot key that could take minutes, in which the other keys would have nothing to run. */
static bool partition_state_needs_slack(const struct partition_state *state)
{
    const struct engine *engine = state->engine;
    bool has_several_runnable = engine->runnable.next != engine->runnable.prev;
    return state->is_paused &&
           (engine->spec->ordering != ORDERING_KEY || has_several_runnable ||
            loop_now_ms(state->gap.loop) - state->toggled_ms < PARTITION_TOP_UP_MS);
}

bool back_pressure_is_near(const struct partition_state *state)
{
    return partition_state_is_full(state) ||
           (state->phase == PARTITION_ACTIVE &&
            !window_has_room(&state->window, partition_state_limits(state, true)));
}

static void partition_state_pause_or_resume(struct partition_state *state)
{
    struct engine *engine = state->engine;
    if (!partition_state_takes_records(state)) {
        return;
    }
    bool may_read_ahead =
        state->is_paused ? budget_has_slack(BUDGET_READ_AHEAD) : budget_has_room(BUDGET_READ_AHEAD);
    struct window_limits limits = partition_state_limits(state, may_read_ahead);
    bool must_pause = engine->is_overdrawn || state->receipts.count >= WINDOW_RECEIPTS_MAX ||
                      (partition_state_needs_slack(state) ? !window_has_room(&state->window, limits)
                                                          : window_is_full(&state->window, limits));
    if (must_pause != state->is_paused) {
        partition_state_set_paused(state, must_pause);
    }
    if (must_pause && engine->is_overdrawn) {
        budget_wait(&engine->reading, BUDGET_READ);
    } else if (must_pause && !budget_has_slack(BUDGET_READ_AHEAD)) {
        budget_wait(&engine->reading, BUDGET_READ_AHEAD);
    }
}

/* An empty window takes a record of any size, so the windows' limits alone would let each partition
 * hold 16 MiB. An engine that has grown by too much without room pauses them all. That takes twice
 * its reserve, which the windows of stalled partitions do not reach with small records. */
static void engine_review_reading(void *data)
{
    struct engine *engine = data;
    if (budget_has_slack(BUDGET_READ)) {
        engine->overdraft_bytes = 0;
    }
    engine->is_overdrawn =
        engine->overdraft_bytes >= (engine->is_overdrawn ? 1 : 2) * engine_reserve_bytes(engine);
    LIST_EACH (link, &engine->partitions) {
        partition_state_pause_or_resume(CONTAINER_OF(link, struct partition_state, link));
    }
}

void back_pressure_review(struct partition_state *state)
{
    struct engine *engine = state->engine;
    if (engine->overdraft_bytes > 0 && !engine->is_overdrawn &&
        engine->overdraft_bytes >= 2 * engine_reserve_bytes(engine)) {
        engine_review_reading(engine);
    } else {
        partition_state_pause_or_resume(state);
    }
}

void back_pressure_charge(struct engine *engine, size_t bytes)
{
    engine->job_bytes += bytes;
    budget_charge(bytes);
    engine->overdraft_bytes = budget_has_room(BUDGET_READ) ? 0 : engine->overdraft_bytes + bytes;
}

void back_pressure_release(struct engine *engine, size_t bytes)
{
    engine->job_bytes -= bytes;
    budget_release(bytes);
    engine->overdraft_bytes = larger(engine->overdraft_bytes, bytes) - bytes;
    if (engine->is_overdrawn && engine->overdraft_bytes < engine_reserve_bytes(engine)) {
        timer_soon(&engine->reading.timer);
    }
}

void back_pressure_set_partition_count(struct engine *engine, size_t count)
{
    if (engine->partition_count == 0) {
        budget_waiter_init(&engine->reading, engine->runtime->loop, engine_review_reading, engine);
    }
    engine->partition_count = count;
    engine->window_bytes =
        WINDOW_BYTES_SHARED / larger(count, WINDOW_BYTES_SHARED / WINDOW_BYTES_MAX);
    if (count == 0) {
        budget_waiter_stop(&engine->reading);
        engine->is_overdrawn = false;
    } else if (engine->is_overdrawn) {
        timer_soon(&engine->reading.timer);
    }
}
