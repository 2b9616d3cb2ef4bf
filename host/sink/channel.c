/* Each write that is given to a channel is copied, and the copy goes to the connection's publisher.
 * So the two can part: the first may be answered early, and the second sent again. */
#include "sink/channel.h"

#include "base/freelist.h"
#include "base/memory.h"

enum { CHANNEL_LOOK_MS = 100, CHANNEL_RECONNECT_MS = 2000 };

static const struct metric_spec sent_metric = {
    .name = "neap_sink_sent_total",
    .help = "Records that a sink's broker acknowledged.",
    .labels = "sink",
};

static const struct metric_spec failed_metric = {
    .name = "neap_sink_failed_total",
    .help = "Records that a sink's broker refused, or that were given up.",
    .labels = "sink",
};

static const struct metric_spec dropped_metric = {
    .name = "neap_sink_dropped_total",
    .help = "Records that a fire-and-forget sink had no room for.",
    .labels = "sink",
};

struct sink_write {
    struct channel *channel;
    struct list link;
    struct write *given; /* NULL when it was fired and forgotten. */
    struct write *copy;  /* NULL when all that is left is to answer. */
    bool is_sent;
    bool is_refused; /* That answer. */
    int64_t give_up_at_ms;
};

struct channel {
    struct writer writer;
    const struct runtime *runtime;
    struct timer *wake;
    struct timer step;

    struct connection_spec connection_spec; /* Of the newest. */
    struct connection *connection;          /* NULL from when it was retired and idle. */
    struct connection *next;                /* While there is one, new pending writes wait. */
    int64_t reconnect_at_ms;
    struct error refusal; /* Why no connection could be made, while one is needed. */
    bool is_retired;
    bool is_fire_and_forget;
    size_t buffer_bytes;
    int64_t give_up_ms;

    struct list pending_writes; /* In order, and so those that are sent come first. */
    size_t pending_count;
    size_t pending_bytes;
    struct list answers;
    bool has_timed_out; /* A caller has waited in vain, in the outage that is going on. */

    struct series *sent;
    struct series *failed;
    struct series *dropped;
};

static struct channel *channel_of(const struct writer *writer)
{
    return CONTAINER_OF(writer, struct channel, writer);
}

static struct sink_write *sink_write_of(const struct list *link)
{
    return CONTAINER_OF(link, struct sink_write, link);
}

static struct sink_write *channel_first(const struct channel *channel)
{
    return list_is_empty(&channel->pending_writes) ? NULL
                                                   : sink_write_of(channel->pending_writes.next);
}

static bool channel_is_wanted(const struct channel *channel)
{
    return channel->pending_count > 0 || channel->has_timed_out;
}

/* Why it needs a new connection, or NULL. That is made, and so this matters, only when wanted. */
static const char *channel_breakage(const struct channel *channel)
{
    if (!channel_is_wanted(channel)) {
        return NULL;
    }
    if (channel->refusal.message[0] != '\0') {
        return channel->refusal.message;
    }
    return channel->connection ? channel->connection->breakage : NULL;
}

/* Nothing tells of an outage's end or a broken connection, so it looks while either matters. */
static void channel_watch(struct channel *channel)
{
    if (!timer_is_running(&channel->step)) {
        timer_start(&channel->step, CHANNEL_LOOK_MS);
    }
}

/* ---- Pending writes ---- */

static struct sink_write *sink_write_new(struct channel *channel, struct list *list,
                                         struct write *given)
{
    struct sink_write *pending = freelist_alloc(sizeof *pending);
    *pending = (struct sink_write){.channel = channel, .given = given};
    list_append(list, &pending->link);
    if (given) {
        given->writer_data = pending;
    }
    return pending;
}

/* Its writes are the caller's to end. */
static void sink_write_free(struct sink_write *pending)
{
    struct channel *channel = pending->channel;
    list_remove(&pending->link);
    if (pending->copy) {
        channel->pending_bytes -= write_footprint(pending->copy);
        if (--channel->pending_count == 0) {
            timer_soon(&channel->step);
        }
    }
    freelist_free(pending, sizeof *pending);
}

static void sink_write_give_up(struct sink_write *pending)
{
    struct write *copy = pending->copy;
    sink_write_free(pending);
    if (copy) {
        write_abandon(copy);
    }
}

static void sink_write_on_written(struct write *copy, const struct error *err)
{
    struct sink_write *pending = copy->data;
    struct write *given = pending->given;
    series_add(err ? pending->channel->failed : pending->channel->sent, 1);
    sink_write_free(pending);
    if (given) {
        given->send.record.partition = copy->send.record.partition;
        given->send.record.offset = copy->send.record.offset;
        write_finish(given, err);
    }
}

static void sink_write_set_copy(struct sink_write *pending, const struct record *record,
                                bool impatient)
{
    pending->copy = record->timestamp_ms ? write_new_dated(record) : write_new(record);
    pending->channel->pending_bytes += write_footprint(pending->copy);
    pending->copy->data = pending;
    pending->copy->send.needed[0] = (struct slice){(const char *)pending, sizeof *pending};
    pending->copy->send.needed[1] =
        (struct slice){(const char *)pending->given, pending->given ? sizeof(struct write) : 0};
    pending->copy->impatient = impatient;
    pending->copy->send.topic_id = pending->given ? pending->given->send.topic_id : NULL;
}

static void sink_write_send(struct sink_write *pending)
{
    const struct channel *channel = pending->channel;
    struct publisher *publisher = channel->connection->publisher;
    const char *brokers = channel->connection_spec.brokers;
    const char *topic = pending->copy->send.record.topic;
    if ((brokers == NULL ||
         slice_equal(slice_of(brokers), slice_of(channel->runtime->settings->brokers))) &&
        declared_topics_find(publisher_declared_topics(channel->runtime->publisher), topic)) {
        publisher_expect(publisher, topic);
    }
    pending->is_sent = true;
    publisher_send(publisher, pending->copy, sink_write_on_written);
}

/* ---- The writer ---- */

static void channel_answer_soon(struct channel *channel, struct write *given, bool is_refused)
{
    given->send.record.offset = POSITION_NONE;
    sink_write_new(channel, &channel->answers, given)->is_refused = is_refused;
    timer_soon(&channel->step);
}

static void channel_take(struct channel *channel, const struct write *write, struct write *given)
{
    struct sink_write *pending = sink_write_new(channel, &channel->pending_writes, given);
    sink_write_set_copy(pending, &write->send.record, write->impatient || given == NULL);
    pending->give_up_at_ms = loop_now_ms(channel->runtime->loop) + channel->give_up_ms;
    channel->pending_count++;
    if (channel->connection && channel->next == NULL) {
        sink_write_send(pending);
    }
    channel_watch(channel);
}

static void channel_send(struct writer *writer, struct write *write)
{
    struct channel *channel = channel_of(writer);
    channel->has_timed_out = channel->has_timed_out && channel_outage(channel);
    if (channel->is_fire_and_forget && !write->needs_ack) {
        if (channel->pending_bytes < channel->buffer_bytes) {
            channel_take(channel, write, NULL);
        } else {
            series_add(channel->dropped, 1);
        }
        channel_answer_soon(channel, write, false);
    } else if (write->impatient && channel->has_timed_out) {
        channel_answer_soon(channel, write, true); /* Or each record would wait in its turn. */
    } else {
        channel_take(channel, write, write);
    }
}

static void channel_abandon(struct writer *writer, struct write *write)
{
    struct channel *channel = channel_of(writer);
    struct sink_write *pending = write->writer_data;
    if (pending->copy && write->impatient) {
        series_add(channel->failed, 1);
        channel->has_timed_out = channel_outage(channel) != NULL;
    }
    sink_write_give_up(pending);
}

static bool channel_writes_are_refused(const struct writer *writer)
{
    const struct sink_write *first = channel_first(channel_of(writer));
    return first && first->is_sent && write_is_refused(first->copy);
}

static const char *channel_write_blocked_reason(const struct writer *writer,
                                                const struct write *write)
{
    (void)write;
    return channel_blocked_reason(channel_of(writer));
}

bool channel_may_land(const struct write *write)
{
    const struct sink_write *pending = write->writer_data;
    return pending->copy && pending->copy->in_flight;
}

/* ---- Steps ---- */

/* A callback may add to the answers, and those wait for the next step. */
static void channel_answer(struct channel *channel)
{
    struct list due;
    list_init(&due);
    for (struct list *link; (link = list_shift(&channel->answers));) {
        list_append(&due, link);
    }
    while (!list_is_empty(&due)) {
        struct sink_write *pending = sink_write_of(list_shift(&due));
        struct write *given = pending->given;
        bool is_refused = pending->is_refused;
        sink_write_free(pending);
        struct error err;
        if (is_refused) {
            const char *outage = channel_outage(channel);
            error_set(&err, ERROR_UNAVAILABLE, "not sent, as an earlier publish timed out: %s",
                      outage ? outage : "no broker could be reached");
            series_add(channel->failed, 1);
        }
        write_finish(given, is_refused ? &err : NULL);
    }
}

static void channel_switch(struct channel *channel)
{
    struct connection *last = channel->connection;
    channel->connection = channel->next;
    channel->next = NULL;
    channel->refusal.message[0] = '\0';
    channel->has_timed_out = false;
    LIST_EACH (link, &channel->pending_writes) {
        struct sink_write *pending = sink_write_of(link);
        if (pending->is_sent && last == channel->connection) {
            continue; /* A change was undone in time. */
        }
        if (pending->is_sent) {
            struct write *stuck = pending->copy;
            sink_write_set_copy(pending, &stuck->send.record, stuck->impatient);
            channel->pending_bytes -= write_footprint(stuck);
            write_abandon(stuck);
        }
        sink_write_send(pending);
    }
    if (last) {
        connection_release(last);
    }
}

/* Gives up what was fired and forgotten, and has waited too long. */
static void channel_expire(struct channel *channel, int64_t now_ms)
{
    LIST_EACH (link, &channel->pending_writes) {
        struct sink_write *pending = sink_write_of(link);
        if (pending->given || now_ms < pending->give_up_at_ms) {
            return;
        }
        series_add(channel->failed, 1);
        sink_write_give_up(pending);
    }
}

/* For a connection that has broken, or was let go. */
static void channel_reconnect(struct channel *channel, int64_t now_ms)
{
    if (now_ms >= channel->reconnect_at_ms) {
        channel->next = connection_acquire(channel->runtime->connections, &channel->connection_spec,
                                           &channel->refusal);
        channel->reconnect_at_ms = now_ms + CHANNEL_RECONNECT_MS;
    }
}

static void channel_on_step(void *data)
{
    struct channel *channel = data;
    int64_t now_ms = loop_now_ms(channel->runtime->loop);
    const struct sink_write *first = channel_first(channel);
    if (!channel->next && ((first && !channel->connection) || channel_breakage(channel))) {
        channel_reconnect(channel, now_ms);
    }
    if (channel->next && (first == NULL || !first->is_sent || channel_blocked_reason(channel))) {
        channel_switch(channel);
    }
    if (first == NULL) {
        timer_soon(channel->wake);
    }
    if (first == NULL && channel->is_retired && channel->connection) {
        connection_release(channel->connection);
        channel->connection = NULL;
        channel->reconnect_at_ms = now_ms;
    }
    channel->has_timed_out = channel->has_timed_out && channel_outage(channel);
    if (channel_is_wanted(channel)) {
        channel_watch(channel);
    }
    if (first) {
        channel_expire(channel, now_ms);
    }
    channel_answer(channel);
}

/* ---- The channel ---- */

struct channel *channel_new(const struct runtime *runtime, const char *name, struct timer *wake)
{
    struct slice label = slice_of(name);
    struct channel *channel = memory_alloc(sizeof *channel);
    *channel = (struct channel){
        .writer = {channel_send, channel_abandon, channel_write_blocked_reason,
                   channel_writes_are_refused},
        .runtime = runtime,
        .wake = wake,
        .sent = metrics_series(runtime->metrics, &sent_metric, &label),
        .failed = metrics_series(runtime->metrics, &failed_metric, &label),
        .dropped = metrics_series(runtime->metrics, &dropped_metric, &label),
    };
    list_init(&channel->pending_writes);
    list_init(&channel->answers);
    timer_init(&channel->step, runtime->loop, channel_on_step, channel);
    return channel;
}

void channel_free(struct channel *channel)
{
    CHECK(list_is_empty(&channel->answers));
    LIST_EACH (link, &channel->pending_writes) {
        CHECK(sink_write_of(link)->given == NULL);
        series_add(channel->failed, 1);
        sink_write_give_up(sink_write_of(link));
    }
    if (channel->connection) {
        connection_release(channel->connection);
    }
    if (channel->next) {
        connection_release(channel->next);
    }
    timer_stop(&channel->step);
    connection_spec_free(&channel->connection_spec);
    free(channel);
}

void channel_configure(struct channel *channel, const struct sink_spec *spec,
                       struct connection *connection)
{
    connection_spec_free(&channel->connection_spec);
    connection_spec_copy(&channel->connection_spec, &spec->connection);
    channel->is_retired = false;
    channel->is_fire_and_forget = spec->is_fire_and_forget;
    channel->buffer_bytes = spec->buffer_bytes;
    channel->give_up_ms = spec->give_up_ms;
    if (channel->next) {
        connection_release(channel->next);
    } else if (connection == channel->connection) {
        connection_release(connection);
        return;
    }
    channel->next = connection;
    if (channel->pending_count == 0) {
        channel_switch(channel);
    }
    timer_soon(&channel->step);
}

void channel_retire(struct channel *channel)
{
    channel->is_retired = true;
    timer_soon(&channel->step);
}

struct writer *channel_writer(struct channel *channel)
{
    return &channel->writer;
}

size_t channel_pending(const struct channel *channel)
{
    return channel->pending_count;
}

const char *channel_outage(const struct channel *channel)
{
    const char *breakage = channel_breakage(channel);
    return breakage || !channel->connection ? breakage
                                            : transport_outage(channel->connection->transport);
}

const char *channel_blocked_reason(const struct channel *channel)
{
    const struct sink_write *first = channel_first(channel);
    const char *outage = channel_outage(channel);
    return outage == NULL && first && first->is_sent ? write_blocked_reason(first->copy) : outage;
}

bool channel_is_refused(const struct channel *channel)
{
    const struct connection *connection = channel->connection;
    return channel->refusal.message[0] != '\0' ||
           (connection && (connection->is_refused || connection->breakage)) ||
           channel_writes_are_refused(&channel->writer);
}
