/* A record stays in the list when it is complete, with no bytes, for as long as its first chunk
 * must not be acknowledged. */
#include "transport/pulsar/chunks.h"

#include "base/log.h"
#include "base/memory.h"

enum {
    CHUNKS_OPEN_MAX = 256,
    CHUNKS_OPEN_BYTES_MAX = 2 * ENTRY_BYTES_MAX,
    CHUNKS_EXPIRE_MS = 60 * 60 * 1000,
    CHUNKS_WAIT_MS = 10 * 60 * 1000,
};

struct chunked_record {
    struct list link;
    struct position first;
    struct position last; /* POSITION_LAST while it is open. */
    uint64_t next_index;
    int64_t published_ms;
    int64_t seen_ms;
    struct buffer payload;
    struct slice uuid;
};

static struct chunked_record *chunked_of(const struct list *link)
{
    return CONTAINER_OF(link, struct chunked_record, link);
}

static bool chunked_is_open(const struct chunked_record *record)
{
    return position_equal(record->last, POSITION_LAST);
}

static void chunks_drop(struct chunks *chunks, struct chunked_record *record)
{
    chunks->open_count -= chunked_is_open(record);
    chunks->open_bytes -= record->payload.size;
    list_remove(&record->link);
    buffer_free(&record->payload);
    free(record);
}

static void chunks_give_up(struct chunks *chunks, struct chunked_record *record)
{
    LOG(LOG_WARN, "passing over the chunks of a message that its producer never finished",
        LOG_POSITION("offset", record->first));
    chunks_drop(chunks, record);
}

void chunks_init(struct chunks *chunks)
{
    *chunks = (struct chunks){0};
    list_init(&chunks->records);
}

void chunks_free(struct chunks *chunks)
{
    LIST_EACH (link, &chunks->records) {
        chunks_drop(chunks, chunked_of(link));
    }
    buffer_free(&chunks->joined);
}

static struct chunked_record *chunks_find_open(const struct chunks *chunks, struct slice uuid)
{
    size_t left = chunks->open_count;
    for (struct list *link = chunks->records.prev; left > 0; link = link->prev) {
        struct chunked_record *record = chunked_of(link);
        left -= chunked_is_open(record);
        if (chunked_is_open(record) && slice_equal(record->uuid, uuid)) {
            return record;
        }
    }
    return NULL;
}

static struct chunked_record *chunks_open(struct chunks *chunks, struct position position,
                                          const struct entry_head *head)
{
    struct chunked_record *record = memory_alloc(sizeof *record + head->chunk_uuid.size);
    *record = (struct chunked_record){.first = position,
                                      .last = POSITION_LAST,
                                      .published_ms = head->published_ms,
                                      .seen_ms = chunks->now_ms};
    record->uuid = slice_copy(head->chunk_uuid, &(char *){(char *)(record + 1)});
    struct list *after = &chunks->records;
    while (after->prev != &chunks->records &&
           position_less(position, chunked_of(after->prev)->first)) {
        after = after->prev;
    }
    list_append(after, &record->link);
    chunks->open_count++;
    return record;
}

static void chunks_make_room(struct chunks *chunks)
{
    LIST_EACH (link, &chunks->records) {
        if (chunks->open_count <= CHUNKS_OPEN_MAX && chunks->open_bytes <= CHUNKS_OPEN_BYTES_MAX) {
            return;
        }
        if (chunked_is_open(chunked_of(link))) {
            chunks_give_up(chunks, chunked_of(link));
        }
    }
}

enum chunk_status chunks_add(struct chunks *chunks, struct position position,
                             const struct entry_head *head, struct slice payload)
{
    struct chunked_record *record = chunks_find_open(chunks, head->chunk_uuid);
    bool is_last = head->chunk_index + 1 == head->chunk_count;
    if (head->chunk_index == 0) { /* If it is a repeat, it may be cut up in another way. */
        struct chunked_record *former = record;
        record = chunks_open(chunks, position, head);
        if (former) {
            chunks_drop(chunks, former);
        }
    }
    if (record == NULL || head->chunk_index != record->next_index) {
        return is_last ? CHUNK_ORPHANED : CHUNK_KEPT;
    }
    record->next_index++;
    buffer_append(&record->payload, payload);
    chunks->open_bytes += payload.size;
    if (!is_last) {
        chunks_make_room(chunks);
        return CHUNK_KEPT;
    }
    chunks->open_count--;
    chunks->open_bytes -= record->payload.size;
    buffer_free(&chunks->joined);
    chunks->joined = record->payload;
    record->payload = (struct buffer){0};
    record->last = position;
    return CHUNK_COMPLETED;
}

void chunks_expire(struct chunks *chunks, int64_t published_ms, int64_t now_ms)
{
    chunks->now_ms = now_ms;
    size_t left = chunks->open_count;
    for (struct list *link = chunks->records.prev; left > 0;) {
        struct chunked_record *record = chunked_of(link);
        link = link->prev;
        left -= chunked_is_open(record);
        if (chunked_is_open(record) && now_ms - record->seen_ms > CHUNKS_WAIT_MS &&
            (double)published_ms - (double)record->published_ms > CHUNKS_EXPIRE_MS) {
            chunks_give_up(chunks, record);
        }
    }
}

struct position chunks_reach(const struct chunks *chunks, struct position position)
{
    LIST_EACH (link, &chunks->records) {
        if (!position_less(chunked_of(link)->last, position)) {
            return position_min(position, chunked_of(link)->first);
        }
    }
    return position;
}

void chunks_forget(struct chunks *chunks, struct position position)
{
    LIST_EACH (link, &chunks->records) {
        if (position_less(chunked_of(link)->last, position)) {
            chunks_drop(chunks, chunked_of(link));
        }
    }
}
