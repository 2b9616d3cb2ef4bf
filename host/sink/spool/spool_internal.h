/* What the spool's files share. */
#pragma once

#include <stdlib.h>

#include "sink/spool/spool.h"
#include "sink/spool/spool_replay.h"

struct spool_item {
    struct spool *spool;
    struct list link;
    struct write *given; /* NULL when nobody waits for the outcome. */
    struct write *copy;  /* What the channel has, if anything. */
    int64_t since_ms;    /* When it joined the line, or left it for the channel. */
    bool is_appending;
    uint64_t bytes; /* That it adds to the queue. */
};

struct spool {
    struct writer writer;
    const struct runtime *runtime;
    const char *name;
    struct channel *channel;
    struct spool_replay *replay;
    struct timer step;

    struct spool_spec spec; /* Without its path. */
    struct spool_dir *dir;
    struct spool_dir *wanted; /* Acquired apart from `dir`, even when they are the same. */
    bool is_stopping;
    int64_t stop_at_ms;

    /* Lists of items, each in order. */
    struct list waiting;
    struct list direct;
    struct list appending;
    struct list bounced; /* Appends that failed, until those behind them have too. */
    struct list strays;  /* Copies that a producer will not give back. */

    uint64_t appending_bytes;
    int64_t refused_ms; /* When the broker was last seen to refuse, which is an answer. */
    int64_t append_at_ms;
    bool is_wary;    /* An append has failed, so they go one at a time until one succeeds. */
    bool is_storing; /* As last logged. */
    bool is_dropping;
    struct error blockage; /* Why the line cannot move to the disk. Its message may be empty. */

    struct series *buffered;
    struct series *dropped;
};

static inline int64_t spool_now_ms(const struct spool *spool)
{
    return loop_now_ms(spool->runtime->loop);
}

static inline struct spool_item *item_of(const struct list *link)
{
    return CONTAINER_OF(link, struct spool_item, link);
}

static inline void item_move(struct spool_item *item, struct list *position)
{
    list_remove(&item->link);
    list_append(position, &item->link);
}

static inline void item_free(struct spool_item *item)
{
    list_remove(&item->link);
    free(item);
}

static inline void item_finish(struct spool_item *item, struct position offset,
                               const struct error *err)
{
    struct write *given = item->given;
    item_free(item);
    if (given) {
        given->send.record.offset = offset;
        write_finish(given, err);
    }
}

/* Starts appending as much of the line as the queue has room for, or drops what it has not. */
void spool_store(struct spool *spool);

/* Puts the appends that failed back at the front of the line. None may be under way. */
void spool_requeue_bounced(struct spool *spool);
