/* Transactions: writes and a group's positions that become visible together, or not at all.
 *
 * transport_open_transactional() gives a second transport to the same cluster, whose writes all
 * belong to its current transaction. A write that is done is not visible yet. If one fails, the
 * others go on so that each learns its fate, but the transaction can no longer commit. */
#pragma once

#include "transport/consumer.h"
#include "transport/transport.h"

struct transaction_offset {
    struct partition *partition; /* Its `finished` and `waiting_count` go with the offset. */
    struct position offset;
};

struct transaction_commit {
    /* The commit fails unless the group still has this member as it is now. That is all the fencing
     * there is: the broker does not ask which partitions the member holds. */
    struct consumer *member;
    struct consumer *source; /* It holds the partitions, and is dynamic. */
    const struct transaction_offset *offsets;
    size_t count; /* Never 0, since a transaction with no offsets is not fenced. */
};

/* After ERROR_FAILED the outcome is unknown, and the transport must be closed. After any other
 * error, nothing of the transaction will ever be visible. */
typedef void transaction_callback(void *data, const struct error *err);

/* One call at a time. Writes may be made only between a success and the next call. */
struct transaction_ops {
    /* Aborts what has been written, and begins a transaction. The first call also ends whatever an
     * earlier transport with the same id has left open. */
    void (*begin)(struct transport *transport, transaction_callback *done, void *data);
    /* Every write must be done. It copies `commit`, and on success begins the next transaction. */
    void (*commit)(struct transport *transport, const struct transaction_commit *commit,
                   transaction_callback *done, void *data);
};

/* Needs TRANSPORT_TRANSACTS. Returns NULL for bad settings. Close the result before `transport`; an
 * open call then never calls back. */
static inline struct transport *transport_open_transactional(struct transport *transport,
                                                             const char *id, struct error *err)
{
    return transport->ops->open_transactional(transport, id, err);
}
