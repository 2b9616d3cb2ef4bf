/* Where the list leaves any doubt, an event stays: a repeat is better than a loss. */
#include "engine/late_writes.h"

#include "engine/changes.h"
#include "engine/committer.h"
#include "format/protobuf/wire.h"
#include "transport/placement.h"

enum { LIST_FORMAT = 1, LIST_QUEUES_MAX = 128, KEY_PLACES = 1 << 21 };

/* ---- The list ---- */

/* Returns false if there are too many, or the copy has failed. */
static bool list_append_queues(struct buffer *list, struct state_partition *log)
{
    struct buffer cursor = {0};
    size_t count = 0;
    for (; count <= LIST_QUEUES_MAX; count++) {
        struct state_entry first = state_copy_next_queue(log->copy, &cursor);
        if (first.value.data == NULL) {
            break;
        }
        struct state_record waiting = state_record_of(first.key, first.value);
        wire_append_bare_varint(list, (uint64_t)placement_of_key(waiting.key, KEY_PLACES));
        wire_append_bare_varint(list, (uint64_t)waiting.offset);
    }
    buffer_free(&cursor);
    return count <= LIST_QUEUES_MAX && state_partition_is_sound(log);
}

void late_writes_list_keys(struct keyspace *keyspace, struct buffer *list)
{
    struct state_partition *log = &keyspace->log;
    list->size = 0;
    buffer_append_byte(list, LIST_FORMAT);
    if (!(log->phase == STATE_OPEN ? list_append_queues(list, log) : log->was_empty)) {
        list->size = 0;
    }
}

/* `queues` is a list without its format. Any client may have written it. */
static bool list_may_have(struct slice queues, const struct state_record *waiting)
{
    uint64_t wanted = (uint64_t)placement_of_key(waiting->key, KEY_PLACES);
    for (uint64_t place = 0, first = 0; queues.size > 0;) {
        if (!wire_take_varint(&queues, WIRE_VARINT_BYTES_MAX, &place) ||
            !wire_take_varint(&queues, WIRE_VARINT_BYTES_MAX, &first) ||
            (place == wanted && first <= (uint64_t)waiting->offset)) {
            return true;
        }
    }
    return false;
}

/* ---- Removing ---- */

/* What a commit says, or would say now. */
struct late_verdict {
    const struct partition *partition;
    struct position offset;
    struct slice queues;
};

/* A commit says nothing of an event from another topic, or an earlier one of its name. */
static bool verdict_is_handled(const struct late_verdict *verdict, struct state_entry entry,
                               struct buffer *scratch)
{
    const struct partition *partition = verdict->partition;
    struct state_record waiting = state_record_of(entry.key, entry.value);
    const struct record record = {.topic = partition->topic,
                                  .offset = position_of_number(waiting.offset),
                                  .timestamp_ms = waiting.timestamp_ms};
    state_key_of_waiting(scratch, slice_of(partition->topic), &record, &partition->topic_id);
    return slice_equal(entry.key, buffer_slice(scratch)) &&
           (position_less(record.offset, verdict->offset) ||
            finished_has(&partition->finished, record.offset)) &&
           !list_may_have(verdict->queues, &waiting);
}

/* The copy does not wait for the log. If a removal is lost, the next owner makes it again. */
static int64_t queue_remove_handled(struct keyspace *keyspace, struct slice queue,
                                    const struct late_verdict *verdict, struct list *effects)
{
    struct queue_place place = {0};
    for (int64_t count = 0;; count++) {
        struct state_entry entry = state_copy_queue_next(keyspace->log.copy, queue, &place);
        if (entry.value.data == NULL || !verdict_is_handled(verdict, entry, &keyspace->key)) {
            return count;
        }
        const struct change *removal =
            changes_add(effects, keyspace, NULL, EFFECT_CHANGE, entry.key, NULL);
        state_copy_apply(keyspace->log.copy, removal->effect->write->send.record.key, SLICE_NULL);
    }
}

void late_writes_remove(struct keyspace *keyspace, const struct partition_state *source)
{
    const struct partition *partition = source->partition;
    /* An owner that found the log empty has been running, and has a list of its own. */
    const struct buffer *list =
        source->awaits_restore ? &keyspace->inherited_keys : &partition->waiting_keys;
    if (list->size == 0 || list->data[0] != LIST_FORMAT) {
        return;
    }
    const struct late_verdict verdict = {
        .partition = partition,
        .offset = source->awaits_restore ? keyspace->inherited_offset : source->stored,
        .queues = buffer_from(list, 1),
    };
    struct list effects;
    list_init(&effects);
    struct buffer cursor = {0};
    int64_t count = 0;
    for (struct state_entry first;
         (first = state_copy_next_queue(keyspace->log.copy, &cursor)).value.data;) {
        struct state_record waiting = state_record_of(first.key, first.value);
        state_queue_of(&keyspace->queue, &waiting, first.key);
        count += queue_remove_handled(keyspace, buffer_slice(&keyspace->queue), &verdict, &effects);
    }
    buffer_free(&cursor);
    committer_send_unawaited(&effects, &keyspace->removals);
    if (count > 0) {
        LOG(LOG_INFO, "waiting events that were written late are removed, as they are handled",
            log_text("group", keyspace->engine->group), log_text("topic", partition->topic),
            log_integer("partition", partition->index), log_integer("events", count));
    }
}

void late_writes_inherit(struct keyspace *keyspace, struct partition *source)
{
    buffer_free(&keyspace->inherited_keys);
    keyspace->inherited_keys = source->waiting_keys;
    keyspace->inherited_offset = source->committed;
    source->waiting_keys = (struct buffer){0};
}
