/* A producer or a consumer of one partition, as the broker knows it. Opening one finds the broker
 * that owns the partition, and attaches there.
 *
 * This is also the resource guard. A handle dies with its topic, and a guarded one is open only
 * once the topic has shown the same identity before and after it attached. So whatever goes
 * through a handle goes to, or comes from, the topic with its `id`. */
#pragma once

#include "transport/pulsar/link.h"
#include "transport/pulsar/topic.h"

struct handle;

struct handle_ops {
    enum link_traffic traffic;
    bool is_guarded;
    bool creates_topic; /* It attaches even if the topic is missing, for the broker to make it. */

    /* Says which subscription to join, and how. NULL for a producer. */
    void (*describe)(struct handle *handle, Pulsar__Subscribe *subscribe, Pulsar__MessageId *start);

    void (*on_open)(struct handle *handle);

    /* It could not be opened, or has been lost. It is closed. */
    void (*on_failure)(struct handle *handle, const struct error *err);

    /* This may come before `on_open`. `err` is set if the frame tells of one. May be NULL. */
    void (*on_frame)(struct handle *handle, const struct frame *frame, const struct error *err);
};

struct handle {
    struct pulsar_topic *topic;
    int32_t partition;
    char name[64]; /* Its own among those of the partition. The owner may change it. */
    bool is_open;
    bool is_busy; /* Its last failure was that another consumer has the subscription. */
    const struct topic_id *id; /* While it is open. */

    const struct handle_ops *ops;
    struct link_listener attached;
    struct link_listener request;
    struct topic_waiter waiter;
    struct timer pause;
    int64_t pause_ms;
    int failure_count; /* Since it was last open. */
    int redirect_count;
    bool is_active; /* It is open or opening. */
};

void handle_init(struct handle *handle, struct pulsar_topic *topic, int32_t partition,
                 const struct handle_ops *ops);

/* Does nothing while it is open or opening. It first waits, if its last tries have failed. */
void handle_open(struct handle *handle);

/* No callback follows. Harmless when it is closed. */
void handle_close(struct handle *handle);

/* Closes it, and calls `on_failure`. */
void handle_fail(struct handle *handle, const struct error *err);

/* ---- For a consumer that is open ---- */

/* The first entry that the subscription has not acknowledged, and where the partition ends. */
struct handle_extent {
    struct position cursor;
    struct position end;
};

void handle_ask_extent(struct handle *handle, struct link_listener *listener, link_callback *hear);

/* Reads the answer to that, with the arguments of `hear`. */
bool handle_read_extent(const struct frame *frame, const struct error *cause,
                        struct handle_extent *extent, struct error *err);

/* Acknowledges the entries before that of `position`, with a note unless that is NULL. Asks for a
 * receipt unless `listener` is NULL. */
void handle_acknowledge(struct handle *handle, struct position position, const char *note,
                        struct link_listener *listener, link_callback *hear);

/* The start of the entry of `position`, and of the next one. A number stays as it is. */
static inline struct position position_floor(struct position position)
{
    return position_is_number(position)
               ? position
               : position_of_entry(position_ledger(position), position_entry(position), 0);
}

static inline struct position position_ceiling(struct position position)
{
    return position_is_number(position) || position_batch(position) == 0
               ? position
               : position_of_entry(position_ledger(position), position_entry(position) + 1, 0);
}

/* The position after an entry, whose number is -1 before the first of its ledger. */
static inline struct position position_after_entry(int64_t ledger, int64_t entry)
{
    return position_max(POSITION_FIRST, position_of_entry(ledger, entry + (entry < INT64_MAX), 0));
}
