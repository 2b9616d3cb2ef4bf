/* The module `neap.host.reader`: reads a whole topic, with no group, for the commands. */
#include "base/memory.h"
#include "script/bindings.h"
#include "script/task.h"

/* A reader that has queued this much pauses each partition that gives it more. */
enum { READER_QUEUE_BYTES_MAX = 8 * 1024 * 1024 };

struct queued {
    struct list link;
    struct record record;
};

struct reader {
    struct generation *generation;
    char topic[TOPIC_NAME_BYTES_MAX + 1];
    bool from_end;
    struct request *request;
    struct consumer *consumer;
    struct task *waiting; /* May be NULL. */
    struct timer wake;

    struct partition **partitions; /* The `data` of one is set once it has been read to its end. */
    size_t partition_count;
    size_t ended_count;
    bool has_paused;

    struct list queue;
    size_t queue_bytes;
    struct buffer scratch;
};

static void reader_on_cancel(void *data)
{
    struct reader *reader = data;
    reader->waiting = NULL;
}

static void reader_wake(struct reader *reader, task_results *results, void *data)
{
    struct task *task = reader->waiting;
    reader->waiting = NULL;
    if (task) {
        task_wake(task, results, data);
    }
}

static void reader_on_wake(void *data)
{
    reader_wake(data, task_push_true, NULL);
}

static void reader_on_assign(void *data, struct partition **partitions, size_t count)
{
    struct reader *reader = data;
    reader->partitions = memory_zeroed(count, sizeof(struct partition *));
    memcpy((void *)reader->partitions, (void *)partitions, count * sizeof(struct partition *));
    reader->partition_count = count;
    timer_soon(&reader->wake);
}

static void reader_on_record(void *data, struct partition *partition, const struct record *record)
{
    struct reader *reader = data;
    struct queued *queued = memory_alloc(sizeof *queued + record_size(record));
    record_copy(&queued->record, record, (char *)(queued + 1));
    list_append(&reader->queue, &queued->link);
    reader->queue_bytes += sizeof *queued + record_size(record);
    if (reader->queue_bytes >= READER_QUEUE_BYTES_MAX) {
        reader->has_paused = true;
        consumer_pause(reader->consumer, partition, true);
    }
    timer_soon(&reader->wake);
}

static void reader_on_end(void *data, struct partition *partition, int64_t end_offset)
{
    (void)end_offset;
    struct reader *reader = data;
    if (partition->data == NULL) {
        partition->data = reader;
        reader->ended_count++;
        timer_soon(&reader->wake);
    }
}

static void reader_on_topic(void *data, const struct topic_info *info, const struct error *err)
{
    static const struct consumer_callbacks callbacks = {
        .on_assign = reader_on_assign,
        .on_record = reader_on_record,
        .on_end = reader_on_end,
    };
    struct reader *reader = data;
    struct transport *transport = reader->generation->context->transport;
    reader->request = NULL;
    struct error failure;
    if (info) {
        const char *topic = reader->topic;
        struct consumer_spec spec = {
            .topics = &topic,
            .topic_count = 1,
            .start = reader->from_end ? START_END : START_BEGINNING,
            .callbacks = &callbacks,
            .data = reader,
        };
        reader->consumer = transport_consume(transport, &spec, &failure);
    } else if (transport_outage(transport)) {
        error_set(&failure, err->code, "%s", transport_outage(transport));
    } else {
        failure = *err;
    }
    if (reader->consumer == NULL) {
        reader_wake(reader, task_push_error, &failure);
    }
}

static struct reader *reader_check(lua_State *L)
{
    struct reader *reader = vm_generation(L)->reader;
    if (reader == NULL) {
        luaL_error(L, "no reader is open");
    }
    return reader;
}

static int reader_wait(lua_State *L)
{
    struct reader *reader = reader_check(L);
    struct task *task = task_current(L);
    task_wait(task, reader_on_cancel, reader);
    reader->waiting = task;
    return 0;
}

/* Then wait, for the partitions or for the reason why not. */
static int reader_open(lua_State *L)
{
    struct generation *generation = task_current(L)->generation;
    struct slice topic = vm_check_slice(L, 1);
    struct error err;
    if (generation->command_done == NULL || generation->reader) {
        return luaL_error(L, "only a command may open a reader, and only one");
    }
    if (!topic_name_check(topic, &err)) {
        return vm_fail(L, &err);
    }
    struct reader *reader = generation->reader = memory_zeroed(1, sizeof *reader);
    reader->generation = generation;
    memcpy(reader->topic, topic.data, topic.size);
    reader->from_end = lua_toboolean(L, 2);
    list_init(&reader->queue);
    timer_init(&reader->wake, generation->context->loop, reader_on_wake, reader);
    reader->request =
        transport_find_topic(generation->context->transport,
                             &(struct topic_spec){.name = reader->topic}, reader_on_topic, reader);
    return task_push_true(L, NULL);
}

static void reader_push_record(lua_State *L, struct reader *reader, const struct record *record)
{
    lua_createtable(L, 0, 8);
    vm_set_slice(L, "topic", slice_of(reader->topic));
    vm_set_number(L, "partition", record->partition);
    vm_set_number(L, "offset", (double)record->offset);
    char text[TIMESTAMP_TEXT_BYTES];
    struct timestamp time = timestamp_from_ms(record->timestamp_ms);
    if (record->timestamp_ms >= 0 && timestamp_is_valid(time)) {
        vm_set_slice(L, "timestamp", timestamp_format(time, text));
    }
    vm_set_slice(L, "key", record->key);
    lua_event_push_headers(L, record->headers);
    lua_setfield(L, -2, "headers");

    struct cloudevent event;
    struct error err;
    if (cloudevent_read(&event, record, &reader->scratch, &err)) {
        struct attempt attempt = {.record = *record, .origin = failure_read_origin(record, false)};
        lua_event_push(L, &event, &attempt);
        lua_setfield(L, -2, "event");
    } else {
        vm_set_slice(L, "error", slice_of(err.message));
    }
}

/* Returns the next record, or else nil and whether every partition has been read to its end. */
static int reader_next(lua_State *L)
{
    struct reader *reader = reader_check(L);
    if (list_is_empty(&reader->queue)) {
        for (size_t i = 0; reader->has_paused && i < reader->partition_count; i++) {
            consumer_pause(reader->consumer, reader->partitions[i], false);
        }
        reader->has_paused = false;
        lua_pushnil(L);
        lua_pushboolean(L, reader->partitions && reader->ended_count == reader->partition_count);
        return 2;
    }
    struct queued *queued = CONTAINER_OF(reader->queue.next, struct queued, link);
    reader_push_record(L, reader, &queued->record);
    reader->queue_bytes -= sizeof *queued + record_size(&queued->record);
    list_remove(&queued->link);
    free(queued);
    return 1;
}

void lua_reader_close(struct generation *generation, void (*closed)(void *data), void *data)
{
    struct reader *reader = generation->reader;
    struct consumer *consumer = reader ? reader->consumer : NULL;
    if (reader) {
        transport_abandon(generation->context->transport, reader->request);
        timer_stop(&reader->wake);
        for (struct list *link; (link = list_shift(&reader->queue));) {
            free(CONTAINER_OF(link, struct queued, link));
        }
        buffer_free(&reader->scratch);
        free((void *)reader->partitions);
        free(reader);
        generation->reader = NULL;
    }
    if (consumer) {
        consumer_close(consumer, closed, data);
    } else {
        closed(data);
    }
}

int lua_reader_open(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"open", reader_open},
        {"wait", reader_wait},
        {"next", reader_next},
        {NULL, NULL},
    };
    vm_push_module(L, functions);
    return 1;
}
