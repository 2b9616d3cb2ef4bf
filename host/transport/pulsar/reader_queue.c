/* Keeps a reader's entries as they came, and gives the broker permits for more. */
#include "transport/pulsar/reader_parts.h"

enum {
    /* Permits count records, whatever their size, so only this limit is sure to hold. */
    SET_QUEUED_BYTES_MAX = 32 * 1024 * 1024,
    READER_AHEAD_BYTES_MAX = 2 * 1024 * 1024,
    READER_PERMITS_MAX = 20000,
    READER_KEPT_BYTES_MAX = 1024 * 1024,
};

struct queued_entry *reader_first(const struct partition_reader *reader)
{
    return list_is_empty(&reader->entries)
               ? NULL
               : CONTAINER_OF(reader->entries.next, struct queued_entry, member);
}

void reader_drop_first(struct partition_reader *reader)
{
    struct queued_entry *entry =
        CONTAINER_OF(list_shift(&reader->entries), struct queued_entry, member);
    reader->queued_bytes -= entry->bytes;
    reader->set->queued_bytes -= entry->bytes;
    reader->queued_count -= (int64_t)entry->head.record_count;
    reader->is_in_entry = false;
    if (reader->current.plain.capacity + reader->current.headers.capacity > READER_KEPT_BYTES_MAX) {
        entry_reader_free(&reader->current);
    }
    buffer_free(&reader->chunks.joined);
    free(entry->fault);
    free(entry);
}

void reader_drop_all(struct partition_reader *reader)
{
    while (reader_first(reader)) {
        reader_drop_first(reader);
    }
}

void reader_make_hole(struct partition_reader *reader)
{
    reader_drop_all(reader);
    reader->has_hole = true;
    reader_wake(reader);
}

/* What is paused goes first. A reader that runs keeps its only entry, or it could never go on. */
static void reader_set_make_room(struct reader_set *set)
{
    struct partition_reader *chosen = NULL;
    size_t most = 0;
    LIST_EACH (member, &set->all) {
        struct partition_reader *reader = CONTAINER_OF(member, struct partition_reader, member);
        bool is_idle = reader->is_paused || !reader->is_giving;
        size_t weight = reader->queued_bytes + (is_idle ? SIZE_MAX / 2 : 0);
        if (reader->queued_bytes > 0 && weight > most &&
            (is_idle || reader->entries.next != reader->entries.prev)) {
            chosen = reader;
            most = weight;
        }
    }
    if (chosen) {
        reader_make_hole(chosen);
    }
}

void reader_on_frame(struct handle *handle, const struct frame *frame, const struct error *cause)
{
    (void)cause;
    struct partition_reader *reader = reader_of(handle);
    const Pulsar__Message *message = frame->command->message;
    struct position position =
        message ? position_of_entry(message->id->ledger, message->id->entry, 0) : POSITION_NONE;
    if (!position_is_known(position)) {
        return;
    }
    size_t bytes = sizeof(struct queued_entry) + frame->message.size;
    struct queued_entry *entry = memory_alloc(bytes);
    *entry = (struct queued_entry){.position = position, .bytes = bytes};
    struct slice copy = slice_copy(frame->message, &(char *){(char *)(entry + 1)});
    struct error err;
    if (!frame_split(copy, &entry->metadata, &entry->payload, &err) ||
        !entry_read_head(&entry->head, entry->metadata, &err)) {
        entry->fault = memory_strdup(err.message);
        entry->head = (struct entry_head){.record_count = 1};
    }
    int64_t count = (int64_t)entry->head.record_count;
    list_append(&reader->entries, &entry->member);
    reader->queued_bytes += bytes;
    reader->set->queued_bytes += bytes;
    reader->queued_count += count;
    reader->permits -= count;
    reader->mean_bytes +=
        ((double)bytes / (double)count - reader->mean_bytes) / (count > 8 ? 2 : 8);
    reader->has_heard = true;
    if (reader_commits(reader)) {
        bool is_part =
            entry->head.chunk_uuid.data && entry->head.chunk_index + 1 < entry->head.chunk_count;
        backlog_add(&reader->backlog, position, is_part ? 0 : count);
    }
    if (reader->has_hole) {
        reader_drop_all(reader);
    } else if (reader->set->queued_bytes > SET_QUEUED_BYTES_MAX) {
        reader_set_make_room(reader->set);
    }
    reader_wake(reader);
}

void reader_give_permits(struct partition_reader *reader)
{
    size_t share = SET_QUEUED_BYTES_MAX / 2 / reader->set->count;
    double window = (double)(share < READER_AHEAD_BYTES_MAX ? share : READER_AHEAD_BYTES_MAX) /
                    reader->mean_bytes;
    int64_t wanted = window < READER_PERMITS_MAX ? (int64_t)window + 1 : READER_PERMITS_MAX;
    int64_t ahead = reader->permits + reader->queued_count;
    if (ahead <= wanted / 2) {
        Pulsar__Flow flow = PULSAR__FLOW__INIT;
        flow.consumer_id = reader->handle.attached.id;
        flow.permits = (uint32_t)(wanted - ahead);
        reader->permits += flow.permits;
        LINK_SEND(reader->handle.attached.link, flow, &flow);
    }
}
