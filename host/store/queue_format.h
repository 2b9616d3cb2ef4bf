/* The bytes of a durable queue's entries, as docs/store-and-forward.md gives them. No I/O. */
#pragma once

#include "runtime/record.h"

enum { QUEUE_FORMAT_VERSION = 1, QUEUE_KEY_BYTES = 8, QUEUE_STATE_BYTES = 32 };

/* The entry under number 0. Records are numbered from 1. */
struct queue_state {
    uint64_t last_number; /* The highest ever given. */
    uint64_t count;
    uint64_t bytes;
};

void queue_format_put_key(char key[QUEUE_KEY_BYTES], uint64_t number);
uint64_t queue_format_get_key(const char key[QUEUE_KEY_BYTES]);

void queue_format_put_state(char entry[QUEUE_STATE_BYTES], const struct queue_state *state);

/* Returns false if the entry is damaged. */
bool queue_format_get_state(struct slice entry, struct queue_state *state);

size_t queue_format_record_bytes(const struct record *record);

/* Fills queue_format_record_bytes() of `entry`. */
void queue_format_put_record(char *entry, const struct record *record);

/* Overwrites `memory`, which the record then borrows. Returns false if the entry is damaged. */
bool queue_format_get_record(struct slice entry, struct record *record, struct buffer *memory);
