/* Builds the objects of /status for an engine and its partitions. */
#include "consume/status.h"

#include "base/text.h"
#include "engine/committer.h"
#include "engine/keyspace.h"

static void status_add_text(yyjson_mut_doc *doc, yyjson_mut_val *object, const char *name,
                            const char *text)
{
    if (text) {
        yyjson_mut_obj_add_val(doc, object, name, text_to_json(doc, slice_of(text)));
    }
}

static void status_add_partition(yyjson_mut_doc *doc, yyjson_mut_val *entry,
                                 const struct assigned *assigned, const struct batcher *batcher)
{
    const struct partition_state *state = &assigned->state;
    const struct partition *partition = state->partition;
    yyjson_mut_obj_add_strcpy(doc, entry, "topic", partition->topic);
    yyjson_mut_obj_add_int(doc, entry, "partition", partition->index);
    if (position_is_known(partition->committed) && !state->engine->is_broadcast) {
        yyjson_mut_obj_add_val(doc, entry, "committed",
                               position_to_json(partition->committed, doc));
    }
    yyjson_mut_obj_add_uint(doc, entry, "open", state->window.open_count);
    yyjson_mut_obj_add_bool(doc, entry, "paused", state->is_paused);
    if (state->keyspace) {
        yyjson_mut_obj_add_int(doc, entry, "waiting", partition->waiting_count);
    }
    int64_t lag = assigned_lag(assigned);
    if (lag >= 0) {
        yyjson_mut_obj_add_int(doc, entry, "lag", lag);
    }
    if (stall_is_on(assigned)) {
        struct buffer reason = {0};
        stall_explain(assigned, batcher, &reason);
        status_add_text(doc, entry, "stalled", buffer_string(&reason));
        yyjson_mut_obj_add_int(doc, entry, "stalled_seconds", assigned->still_ms / 1000);
        buffer_free(&reason);
    }
    if (assigned->hot_count > 0) {
        yyjson_mut_val *hot = yyjson_mut_obj_add_obj(doc, entry, "hot_key");
        yyjson_mut_obj_add_val(
            doc, hot, "key",
            text_to_json(doc, (struct slice){assigned->hot_key, assigned->hot_key_bytes}));
        yyjson_mut_obj_add_uint(doc, hot, "events", assigned->hot_count);
    }
    const struct job *first = partition_state_first(state);
    status_add_text(doc, entry, "held_by", first ? committer_blocked_reason(first) : NULL);
}

void status_add_partitions(yyjson_mut_doc *doc, yyjson_mut_val *partitions,
                           const struct ownership *ownership, const struct batcher *batcher)
{
    LIST_EACH (link, &ownership->partitions) {
        status_add_partition(doc, yyjson_mut_arr_add_obj(doc, partitions), assigned_of(link),
                             batcher);
    }
}

static void status_add_keyspace(yyjson_mut_doc *doc, yyjson_mut_val *entry,
                                const struct keyspace *keyspace)
{
    const struct state_partition *log = &keyspace->log;
    yyjson_mut_obj_add_int(doc, entry, "partition", log->index);
    status_add_text(doc, entry, "topic", log->topic);
    yyjson_mut_obj_add_bool(doc, entry, "restoring", log->phase != STATE_OPEN);
    status_add_text(doc, entry, "error", log->fault);
    if (log->phase == STATE_RESTORING) {
        yyjson_mut_obj_add_val(doc, entry, "offset", position_to_json(log->read.position, doc));
        yyjson_mut_obj_add_val(doc, entry, "end", position_to_json(log->end, doc));
    }
    if (log->phase == STATE_OPEN) {
        const struct state_progress *progress = state_copy_progress(log->copy);
        yyjson_mut_obj_add_int(doc, entry, "keys", progress->key_count);
        yyjson_mut_obj_add_int(doc, entry, "timers", progress->timer_count);
        yyjson_mut_obj_add_int(doc, entry, "unhandled_timers", progress->unhandled_count);
        yyjson_mut_obj_add_int(doc, entry, "waiting", progress->waiting_count);
    }
}

static void status_add_breaker(yyjson_mut_doc *doc, yyjson_mut_val *status,
                               const struct engine *engine)
{
    const struct breaker *breaker = &engine->breaker;
    yyjson_mut_val *entry = yyjson_mut_obj_add_obj(doc, status, "breaker");
    yyjson_mut_obj_add_str(doc, entry, "state",
                           breaker->is_open                  ? "open"
                           : engine->spec->breaker_after > 0 ? "closed"
                                                             : "off");
    if (breaker->is_open) {
        int64_t open_ms = loop_now_ms(engine->runtime->loop) - breaker->opened_ms;
        yyjson_mut_obj_add_int(doc, entry, "seconds", open_ms / 1000);
        status_add_text(doc, entry, "reason", breaker->reason);
    }
}

void status_add_engine(yyjson_mut_doc *doc, yyjson_mut_val *status, const struct engine *engine)
{
    if (engine->is_broadcast) {
        yyjson_mut_obj_add_true(doc, status, "broadcast");
    }
    status_add_text(doc, status, "brokers", engine->brokers);
    if (engine->source->publisher != engine->runtime->publisher) {
        status_add_text(doc, status, "outage", transport_outage(engine->source->transport));
    }
    status_add_breaker(doc, status, engine);
    yyjson_mut_obj_add_uint(doc, status, "in_flight", engine->running_count);
    yyjson_mut_obj_add_uint(doc, status, "tombstones", engine->metrics.tombstone_count);
    yyjson_mut_obj_add_uint(doc, status, "resets", engine->metrics.reset_count);
    yyjson_mut_val *keyspaces = NULL;
    LIST_EACH (link, &engine->keyspaces) {
        if (keyspace_of(link)->log.phase != STATE_ABSENT) {
            keyspaces = keyspaces ? keyspaces : yyjson_mut_obj_add_arr(doc, status, "state_log");
            status_add_keyspace(doc, yyjson_mut_arr_add_obj(doc, keyspaces), keyspace_of(link));
        }
    }
    yyjson_mut_val *handled = yyjson_mut_obj_add_obj(doc, status, "handled");
    for (size_t i = 0; i < DISPOSITION_COUNT; i++) {
        yyjson_mut_obj_add_uint(doc, handled, disposition_names[i],
                                engine->metrics.dispositions[i]);
    }
}
