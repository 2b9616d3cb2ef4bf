/* How far a broadcast has read. It commits nothing, so this is all that carries its place from one
 * consumer to the next. */
#pragma once

#include "runtime/record.h"

/* One topic's, and the head of a list. The empty list is NULL. */
struct bookmark {
    struct bookmark *next;
    struct topic_id id;
    int32_t count;
    int64_t *offsets; /* By partition. OFFSET_NONE stands for an end that is yet to be asked for. */
    char topic[];
};

/* NULL if there is none. */
struct bookmark *bookmarks_find(struct bookmark *list, const char *topic);

/* The new one covers no partition. */
struct bookmark *bookmarks_add(struct bookmark **list, const char *topic);

/* Moves a topic's bookmark, if there is one, to another list. */
void bookmarks_move(struct bookmark **from, struct bookmark **to, const char *topic);

void bookmarks_free(struct bookmark **list);

/* Has it cover at least `count` partitions, those that it lacked from `offset`. */
void bookmark_extend(struct bookmark *bookmark, int32_t count, int64_t offset);
