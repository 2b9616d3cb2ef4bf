/* Writes and reads checkpoints. */
#include "engine/checkpoint.h"

#include "engine/changes.h"

struct position checkpoint_add(struct list *effects, struct partition_state *source)
{
    struct keyspace *keyspace = source->keyspace;
    struct partition *partition = source->partition;
    struct position offset = window_finished_offset(&source->window);
    if (!position_is_known(offset)) {
        return offset;
    }
    window_note_finished(&source->window, &partition->finished);
    struct state_record checkpoint = {
        .topic_id = slice_of(partition->topic_id.text),
        .partition_count = source->engine->source_partition_count,
        .offset = position_number(offset),
    };
    state_record_set_finished(&checkpoint, &partition->finished, &keyspace->queue);
    state_key_of(&keyspace->key, STATE_CHECKPOINT, slice_of(partition->topic));
    changes_add(effects, keyspace, NULL, EFFECT_CHANGE, buffer_slice(&keyspace->key), &checkpoint);
    return offset;
}

bool checkpoint_find(struct keyspace *keyspace, const char *topic, const struct topic_id *id,
                     struct state_record *checkpoint)
{
    state_key_of(&keyspace->key, STATE_CHECKPOINT, slice_of(topic));
    struct slice value = changes_get(keyspace, buffer_slice(&keyspace->key));
    *checkpoint = state_record_of(buffer_slice(&keyspace->key), value);
    return value.data && (checkpoint->topic_id.size == 0 || !topic_id_is_known(id) ||
                          slice_equal(checkpoint->topic_id, slice_of(id->text)));
}

bool checkpoint_has_origin(struct keyspace *keyspace)
{
    struct state_record origin;
    return checkpoint_find(keyspace, keyspace->due_partition.topic, &(struct topic_id){0}, &origin);
}

void checkpoint_add_origin(struct list *effects, struct keyspace *keyspace)
{
    if (!checkpoint_has_origin(keyspace)) {
        changes_add(effects, keyspace, NULL, EFFECT_CHANGE, buffer_slice(&keyspace->key),
                    &(struct state_record){0});
    }
}

void checkpoint_adopt(struct partition_state *source)
{
    struct partition *partition = source->partition;
    struct state_record checkpoint;
    if (!checkpoint_find(source->keyspace, partition->topic, &partition->topic_id, &checkpoint)) {
        return;
    }
    struct position offset = position_of_number(checkpoint.offset);
    bool stands = position_equal(partition->start, offset);
    if (stands) {
        state_record_get_finished(&checkpoint, &partition->finished);
    }
    if (stands && position_is_known(partition->committed)) {
        source->checkpointed = offset;
        return;
    }
    LOG(LOG_WARN,
        stands ? "the group's offset has expired; going on from the checkpoint"
               : "the group's offset was moved from its checkpoint; going on from the offset, "
                 "with the state as it is",
        log_text("group", source->engine->group), log_text("topic", partition->topic),
        log_integer("partition", partition->index), LOG_POSITION("checkpoint", offset),
        LOG_POSITION("offset", partition->start));
}
