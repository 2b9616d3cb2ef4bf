/* A channel for each key that has inboxes. They share one copy of each value. */
#include "vm/bus.h"

#include "base/list.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/table.h"

struct bus {
    struct table channels; /* By key. */
    struct table inboxes;  /* By id. */
    uint64_t last_id;
};

struct bus_channel {
    struct table_node node;
    struct list inboxes;
    char key[];
};

struct value {
    size_t holders;
    size_t size;
    char bytes[];
};

/* A value's place in one inbox. */
struct letter {
    struct list link;
    struct value *value;
};

struct inbox {
    struct bus *bus;
    struct bus_channel *channel;
    struct list link;
    struct table_node node;
    uint64_t id;

    struct list letters;
    size_t count;
    size_t bytes;
    bool has_overflowed;

    void (*filled)(void *data);
    void *data;
};

static void value_release(struct value *value)
{
    if (--value->holders == 0) {
        free(value);
    }
}

static struct bus_channel *bus_channel(const struct bus *bus, struct slice key)
{
    struct table_node *node = table_find(&bus->channels, key);
    return node ? CONTAINER_OF(node, struct bus_channel, node) : NULL;
}

/* ---- Inboxes ---- */

struct inbox *inbox_new(struct bus *bus, struct slice key, void (*filled)(void *data), void *data)
{
    if (bus->inboxes.count == BUS_INBOXES_MAX) {
        return NULL;
    }
    struct bus_channel *channel = bus_channel(bus, key);
    if (channel == NULL) {
        channel = memory_alloc(sizeof *channel + key.size);
        list_init(&channel->inboxes);
        table_insert(&bus->channels, &channel->node, slice_copy(key, &(char *){channel->key}));
    }
    struct inbox *inbox = memory_alloc(sizeof *inbox);
    *inbox = (struct inbox){
        .bus = bus, .channel = channel, .id = ++bus->last_id, .filled = filled, .data = data};
    list_init(&inbox->letters);
    list_append(&channel->inboxes, &inbox->link);
    table_insert(&bus->inboxes, &inbox->node, (struct slice){(char *)&inbox->id, sizeof inbox->id});
    return inbox;
}

void inbox_free(struct inbox *inbox)
{
    while (inbox->count > 0) {
        inbox_shift(inbox);
    }
    list_remove(&inbox->link);
    if (list_is_empty(&inbox->channel->inboxes)) {
        table_remove(&inbox->bus->channels, &inbox->channel->node);
        free(inbox->channel);
    }
    table_remove(&inbox->bus->inboxes, &inbox->node);
    free(inbox);
}

uint64_t inbox_id(const struct inbox *inbox)
{
    return inbox->id;
}

void *inbox_data(const struct inbox *inbox)
{
    return inbox->data;
}

struct slice inbox_peek(const struct inbox *inbox)
{
    if (inbox->count == 0) {
        return SLICE_NULL;
    }
    const struct value *value = CONTAINER_OF(inbox->letters.next, struct letter, link)->value;
    return (struct slice){value->bytes, value->size};
}

void inbox_shift(struct inbox *inbox)
{
    CHECK(inbox->count > 0);
    struct letter *letter = CONTAINER_OF(list_shift(&inbox->letters), struct letter, link);
    inbox->count--;
    inbox->bytes -= letter->value->size;
    value_release(letter->value);
    free(letter);
}

static void inbox_append(struct inbox *inbox, struct value *value)
{
    bool was_empty = inbox->count == 0;
    while (inbox->count == INBOX_VALUES_MAX || inbox->bytes + value->size > INBOX_BYTES_MAX) {
        if (!inbox->has_overflowed) {
            inbox->has_overflowed = true;
            LOG(LOG_WARN, "a bus subscription is full, and is dropping its oldest values",
                log_slice("key", inbox->channel->node.key));
        }
        inbox_shift(inbox);
    }
    struct letter *letter = memory_alloc(sizeof *letter);
    letter->value = value;
    value->holders++;
    list_append(&inbox->letters, &letter->link);
    inbox->count++;
    inbox->bytes += value->size;
    if (was_empty) {
        inbox->filled(inbox->data);
    }
}

/* ---- The bus ---- */

struct bus *bus_new(void)
{
    return memory_zeroed(1, sizeof(struct bus));
}

void bus_free(struct bus *bus)
{
    CHECK(bus->inboxes.count == 0 && bus->channels.count == 0);
    table_free(&bus->inboxes);
    table_free(&bus->channels);
    free(bus);
}

size_t bus_publish(struct bus *bus, struct slice key, struct slice value)
{
    CHECK(value.size <= INBOX_BYTES_MAX);
    struct bus_channel *channel = bus_channel(bus, key);
    if (channel == NULL) {
        return 0;
    }
    struct value *copy = memory_alloc(sizeof *copy + value.size);
    *copy = (struct value){.holders = 1, .size = value.size};
    memcpy(copy->bytes, value.data, value.size);
    size_t count = 0;
    LIST_EACH (link, &channel->inboxes) {
        inbox_append(CONTAINER_OF(link, struct inbox, link), copy);
        count++;
    }
    value_release(copy);
    return count;
}

struct inbox *bus_find(const struct bus *bus, uint64_t id)
{
    struct table_node *node = table_find(&bus->inboxes, (struct slice){(char *)&id, sizeof id});
    return node ? CONTAINER_OF(node, struct inbox, node) : NULL;
}
