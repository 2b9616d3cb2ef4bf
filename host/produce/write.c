/* Keeps a write, its topic's name and its bytes in one allocation. */
#include "produce/write.h"

#include "base/freelist.h"

#define DATE_HEADER SLICE("neap-published-at")

enum { DATE_HEADER_BYTES_MAX = 48 };

struct write *write_new_with_room(const struct record *record, size_t room_bytes)
{
    size_t topic_bytes = strlen(record->topic) + 1;
    size_t footprint = sizeof(struct write) + topic_bytes + record_size(record) + room_bytes;
    struct write *write = freelist_alloc(footprint);
    *write = (struct write){.footprint = footprint};
    char *memory = (char *)(write + 1);
    record_copy(&write->send.record, record, memory + topic_bytes);
    write->send.record.topic = memcpy(memory, record->topic, topic_bytes);
    list_init(&write->link);
    return write;
}

struct write *write_new(const struct record *record)
{
    return write_new_with_room(record, 0);
}

static void rebase(const char **pointer, const struct write *from, struct write *to)
{
    if (*pointer) {
        *pointer = (char *)to + (*pointer - (const char *)from);
    }
}

struct write *write_clone(const struct write *write)
{
    struct write *clone = memcpy(freelist_alloc(write->footprint), write, write->footprint);
    struct record *record = &clone->send.record;
    rebase(&record->topic, write, clone);
    rebase(&record->key.data, write, clone);
    rebase(&record->value.data, write, clone);
    rebase(&record->headers.data, write, clone);
    list_init(&clone->link);
    return clone;
}

char *write_room(struct write *write)
{
    struct record *record = &write->send.record;
    char *end = (char *)(write + 1) + strlen(record->topic) + 1 + record_size(record);
    if (record->headers.size == 0) {
        record->headers.data = end;
    }
    CHECK(record->headers.data + record->headers.size == end);
    return end;
}

struct write *write_new_dated(const struct record *record)
{
    struct write *write = write_new_with_room(record, DATE_HEADER_BYTES_MAX);
    write->is_dated = true;
    return write;
}

void write_redate(struct write *write, int64_t now_ms)
{
    struct record *record = &write->send.record;
    CHECK(write->is_dated);
    /* One that was redated before keeps its first time. */
    if (headers_find(record->headers, DATE_HEADER).data == NULL) {
        struct buffer header = {0};
        headers_append_integer(&header, DATE_HEADER, record->timestamp_ms);
        CHECK(header.size <= DATE_HEADER_BYTES_MAX);
        memcpy(write_room(write), header.data, header.size);
        record->headers.size += header.size;
        buffer_free(&header);
    }
    record->timestamp_ms = now_ms;
    write->is_dated = false;
}

void write_finish(struct write *write, const struct error *err)
{
    if (write->done) {
        write->done(write, err);
    }
    write_free(write);
}

void write_free(struct write *write)
{
    freelist_free(write, write->footprint);
}
