/* Lanes, as rings of items whose fronts are in a table. */
#include "engine/lanes.h"

void lanes_free(struct lanes *lanes)
{
    CHECK(lanes->fronts.count == 0);
    table_free(&lanes->fronts);
}

bool lanes_push(struct lanes *lanes, struct lane_item *item, struct slice key)
{
    struct table_node *front = table_find(&lanes->fronts, key);
    item->is_front = front == NULL;
    if (item->is_front) {
        list_init(&item->ring);
        table_insert(&lanes->fronts, &item->node, key);
    } else {
        item->node.key = key;
        list_append(&CONTAINER_OF(front, struct lane_item, node)->ring, &item->ring);
    }
    return item->is_front;
}

const struct lane_item *lanes_longest(const struct lanes *lanes, size_t *count)
{
    const struct lane_item *longest = NULL;
    *count = 0;
    for (struct table_node *node = NULL; (node = table_next(&lanes->fronts, node));) {
        const struct lane_item *front = CONTAINER_OF(node, struct lane_item, node);
        size_t length = 1;
        LIST_EACH (link, &front->ring) {
            length++;
        }
        if (length > *count) {
            longest = front;
            *count = length;
        }
    }
    return longest;
}

struct lane_item *lanes_remove(struct lanes *lanes, struct lane_item *item)
{
    struct lane_item *next = CONTAINER_OF(item->ring.next, struct lane_item, ring);
    list_remove(&item->ring);
    if (!item->is_front) {
        return NULL;
    }
    item->is_front = false;
    table_remove(&lanes->fronts, &item->node);
    if (next == item) {
        return NULL;
    }
    next->is_front = true;
    table_insert(&lanes->fronts, &next->node, next->node.key);
    return next;
}
