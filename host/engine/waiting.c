/* A queue lives in the log's copy. While any of its events is a job or a change, it also has a
 * *hold* in memory, which knows what the copy does not know yet. */
#include "engine/waiting.h"

#include <stdlib.h>

#include "base/memory.h"
#include "engine/back_pressure.h"
#include "engine/changes.h"
#include "transport/placement.h"

enum {
    /* A queue's events are loaded one at first, since it may fail again, and then twice as many. */
    CHUNK_COUNT_MAX = 1024,
    CHUNK_BYTES_MAX = 4 * 1024 * 1024,
};

/* A forwarded event comes twice only if its worker dies before it commits, and so soon after. */
#define RECEIPT_LIFE_MS (INT64_C(30) * 24 * 60 * 60 * 1000)

struct hold {
    struct table_node node;
    struct keyspace *keyspace;
    size_t user_count;                /* Its jobs from the log, and its writes. */
    size_t finished_count;            /* Of those jobs. */
    size_t write_count;               /* Of events, not yet durable. */
    struct queue_place first_written; /* The earliest of those, or of any since there were none. */
    uint64_t last_rank;               /* As in a place. */

    bool is_flowing;  /* Its first event is due, and none has failed since. */
    struct list link; /* Among the flowing, when it is ready for another chunk. */
    bool is_hurried;  /* Its first event is due, whatever its time. */
    size_t chunk;
    struct queue_place done;   /* The events up to here are finished, */
    struct queue_place loaded; /* and up to here they are jobs. */
    struct list unfinished;
    struct list unremoved;
    struct list stalled; /* Jobs from the source that wait for it to have something to load. */
    char queue[];
};

static struct logged *logged_at(const struct list *link)
{
    return CONTAINER_OF(link, struct logged, link);
}

/* ---- Holds ---- */

static struct hold *hold_find(const struct keyspace *keyspace, struct slice queue)
{
    struct table_node *node = table_find(&keyspace->holds, queue);
    return node ? CONTAINER_OF(node, struct hold, node) : NULL;
}

static struct hold *hold_get(struct keyspace *keyspace, struct slice queue)
{
    struct hold *hold = hold_find(keyspace, queue);
    if (hold == NULL) {
        hold = memory_zeroed(1, sizeof *hold + queue.size);
        hold->keyspace = keyspace;
        hold->last_rank = state_copy_queue_last(keyspace->log.copy, queue).rank;
        list_init(&hold->link);
        list_init(&hold->unfinished);
        list_init(&hold->unremoved);
        list_init(&hold->stalled);
        table_insert(&keyspace->holds, &hold->node, slice_copy(queue, &(char *){hold->queue}));
    }
    return hold;
}

static void hold_free(struct hold *hold)
{
    list_remove(&hold->link);
    table_remove(&hold->keyspace->holds, &hold->node);
    free(hold);
}

static void hold_wake_stalled(struct hold *hold)
{
    for (struct list *link; (link = list_shift(&hold->stalled));) {
        job_make_runnable(CONTAINER_OF(link, struct job, link));
        engine_wake(hold->keyspace->engine);
    }
}

/* May free it. */
static void hold_review(struct hold *hold)
{
    hold_wake_stalled(hold);
    if (!hold->is_flowing) {
        list_remove(&hold->link);
    } else if (list_is_empty(&hold->unfinished) && list_is_empty(&hold->link)) {
        list_append(&hold->keyspace->flowing_holds, &hold->link);
        timer_soon(&hold->keyspace->review);
    }
    if (hold->user_count == 0 && !hold->is_flowing) {
        hold_free(hold);
    }
}

static void hold_on_write_ended(void *data)
{
    struct hold *hold = data;
    hold->write_count--;
    hold->user_count--;
    /* A skip may have come while its event was on the way to the log. */
    if (hold->write_count == 0 && hold->keyspace->engine->skips.count > 0) {
        hold->is_flowing = hold->is_flowing || list_is_empty(&hold->unfinished);
    }
    hold_review(hold);
}

static void hold_on_job_freed(struct job_hook *hook)
{
    struct logged *logged = CONTAINER_OF(hook, struct logged, hook);
    struct hold *hold = logged->hold;
    list_remove(&logged->link);
    hold->finished_count -= logged->is_finished;
    free(logged);
    hold->user_count--;
    hold_review(hold);
}

/* The event at `place` waits again, and so do those behind it. */
static void hold_stop_at(struct hold *hold, struct queue_place place)
{
    struct queue_place before = {place.rank, place.tie - 1};
    LIST_EACH (link, &hold->unfinished) {
        if (!queue_place_less(logged_at(link)->place, place)) {
            logged_at(link)->is_stale = true;
            list_remove(link);
        }
    }
    hold->done = queue_place_less(before, hold->done) ? before : hold->done;
    hold->loaded = queue_place_less(before, hold->loaded) ? before : hold->loaded;
    hold->is_flowing = hold->is_hurried = false;
    hold->chunk = 0;
}

/* ---- Loading ---- */

static const char *keyspace_name_topic(struct keyspace *keyspace, struct slice topic)
{
    if (slice_equal(topic, slice_of(keyspace->due_partition.topic))) {
        return keyspace->due_partition.topic;
    }
    char name[TOPIC_NAME_BYTES_MAX + 1] = "";
    slice_copy(topic, &(char *){name});
    if (properties_get(&keyspace->topics, name) == NULL) {
        properties_set(&keyspace->topics, name, name);
    }
    return properties_get(&keyspace->topics, name);
}

static bool waiting_is_skipped(const struct keyspace *keyspace, const struct state_record *waiting)
{
    const struct origin origin = {waiting->name, keyspace->log.index,
                                  position_of_number(waiting->offset), 0};
    const struct skip *skip = skips_find(&keyspace->engine->skips, &origin);
    return skip && skip->state == SKIP_PENDING;
}

static void hold_load_one(struct hold *hold, struct state_entry entry,
                          const struct state_record *waiting)
{
    const struct record record = {
        .topic = keyspace_name_topic(hold->keyspace, waiting->name),
        .partition = hold->keyspace->log.index,
        .offset = position_of_number(waiting->offset),
        .timestamp_ms = waiting->timestamp_ms,
        .key = waiting->key,
        .value = waiting->data,
        .headers = waiting->headers,
    };
    struct logged *logged = changes_load(hold->keyspace, entry, &record, waiting->attempt);
    logged->hook.on_free = hold_on_job_freed;
    logged->hold = hold;
    logged->place = hold->loaded;
    logged->rank = waiting->rank;
    logged->is_alone = waiting->is_alone;
    logged->is_forwarded = waiting->is_forwarded;
    list_append(&hold->unfinished, &logged->link);
    hold->user_count++;
    if (waiting_is_skipped(hold->keyspace, waiting)) {
        waiting_bring_forward(logged->job);
    }
}

/* It has no unfinished jobs. Afterwards it has some, or has stopped flowing, or awaits a write. */
static void hold_load(struct hold *hold)
{
    struct keyspace *keyspace = hold->keyspace;
    int64_t now_ms = loop_wall_ms(keyspace->review.loop);
    size_t batch_size = keyspace->engine->spec->batch.size;
    hold->chunk = hold->chunk == 0                ? 1
                  : hold->chunk < CHUNK_COUNT_MAX ? 2 * hold->chunk
                                                  : hold->chunk;
    size_t count = keyspace->due.is_paused    ? 1
                   : hold->chunk > batch_size ? hold->chunk
                                              : batch_size;
    list_remove(&hold->link);
    for (size_t bytes = 0; count > 0 && bytes < CHUNK_BYTES_MAX;) {
        struct queue_place place = hold->loaded;
        struct state_entry entry =
            state_copy_queue_next(keyspace->log.copy, hold->node.key, &place);
        /* After a crash, a record that comes again may be written between two that wait. */
        if (entry.value.data == NULL ||
            (hold->write_count > 0 && queue_place_less(hold->first_written, place))) {
            hold->is_flowing = bytes > 0 || hold->write_count > 0;
            break;
        }
        const struct change *change = changes_find(keyspace, entry.key);
        struct state_record waiting = state_record_of(entry.key, entry.value);
        bool is_due = waiting.time_ms <= now_ms || (hold->is_hurried && bytes == 0) ||
                      waiting_is_skipped(keyspace, &waiting);
        if (change ? change_value(change).data != NULL : !is_due) {
            hold->is_flowing = bytes > 0;
            break;
        }
        hold->loaded = place;
        if (change == NULL) {
            hold_load_one(hold, entry, &waiting);
            bytes += entry.value.size;
            count--;
        } else if (bytes == 0) {
            hold->done = place;
        }
    }
    hold->is_hurried = false;
    back_pressure_review(&keyspace->due);
}

void waiting_hurry(struct keyspace *keyspace, enum hurry which)
{
    keyspace->hurry = which > keyspace->hurry ? which : keyspace->hurry;
    keyspace->hurry_cursor.size = 0;
    timer_soon(&keyspace->review);
}

/* Takes that walk a step on. A queue that has a job is running already. */
static void waiting_hurry_next(struct keyspace *keyspace)
{
    struct state_entry first = state_copy_next_queue(keyspace->log.copy, &keyspace->hurry_cursor);
    if (first.value.data == NULL) {
        keyspace->hurry = HURRY_NONE;
        return;
    }
    struct state_record waiting = state_record_of(first.key, first.value);
    if (keyspace->hurry == HURRY_ALL || waiting_is_skipped(keyspace, &waiting)) {
        state_queue_of(&keyspace->queue, &waiting, first.key);
        struct hold *hold = hold_get(keyspace, buffer_slice(&keyspace->queue));
        if (list_is_empty(&hold->unfinished)) {
            hold->is_hurried = hold->is_flowing = true;
            hold_review(hold);
        }
    }
}

int64_t waiting_load_due(struct keyspace *keyspace, int64_t now_ms)
{
    while (!keyspace->due.is_paused) {
        struct hold *hold = NULL;
        if (loop_turn_is_over(keyspace->review.loop)) {
            return now_ms;
        }
        if (!list_is_empty(&keyspace->flowing_holds)) {
            hold = CONTAINER_OF(list_shift(&keyspace->flowing_holds), struct hold, link);
        } else if (keyspace->hurry != HURRY_NONE) {
            waiting_hurry_next(keyspace);
            continue;
        } else {
            struct state_entry first = state_copy_first_due(keyspace->log.copy, STATE_WAITING);
            if (first.value.data == NULL) {
                break;
            }
            struct state_record waiting = state_record_of(first.key, first.value);
            if (waiting.time_ms > now_ms) {
                return waiting.time_ms;
            }
            state_queue_of(&keyspace->queue, &waiting, first.key);
            state_copy_take_due(keyspace->log.copy, STATE_WAITING, false);
            hold = hold_get(keyspace, buffer_slice(&keyspace->queue));
            hold->is_flowing = true;
        }
        if (list_is_empty(&hold->unfinished)) {
            hold_load(hold);
        }
        hold_wake_stalled(hold);
        if (!hold->is_flowing) {
            hold_review(hold);
        }
    }
    return INT64_MAX;
}

/* ---- Turns ---- */

/* Whether an event of the queue is unfinished. If one is committed, `*first` is its place. */
static bool queue_is_held(struct keyspace *keyspace, const struct hold *hold,
                          struct queue_place *first)
{
    *first = hold ? hold->done : (struct queue_place){0};
    return state_copy_queue_next(keyspace->log.copy, buffer_slice(&keyspace->queue), first)
               .value.data ||
           (hold && (hold->write_count > 0 || !list_is_empty(&hold->unfinished)));
}

bool waiting_holds_key(struct keyspace *keyspace, struct slice key)
{
    state_queue_of_key(&keyspace->queue, key);
    return queue_is_held(keyspace, hold_find(keyspace, buffer_slice(&keyspace->queue)),
                         &(struct queue_place){0});
}

static bool job_is_alone(const struct job *job)
{
    return job->received.record.key.size == 0 || job->engine->spec->ordering == ORDERING_NONE;
}

/* After a crash, records come again that are older than some or all of their queue. */
static bool job_precedes(const struct job *job, struct queue_place place)
{
    return job->engine->transaction == NULL &&
           (uint64_t)position_number(job->received.record.offset) + 1 < place.rank;
}

static struct slice job_log_key(const struct job *job, struct buffer *key)
{
    state_key_of_waiting(key, job->received.origin.topic, &job->received.record,
                         &job->owner->partition->topic_id);
    return buffer_slice(key);
}

static struct slice logged_receipt_key(const struct logged *logged)
{
    struct buffer *key = &logged->hold->keyspace->key;
    state_key_of(key, STATE_RECEIPT, (struct slice){logged->key.data + 2, logged->key.size - 2});
    return buffer_slice(key);
}

enum turn waiting_turn(const struct job *job)
{
    struct keyspace *keyspace = job->owner->keyspace;
    const struct logged *logged = logged_of(job);
    if (logged) {
        return logged->is_stale ? TURN_SPENT
               : logged->is_forwarded && changes_get(keyspace, logged_receipt_key(logged)).data
                   ? TURN_REPEAT
                   : TURN_RUN;
    }
    if (job_is_alone(job)) {
        return TURN_RUN;
    }
    state_queue_of_key(&keyspace->queue, job->received.record.key);
    const struct hold *hold = hold_find(keyspace, buffer_slice(&keyspace->queue));
    struct queue_place first;
    bool is_held = queue_is_held(keyspace, hold, &first);
    if (!state_partition_is_sound(&keyspace->log)) {
        return TURN_LATER;
    }
    if (!is_held || ((!hold || hold->write_count == 0) && job_precedes(job, first))) {
        return TURN_RUN;
    }
    struct slice key = job_log_key(job, &keyspace->key);
    struct slice kept = state_copy_get(keyspace->log.copy, key);
    if (kept.data) {
        struct state_record waiting = state_record_of(key, kept);
        if (!queue_place_less(state_copy_place(keyspace->log.copy, key, &waiting), first)) {
            return TURN_SPENT;
        }
    }
    return hold && hold->is_flowing ? TURN_LATER : TURN_BEHIND;
}

bool waiting_has_follower(const struct job *job)
{
    const struct engine *engine = job->engine;
    const struct logged *logged = logged_of(job);
    if (logged == NULL) {
        bool is_logged =
            engine->spec->retries_in_log && job->owner->keyspace && job->owner->keyspace->has_due;
        return !is_logged && engine->spec->retry_topic == NULL && job_behind(job);
    }
    struct queue_place place = logged->place;
    return logged->hold &&
           state_copy_queue_next(logged->hold->keyspace->log.copy, logged->hold->node.key, &place)
               .value.data;
}

void waiting_let_ahead(struct job *job)
{
    struct keyspace *keyspace = job->owner->keyspace;
    list_remove(&job->link);
    if (!state_partition_is_sound(&keyspace->log)) {
        return; /* It is about to be given back. */
    }
    state_queue_of_key(&keyspace->queue, job->received.record.key);
    struct hold *hold = hold_find(keyspace, buffer_slice(&keyspace->queue));
    /* With no room, a queue still goes on: what fills the room may be behind this job. */
    bool will_wake = hold->finished_count > 0 || hold->write_count > 0;
    if (list_is_empty(&hold->unfinished) && !(keyspace->due.is_paused && will_wake)) {
        hold_load(hold);
    }
    LIST_EACH (link, &hold->unfinished) {
        const struct logged *logged = logged_at(link);
        if (logged->job->state == JOB_WAITING && !job_precedes(job, logged->place)) {
            job_move_ahead(logged->job, job, &keyspace->lanes);
        }
    }
    if (job_ahead(job) == NULL) {
        list_append(&hold->stalled, &job->link);
    }
    if (!hold->is_flowing) {
        hold_review(hold);
    }
}

void waiting_bring_forward(struct job *job)
{
    const struct logged *logged = logged_of(job);
    if (logged == NULL || logged->hold == NULL || logged->hold->unfinished.next != &logged->link ||
        job->state != JOB_WAITING) {
        return;
    }
    struct job *front = job;
    while (job_ahead(front) && job_ahead(front)->state == JOB_WAITING) {
        front = job_ahead(front);
    }
    if (front != job) {
        job_move_ahead(job, front, &logged->hold->keyspace->lanes);
    }
}

/* ---- Keeping ---- */

bool waiting_can_keep(const struct job *job)
{
    struct keyspace *keyspace = job->owner->keyspace;
    const struct engine *engine = job->engine;
    return job->hook ||
           (keyspace && engine->spec->retries_in_log &&
            state_partition_prepare_write(&keyspace->log, engine->source_partition_count) &&
            keyspace->has_due);
}

static struct state_record waiting_of(const struct job *job, int32_t attempt, int64_t due_ms)
{
    const struct received *received = &job->received;
    return (struct state_record){
        .kind = STATE_WAITING,
        .key = received->record.key,
        .data = received->record.value,
        .headers = received->record.headers,
        .offset = received->origin.offset.index,
        .timestamp_ms = received->origin.timestamp_ms,
        .attempt = attempt,
        .time_ms = due_ms,
    };
}

static void waiting_keep(struct list *effects, struct job *job, enum effect_kind kind,
                         struct state_record *waiting, bool has_failed)
{
    struct keyspace *keyspace = job->owner->keyspace;
    const struct logged *logged = logged_of(job);
    struct slice key = logged ? logged->key : job_log_key(job, &keyspace->key);
    waiting->is_alone = logged ? logged->is_alone : job_is_alone(job);
    waiting->is_forwarded = logged && logged->is_forwarded;
    state_queue_of(&keyspace->queue, waiting, key);
    struct hold *hold = hold_get(keyspace, buffer_slice(&keyspace->queue));
    /* Only a transaction's queue has several topics, whose offsets do not rise together. */
    bool follows_last = keyspace->engine->transaction && (int64_t)hold->last_rank > waiting->offset;
    waiting->rank = waiting->is_forwarded ? 1
                    : logged              ? logged->rank
                    : follows_last        ? (int64_t)hold->last_rank
                                          : waiting->offset;
    struct queue_place place = state_copy_place(keyspace->log.copy, key, waiting);
    hold->last_rank = place.rank > hold->last_rank ? place.rank : hold->last_rank;
    if (has_failed || !queue_place_less(hold->loaded, place)) {
        hold_stop_at(hold, logged ? logged->place : place);
    }
    struct change *change = changes_add(effects, keyspace, job, kind, key, waiting);
    change->on_end = hold_on_write_ended;
    change->data = hold;
    if (hold->write_count++ == 0 || queue_place_less(place, hold->first_written)) {
        hold->first_written = place;
    }
    hold->user_count++;
    job->state = JOB_RETRYING;
    hold_review(hold);
}

void waiting_keep_failed(struct list *effects, struct job *job, enum effect_kind kind,
                         struct retry_action action)
{
    int64_t due_ms = loop_wall_ceil_ms(job->timer.loop) + action.delay_ms;
    struct state_record waiting = waiting_of(job, action.attempt, due_ms);
    waiting_keep(effects, job, kind, &waiting, true);
}

void waiting_keep_behind(struct list *effects, struct job *job)
{
    struct state_record waiting =
        waiting_of(job, job->received.attempt, loop_wall_ms(job->timer.loop));
    waiting_keep(effects, job, EFFECT_CHANGE, &waiting, false);
}

void waiting_forward(struct list *effects, struct job *job)
{
    struct engine *engine = job->engine;
    struct state_record waiting =
        waiting_of(job, job->is_new ? 0 : job->received.attempt, loop_wall_ms(job->timer.loop));
    waiting.is_alone = waiting.is_forwarded = true;
    struct buffer key = {0};
    struct buffer value = {0};
    state_record_write(&waiting, &value);
    int32_t origin = job->received.origin.partition;
    bool names_origin = job->received.origin.topic.data != job->received.record.topic;
    struct write *write = write_new(&(struct record){
        .topic = state_log_topic(engine->state_log),
        .partition = names_origin && origin < engine->source_partition_count
                         ? origin
                         : placement_of_key(waiting.key, engine->source_partition_count),
        .key = job_log_key(job, &key),
        .value = buffer_slice(&value),
    });
    effects_add(effects, engine, job, EFFECT_CHANGE, write);
    job->state = JOB_RETRYING;
    buffer_free(&key);
    buffer_free(&value);
}

/* ---- Finishing ---- */

void waiting_finish(struct list *effects, struct logged *logged)
{
    struct hold *hold = logged->hold;
    struct keyspace *keyspace = hold->keyspace;
    list_remove(&logged->link);
    hold->finished_count++;
    if (!logged->is_stale && queue_place_less(hold->done, logged->place)) {
        hold->done = logged->place;
    }
    if (keyspace->engine->transaction == NULL) {
        logged->owes_removal = true;
        list_append(&hold->unremoved, &logged->link);
    } else {
        changes_add(effects, keyspace, logged->job, EFFECT_CHANGE, logged->key, NULL);
    }
    if (keyspace->engine->transaction && logged->is_forwarded) {
        int64_t expires_ms = loop_wall_ms(keyspace->review.loop) + RECEIPT_LIFE_MS;
        changes_add(effects, keyspace, logged->job, EFFECT_CHANGE, logged_receipt_key(logged),
                    &(struct state_record){.time_ms = expires_ms});
    }
    hold_review(hold);
}

struct job *waiting_next_removal(struct list *effects, struct logged *durable)
{
    struct hold *hold = durable->hold;
    durable->is_durable = true;
    if (list_is_empty(&hold->unremoved) || !logged_at(hold->unremoved.next)->is_durable) {
        return NULL;
    }
    struct logged *next = logged_at(list_shift(&hold->unremoved));
    next->owes_removal = false;
    changes_add(effects, hold->keyspace, next->job, EFFECT_CHANGE, next->key, NULL);
    return next->job;
}

void waiting_free(struct keyspace *keyspace)
{
    for (struct table_node *node = table_next(&keyspace->holds, NULL); node;) {
        struct hold *hold = CONTAINER_OF(node, struct hold, node);
        node = table_next(&keyspace->holds, node);
        hold_free(hold);
    }
    table_free(&keyspace->holds);
}
