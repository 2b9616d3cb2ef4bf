/* Entries wait in a queue as they came, and are opened one at a time. To read anything again, the
 * reader attaches anew, since a broker that is asked to redeliver may skip what it was reading. */
#include "transport/pulsar/reader.h"

#include <inttypes.h>
#include <stdio.h>

#include "transport/pulsar/commit_note.h"
#include "transport/pulsar/cursor.h"

enum {
    /* Permits count records, whatever their size, so only this limit is sure to hold. */
    SET_QUEUED_BYTES_MAX = 32 * 1024 * 1024,
    READER_AHEAD_BYTES_MAX = 2 * 1024 * 1024,
    READER_PERMITS_MAX = 20000,
    READER_FIRST_GUESS_BYTES = 16 * 1024, /* Of a record. */
    READER_KEPT_BYTES_MAX = 1024 * 1024,
    READER_COMMIT_MS = 100,
    READER_NOTE_CHECKS = 10,
    READER_POLL_MS = 1000,
    READER_UNREADABLE_PAUSE_MS = 5000,
    RECORDS_BETWEEN_LOOKS = 16, /* At the clock. */
};

struct queued_entry {
    struct list member;
    struct position position;
    struct entry_head head;
    struct slice metadata;
    struct slice payload;
    size_t bytes;
    char *fault; /* Why it cannot be read, or NULL. */
};

static struct partition_reader *reader_of(struct handle *handle)
{
    return CONTAINER_OF(handle, struct partition_reader, handle);
}

static struct pulsar *reader_pulsar(const struct partition_reader *reader)
{
    return reader->handle.topic->pulsar;
}

static bool reader_commits(const struct partition_reader *reader)
{
    return reader->set->spec.start == START_COMMITTED;
}

static void reader_wake(struct partition_reader *reader)
{
    if (list_is_empty(&reader->awake)) {
        list_append(&reader->set->awake, &reader->awake);
    }
    timer_soon(reader->set->step);
}

static void reader_tell(struct partition_reader *reader)
{
    reader->set->has_news = true;
    timer_soon(reader->set->step);
}

/* ---- The queue ---- */

static struct queued_entry *reader_first(const struct partition_reader *reader)
{
    return list_is_empty(&reader->entries)
               ? NULL
               : CONTAINER_OF(reader->entries.next, struct queued_entry, member);
}

static void reader_drop_first(struct partition_reader *reader)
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

static void reader_drop_all(struct partition_reader *reader)
{
    while (reader_first(reader)) {
        reader_drop_first(reader);
    }
}

static void reader_make_hole(struct partition_reader *reader)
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

static void reader_on_frame(struct handle *handle, const struct frame *frame,
                            const struct error *cause)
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

static void reader_give_permits(struct partition_reader *reader)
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

/* ---- Committing ---- */

/* The first entry that a later reader needs. */
static struct position reader_needed(const struct partition_reader *reader)
{
    struct position stored = reader->stored;
    struct position whole = position_equal(stored, reader->entry_end) ? position_ceiling(stored)
                                                                      : position_floor(stored);
    return position_max(reader->cursor, chunks_reach(&reader->chunks, whole));
}

static void reader_commit_soon(struct partition_reader *reader)
{
    reader->has_unsent = true;
    if (!reader->is_giving) {
        timer_soon(&reader->commit);
    } else if (!timer_is_running(&reader->commit)) {
        timer_start_aligned(&reader->commit, READER_COMMIT_MS);
    }
}

static void reader_ask_stats(struct partition_reader *reader, rest_callback *done)
{
    rest_start(&reader->call, reader_pulsar(reader), done, "GET", NULL,
               "persistent/%s/internalStats",
               PARTITION_PATH(reader->handle.topic, reader->handle.partition));
}

static void reader_on_checked(struct rest_call *call, yyjson_val *stats, const struct error *err)
{
    struct partition_reader *reader = CONTAINER_OF(call, struct partition_reader, call);
    struct buffer note = {0};
    commit_note_write(&note, reader->stored, &reader->partition.finished);
    if (err || cursor_has_note(stats, reader->set->subscription, buffer_string(&note))) {
        reader->state = READER_DONE;
        reader_tell(reader);
    } else {
        timer_start(&reader->commit, READER_COMMIT_MS / READER_NOTE_CHECKS);
    }
    buffer_free(&note);
}

/* A broker sends its receipt before it has applied a note, and of two at one position it may apply
 * the earlier one last. So the last is read back, or the next owner could repeat a batch. */
static void reader_finish(struct partition_reader *reader)
{
    if (reader->has_noted && reader->check_count++ < READER_NOTE_CHECKS) {
        reader_ask_stats(reader, reader_on_checked);
    } else {
        reader->state = READER_DONE;
        reader_tell(reader);
    }
}

static void reader_confirm(struct partition_reader *reader)
{
    backlog_acknowledge(&reader->backlog, reader->cursor);
    reader->has_confirmed = reader_commits(reader);
    reader_wake(reader);
    if (reader->has_unsent) {
        reader_commit_soon(reader);
    } else if (reader->is_leaving) {
        reader_finish(reader);
    }
}

static void reader_on_receipt(struct link_listener *listener, const struct frame *frame,
                              const struct error *err)
{
    (void)frame;
    struct partition_reader *reader = CONTAINER_OF(listener, struct partition_reader, receipt);
    if (err) {
        handle_fail(&reader->handle, err);
    } else {
        reader_confirm(reader);
    }
}

static void reader_on_commit(void *data)
{
    struct partition_reader *reader = data;
    bool is_durable = reader->set->subscription != NULL;
    if (reader->state != READER_READY || reader->receipt.link ||
        (is_durable && !reader->handle.is_open)) {
        return;
    }
    reader->has_unsent = false;
    reader->sent = reader->stored;
    reader->cursor = reader_needed(reader);
    chunks_forget(&reader->chunks, reader->cursor);
    if (reader->handle.is_open && !position_is_number(reader->cursor)) {
        struct buffer note = {0};
        if (is_durable && reader_commits(reader)) {
            commit_note_write(&note, reader->stored, &reader->partition.finished);
            reader->has_noted = true;
        }
        handle_acknowledge(&reader->handle, reader->cursor,
                           note.size > 0 ? buffer_string(&note) : NULL,
                           is_durable ? &reader->receipt : NULL, reader_on_receipt);
        buffer_free(&note);
    }
    if (reader->receipt.link == NULL) {
        reader_confirm(reader);
    }
}

void reader_store(struct partition_reader *reader, struct position offset)
{
    reader->stored = offset;
    if (position_is_known(offset)) {
        reader_commit_soon(reader);
    }
}

void reader_leave(struct partition_reader *reader)
{
    if (reader->is_leaving) {
        return;
    }
    reader->is_leaving = true;
    reader->is_giving = false;
    if (reader->has_unsent) {
        reader_commit_soon(reader);
    } else if (reader->receipt.link == NULL && reader->state == READER_READY) {
        reader_finish(reader);
    }
}

/* ---- Where the partition ends ---- */

static void reader_on_backlog(struct link_listener *listener, const struct frame *frame,
                              const struct error *err)
{
    struct partition_reader *reader = CONTAINER_OF(listener, struct partition_reader, question);
    if (err == NULL && frame->command->consumer_stats_response) {
        backlog_expect(
            &reader->backlog,
            (int64_t)(frame->command->consumer_stats_response->backlog & INT64_MAX >> 1));
    }
}

static void reader_learn_end(struct partition_reader *reader, struct position end)
{
    reader->backlog.end = end;
    if (reader_commits(reader) && backlog_spans_ledgers(&reader->backlog)) {
        Pulsar__ConsumerStats stats = PULSAR__CONSUMER_STATS__INIT;
        stats.consumer_id = reader->handle.attached.id;
        stats.request_id =
            link_await(&reader->question, reader->handle.attached.link, reader_on_backlog);
        LINK_SEND(reader->handle.attached.link, consumer_stats, &stats);
    }
    if (!position_is_known(reader->told_end)) {
        timer_start(&reader->poll, READER_POLL_MS);
    }
    reader_wake(reader);
}

static void reader_on_polled(struct link_listener *listener, const struct frame *frame,
                             const struct error *cause)
{
    struct partition_reader *reader = CONTAINER_OF(listener, struct partition_reader, question);
    struct handle_extent extent;
    struct error err;
    if (!handle_read_extent(frame, cause, &extent, &err)) {
        timer_start(&reader->poll, READER_POLL_MS);
        return;
    }
    /* An operator or a TTL has skipped what was to come. */
    reader->backlog.received = position_max(reader->backlog.received, extent.cursor);
    reader_learn_end(reader,
                     position_less(extent.cursor, extent.end) ? extent.end : POSITION_FIRST);
}

/* A reader that has caught up and hears nothing has no need to ask. */
static void reader_on_poll(void *data)
{
    struct partition_reader *reader = data;
    bool is_idle = !reader->has_heard && !reader->has_hole && reader->permits > 0 &&
                   position_is_known(reader->told_end) &&
                   !position_less(reader->backlog.received, reader->backlog.end);
    reader->has_heard = false;
    if (!is_idle && reader->handle.is_open && reader->question.link == NULL) {
        handle_ask_extent(&reader->handle, &reader->question, reader_on_polled);
    }
}

int64_t reader_lag(struct partition_reader *reader, struct position from)
{
    if (!timer_is_running(&reader->poll)) {
        timer_start_aligned(&reader->poll, READER_POLL_MS);
    }
    return backlog_count(&reader->backlog, from);
}

/* ---- Opening ---- */

static void reader_stop_asking(struct partition_reader *reader)
{
    transport_abandon(&reader_pulsar(reader)->transport, reader->placing);
    reader->placing = NULL;
    rest_cancel(&reader->call);
    link_stop(&reader->question);
    reader->has_unsent = reader->has_unsent || reader->receipt.link;
    link_stop(&reader->receipt);
}

static void reader_lose(struct partition_reader *reader)
{
    handle_close(&reader->handle);
    reader_drop_all(reader);
    reader->state = READER_LOST;
    reader_tell(reader);
}

static void reader_become_ready(struct partition_reader *reader, struct position start,
                                struct position committed)
{
    reader->partition.start = start;
    reader->partition.committed = reader->stored = reader->sent = committed;
    reader->partition.topic_id = *reader->id;
    reader->next = position_max(start, POSITION_FIRST);
    reader->state = READER_READY;
    free(reader->fault);
    reader->fault = NULL;
    reader_tell(reader);
}

static void reader_on_stats(struct rest_call *call, yyjson_val *stats, const struct error *err)
{
    static const struct error absent = {ERROR_UNAVAILABLE,
                                        "its subscription is not in the statistics"};
    struct partition_reader *reader = CONTAINER_OF(call, struct partition_reader, call);
    struct cursor_state state;
    if (err || !cursor_read(stats, reader->set->subscription, &state)) {
        handle_fail(&reader->handle, err ? err : &absent);
        return;
    }
    bool is_new = !position_is_known(state.noted) && position_entry(state.offset) == 0;
    bool is_overtaken = !position_is_number(state.noted) &&
                        position_less(state.noted, state.offset) &&
                        position_entry(state.offset) > 0;
    if (is_overtaken) {
        LOG(LOG_ERROR,
            "offset reset: a TTL, a quota or an operator has moved the group past records",
            log_text("group", reader->set->subscription),
            log_text("topic", reader->partition.topic),
            log_integer("partition", reader->partition.index), LOG_POSITION("from", state.noted),
            LOG_POSITION("to", state.offset));
    }
    reader->partition.finished = state.finished;
    struct position start = is_new ? POSITION_NONE : state.offset;
    reader_become_ready(reader, start, start);
    reader->next = state.offset;
}

static void reader_on_extent(struct link_listener *listener, const struct frame *frame,
                             const struct error *cause)
{
    struct partition_reader *reader = CONTAINER_OF(listener, struct partition_reader, question);
    struct handle_extent extent;
    struct error err;
    if (!handle_read_extent(frame, cause, &extent, &err)) {
        handle_fail(&reader->handle, &err);
        return;
    }
    reader->cursor = extent.cursor;
    reader->backlog.received = position_max(reader->backlog.received, extent.cursor);
    reader_learn_end(reader,
                     position_less(extent.cursor, extent.end) ? extent.end : POSITION_FIRST);
    if (reader->state != READER_OPENING) {
        if (reader->has_unsent) {
            reader_commit_soon(reader);
        }
    } else if (reader->set->subscription == NULL) {
        struct position start = reader->partition.start;
        reader_become_ready(reader, reader->is_from_end ? extent.cursor : start, start);
    } else if (reader_commits(reader)) {
        reader_ask_stats(reader, reader_on_stats);
        return;
    } else {
        reader_become_ready(reader, POSITION_NONE, POSITION_NONE);
    }
    /* What lies before the cursor will not come. */
    reader->next = position_max(reader->next, position_min(extent.cursor, extent.end));
}

static void reader_on_open(struct handle *handle)
{
    struct partition_reader *reader = reader_of(handle);
    if (reader->state != READER_OPENING && topic_id_is_outlived(reader->id, handle->id)) {
        reader_lose(reader);
        return;
    }
    reader->id = handle->id;
    reader->permits = 0;
    handle_ask_extent(handle, &reader->question, reader_on_extent);
}

static void reader_describe(struct handle *handle, Pulsar__Subscribe *subscribe,
                            Pulsar__MessageId *start)
{
    struct partition_reader *reader = reader_of(handle);
    subscribe->consumer_name = reader_pulsar(reader)->name;
    if (reader->set->subscription) {
        subscribe->subscription = reader->set->subscription;
        subscribe->is_durable = subscribe->is_from_earliest = true;
    } else if (reader->state != READER_OPENING || !reader->is_from_end) {
        struct position from = chunks_reach(&reader->chunks, reader->next);
        bool is_earliest = reader->is_from_earliest || position_is_number(from);
        start->ledger = is_earliest ? -1 : position_ledger(from);
        start->entry = is_earliest ? -1 : position_entry(from);
        subscribe->start = start;
    }
}

static void reader_place(struct partition_reader *reader);

static void reader_on_failure(struct handle *handle, const struct error *err)
{
    struct partition_reader *reader = reader_of(handle);
    reader_stop_asking(reader);
    reader_drop_all(reader);
    if (reader->state != READER_OPENING && (reader->set->subscription || reader->is_leaving)) {
        reader_lose(reader);
        return;
    }
    if (reader->fault == NULL && (err->code == ERROR_DENIED || err->code == ERROR_INVALID)) {
        reader->fault = memory_alloc(sizeof *err);
        *reader->fault = *err;
    }
    reader_tell(reader);
    if (reader->is_from_end && reader->set->subscription) {
        reader_place(reader);
    } else {
        handle_open(handle);
    }
}

/* ---- A new subscription that begins at the end ---- */

static void reader_on_placed(struct rest_call *call, yyjson_val *body, const struct error *err)
{
    (void)body;
    struct partition_reader *reader = CONTAINER_OF(call, struct partition_reader, call);
    if (err && call->status != HTTP_CONFLICT) {
        handle_fail(&reader->handle, err);
    } else {
        reader->is_from_end = false;
        handle_open(&reader->handle);
    }
}

/* A subscription that exists has a position, and the broker refuses to make it again. */
static void reader_on_found_end(void *data, const struct end_offset *ends, size_t count,
                                const struct error *err)
{
    (void)count;
    struct partition_reader *reader = data;
    const struct reader_set *set = reader->set;
    reader->placing = NULL;
    if (err) {
        handle_fail(&reader->handle, err);
        return;
    }
    struct position start = ends[0].offset;
    if (set->is_silent) {
        return;
    }
    if (set->spec.callbacks->find_start) {
        set->spec.callbacks->find_start(set->spec.data, reader->partition.topic,
                                        reader->partition.index, &start);
    }
    if (position_is_number(start)) {
        reader_on_placed(&reader->call, NULL, NULL);
        return;
    }
    char body[2 * POSITION_TEXT_BYTES];
    char *name = rest_escape(set->subscription);
    start = position_ceiling(start);
    (void)snprintf(body, sizeof body, "{\"ledgerId\":%" PRId64 ",\"entryId\":%" PRId64 "}",
                   position_ledger(start), position_entry(start));
    rest_start(&reader->call, reader_pulsar(reader), reader_on_placed, "PUT", body,
               "persistent/%s/subscription/%s",
               PARTITION_PATH(reader->handle.topic, reader->handle.partition), name);
    free(name);
}

static void reader_on_place(void *data)
{
    struct partition_reader *reader = data;
    reader->placing =
        transport_end_offsets(&reader_pulsar(reader)->transport, reader->partition.topic,
                              &reader->partition.index, 1, reader_on_found_end, reader);
}

static void reader_place(struct partition_reader *reader)
{
    timer_start(&reader->place, reader->handle.pause_ms);
}

/* ---- Giving records ---- */

static bool reader_may_give(const struct partition_reader *reader)
{
    return reader->state == READER_READY && reader->is_giving && !reader->is_paused &&
           !reader->set->is_silent;
}

static void reader_reopen(struct partition_reader *reader)
{
    reader_stop_asking(reader);
    reader_drop_all(reader);
    handle_close(&reader->handle);
    reader->has_hole = false;
    handle_open(&reader->handle);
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

static void reader_on_retry(void *data)
{
    reader_wake(data);
}

/* Returns true if the entry has records to give. It may have been dropped otherwise. */
static bool reader_begin_entry(struct partition_reader *reader, struct queued_entry *entry)
{
    struct position end = {entry->position.segment,
                           entry->position.index + (int64_t)entry->head.record_count};
    bool is_wanted = position_less(reader->next, end);
    struct slice payload = entry->payload;
    enum chunk_status status = CHUNK_COMPLETED;
    chunks_expire(&reader->chunks, entry->head.published_ms);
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

/* ---- Beginning and end ---- */

void reader_set_init(struct reader_set *set, const struct consumer_spec *spec, struct timer *step)
{
    *set = (struct reader_set){
        .spec = {.start = spec->start, .callbacks = spec->callbacks, .data = spec->data},
        .step = step,
    };
    if (spec->group && spec->start != START_END) {
        set->subscription =
            memory_strdup(spec->start == START_COMMITTED ? spec->group : KEEPER_SUBSCRIPTION);
    }
    list_init(&set->all);
    list_init(&set->awake);
}

struct partition_reader *reader_new(struct reader_set *set, struct pulsar_topic *topic,
                                    int32_t partition, struct position start, bool is_from_end)
{
    static const struct handle_ops ops = {
        .traffic = LINK_RECORDS,
        .is_guarded = true,
        .describe = reader_describe,
        .on_open = reader_on_open,
        .on_failure = reader_on_failure,
        .on_frame = reader_on_frame,
    };
    struct loop *loop = topic->pulsar->loop;
    struct partition_reader *reader = memory_alloc(sizeof *reader);
    *reader = (struct partition_reader){
        .partition = {.topic = topic->name, .index = partition, .start = start},
        .next = position_max(start, POSITION_FIRST),
        .set = set,
        .is_from_end = is_from_end && !position_is_known(start),
        .mean_bytes = READER_FIRST_GUESS_BYTES,
        .told_end = POSITION_NONE,
    };
    list_append(&set->all, &reader->member);
    set->count++;
    list_init(&reader->awake);
    list_init(&reader->entries);
    chunks_init(&reader->chunks);
    timer_init(&reader->place, loop, reader_on_place, reader);
    timer_init(&reader->commit, loop, reader_on_commit, reader);
    timer_init(&reader->poll, loop, reader_on_poll, reader);
    timer_init(&reader->retry, loop, reader_on_retry, reader);
    handle_init(&reader->handle, topic, partition, &ops);
    if (reader->is_from_end && set->subscription) {
        reader_place(reader);
    } else {
        handle_open(&reader->handle);
    }
    return reader;
}

void reader_free(struct partition_reader *reader)
{
    reader_stop_asking(reader);
    handle_close(&reader->handle);
    reader_drop_all(reader);
    timer_stop(&reader->place);
    timer_stop(&reader->commit);
    timer_stop(&reader->poll);
    timer_stop(&reader->retry);
    list_remove(&reader->member);
    list_remove(&reader->awake);
    reader->set->count--;
    entry_reader_free(&reader->current);
    chunks_free(&reader->chunks);
    backlog_free(&reader->backlog);
    finished_free(&reader->partition.finished);
    free(reader->partition.unreadable);
    free(reader->fault);
    free(reader);
}
