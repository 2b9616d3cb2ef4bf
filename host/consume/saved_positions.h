/* How far a broadcast has read. It commits nothing, so this is all that carries its place from one
 * consumer to the next. */
#pragma once

#include "runtime/record.h"
#include "transport/finished.h"

struct saved_position {
    struct position offset; /* POSITION_NONE stands for an end that is yet to be asked for. */
    struct finished finished;
};

/* One topic's, and the head of a list. The empty list is NULL. */
struct saved_positions {
    struct saved_positions *next;
    struct topic_id id;
    int32_t count;
    struct saved_position *partitions;
    char topic[];
};

/* NULL if there is none. */
struct saved_positions *saved_positions_find(struct saved_positions *list, const char *topic);

/* The new one covers no partition. */
struct saved_positions *saved_positions_add(struct saved_positions **list, const char *topic);

/* Moves a topic's, if there are any, to another list. */
void saved_positions_move(struct saved_positions **from, struct saved_positions **to,
                          const char *topic);

void saved_positions_free(struct saved_positions **list);

/* Has it cover no partition. */
void saved_positions_clear(struct saved_positions *saved);

/* Has it cover at least `count` partitions, those that it lacked from `offset`. */
void saved_positions_extend(struct saved_positions *saved, int32_t count, struct position offset);
