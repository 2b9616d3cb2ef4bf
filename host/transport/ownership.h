/* Takes a consumer through assigning, revoking, draining and closing, for an owner that keeps state
 * for each partition. A partition is let go only once the owner has said that it has drained. */
#pragma once

#include "transport/transport.h"

struct ownership;

struct ownership_ops {
    /* The group has settled, and these partitions, perhaps none, are added. */
    void (*on_assign)(struct ownership *ownership, struct partition **partitions, size_t count);

    /* Comes before those partitions are told to drain. May be NULL. */
    void (*on_revoke)(struct ownership *ownership, size_t count, int64_t patience_ms);

    /* Call ownership_drained() within `patience_ms`. This may come again, with less patience. */
    void (*drain)(struct ownership *ownership, struct partition *partition, int64_t patience_ms);

    /* Frees the state of a partition that has drained. May be NULL. */
    void (*release)(struct ownership *ownership, struct partition *partition);

    /* The consumer that needed a restart has closed. Open another, now or later. */
    void (*rejoin)(struct ownership *ownership);

    /* Something may have changed. Once it has stopped, the owner may free it in this call. */
    void (*on_change)(struct ownership *ownership);
};

struct ownership {
    struct consumer *consumer; /* NULL while there is none. */
    struct list partitions;    /* Of struct partition. */
    bool has_joined;           /* This consumer has been assigned its share. */
    bool is_stopping;
    bool has_stopped;

    /* The rest is private. */
    const struct ownership_ops *ops;
    struct consumer_callbacks callbacks;
    struct timer review;
    bool owes_release;
    bool needs_restart;
    bool is_closing;
    bool is_suspended;
};

static inline struct partition *partition_of(const struct list *link)
{
    return CONTAINER_OF(link, struct partition, link);
}

void ownership_init(struct ownership *ownership, struct loop *loop,
                    const struct ownership_ops *ops);

/* Opens the consumer. The callbacks for assigning, revoking and restarting are the ownership's own.
 * The others are those of `spec`, and get the ownership as their `data`. */
bool ownership_consume(struct ownership *ownership, struct transport *transport,
                       const struct consumer_spec *spec, struct error *err);

/* In place of that, for an owner that has found nothing to read. */
void ownership_join_empty(struct ownership *ownership);

void ownership_drained(struct ownership *ownership, struct partition *partition);

/* With a dynamic consumer: as consumer_drop(), for a partition whose state has been freed. */
void ownership_drop(struct ownership *ownership, struct partition *partition);

/* Has `on_change` called, after this call. */
void ownership_review_soon(struct ownership *ownership);

/* Drains every partition and closes the consumer. `rejoin` follows. */
void ownership_restart(struct ownership *ownership, int64_t patience_ms);

/* Likewise, but `rejoin` waits until it is no longer suspended. Harmless when repeated. */
void ownership_suspend(struct ownership *ownership, bool is_suspended);

/* Likewise, but for good. */
void ownership_stop(struct ownership *ownership, int64_t patience_ms);
