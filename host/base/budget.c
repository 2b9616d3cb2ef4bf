/* Wakes those who wait for memory, and picks the replies that may go on without any. */
#include "base/budget.h"

enum {
    BUDGET_SMALL_REPLY_BYTES = 64 * 1024,

    /* A reply is also in a decompressor's window or a parser's buffer, and then in Lua. */
    BUDGET_REPLY_COPIES = 2,
};

struct budget budget = {
    .waiters = {&budget.waiters, &budget.waiters},
    .overdrafts = {&budget.overdrafts, &budget.overdrafts},
};

static struct budget_waiter *budget_waiter_of(struct list *link)
{
    return CONTAINER_OF(link, struct budget_waiter, link);
}

static void budget_waiter_wake(struct budget_waiter *waiter)
{
    list_remove(&waiter->link);
    timer_soon(&waiter->timer);
}

static void budget_watch_mark(enum budget_mark mark)
{
    size_t bytes = (size_t)mark - BUDGET_SLACK_BYTES;
    if (bytes > budget.wake_below_bytes) {
        budget.wake_below_bytes = bytes;
    }
}

void budget_wake(void)
{
    budget.wake_below_bytes = 0;
    LIST_EACH (link, &budget.waiters) {
        struct budget_waiter *waiter = budget_waiter_of(link);
        if (budget_has_slack(waiter->mark)) {
            budget_waiter_wake(waiter);
        } else {
            budget_watch_mark(waiter->mark);
        }
    }
}

void budget_waiter_init(struct budget_waiter *waiter, struct loop *loop, void (*wake)(void *data),
                        void *data)
{
    list_init(&waiter->link);
    timer_init(&waiter->timer, loop, wake, data);
}

void budget_wait(struct budget_waiter *waiter, enum budget_mark mark)
{
    waiter->mark = mark;
    if (budget_has_slack(mark)) {
        budget_waiter_wake(waiter);
        return;
    }
    if (list_is_empty(&waiter->link)) {
        list_append(&budget.waiters, &waiter->link);
    }
    budget_watch_mark(mark);
}

void budget_waiter_stop(struct budget_waiter *waiter)
{
    list_remove(&waiter->link);
    timer_stop(&waiter->timer);
}

/* ---- Replies ---- */

void budget_reply_init(struct budget_reply *reply, const void *owner, struct loop *loop,
                       void (*wake)(void *data), void *data)
{
    *reply = (struct budget_reply){.owner = owner};
    list_init(&reply->overdraft);
    budget_waiter_init(&reply->waiter, loop, wake, data);
}

bool budget_reply_may_grow(struct budget_reply *reply)
{
    bool is_small = reply->bytes < BUDGET_SMALL_REPLY_BYTES && !reply->is_compressed;
    if (is_small || budget_has_room(BUDGET_RECEIVE) || !list_is_empty(&reply->overdraft)) {
        return true;
    }
    LIST_EACH (link, &budget.overdrafts) {
        if (CONTAINER_OF(link, struct budget_reply, overdraft)->owner == reply->owner) {
            budget_wait(&reply->waiter, BUDGET_RECEIVE);
            return false;
        }
    }
    list_append(&budget.overdrafts, &reply->overdraft);
    return true;
}

void budget_reply_grow(struct budget_reply *reply, size_t bytes)
{
    reply->bytes += bytes;
    budget_charge(BUDGET_REPLY_COPIES * bytes);
}

/* The owner's reply that has waited longest goes next. Only replies wait at BUDGET_RECEIVE. */
static void budget_reply_pass_overdraft(struct budget_reply *reply)
{
    list_remove(&reply->overdraft);
    LIST_EACH (link, &budget.waiters) {
        if (budget_waiter_of(link)->mark != BUDGET_RECEIVE) {
            continue;
        }
        struct budget_reply *next = CONTAINER_OF(link, struct budget_reply, waiter.link);
        if (next->owner == reply->owner) {
            list_append(&budget.overdrafts, &next->overdraft);
            budget_waiter_wake(&next->waiter);
            return;
        }
    }
}

void budget_reply_end(struct budget_reply *reply)
{
    budget_waiter_stop(&reply->waiter);
    if (!list_is_empty(&reply->overdraft)) {
        budget_reply_pass_overdraft(reply);
    }
    budget_release(BUDGET_REPLY_COPIES * reply->bytes);
    reply->bytes = 0;
}
