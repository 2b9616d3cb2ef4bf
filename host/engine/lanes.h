/* A lane is a queue of items that may not overlap: they leave it in the order that they came. A
 * lane exists while it has items, and takes no memory of its own. A zeroed struct has no lanes. */
#pragma once

#include "base/list.h"
#include "base/table.h"

struct lanes {
    struct table fronts;
    struct lane_item *keyless; /* The front of the lane for no key, which is often the only one. */
};

struct lane_item {
    struct list ring; /* Through the lane's items in order, with no head. */
    struct table_node node;
    bool is_front;
};

/* Every item must have been removed. */
void lanes_free(struct lanes *lanes);

/* Puts `item` at the back of the lane for `key`, which is borrowed until the item is removed.
 * Returns true if it is at the front. */
bool lanes_push(struct lanes *lanes, struct lane_item *item, struct slice key);

/* Puts `item` just ahead of `position`, in its lane. `key` is as in lanes_push(). */
void lanes_insert(struct lanes *lanes, struct lane_item *item, struct slice key,
                  struct lane_item *position);

/* The last item of the lane for `key`, or NULL. */
const struct lane_item *lanes_back(const struct lanes *lanes, struct slice key);

/* The front of the lane that has the most items, or NULL. It visits every item. */
const struct lane_item *lanes_longest(const struct lanes *lanes, size_t *count);

/* Removes an item from anywhere in its lane. Returns the item that this brings to the front, if
 * there is one. */
struct lane_item *lanes_remove(struct lanes *lanes, struct lane_item *item);
