/* Turns records into the entries that Pulsar stores, and back. No I/O.
 *
 * An entry has metadata and a payload. The payload is one record's value, or a chunk of one, or a
 * batch: [size:4] [metadata] [value] for each record.
 *
 * A header is a property, which other clients take for text under a name that is used once. On
 * neap's own topics, any other header is escaped: it is the property "neap-escaped-N", and that
 * holds the packed header in base64. */
#pragma once

#include "runtime/record.h"
#include "transport/pulsar/compression.h"

/* Of a payload, once its chunks are joined and it is decompressed. */
enum { ENTRY_BYTES_MAX = 64 * 1024 * 1024 };

/* What an entry's metadata says of it as a whole. */
struct entry_head {
    struct slice producer;
    uint64_t sequence;
    int64_t published_ms;
    int64_t deliver_at_ms;
    uint64_t codec;
    uint64_t plain_bytes;
    bool is_batch;
    uint64_t record_count;
    struct slice ordering_key;

    struct slice chunk_uuid; /* Null unless it is one of several chunks. */
    uint64_t chunk_index;
    uint64_t chunk_count;
    uint64_t chunked_bytes;
};

/* ---- Reading ---- */

/* `head` points into `metadata`. Fails with ERROR_INVALID if neap cannot read such an entry. */
bool entry_read_head(struct entry_head *head, struct slice metadata, struct error *err);

/* A zeroed struct is ready for use. */
struct entry_reader {
    struct entry_head head;
    uint64_t taken_count;
    struct slice metadata;
    struct slice rest;
    struct buffer plain;
    struct buffer headers;
    struct buffer key;
};

void entry_reader_free(struct entry_reader *reader);

/* Borrows `metadata` and `payload` until the last record has been read. */
bool entry_reader_start(struct entry_reader *reader, struct slice metadata, struct slice payload,
                        struct error *err);

static inline bool entry_reader_has_more(const struct entry_reader *reader)
{
    return reader->taken_count < reader->head.record_count;
}

/* Fills in all of `record` but its place. It is valid until the next call. */
bool entry_reader_next(struct entry_reader *reader, struct record *record, struct error *err);

/* ---- Writing ---- */

/* Appends the fields of the metadata that are not a record's. */
void entry_append_head(struct buffer *metadata, const struct entry_head *head);

/* Appends the other fields, for an entry that is this record alone. These two fail with
 * ERROR_INVALID, appending nothing, for a header that needs an escape which it may not have. */
bool entry_append_record(struct buffer *metadata, const struct record *record, bool may_escape,
                         struct error *err);

/* Appends the record to the payload of a batch. */
bool entry_append_batched(struct buffer *payload, const struct record *record, bool may_escape,
                          struct error *err);

/* Where Pulsar's Java client puts a key. */
int32_t entry_place_key(struct slice key, int32_t partitions);
