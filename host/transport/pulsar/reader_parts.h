/* What the files of a reader share. */
#pragma once

#include "transport/pulsar/reader.h"

struct queued_entry {
    struct list member;
    struct position position;
    struct entry_head head;
    struct slice metadata;
    struct slice payload;
    size_t bytes;
    char *fault; /* Why it cannot be read, or NULL. */
};

static inline struct partition_reader *reader_of(struct handle *handle)
{
    return CONTAINER_OF(handle, struct partition_reader, handle);
}

static inline struct pulsar *reader_pulsar(const struct partition_reader *reader)
{
    return reader->handle.topic->pulsar;
}

static inline bool reader_commits(const struct partition_reader *reader)
{
    return reader->set->spec.start == START_COMMITTED;
}

static inline void reader_wake(struct partition_reader *reader)
{
    if (list_is_empty(&reader->awake)) {
        list_append(&reader->set->awake, &reader->awake);
    }
    timer_soon(reader->set->step);
}

static inline void reader_tell(struct partition_reader *reader)
{
    reader->set->has_news = true;
    timer_soon(reader->set->step);
}

/* ---- reader_queue.c ---- */

struct queued_entry *reader_first(const struct partition_reader *reader);
void reader_drop_first(struct partition_reader *reader);
void reader_drop_all(struct partition_reader *reader);
void reader_make_hole(struct partition_reader *reader);
void reader_on_frame(struct handle *handle, const struct frame *frame, const struct error *cause);
void reader_give_permits(struct partition_reader *reader);

/* ---- reader_commit.c ---- */

void reader_commit_soon(struct partition_reader *reader);
void reader_ask_stats(struct partition_reader *reader, rest_callback *done);
void reader_on_commit(void *data);

/* ---- reader.c ---- */

void reader_reopen(struct partition_reader *reader);
