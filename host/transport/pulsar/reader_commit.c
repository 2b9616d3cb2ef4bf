/* Acknowledges whole entries, with a note of the rest of what a reader has stored. */
#include "transport/pulsar/commit_note.h"
#include "transport/pulsar/cursor.h"
#include "transport/pulsar/reader_parts.h"

enum {
    READER_COMMIT_MS = 100,
    READER_NOTE_CHECKS = 10,
};

/* The first entry that a later reader needs. */
static struct position reader_needed(const struct partition_reader *reader)
{
    struct position stored = reader->stored;
    struct position whole = position_equal(stored, reader->entry_end) ? position_ceiling(stored)
                                                                      : position_floor(stored);
    return position_max(reader->cursor, chunks_reach(&reader->chunks, whole));
}

void reader_commit_soon(struct partition_reader *reader)
{
    reader->has_unsent = true;
    if (!reader->is_giving) {
        timer_soon(&reader->commit);
    } else if (!timer_is_running(&reader->commit)) {
        timer_start_aligned(&reader->commit, READER_COMMIT_MS);
    }
}

void reader_ask_stats(struct partition_reader *reader, rest_callback *done)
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

void reader_on_commit(void *data)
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
