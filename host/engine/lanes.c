/* Lanes, as rings of items whose fronts are in a table. */
#include "engine/lanes.h"

void lanes_free(struct lanes *lanes)
{
    CHECK(lanes->fronts.count == 0 && lanes->keyless == NULL);
    table_free(&lanes->fronts);
}

static struct lane_item *lanes_front(const struct lanes *lanes, struct slice key)
{
    if (key.size == 0) {
        return lanes->keyless;
    }
    struct table_node *node = table_find(&lanes->fronts, key);
    return node ? CONTAINER_OF(node, struct lane_item, node) : NULL;
}

static void lanes_set_front(struct lanes *lanes, struct lane_item *item, bool is_front)
{
    item->is_front = is_front;
    if (item->node.key.size == 0) {
        lanes->keyless = is_front ? item : NULL;
    } else if (is_front) {
        table_insert(&lanes->fronts, &item->node, item->node.key);
    } else {
        table_remove(&lanes->fronts, &item->node);
    }
}

bool lanes_push(struct lanes *lanes, struct lane_item *item, struct slice key)
{
    struct lane_item *front = lanes_front(lanes, key);
    item->node.key = key;
    if (front) {
        item->is_front = false;
        list_append(&front->ring, &item->ring);
    } else {
        list_init(&item->ring);
        lanes_set_front(lanes, item, true);
    }
    return item->is_front;
}

void lanes_insert(struct lanes *lanes, struct lane_item *item, struct slice key,
                  struct lane_item *position)
{
    item->node.key = key;
    item->is_front = false;
    list_append(&position->ring, &item->ring);
    if (position->is_front) {
        lanes_set_front(lanes, position, false);
        lanes_set_front(lanes, item, true);
    }
}

const struct lane_item *lanes_back(const struct lanes *lanes, struct slice key)
{
    const struct lane_item *front = lanes_front(lanes, key);
    return front ? CONTAINER_OF(front->ring.prev, struct lane_item, ring) : NULL;
}

static size_t lane_length(const struct lane_item *front)
{
    size_t length = 1;
    LIST_EACH (link, &front->ring) {
        length++;
    }
    return length;
}

const struct lane_item *lanes_longest(const struct lanes *lanes, size_t *count)
{
    const struct lane_item *longest = lanes->keyless;
    *count = longest ? lane_length(longest) : 0;
    for (struct table_node *node = NULL; (node = table_next(&lanes->fronts, node));) {
        const struct lane_item *front = CONTAINER_OF(node, struct lane_item, node);
        size_t length = lane_length(front);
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
    lanes_set_front(lanes, item, false);
    if (next == item) {
        return NULL;
    }
    lanes_set_front(lanes, next, true);
    return next;
}
