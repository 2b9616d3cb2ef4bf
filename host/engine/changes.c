/* The changes to one record are a lane, so that any of them can be dropped. */
#include "engine/changes.h"

#include <stdlib.h>

#include "base/freelist.h"
#include "base/memory.h"

static void change_on_durable(struct effect_hook *hook)
{
    struct change *change = CONTAINER_OF(hook, struct change, hook);
    struct keyspace *keyspace = change->keyspace;
    const struct record *record = &change->effect->write->send.record;
    state_partition_apply(&keyspace->log, record->key, record->value,
                          keyspace->engine->transaction ? POSITION_NONE : record->offset);
    keyspace->waiting_count = state_copy_progress(keyspace->log.copy)->waiting_count;
    const struct job *job = change->effect->job;
    if (keyspace->engine->transaction == NULL && job && job->hook == NULL) {
        /* Its record is about to be settled, and no commit may then leave its key out. */
        job->owner->partition->waiting_keys.size = 0;
    }
    timer_soon(&keyspace->review);
}

static void change_on_free(struct effect_hook *hook)
{
    struct change *change = CONTAINER_OF(hook, struct change, hook);
    lanes_remove(&change->keyspace->changes, &change->item);
    if (change->on_end) {
        change->on_end(change->data);
    }
    freelist_free(change, sizeof *change);
}

struct change *changes_add(struct list *effects, struct keyspace *keyspace, struct job *job,
                           enum effect_kind kind, struct slice key,
                           const struct state_record *record)
{
    if (record) {
        state_record_write(record, &keyspace->value);
    }
    struct write *write = write_new(&(struct record){
        .topic = keyspace->due_partition.topic,
        .partition = keyspace->log.index,
        .key = key,
        .value = record ? buffer_slice(&keyspace->value) : SLICE_NULL,
    });
    struct change *change = freelist_alloc(sizeof *change);
    change->hook = (struct effect_hook){change_on_durable, change_on_free};
    change->keyspace = keyspace;
    change->on_end = NULL;
    change->effect = effects_add(effects, keyspace->engine, job, kind, write);
    change->effect->hook = &change->hook;
    lanes_push(&keyspace->changes, &change->item, write->send.record.key);
    return change;
}

const struct change *changes_find(const struct keyspace *keyspace, struct slice key)
{
    const struct lane_item *last = lanes_back(&keyspace->changes, key);
    return last ? CONTAINER_OF(last, struct change, item) : NULL;
}

const struct change *change_previous(const struct change *change)
{
    return change->item.is_front ? NULL
                                 : CONTAINER_OF(change->item.ring.prev, struct change, item.ring);
}

struct slice changes_get(struct keyspace *keyspace, struct slice key)
{
    const struct change *change = changes_find(keyspace, key);
    return change ? change_value(change) : state_copy_get(keyspace->log.copy, key);
}

static void logged_on_free(struct job_hook *hook)
{
    free(CONTAINER_OF(hook, struct logged, hook));
}

struct logged *changes_load(struct keyspace *keyspace, struct state_entry entry,
                            const struct record *record, int64_t attempt)
{
    enum state_kind kind = (enum state_kind)entry.key.data[0];
    struct slice value = kind == STATE_TIMER ? entry.value : SLICE_NULL;
    struct logged *logged = memory_zeroed(1, sizeof *logged + entry.key.size + value.size);
    char *bytes = logged->bytes;
    logged->kind = kind;
    logged->key = slice_copy(entry.key, &bytes);
    logged->value = slice_copy(value, &bytes);
    list_init(&logged->link);
    logged->hook.on_free = logged_on_free;
    logged->hook.is_timer = record->topic == keyspace->due_partition.topic;
    logged->job = partition_state_add_job(&keyspace->due, record, keyspace->due.window.end);
    logged->job->hook = &logged->hook;
    logged->job->received.attempt = attempt > 0 ? (int32_t)attempt : 1;
    logged->job->is_new = attempt == 0;
    logged->job->arrived_ms = INT64_MIN; /* It has waited long enough for a batch. */
    engine_wake(keyspace->engine);
    return logged;
}
