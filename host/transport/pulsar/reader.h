/* Reads one partition for a consumer, and commits in it. A durable subscription is Exclusive, so
 * the reader that has it open also holds the partition's lock.
 *
 * A reader only takes note of what the broker says, and wakes its set. The consumer's callbacks
 * run inside readers_serve(), and none of them frees a reader. */
#pragma once

#include "transport/pulsar/backlog.h"
#include "transport/pulsar/chunks.h"
#include "transport/pulsar/handle.h"

/* What a consumer's readers share. */
struct reader_set {
    struct consumer_spec spec; /* Without its strings and lists. */
    char *subscription;        /* NULL unless it is durable. */
    struct timer *step;
    bool has_news;  /* A reader's `state`, `fault` or `handle.is_busy` has changed. */
    bool is_silent; /* No callback may run any more. */

    struct list all;
    size_t count;
    struct list awake;
    size_t queued_bytes;
};

struct partition_reader {
    struct partition partition;
    enum {
        READER_OPENING,
        READER_READY, /* `partition` is filled in. */
        READER_LOST,  /* Its lock or its topic is gone. */
        READER_DONE,  /* It has made its last commit. */
    } state;
    struct error *fault; /* Why it could not be opened, unless that will pass. May be NULL. */
    struct handle handle;
    struct position next; /* Every record below this has been given, or passed over. */

    /* The rest is private. */
    struct reader_set *set;
    struct list member;
    struct list awake;
    struct timer place;
    struct request *placing;
    struct rest_call call;
    struct link_listener question;
    const struct topic_id *id;
    bool is_from_end;
    bool is_from_earliest; /* It has gone back for the first chunks of a record. */
    bool is_giving;        /* It has been assigned, and not revoked. */
    bool is_paused;
    bool is_leaving;

    struct list entries;
    size_t queued_bytes;
    int64_t queued_count; /* Of records. */
    int64_t permits;
    double mean_bytes;
    bool has_hole;      /* Entries have been dropped, so it must open again. */
    struct timer retry; /* Until then, it does not open again for an entry that it cannot read. */
    bool has_heard;
    struct entry_reader current;
    bool is_in_entry;
    struct position entry_end; /* After the last record of the entry that was begun last. */
    struct position told_end;
    struct chunks chunks;

    struct position stored;
    struct position sent;
    struct position cursor;
    bool has_unsent;
    bool has_confirmed;
    bool has_noted;
    int check_count; /* Of its last note, before it lets go. */
    struct timer commit;
    struct link_listener receipt;

    struct backlog backlog;
    struct timer poll;
};

void reader_set_init(struct reader_set *set, const struct consumer_spec *spec, struct timer *step);

/* Gives records, and tells what has been committed, until there are none or the turn is over. */
void readers_serve(struct reader_set *set);

/* With no subscription, it reads from `start`, which may be POSITION_NONE. `is_from_end` is for
 * when neither that nor the subscription has a position. */
struct partition_reader *reader_new(struct reader_set *set, struct pulsar_topic *topic,
                                    int32_t partition, struct position start, bool is_from_end);

/* Lets go of the lock. */
void reader_free(struct partition_reader *reader);

void reader_set_giving(struct partition_reader *reader, bool is_giving);
void reader_pause(struct partition_reader *reader, bool is_paused);

/* For START_COMMITTED, this is consumer_store(). Otherwise it is consumer_trim(). */
void reader_store(struct partition_reader *reader, struct position offset);

int64_t reader_lag(struct partition_reader *reader, struct position from);

/* Has a reader that is ready commit what is stored, and become done. */
void reader_leave(struct partition_reader *reader);
