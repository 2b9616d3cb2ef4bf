/* A short list: a subscription has few topics. */
#include "consume/saved_positions.h"

#include "base/memory.h"

static struct saved_positions **saved_positions_seek(struct saved_positions **list,
                                                     const char *topic)
{
    while (*list && strcmp((*list)->topic, topic) != 0) {
        list = &(*list)->next;
    }
    return list;
}

struct saved_positions *saved_positions_find(struct saved_positions *list, const char *topic)
{
    return *saved_positions_seek(&list, topic);
}

struct saved_positions *saved_positions_add(struct saved_positions **list, const char *topic)
{
    size_t topic_bytes = strlen(topic) + 1;
    struct saved_positions *saved = memory_zeroed(1, sizeof *saved + topic_bytes);
    memcpy(saved->topic, topic, topic_bytes);
    saved->next = *list;
    *list = saved;
    return saved;
}

void saved_positions_move(struct saved_positions **from, struct saved_positions **to,
                          const char *topic)
{
    struct saved_positions **link = saved_positions_seek(from, topic);
    struct saved_positions *saved = *link;
    if (saved) {
        *link = saved->next;
        saved->next = *to;
        *to = saved;
    }
}

void saved_positions_clear(struct saved_positions *saved)
{
    while (saved->count > 0) {
        finished_free(&saved->partitions[--saved->count].finished);
    }
}

void saved_positions_free(struct saved_positions **list)
{
    while (*list) {
        struct saved_positions *saved = *list;
        *list = saved->next;
        saved_positions_clear(saved);
        free(saved->partitions);
        free(saved);
    }
}

void saved_positions_extend(struct saved_positions *saved, int32_t count, struct position offset)
{
    if (count > saved->count) {
        saved->partitions =
            memory_resize(saved->partitions, (size_t)count * sizeof *saved->partitions);
    }
    while (saved->count < count) {
        saved->partitions[saved->count++] = (struct saved_position){.offset = offset};
    }
}
