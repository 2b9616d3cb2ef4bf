/* The text that goes with a committed offset. It has up to four words:
 *
 *     neap.topic.id=ID                              the topic that the offset belongs to
 *     neap.finished=1:OFFSET:END:EPOCH:SHIFT:OPEN   the records from OFFSET to END that are settled
 *     neap.waiting=COUNT                            how many records wait in the state log
 *     neap.keys=OFFSET:KEYS                         which keys those have, as base64
 *
 * 1 is the format, and EPOCH is a leader epoch that none of those records is newer than. OPEN lists
 * the records in that range that are not settled, as base64 of a Rice code. For each, the number of
 * offsets between it and the one before (or OFFSET) is written as that number >> SHIFT zero bits, a
 * one bit, and its low SHIFT bits, most significant first. With a SHIFT of 0 that is a bitmap. */
#pragma once

#include "runtime/record.h"
#include "transport/finished.h"

enum {
    COMMIT_METADATA_BYTES_MAX = 4096, /* A broker's offset.metadata.max.bytes, by default. */
    COMMIT_METADATA_BYTES_MIN = 256,  /* With less than this, nothing is listed as finished. */
};

/* Whether `count` open records among `span` offsets fit, wherever they lie. If so, then so do fewer
 * of them, in a span that is no longer. */
bool commit_metadata_fits(size_t bytes_max, size_t count, int64_t span);

/* Appends the text for a commit of `offset`. It first cuts `finished` to what fits. */
void commit_metadata_write(struct buffer *out, size_t bytes_max, const struct topic_id *id,
                           int64_t offset, struct finished *finished, int32_t epoch);

/* Appends the word for a count that is not 0, if there is room. */
void commit_metadata_write_waiting(struct buffer *out, size_t bytes_max, int64_t count);

/* Likewise, for keys that are not empty. */
void commit_metadata_write_keys(struct buffer *out, size_t bytes_max, int64_t offset,
                                struct slice keys);

int64_t commit_metadata_read_waiting(struct slice text);

/* Fills in `keys`, which must be empty, if the text has them for a commit of `offset`. */
void commit_metadata_read_keys(struct slice text, int64_t offset, struct buffer *keys);

/* Not known for a commit that another kind of client made. */
struct topic_id commit_metadata_read_id(struct slice text);

/* Fills in `finished`, which must be empty, and `epoch`. It leaves them alone unless the text lists
 * what is finished above `offset`, in a format that is known. */
void commit_metadata_read_finished(struct slice text, int64_t offset, struct finished *finished,
                                   int32_t *epoch);
