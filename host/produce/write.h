/* A record on its way to a topic. publisher.h sends and abandons it. */
#pragma once

#include "base/list.h"
#include "transport/transport.h"

struct publisher;
struct topic_queue;
struct write;

/* `err` is NULL once the broker has acknowledged. The write is freed on return. */
typedef void write_callback(struct write *write, const struct error *err);

/* Takes writes in the publisher's place, as a sink does, and ends each with write_finish(). */
struct writer {
    /* It must not finish the write inside this call. */
    void (*send)(struct writer *writer, struct write *write);

    /* Forgets the write, which the caller then frees. */
    void (*abandon)(struct writer *writer, struct write *write);
    const char *(*blocked_reason)(const struct writer *writer, const struct write *write);
    bool (*is_refused)(const struct writer *writer); /* See write_is_refused(). May be NULL. */
    bool can_be_bypassed; /* Its writes may as well go through the host's own producer. */
};

/* A record on its way, in one allocation with its bytes. */
struct write {
    struct transport_write send; /* `send.record` is the copy, with its position on success. */

    /* These are the sender's. */
    void *data;
    struct list link;
    struct writer *writer; /* NULL for the publisher's own way. */

    /* A write fails only when it can never be accepted: see error_is_permanent(). An impatient one
     * also fails once the broker has said, for a second, that its topic is missing or forbidden. */
    bool impatient;

    bool needs_ack;       /* Even from a sink that fires and forgets. */
    uint8_t writer_flags; /* What these mean is for the writer to say. */

    /* The rest is the publisher's. */
    size_t footprint;
    struct publisher *publisher; /* The one that it was sent with. */
    void *writer_data;           /* The writer's. NULL until it has the write. */
    uint64_t mark;               /* The metadata_mark() of when it came to its topic queue. */
    write_callback *done;
    struct topic_queue *queue;
    struct list queue_link;
    bool is_dated; /* It is from write_new_dated(), and still has its first timestamp. */
    bool in_flight;
    bool alone;
};

/* Copies all of `record`, its topic's name too. */
struct write *write_new(const struct record *record);

/* The same, with `room_bytes` left free after the record. */
struct write *write_new_with_room(const struct record *record, size_t room_bytes);

/* Copies a write that has not been sent. */
struct write *write_clone(const struct write *write);

/* What is left of that room. It follows the headers, which can grow into it. */
char *write_room(struct write *write);

/* The same for a record with a timestamp, which may be long past. If its topic would soon delete or
 * refuse a record of that age, it is written with the present time, and the timestamp in a header.
 */
struct write *write_new_dated(const struct record *record);

/* For topic queues: makes that change. */
void write_redate(struct write *write, int64_t now_ms);

/* About how much memory it takes, for those who bound their writes. It never changes. */
static inline size_t write_footprint(const struct write *write)
{
    return write->footprint;
}

/* For writers: calls back the sender, and frees the write. */
void write_finish(struct write *write, const struct error *err);

/* For the publisher and its queues. Others call write_abandon(). */
void write_free(struct write *write);
