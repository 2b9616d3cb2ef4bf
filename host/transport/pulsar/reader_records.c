/* Opens a reader's entries one at a time, and runs the consumer's callbacks. */
#include "transport/pulsar/reader_parts.h"

enum {
    READER_UNREADABLE_PAUSE_MS = 5000,
    RECORDS_BETWEEN_LOOKS = 16, /* At the clock. */
};

static bool reader_may_give(const struct partition_reader *reader)
{
    return reader->state == READER_READY && reader->is_giving && !reader->is_paused &&
           !reader->set->is_silent;
}

/* It tries again, as another copy may be intact, or an operator may skip the entry. */
static void reader_stall(struct partition_reader *reader, struct position entry, const char *cause)
{
    const struct consumer_spec *spec = &reader->set->spec;
    struct partition *partition = &reader->partition;
    bool is_news = partition->unreadable == NULL;
    free(partition->unreadable);
    partition->unreadable = memory_printf(
        "the entry at %s cannot be read: %s; to go on without it, skip it with pulsar-admin",
        POSITION_TEXT(entry), cause);
    reader_make_hole(reader);
    timer_start(&reader->retry, READER_UNREADABLE_PAUSE_MS);
    if (!is_news) {
        return;
    }
    partition->unreadable_since_ms = loop_now_ms(reader_pulsar(reader)->loop);
    if (spec->callbacks->on_unreadable) {
        spec->callbacks->on_unreadable(spec->data, partition);
    } else {
        LOG(LOG_ERROR, "a partition is stalled", log_text("topic", partition->topic),
            log_integer("partition", partition->index), log_text("cause", partition->unreadable));
    }
}

/* Returns true if the entry has records to give. It may have been dropped otherwise. */
static bool reader_begin_entry(struct partition_reader *reader, struct queued_entry *entry)
{
    struct position end = {entry->position.segment,
                           entry->position.index + (int64_t)entry->head.record_count};
    /* How many records a faulty one has is not known. */
    bool is_wanted = position_less(entry->fault ? position_floor(reader->next) : reader->next, end);
    struct slice payload = entry->payload;
    enum chunk_status status = CHUNK_COMPLETED;
    chunks_expire(&reader->chunks, entry->head.published_ms,
                  loop_now_ms(reader_pulsar(reader)->loop));
    if (entry->head.chunk_uuid.data) {
        status = chunks_add(&reader->chunks, entry->position, &entry->head, payload);
        payload = buffer_slice(&reader->chunks.joined);
    }
    if (is_wanted && status == CHUNK_ORPHANED) {
        if (!reader->set->subscription && !reader->is_from_end && !reader->is_from_earliest) {
            reader->is_from_earliest = true;
            reader_make_hole(reader);
            return false;
        }
        LOG(LOG_WARN, "passing over a chunk that is a repeat, or whose message has no beginning",
            log_text("topic", reader->partition.topic), LOG_POSITION("offset", entry->position));
    }
    struct error err;
    if (is_wanted && status == CHUNK_COMPLETED) {
        if (entry->fault || !entry_reader_start(&reader->current, entry->metadata, payload, &err)) {
            reader_stall(reader, entry->position, entry->fault ? entry->fault : err.message);
            return false;
        }
        reader->entry_end = end;
        return reader->is_in_entry = true;
    }
    if (position_equal(end, reader->stored) && position_less(reader->entry_end, end)) {
        reader_commit_soon(reader); /* Only now is that entry known to be settled. */
    }
    reader->entry_end = position_max(reader->entry_end, end);
    reader->next = position_max(reader->next, end);
    reader_drop_first(reader);
    return false;
}

/* Returns false if the turn is over. */
static bool reader_give_entry(struct partition_reader *reader, struct position entry)
{
    const struct consumer_spec *spec = &reader->set->spec;
    struct entry_reader *current = &reader->current;
    struct record record = {.topic = reader->partition.topic, .partition = reader->partition.index};
    struct error err;
    while (entry_reader_has_more(current) && reader_may_give(reader)) {
        record.offset =
            (struct position){entry.segment, entry.index + (int64_t)current->taken_count};
        if (!entry_reader_next(current, &record, &err)) {
            reader_stall(reader, entry, err.message);
            return true;
        }
        if (position_less(record.offset, reader->next)) {
            continue;
        }
        if (reader->partition.unreadable) {
            free(reader->partition.unreadable);
            reader->partition.unreadable = NULL;
        }
        reader->next = position_next(record.offset);
        spec->callbacks->on_record(spec->data, &reader->partition, &record);
        if (current->taken_count % RECORDS_BETWEEN_LOOKS == 0 &&
            loop_turn_is_over(reader->poll.loop)) {
            break;
        }
    }
    if (!entry_reader_has_more(current)) {
        reader_drop_first(reader);
    }
    return !loop_turn_is_over(reader->poll.loop);
}

/* Returns false if the turn is over. */
static bool reader_serve(struct partition_reader *reader)
{
    const struct consumer_spec *spec = &reader->set->spec;
    if (reader->has_confirmed && !reader->is_leaving) {
        reader->has_confirmed = false;
        reader->partition.committed = reader->sent;
        reader->partition.has_new_finished &= reader->has_unsent;
        spec->callbacks->on_committed(spec->data, &reader->partition);
    }
    bool has_time = true;
    for (struct queued_entry *entry;
         has_time && reader_may_give(reader) && (entry = reader_first(reader));) {
        if (reader->is_in_entry || reader_begin_entry(reader, entry)) {
            has_time = reader_give_entry(reader, entry->position);
        }
    }
    if (reader_may_give(reader) && reader->has_hole && !timer_is_running(&reader->retry)) {
        reader_reopen(reader);
    } else if (reader_may_give(reader) && !reader->has_hole && reader->handle.is_open) {
        reader_give_permits(reader);
    }
    if (reader->is_giving && !reader->set->is_silent && !reader_first(reader) &&
        !reader->has_hole && !position_less(reader->next, reader->backlog.end) &&
        position_less(reader->told_end, reader->next)) {
        reader->told_end = reader->next;
        spec->callbacks->on_end(spec->data, &reader->partition, reader->next);
    }
    return has_time;
}

void readers_serve(struct reader_set *set)
{
    for (size_t left = set->count; left > 0 && !set->is_silent && !list_is_empty(&set->awake);
         left--) {
        struct partition_reader *reader =
            CONTAINER_OF(list_shift(&set->awake), struct partition_reader, awake);
        if (!reader_serve(reader)) {
            reader_wake(reader);
            return;
        }
    }
}

void reader_set_giving(struct partition_reader *reader, bool is_giving)
{
    reader->is_giving = is_giving;
    reader_wake(reader);
}

void reader_pause(struct partition_reader *reader, bool is_paused)
{
    reader->is_paused = is_paused;
    reader_wake(reader);
}
