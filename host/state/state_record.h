/* The records of a group's state log, in format 1. A null value removes what its key names.
 *     s/KEY             a key's state
 *     t/SIZE/KEY/NAME   a key's timer, where SIZE counts the bytes of KEY
 *     w/TOPIC/SOURCE    an event of TOPIC that waits. SOURCE says where it was read
 *     r/TOPIC/SOURCE    a receipt: the forwarded event of that name has been handled
 *     c/TOPIC           a checkpoint: which of that topic's records the log reflects
 *
 *
 * A value is a protobuf message, whose fields state_record.c numbers. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "runtime/record.h"
#include "transport/finished.h"

#define STATE_TOPIC_SUFFIX ".__state"

enum state_kind {
    STATE_VALUE = 's',
    STATE_TIMER = 't',
    STATE_WAITING = 'w',
    STATE_RECEIPT = 'r',
    STATE_CHECKPOINT = 'c',
};

/* A view: it borrows all that it points to. What a kind does not have is zero. */
struct state_record {
    enum state_kind kind;
    struct slice key;  /* The user's. For a waiting event, it is in the value. */
    struct slice name; /* Of the timer, or of the topic. */

    int64_t time_ms;   /* When state was saved, or anything else is due. */
    struct slice data; /* JSON for state and timers, an event's value, or a checkpoint's gaps. */
    int64_t ttl_ms;    /* Of state, when it was saved. */
    int64_t attempt;   /* The one that a timer or a waiting event is due for. */
    int64_t offset;    /* Where an event was first read, or where a checkpoint goes on from. */

    /* These are a waiting event's. */
    int64_t rank;         /* Its key's events run in this order. */
    int64_t is_alone;     /* It neither waits for other events of its key, nor holds them back. */
    int64_t is_forwarded; /* Another worker wrote it, having read it in a retry topic. */
    int64_t timestamp_ms;
    struct slice headers;

    /* These are a checkpoint's. */
    struct slice topic_id;
    int64_t partition_count;
    int64_t end;
};

/* These overwrite `out` with a record's key. */
void state_key_of(struct buffer *out, enum state_kind kind, struct slice name);
void state_key_of_timer(struct buffer *out, struct slice key, struct slice name);
/* `read` is the record as it was read, which is not in `topic` if it is being forwarded. */
void state_key_of_waiting(struct buffer *out, struct slice topic, const struct record *read,
                          const struct topic_id *read_id);

/* Overwrites `out` with a record's value. */
void state_record_write(const struct state_record *record, struct buffer *out);

/* With a null `value` it reads only the key. Fails with ERROR_INVALID. */
bool state_record_read(struct state_record *record, struct slice key, struct slice value,
                       struct error *err);

/* Likewise, for a record that has been read or written before. */
struct state_record state_record_of(struct slice key, struct slice value);

/* Overwrites `out` with the name of the queue in which a key's events wait. */
void state_queue_of_key(struct buffer *out, struct slice key);
void state_queue_of(struct buffer *out, const struct state_record *waiting, struct slice log_key);

/* Sets a checkpoint's `end` and `data`, which then points into `scratch`, from its `offset` on. */
void state_record_set_finished(struct state_record *checkpoint, const struct finished *finished,
                               struct buffer *scratch);
/* Replaces what `finished` held. */
void state_record_get_finished(const struct state_record *checkpoint, struct finished *finished);
