/* One count of the bytes that this process holds for work under way: records, the handlers that
 * run on them, their writes, and replies that are arriving. Only the loop's thread may use it.
 *
 * A charge is never refused. Instead, whoever is about to take on more first asks for room below
 * its mark. Each stage of a record's life has a higher mark than the one before, so work that will
 * free memory goes on after work that would only add to it has stopped. Each user must also have a
 * way to go on with no room at all, since those who hold the memory may be stalled, or waiting for
 * that user. */
#pragma once

#include "base/list.h"
#include "base/loop.h"

enum budget_mark {
    BUDGET_READ_AHEAD = 80 * 1024 * 1024, /* Records that wait behind others of their partition. */
    BUDGET_READ = 96 * 1024 * 1024,       /* Any record. */
    BUDGET_START = 160 * 1024 * 1024,     /* Another handler. */
    BUDGET_RECEIVE = 192 * 1024 * 1024,   /* More of a reply. */
};

/* What has stopped at a mark goes on this far below it, which keeps stops rare. */
enum { BUDGET_SLACK_BYTES = 8 * 1024 * 1024 };

/* Public only for the inline functions. */
extern struct budget {
    size_t used_bytes;
    size_t wake_below_bytes; /* No waiter can go on above this. */
    struct list waiters;
    struct list overdrafts;
} budget;

void budget_wake(void);

static inline void budget_charge(size_t bytes)
{
    budget.used_bytes += bytes;
}

static inline void budget_release(size_t bytes)
{
    budget.used_bytes -= bytes;
    if (budget.used_bytes < budget.wake_below_bytes) {
        budget_wake();
    }
}

static inline bool budget_has_room(enum budget_mark mark)
{
    return budget.used_bytes < (size_t)mark;
}

static inline bool budget_has_slack(enum budget_mark mark)
{
    return budget.used_bytes < (size_t)mark - BUDGET_SLACK_BYTES;
}

/* ---- Waiting for room ---- */

struct budget_waiter {
    struct list link;
    enum budget_mark mark;
    struct timer timer;
};

void budget_waiter_init(struct budget_waiter *waiter, struct loop *loop, void (*wake)(void *data),
                        void *data);

/* Calls `wake` once, from the loop, after there has been slack below `mark`. The room may be gone
 * again by then. Replaces any earlier wait. */
void budget_wait(struct budget_waiter *waiter, enum budget_mark mark);

/* Harmless when it is not waiting. */
void budget_waiter_stop(struct budget_waiter *waiter);

/* ---- Replies ---- */

/* A reply that arrives in parts, and is of no use until it is whole. A small one never waits. With
 * no room, one large reply of each owner goes on to its end, so that replies which are half
 * received cannot all wait for each other. */
struct budget_reply {
    struct budget_waiter waiter;
    const void *owner;
    size_t bytes;
    bool is_compressed;    /* The user sets it. Any part may then be large, so it is never small. */
    struct list overdraft; /* In the budget's list while this is the one that goes on. */
};

/* `owner` is only compared. */
void budget_reply_init(struct budget_reply *reply, const void *owner, struct loop *loop,
                       void (*wake)(void *data), void *data);

/* If this returns false, stop reading, and ask again when `wake` is called. */
bool budget_reply_may_grow(struct budget_reply *reply);

/* `bytes` more of it have arrived. */
void budget_reply_grow(struct budget_reply *reply, size_t bytes);

/* Its memory has been freed. This ends any wait, and `reply` can be used for the next. */
void budget_reply_end(struct budget_reply *reply);
