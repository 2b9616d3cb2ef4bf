/* Gets records into topics, in order, and holds them while a topic cannot take them.
 *
 * The publisher has no limit of its own: each caller bounds the writes it has outstanding. */
#pragma once

#include <yyjson.h>

#include "base/list.h"
#include "base/loop.h"
#include "produce/declared_topics.h"
#include "produce/topic_check.h"
#include "runtime/settings.h"
#include "transport/transport.h"

struct publisher;
struct topic_queue;
struct schedule_writer;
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

    bool needs_ack;        /* Even from a sink that fires and forgets. */
    bool replaces_nothing; /* Of a schedule whose id was made up for it. */

    /* Unless NULL, the write fails for good if its topic has another id. Borrowed until the write
     * is done or abandoned. */
    const struct topic_id *topic_id;

    /* The rest is the publisher's. */
    size_t footprint;
    void *writer_data;            /* The writer's. NULL until it has the write. */
    const char *unstamped_target; /* Of a schedule that has yet to be given that topic's id. */
    uint64_t mark;                /* The metadata_mark() of when it came to its topic queue. */
    write_callback *done;
    struct topic_queue *queue;
    struct list queue_link;
    bool is_dated; /* It is from write_new_dated(), and still has its first timestamp. */
    bool in_flight;
    bool alone;
};

/* Copies all of `record`, its topic's name too. */
struct write *write_new(const struct record *record);

/* The same for a schedule, which is given the id of `target` on its way out, if that topic exists.
 */
struct write *write_new_schedule(const struct record *put, const char *target);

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

/* Frees a write, sent or not, whose callback then never runs. If the transport has it already, it
 * may still land. */
void write_abandon(struct write *write);

/* For writers: calls back the sender, and frees the write. */
void write_finish(struct write *write, const struct error *err);

/* Why a sent write is not getting through, or NULL when nothing is known to be wrong. */
const char *write_blocked_reason(const struct write *write);

/* True when that is the broker's word on its topic, and not a want of answers. */
bool write_is_refused(const struct write *write);

/* Borrows its arguments. */
struct publisher *publisher_new(struct loop *loop, struct transport *transport,
                                const struct settings *settings);

/* Every write must be done or abandoned. Call it before closing the transport. */
void publisher_free(struct publisher *publisher);

/* It judges each topic before the first write, and lasts as long as the publisher. */
struct topic_check *publisher_topic_check(const struct publisher *publisher);

/* It takes the puts and cancels that name no partition, and lasts as long as the publisher. */
struct schedule_writer *publisher_schedule_writer(const struct publisher *publisher);

/* Takes the topics that the scripts declare, in place of any earlier ones. Copies them. */
void publisher_adopt(struct publisher *publisher, const struct declared_topic *topics,
                     size_t count);
const struct declared_topics *publisher_declared_topics(const struct publisher *publisher);

/* As topic_spec_for(), unless the scripts declare the topic. Free the result's `config`. */
struct topic_spec publisher_topic_spec(const struct publisher *publisher,
                                       enum topic_purpose purpose, const char *name);

/* Says that `spec->name` is one of our own topics, to be created as `spec` says, and starts on that
 * now. Copies `spec`. The scripts' topics are known without this, and so are those with neap's own
 * names. Others are left to a broker that makes topics on first use. */
void publisher_declare(struct publisher *publisher, const struct topic_spec *spec);

/* The same, unless it is known already how to create the topic. Cheap enough for every write. */
void publisher_own(struct publisher *publisher, enum topic_purpose purpose, const char *topic);

/* For a topic of failures that is declared only when it is needed: if it exists already, sees to it
 * that it keeps what it has. */
void publisher_review_retention(struct publisher *publisher, const char *topic);

/* Says that another publisher creates `topic`, so this one must only wait for it. */
void publisher_expect(struct publisher *publisher, const char *topic);

/* Takes `write`. `done` runs once, and never inside this call. */
void publisher_send(struct publisher *publisher, struct write *write, write_callback *done);

/* Likewise, but straight to its topic: for a writer that has done its part. */
void publisher_send_direct(struct publisher *publisher, struct write *write, write_callback *done);

/* An array of the topics that are holding writes back, with the reasons. */
yyjson_mut_val *publisher_status(const struct publisher *publisher, yyjson_mut_doc *doc);
