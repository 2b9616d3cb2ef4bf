/* One dynamic consumer reads all of a state log's partitions. Two owners of one partition number,
 * for two source topics, take turns. */
#include <stdlib.h>

#include "base/memory.h"
#include "state/internal.h"

static struct state_read *log_find_read(const struct state_log *log, int32_t index)
{
    LIST_EACH (link, &log->reads) {
        if (CONTAINER_OF(link, struct state_read, link)->index == index) {
            return CONTAINER_OF(link, struct state_read, link);
        }
    }
    return NULL;
}

static void reader_on_assign(void *data, struct partition **partitions, size_t count)
{
    struct state_log *log = data;
    for (size_t i = 0; i < count; i++) {
        struct state_read *read = partitions[i]->data = log_find_read(log, partitions[i]->index);
        read->partition = partitions[i];
    }
    timer_soon(&log->step);
}

static void reader_on_record(void *data, struct partition *source, const struct record *record)
{
    (void)data;
    struct state_partition *partition = ((struct state_read *)source->data)->owner;
    if (partition) {
        state_partition_on_record(partition, record);
    }
}

static void reader_on_end(void *data, struct partition *source, struct position end)
{
    (void)data;
    struct state_partition *partition = ((struct state_read *)source->data)->owner;
    if (partition) {
        state_partition_on_end(partition, end);
    }
}

static void reader_on_closed(void *data)
{
    struct state_log *log = data;
    log->is_reader_closing = false;
    timer_soon(&log->step);
}

static void log_begin_read(struct state_log *log, struct state_partition *partition)
{
    static const struct consumer_callbacks callbacks = {
        .on_assign = reader_on_assign, .on_record = reader_on_record, .on_end = reader_on_end};
    const struct consumer_spec spec = {.topics = (const char *const *)&log->topic,
                                       .topic_count = 1,
                                       .start = START_BEGINNING,
                                       .is_dynamic = true,
                                       .callbacks = &callbacks,
                                       .data = log};
    struct error err;
    log->reader =
        log->reader ? log->reader : transport_consume(log->runtime->transport, &spec, &err);
    if (log->reader == NULL) {
        runtime_fail(log->runtime, &err);
        return;
    }
    partition->reading = memory_alloc(sizeof *partition->reading);
    *partition->reading = (struct state_read){.index = partition->index, .owner = partition};
    list_append(&log->reads, &partition->reading->link);
    consumer_add(log->reader,
                 &(struct partition_offset){.topic = log->topic,
                                            .partition = partition->index,
                                            .offset = partition->read.position},
                 1);
}

/* A consumer costs threads and connections, so there is one only while something is read. */
void state_reader_review(struct state_log *log)
{
    bool must_close = log->is_reader_stale || log->closed;
    LIST_EACH (link, &log->reads) {
        struct state_read *read = CONTAINER_OF(link, struct state_read, link);
        if (read->owner == NULL && (read->partition || must_close)) {
            if (!must_close) {
                consumer_drop(log->reader, read->partition);
            }
            list_remove(link);
            free(read);
        }
    }
    LIST_EACH (link, &log->partitions) {
        struct state_partition *partition = partition_at(link);
        bool must_read = partition->phase == STATE_RESTORING ||
                         (partition->phase == STATE_OPEN && partition->topic == NULL);
        if (must_read && !must_close && !log->is_reader_closing &&
            log_find_read(log, partition->index) == NULL) {
            log_begin_read(log, partition);
        }
    }
    if (log->reader && list_is_empty(&log->reads)) {
        log->is_reader_closing = true;
        consumer_close(log->reader, reader_on_closed, log);
        log->reader = NULL;
    } else if (log->is_reader_stale) {
        timer_soon(&log->step);
    }
    log->is_reader_stale = false;
}
