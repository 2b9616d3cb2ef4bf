/* A timer's job borrows the state log's topic as its own, and has the timer's JSON as its value. */
#include "engine/timers.h"

#include "engine/back_pressure.h"
#include "engine/changes.h"
#include "engine/waiting.h"
#include "transport/placement.h"

enum { TIMERS_BEHIND_PAUSE_MS = 50 };

bool timers_set(struct attempt *attempt, struct slice name, int64_t due_ms, struct slice json,
                struct error *err)
{
    struct job *job = attempt->jobs[0];
    struct keyspace *keyspace = job->owner->keyspace;
    state_key_of_timer(&keyspace->key, job->received.record.key, name);
    struct slice key = buffer_slice(&keyspace->key);
    if (json.data == NULL && changes_get(keyspace, key).data == NULL) {
        return true;
    }
    if (!attempt_take_room(attempt, sizeof(struct write) + key.size + json.size, err)) {
        return false;
    }
    const struct state_record timer = {.time_ms = due_ms > 0 ? due_ms : 0, .data = json};
    changes_add(&attempt->effects, keyspace, job, EFFECT_STATE, key, json.data ? &timer : NULL);
    return true;
}

bool timers_may_run(const struct logged *timer)
{
    struct keyspace *keyspace = timer->job->owner->keyspace;
    return slice_equal(changes_get(keyspace, timer->key), timer->value) &&
           !waiting_holds_key(keyspace, timer->job->received.record.key);
}

void timers_retry(struct list *effects, struct logged *timer, struct retry_action action)
{
    struct job *job = timer->job;
    const struct state_record again = {
        .time_ms = loop_wall_ceil_ms(job->timer.loop) + action.delay_ms,
        .data = job->received.record.value,
        .attempt = action.attempt,
    };
    changes_add(effects, job->owner->keyspace, job, EFFECT_RETRY, timer->key, &again);
    job->state = JOB_RETRYING;
}

void timers_finish(struct list *effects, struct logged *timer)
{
    struct keyspace *keyspace = timer->job->owner->keyspace;
    const struct change *last = changes_find(keyspace, timer->key);
    if (last == NULL || last->effect->job != timer->job) { /* Or else its handler has set it. */
        changes_add(effects, keyspace, timer->job, EFFECT_CHANGE, timer->key, NULL);
    }
}

/* After downtime, the events that came before a timer was due get their chance to clear it. */
static bool timers_are_behind_events(const struct keyspace *keyspace, int64_t due_ms)
{
    LIST_EACH (link, &keyspace->sources) {
        const struct partition_state *source = keyspace_source_of(link);
        const struct job *held = list_is_empty(&source->unadmitted)
                                     ? NULL
                                     : CONTAINER_OF(source->unadmitted.next, struct job, link);
        if (source->read_until_ms < due_ms ||
            (held && held->received.record.timestamp_ms < due_ms)) {
            return true;
        }
    }
    return false;
}

static bool timers_have_handler(struct keyspace *keyspace, struct slice name)
{
    const struct properties *handled = &keyspace->engine->spec->timers;
    for (size_t i = 0; i < handled->count; i++) {
        if (slice_equal(name, slice_of(handled->items[i].name))) {
            return true;
        }
    }
    if (!keyspace->has_reported_timer) {
        keyspace->has_reported_timer = true;
        LOG(LOG_WARN, "a timer is due and has no handler; it waits until sub:on_timer adds one",
            log_text("group", keyspace->engine->group), log_slice("timer", name),
            log_integer("partition", keyspace->log.index));
    }
    return false;
}

/* A number that tells it from other timers after a restart too, should it end a worker. It is above
 * the numbers of the jobs, and exact in Lua. */
static struct position timer_position(struct slice key, int64_t due_ms)
{
    return position_of_number((INT64_C(1) << 52) | (int64_t)placement_of_key(key, INT32_MAX) << 21 |
                              (due_ms & ((1 << 21) - 1)));
}

int64_t timers_load_due(struct keyspace *keyspace, int64_t now_ms)
{
    while (!keyspace->due.is_paused) {
        struct state_entry first = state_copy_first_due(keyspace->log.copy, STATE_TIMER);
        if (first.value.data == NULL) {
            break;
        }
        struct state_record timer = state_record_of(first.key, first.value);
        if (timer.time_ms > now_ms || loop_turn_is_over(keyspace->review.loop)) {
            return timer.time_ms;
        }
        if (timers_are_behind_events(keyspace, timer.time_ms)) {
            return now_ms + TIMERS_BEHIND_PAUSE_MS;
        }
        bool has_handler = timers_have_handler(keyspace, timer.name);
        if (has_handler) {
            const struct record record = {
                .topic = keyspace->due_partition.topic,
                .partition = keyspace->log.index,
                .offset = timer_position(first.key, timer.time_ms),
                .timestamp_ms = timer.time_ms,
                .key = timer.key,
                .value = timer.data,
            };
            changes_load(keyspace, first, &record, timer.attempt);
        }
        state_copy_take_due(keyspace->log.copy, STATE_TIMER, !has_handler);
        back_pressure_review(&keyspace->due);
    }
    return INT64_MAX;
}
