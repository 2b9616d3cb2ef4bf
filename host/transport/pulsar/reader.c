/* Attaches a reader where it is to go on, and follows where its partition ends. To read anything
 * again it attaches anew, since a broker that is asked to redeliver may skip what it was reading.
 */
#include <inttypes.h>
#include <stdio.h>

#include "transport/pulsar/cursor.h"
#include "transport/pulsar/reader_parts.h"

enum {
    READER_FIRST_GUESS_BYTES = 16 * 1024, /* Of a record. */
    READER_POLL_MS = 1000,
};

/* ---- Where the partition ends ---- */

static void reader_on_backlog(struct link_listener *listener, const struct frame *frame,
                              const struct error *err)
{
    struct partition_reader *reader = CONTAINER_OF(listener, struct partition_reader, question);
    if (err == NULL && frame->command->consumer_stats_response) {
        backlog_expect(
            &reader->backlog,
            (int64_t)(frame->command->consumer_stats_response->backlog & INT64_MAX >> 1));
    }
}

static void reader_learn_end(struct partition_reader *reader, struct position end)
{
    reader->backlog.end = end;
    if (reader_commits(reader) && backlog_spans_ledgers(&reader->backlog)) {
        Pulsar__ConsumerStats stats = PULSAR__CONSUMER_STATS__INIT;
        stats.consumer_id = reader->handle.attached.id;
        stats.request_id =
            link_await(&reader->question, reader->handle.attached.link, reader_on_backlog);
        LINK_SEND(reader->handle.attached.link, consumer_stats, &stats);
    }
    if (!position_is_known(reader->told_end)) {
        timer_start(&reader->poll, READER_POLL_MS);
    }
    reader_wake(reader);
}

static void reader_on_polled(struct link_listener *listener, const struct frame *frame,
                             const struct error *cause)
{
    struct partition_reader *reader = CONTAINER_OF(listener, struct partition_reader, question);
    struct handle_extent extent;
    struct error err;
    if (!handle_read_extent(frame, cause, &extent, &err)) {
        timer_start(&reader->poll, READER_POLL_MS);
        return;
    }
    /* An operator or a TTL has skipped what was to come. */
    reader->backlog.received = position_max(reader->backlog.received, extent.cursor);
    reader_learn_end(reader,
                     position_less(extent.cursor, extent.end) ? extent.end : POSITION_FIRST);
}

/* A reader that has caught up and hears nothing has no need to ask. */
static void reader_on_poll(void *data)
{
    struct partition_reader *reader = data;
    bool is_idle = !reader->has_heard && !reader->has_hole && reader->permits > 0 &&
                   position_is_known(reader->told_end) &&
                   !position_less(reader->backlog.received, reader->backlog.end);
    reader->has_heard = false;
    if (!is_idle && reader->handle.is_open && reader->question.link == NULL) {
        handle_ask_extent(&reader->handle, &reader->question, reader_on_polled);
    }
}

int64_t reader_lag(struct partition_reader *reader, struct position from)
{
    if (!timer_is_running(&reader->poll)) {
        timer_start_aligned(&reader->poll, READER_POLL_MS);
    }
    return backlog_count(&reader->backlog, from);
}

/* ---- Opening ---- */

static void reader_stop_asking(struct partition_reader *reader)
{
    transport_abandon(&reader_pulsar(reader)->transport, reader->placing);
    reader->placing = NULL;
    rest_cancel(&reader->call);
    link_stop(&reader->question);
    reader->has_unsent = reader->has_unsent || reader->receipt.link;
    link_stop(&reader->receipt);
}

static void reader_lose(struct partition_reader *reader)
{
    handle_close(&reader->handle);
    reader_drop_all(reader);
    reader->state = READER_LOST;
    reader_tell(reader);
}

static void reader_become_ready(struct partition_reader *reader, struct position start,
                                struct position committed)
{
    reader->partition.start = start;
    reader->partition.committed = reader->stored = reader->sent = committed;
    reader->partition.topic_id = *reader->id;
    reader->next = position_max(start, POSITION_FIRST);
    reader->state = READER_READY;
    free(reader->fault);
    reader->fault = NULL;
    reader_tell(reader);
}

static void reader_on_stats(struct rest_call *call, yyjson_val *stats, const struct error *err)
{
    static const struct error absent = {ERROR_UNAVAILABLE,
                                        "its subscription is not in the statistics"};
    struct partition_reader *reader = CONTAINER_OF(call, struct partition_reader, call);
    struct cursor_state state;
    if (err || !cursor_read(stats, reader->set->subscription, &state)) {
        handle_fail(&reader->handle, err ? err : &absent);
        return;
    }
    bool is_new = !position_is_known(state.noted) && position_entry(state.offset) == 0;
    bool is_overtaken = !position_is_number(state.noted) &&
                        position_less(state.noted, state.offset) &&
                        position_entry(state.offset) > 0;
    if (is_overtaken) {
        LOG(LOG_ERROR,
            "offset reset: a TTL, a quota or an operator has moved the group past records",
            log_text("group", reader->set->subscription),
            log_text("topic", reader->partition.topic),
            log_integer("partition", reader->partition.index), LOG_POSITION("from", state.noted),
            LOG_POSITION("to", state.offset));
    }
    reader->partition.finished = state.finished;
    struct position start = is_new ? POSITION_NONE : state.offset;
    reader_become_ready(reader, start, start);
    reader->next = state.offset;
}

static void reader_on_extent(struct link_listener *listener, const struct frame *frame,
                             const struct error *cause)
{
    struct partition_reader *reader = CONTAINER_OF(listener, struct partition_reader, question);
    struct handle_extent extent;
    struct error err;
    if (!handle_read_extent(frame, cause, &extent, &err)) {
        handle_fail(&reader->handle, &err);
        return;
    }
    reader->cursor = extent.cursor;
    reader->backlog.received = position_max(reader->backlog.received, extent.cursor);
    reader_learn_end(reader,
                     position_less(extent.cursor, extent.end) ? extent.end : POSITION_FIRST);
    if (reader->state != READER_OPENING) {
        if (reader->has_unsent) {
            reader_commit_soon(reader);
        }
    } else if (reader->set->subscription == NULL) {
        struct position start = reader->partition.start;
        reader_become_ready(reader, reader->is_from_end ? extent.cursor : start, start);
    } else if (reader_commits(reader)) {
        reader_ask_stats(reader, reader_on_stats);
        return;
    } else {
        reader_become_ready(reader, POSITION_NONE, POSITION_NONE);
    }
    /* What lies before the cursor will not come. */
    reader->next = position_max(reader->next, position_min(extent.cursor, extent.end));
}

static void reader_on_open(struct handle *handle)
{
    struct partition_reader *reader = reader_of(handle);
    if (reader->state != READER_OPENING && topic_id_is_outlived(reader->id, handle->id)) {
        reader_lose(reader);
        return;
    }
    reader->id = handle->id;
    reader->permits = 0;
    handle_ask_extent(handle, &reader->question, reader_on_extent);
}

static void reader_describe(struct handle *handle, Pulsar__Subscribe *subscribe,
                            Pulsar__MessageId *start)
{
    struct partition_reader *reader = reader_of(handle);
    subscribe->consumer_name = reader_pulsar(reader)->name;
    if (reader->set->subscription) {
        subscribe->subscription = reader->set->subscription;
        subscribe->is_durable = subscribe->is_from_earliest = true;
    } else if (reader->state != READER_OPENING || !reader->is_from_end) {
        struct position from = chunks_reach(&reader->chunks, reader->next);
        bool is_earliest = reader->is_from_earliest || position_is_number(from);
        start->ledger = is_earliest ? -1 : position_ledger(from);
        start->entry = is_earliest ? -1 : position_entry(from);
        subscribe->start = start;
    }
}

static void reader_place(struct partition_reader *reader);

static void reader_on_failure(struct handle *handle, const struct error *err)
{
    struct partition_reader *reader = reader_of(handle);
    reader_stop_asking(reader);
    reader_drop_all(reader);
    if (reader->state != READER_OPENING && (reader->set->subscription || reader->is_leaving)) {
        reader_lose(reader);
        return;
    }
    if (reader->fault == NULL && (err->code == ERROR_DENIED || err->code == ERROR_INVALID)) {
        reader->fault = memory_alloc(sizeof *err);
        *reader->fault = *err;
    }
    reader_tell(reader);
    if (reader->is_from_end && reader->set->subscription) {
        reader_place(reader);
    } else {
        handle_open(handle);
    }
}

/* ---- A new subscription that begins at the end ---- */

static void reader_on_placed(struct rest_call *call, yyjson_val *body, const struct error *err)
{
    (void)body;
    struct partition_reader *reader = CONTAINER_OF(call, struct partition_reader, call);
    if (err && call->status != HTTP_CONFLICT) {
        handle_fail(&reader->handle, err);
    } else {
        reader->is_from_end = false;
        handle_open(&reader->handle);
    }
}

/* A subscription that exists has a position, and the broker refuses to make it again. */
static void reader_on_found_end(void *data, const struct end_offset *ends, size_t count,
                                const struct error *err)
{
    (void)count;
    struct partition_reader *reader = data;
    const struct reader_set *set = reader->set;
    reader->placing = NULL;
    if (err) {
        handle_fail(&reader->handle, err);
        return;
    }
    struct position start = ends[0].offset;
    if (set->is_silent) {
        return;
    }
    if (set->spec.callbacks->find_start) {
        set->spec.callbacks->find_start(set->spec.data, reader->partition.topic,
                                        reader->partition.index, &start);
    }
    if (position_is_number(start)) {
        reader_on_placed(&reader->call, NULL, NULL);
        return;
    }
    char body[2 * POSITION_TEXT_BYTES];
    char *name = rest_escape(set->subscription);
    start = position_ceiling(start);
    (void)snprintf(body, sizeof body, "{\"ledgerId\":%" PRId64 ",\"entryId\":%" PRId64 "}",
                   position_ledger(start), position_entry(start));
    rest_start(&reader->call, reader_pulsar(reader), reader_on_placed, "PUT", body,
               "persistent/%s/subscription/%s",
               PARTITION_PATH(reader->handle.topic, reader->handle.partition), name);
    free(name);
}

static void reader_on_place(void *data)
{
    struct partition_reader *reader = data;
    reader->placing =
        transport_end_offsets(&reader_pulsar(reader)->transport, reader->partition.topic,
                              &reader->partition.index, 1, reader_on_found_end, reader);
}

static void reader_place(struct partition_reader *reader)
{
    timer_start(&reader->place, reader->handle.pause_ms);
}

void reader_reopen(struct partition_reader *reader)
{
    reader_stop_asking(reader);
    reader_drop_all(reader);
    handle_close(&reader->handle);
    reader->has_hole = false;
    handle_open(&reader->handle);
}

static void reader_on_retry(void *data)
{
    reader_wake(data);
}

/* ---- Beginning and end ---- */

void reader_set_init(struct reader_set *set, const struct consumer_spec *spec, struct timer *step)
{
    *set = (struct reader_set){
        .spec = {.start = spec->start, .callbacks = spec->callbacks, .data = spec->data},
        .step = step,
    };
    if (spec->group && spec->start != START_END) {
        set->subscription =
            memory_strdup(spec->start == START_COMMITTED ? spec->group : KEEPER_SUBSCRIPTION);
    }
    list_init(&set->all);
    list_init(&set->awake);
}

struct partition_reader *reader_new(struct reader_set *set, struct pulsar_topic *topic,
                                    int32_t partition, struct position start, bool is_from_end)
{
    static const struct handle_ops ops = {
        .traffic = LINK_RECORDS,
        .is_guarded = true,
        .describe = reader_describe,
        .on_open = reader_on_open,
        .on_failure = reader_on_failure,
        .on_frame = reader_on_frame,
    };
    struct loop *loop = topic->pulsar->loop;
    struct partition_reader *reader = memory_alloc(sizeof *reader);
    *reader = (struct partition_reader){
        .partition = {.topic = topic->name, .index = partition, .start = start},
        .next = position_max(start, POSITION_FIRST),
        .set = set,
        .is_from_end = is_from_end && !position_is_known(start),
        .mean_bytes = READER_FIRST_GUESS_BYTES,
        .told_end = POSITION_NONE,
    };
    list_append(&set->all, &reader->member);
    set->count++;
    list_init(&reader->awake);
    list_init(&reader->entries);
    chunks_init(&reader->chunks);
    timer_init(&reader->place, loop, reader_on_place, reader);
    timer_init(&reader->commit, loop, reader_on_commit, reader);
    timer_init(&reader->poll, loop, reader_on_poll, reader);
    timer_init(&reader->retry, loop, reader_on_retry, reader);
    handle_init(&reader->handle, topic, partition, &ops);
    if (reader->is_from_end && set->subscription) {
        reader_place(reader);
    } else {
        handle_open(&reader->handle);
    }
    return reader;
}

void reader_free(struct partition_reader *reader)
{
    reader_stop_asking(reader);
    handle_close(&reader->handle);
    reader_drop_all(reader);
    timer_stop(&reader->place);
    timer_stop(&reader->commit);
    timer_stop(&reader->poll);
    timer_stop(&reader->retry);
    list_remove(&reader->member);
    list_remove(&reader->awake);
    reader->set->count--;
    entry_reader_free(&reader->current);
    chunks_free(&reader->chunks);
    backlog_free(&reader->backlog);
    finished_free(&reader->partition.finished);
    free(reader->partition.unreadable);
    free(reader->fault);
    free(reader);
}
