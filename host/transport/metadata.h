/* What one connection knows about topics, and all the repeated asking that keeps it current.
 *
 * Watches tick at the multiples of their interval, so those with one interval ask in the same turn
 * of the loop, and a driver sends the questions of a turn as one request where it can. A topic is
 * asked about only while somebody wants to know. */
#pragma once

#include "base/list.h"
#include "transport/transport.h"

/* For a driver, when it is told to close. Watches must have stopped, and readers been closed. */
void metadata_free(struct transport *transport);

/* ---- Watches ---- */

struct topic_watch {
    /* The owner sets these, and may change them at any time. `spec` borrows what it points to. */
    struct topic_spec spec;
    topic_callback *answered;       /* May be NULL. It may stop the watch and free it. */
    bool (*should_ask)(void *data); /* Runs at each tick, and may stop the watch. May be NULL. */
    void *data;

    struct transport *transport;
    struct timer tick;
    int64_t interval_ms;
    struct request *request;
    uint64_t question;
};

/* Call it once the owner's fields are set. The watch is then stopped. */
void topic_watch_init(struct topic_watch *watch, struct loop *loop, struct transport *transport);

/* Asks at every tick from the next on, unless the last question is still open. */
void topic_watch_start(struct topic_watch *watch, int64_t interval_ms);

/* Asks now, in place of any open question, so the next answer is newer than this call. */
void topic_watch_ask(struct topic_watch *watch);

/* Ends the ticks, and abandons any open question. */
void topic_watch_stop(struct topic_watch *watch);

static inline bool topic_watch_is_running(const struct topic_watch *watch)
{
    return timer_is_running(&watch->tick);
}

/* ---- Waiting for a topic to exist ---- */

/* How long a topic may be missing before that counts as a fault. */
enum { TOPIC_GRACE_MS = 1000 };

/* A lookup asks for a topic again and again until it exists, and logs what is in the way once. */
struct lookup;

/* Copies `spec`. `answered` runs after every try, the last time with `info`. It may free the
 * lookup, which is the owner's to do in any case. */
struct lookup *lookup_new(struct loop *loop, struct transport *transport,
                          const struct topic_spec *spec, topic_callback *answered, void *data);

/* Once it has found the topic: looks again within `interval_ms`, and creates nothing any more. */
void lookup_repeat(struct lookup *lookup, int64_t interval_ms);

/* `lookup` may be NULL. */
void lookup_free(struct lookup *lookup);

/* ---- The cache ---- */

/* For this long, a topic that has been replaced may pass for the one before it. */
enum { METADATA_TRUST_MS = 2000 };

struct topic_metadata {
    bool exists; /* And may be seen. */
    struct topic_id id;
    int32_t partitions;
};

/* One user of the cache, who waits for one topic at a time. */
struct metadata_reader {
    struct transport *transport;
    struct timer *wake;
    struct list link;
};

/* Borrows its arguments. */
void metadata_reader_init(struct metadata_reader *reader, struct transport *transport,
                          struct timer *wake);
void metadata_reader_close(struct metadata_reader *reader);

/* Marks this moment, for metadata_find(). */
static inline uint64_t metadata_mark(const struct transport *transport)
{
    return transport->metadata.question_count;
}

/* A recent answer to a question that was asked after `mark`, which is 0 if any will do. If there is
 * none, it asks, returns NULL, and calls timer_soon() on the reader's `wake` when an answer has
 * come. It goes on asking through an outage. */
const struct topic_metadata *metadata_find(struct metadata_reader *reader, const char *topic,
                                           uint64_t mark);

/* Asks early what the reader will want to find, so that its questions overlap. */
void metadata_prefetch(const struct metadata_reader *reader, const char *topic);

/* Stops trusting what is known about `topic`. */
void metadata_forget(struct transport *transport, const char *topic);
