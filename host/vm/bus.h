/* Passes bytes to the inboxes that are open under a key. It does no I/O. */
#pragma once

#include <stdint.h>

#include "base/slice.h"

enum {
    BUS_INBOXES_MAX = 100000,

    /* A full inbox drops its oldest value, and warns of that once. */
    INBOX_VALUES_MAX = 1000,
    INBOX_BYTES_MAX = 16 * 1024 * 1024,
};

struct bus;
struct inbox;

struct bus *bus_new(void);

/* Every inbox must have been freed. */
void bus_free(struct bus *bus);

/* Copies `value`, which must fit in an inbox. Returns how many inboxes got it. */
size_t bus_publish(struct bus *bus, struct slice key, struct slice value);

/* NULL once that inbox has been freed. No id is used twice. */
struct inbox *bus_find(const struct bus *bus, uint64_t id);

/* `filled` is called inside bus_publish() when the inbox stops being empty, and must not use the
 * bus. Returns NULL beyond BUS_INBOXES_MAX. */
struct inbox *inbox_new(struct bus *bus, struct slice key, void (*filled)(void *data), void *data);
void inbox_free(struct inbox *inbox);

uint64_t inbox_id(const struct inbox *inbox);
void *inbox_data(const struct inbox *inbox);

/* The oldest value, or null. It is valid until the inbox next changes. */
struct slice inbox_peek(const struct inbox *inbox);

/* Drops the oldest value. There must be one. */
void inbox_shift(struct inbox *inbox);
