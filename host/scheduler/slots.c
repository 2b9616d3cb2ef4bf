/* A target may hold no more than is left free. So one that is stuck stops at half of the slots, a
 * second at a quarter, and so on. The last eighth is only for targets that hold none. */
#include "scheduler/slots.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/memory.h"
#include "runtime/record.h"

enum { RESERVE_DIVISOR = 8 };

void slots_init(struct slots *slots, struct usage limit)
{
    *slots = (struct slots){.limit = limit};
    list_init(&slots->targets);
}

void slots_free(struct slots *slots)
{
    LIST_EACH (link, &slots->targets) {
        slots_forget(slots, CONTAINER_OF(link, struct target, link));
    }
    CHECK(slots->by_name.count == 0 && slots->used.count == 0);
    table_free(&slots->by_name);
}

bool slots_are_full(const struct slots *slots)
{
    return slots->used.count >= slots->limit.count || slots->used.bytes >= slots->limit.bytes;
}

struct target *slots_target(struct slots *slots, const char *topic, int32_t partition)
{
    char text[TOPIC_NAME_BYTES_MAX + sizeof "/2147483647"];
    struct slice name = slice_of(topic);
    if (partition != PARTITION_ANY) {
        (void)snprintf(text, sizeof text, "%s/%" PRId32, topic, partition);
        name = slice_of(text);
    }
    struct table_node *node = table_find(&slots->by_name, name);
    if (node) {
        return CONTAINER_OF(node, struct target, node);
    }
    struct target *target = memory_zeroed(1, sizeof *target + name.size + 1);
    char *at = target->name;
    list_init(&target->returned);
    list_init(&target->waiting);
    list_append(&slots->targets, &target->link);
    table_insert(&slots->by_name, &target->node, slice_copy(name, &at));
    return target;
}

void slots_forget(struct slots *slots, struct target *target)
{
    if (target->used.count == 0 && target_first(target) == NULL) {
        table_remove(&slots->by_name, &target->node);
        list_remove(&target->link);
        free(target);
    }
}

static bool share_may_grow(size_t share, size_t used, size_t limit)
{
    size_t left = limit - used;
    return share < left && left > limit / RESERVE_DIVISOR;
}

bool slots_admit(const struct slots *slots, const struct target *target, int64_t now_ms)
{
    if (slots_are_full(slots)) {
        return false;
    }
    if (target->used.count == 0) {
        return !target->failing || now_ms >= target->retry_at_ms;
    }
    return !target->failing &&
           share_may_grow(target->used.count, slots->used.count, slots->limit.count) &&
           share_may_grow(target->used.bytes, slots->used.bytes, slots->limit.bytes);
}

struct list *target_first(const struct target *target)
{
    if (!list_is_empty(&target->returned)) {
        return target->returned.next;
    }
    return list_is_empty(&target->waiting) ? NULL : target->waiting.next;
}

void usage_add(struct usage *usage, size_t bytes)
{
    usage->count++;
    usage->bytes += bytes;
}

void usage_remove(struct usage *usage, size_t bytes)
{
    CHECK(usage->count > 0 && usage->bytes >= bytes);
    usage->count--;
    usage->bytes -= bytes;
}
