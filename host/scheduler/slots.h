/* Shares out the deliveries that may be under way at once, so that no target can take them all:
 * not by failing, and not by leaving its writes unanswered. No I/O, no clock. */
#pragma once

#include "base/list.h"
#include "base/table.h"

/* Whatever is being used, in deliveries and in the bytes that they hold. */
struct usage {
    size_t count;
    size_t bytes;
};

/* A topic that schedules are due for, or one partition of it when they name one. */
struct target {
    struct usage used; /* By deliveries that wait on it. */
    bool failing;      /* It then gets one delivery at a time, from `retry_at_ms`. */
    int64_t retry_at_ms;

    /* Entries that are due, in order. Those that came back from a failed delivery go first. */
    struct list returned;
    struct list waiting;

    struct table_node node;
    struct list link;
    char name[];
};

struct slots {
    struct usage limit;
    struct usage used;
    struct table by_name;
    struct list targets;
};

void slots_init(struct slots *slots, struct usage limit);

/* Every target must be idle. */
void slots_free(struct slots *slots);

/* The bytes may go over their limit by one delivery, so that any record can be delivered. */
bool slots_are_full(const struct slots *slots);

/* Finds or makes a target, which lasts until slots_forget() finds it idle. */
struct target *slots_target(struct slots *slots, const char *topic, int32_t partition);
void slots_forget(struct slots *slots, struct target *target);

/* True when one more delivery to `target` may start. */
bool slots_admit(const struct slots *slots, const struct target *target, int64_t now_ms);

/* The link of the entry whose turn is next, or NULL. */
struct list *target_first(const struct target *target);

void usage_add(struct usage *usage, size_t bytes);
void usage_remove(struct usage *usage, size_t bytes);
