/* Each write that is given to a channel is copied, and the copy goes to the connection's publisher.
 * So the two can part: the first may be answered early, and the second sent again. */
#include "publish/channel.h"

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

struct parcel {
    struct channel *channel;
    struct list link;
    struct write *given; /* NULL when it was fired and forgotten. */
    struct write *copy;  /* NULL when all that is left is to answer. */
    bool is_sent;
    bool is_refused; /* That answer. */
    int64_t give_up_at_ms;
};

struct channel {
    struct carrier carrier;
    const struct sinks_context *context;
    struct timer *wake;
    struct timer step;

    struct connection_spec connection_spec; /* Of the newest. */
    struct connection *connection;          /* NULL from when it was retired and idle. */
    struct connection *next;                /* While there is one, new parcels wait. */
    int64_t reconnect_at_ms;
    struct error refusal; /* Why no connection could be made, while one is needed. */
    bool is_retired;
    bool is_fire_and_forget;
    size_t buffer_bytes;
    int64_t give_up_ms;

    struct list parcels; /* In order, and so those that are sent come first. */
    size_t parcel_count;
    size_t parcel_bytes;
    struct list answers;
    bool has_timed_out; /* A caller has waited in vain, in the outage that is going on. */

    struct series *sent;
    struct series *failed;
    struct series *dropped;
};

static struct channel *channel_of(const struct carrier *carrier)
{
    return CONTAINER_OF(carrier, struct channel, carrier);
}

static struct parcel *parcel_of(const struct list *link)
{
    return CONTAINER_OF(link, struct parcel, link);
}

static struct parcel *channel_first(const struct channel *channel)
{
    return list_is_empty(&channel->parcels) ? NULL : parcel_of(channel->parcels.next);
}

static bool channel_is_wanted(const struct channel *channel)
{
    return channel->parcel_count > 0 || channel->has_timed_out;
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

/* ---- Parcels ---- */

static struct parcel *parcel_new(struct channel *channel, struct list *list, struct write *given)
{
    struct parcel *parcel = memory_alloc(sizeof *parcel);
    *parcel = (struct parcel){.channel = channel, .given = given};
    list_append(list, &parcel->link);
    if (given) {
        given->carried = parcel;
    }
    return parcel;
}

/* Its writes are the caller's to end. */
static void parcel_free(struct parcel *parcel)
{
    struct channel *channel = parcel->channel;
    list_remove(&parcel->link);
    if (parcel->copy) {
        channel->parcel_bytes -= write_footprint(parcel->copy);
        if (--channel->parcel_count == 0) {
            timer_soon(&channel->step);
        }
    }
    free(parcel);
}

static void parcel_give_up(struct parcel *parcel)
{
    struct write *copy = parcel->copy;
    parcel_free(parcel);
    if (copy) {
        write_abandon(copy);
    }
}

static void parcel_on_written(struct write *copy, const struct error *err)
{
    struct parcel *parcel = copy->data;
    struct write *given = parcel->given;
    series_add(err ? parcel->channel->failed : parcel->channel->sent, 1);
    parcel_free(parcel);
    if (given) {
        given->send.record.partition = copy->send.record.partition;
        given->send.record.offset = copy->send.record.offset;
        write_finish(given, err);
    }
}

static void parcel_set_copy(struct parcel *parcel, const struct record *record, bool impatient)
{
    parcel->copy = record->timestamp_ms ? write_new_dated(record) : write_new(record);
    parcel->channel->parcel_bytes += write_footprint(parcel->copy);
    parcel->copy->data = parcel;
    parcel->copy->impatient = impatient;
}

static void parcel_send(struct parcel *parcel)
{
    const struct channel *channel = parcel->channel;
    struct publisher *publisher = channel->connection->publisher;
    const char *brokers = channel->connection_spec.brokers;
    const char *topic = parcel->copy->send.record.topic;
    if ((brokers == NULL ||
         slice_equal(slice_of(brokers), slice_of(channel->context->settings->brokers))) &&
        catalog_find(channel->context->catalog, topic)) {
        publisher_expect(publisher, topic);
    }
    parcel->is_sent = true;
    publisher_send(publisher, parcel->copy, parcel_on_written);
}

/* ---- The carrier ---- */

static void channel_answer_soon(struct channel *channel, struct write *given, bool is_refused)
{
    given->send.record.offset = OFFSET_NONE;
    parcel_new(channel, &channel->answers, given)->is_refused = is_refused;
    timer_soon(&channel->step);
}

static void channel_take(struct channel *channel, const struct write *write, struct write *given)
{
    struct parcel *parcel = parcel_new(channel, &channel->parcels, given);
    parcel_set_copy(parcel, &write->send.record, write->impatient || given == NULL);
    parcel->give_up_at_ms = loop_now_ms(channel->context->loop) + channel->give_up_ms;
    channel->parcel_count++;
    if (channel->connection && channel->next == NULL) {
        parcel_send(parcel);
    }
    channel_watch(channel);
}

static void channel_send(struct carrier *carrier, struct write *write)
{
    struct channel *channel = channel_of(carrier);
    channel->has_timed_out = channel->has_timed_out && channel_outage(channel);
    if (channel->is_fire_and_forget && !write->needs_ack) {
        if (channel->parcel_bytes < channel->buffer_bytes) {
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

static void channel_abandon(struct carrier *carrier, struct write *write)
{
    struct channel *channel = channel_of(carrier);
    struct parcel *parcel = write->carried;
    if (parcel->copy && write->impatient) {
        series_add(channel->failed, 1);
        channel->has_timed_out = channel_outage(channel) != NULL;
    }
    parcel_give_up(parcel);
}

static const char *channel_write_obstacle(const struct carrier *carrier, const struct write *write)
{
    (void)write;
    return channel_obstacle(channel_of(carrier));
}

bool channel_may_land(const struct write *write)
{
    const struct parcel *parcel = write->carried;
    return parcel->copy && parcel->copy->in_flight;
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
        struct parcel *parcel = parcel_of(list_shift(&due));
        struct write *given = parcel->given;
        bool is_refused = parcel->is_refused;
        parcel_free(parcel);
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
    LIST_EACH (link, &channel->parcels) {
        struct parcel *parcel = parcel_of(link);
        if (parcel->is_sent && last == channel->connection) {
            continue; /* A change was undone in time. */
        }
        if (parcel->is_sent) {
            struct write *stuck = parcel->copy;
            parcel_set_copy(parcel, &stuck->send.record, stuck->impatient);
            channel->parcel_bytes -= write_footprint(stuck);
            write_abandon(stuck);
        }
        parcel_send(parcel);
    }
    if (last) {
        connection_release(last);
    }
}

/* Gives up what was fired and forgotten, and has waited too long. */
static void channel_expire(struct channel *channel, int64_t now_ms)
{
    LIST_EACH (link, &channel->parcels) {
        struct parcel *parcel = parcel_of(link);
        if (parcel->given || now_ms < parcel->give_up_at_ms) {
            return;
        }
        series_add(channel->failed, 1);
        parcel_give_up(parcel);
    }
}

/* For a connection that has broken, or was let go. */
static void channel_reconnect(struct channel *channel, int64_t now_ms)
{
    if (now_ms >= channel->reconnect_at_ms) {
        channel->next = connection_acquire(channel->context->connections, &channel->connection_spec,
                                           &channel->refusal);
        channel->reconnect_at_ms = now_ms + CHANNEL_RECONNECT_MS;
    }
}

static void channel_on_step(void *data)
{
    struct channel *channel = data;
    int64_t now_ms = loop_now_ms(channel->context->loop);
    const struct parcel *first = channel_first(channel);
    if (!channel->next && ((first && !channel->connection) || channel_breakage(channel))) {
        channel_reconnect(channel, now_ms);
    }
    if (channel->next && (first == NULL || !first->is_sent || channel_obstacle(channel))) {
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

struct channel *channel_new(const struct sinks_context *context, const char *name,
                            struct timer *wake)
{
    struct slice label = slice_of(name);
    struct channel *channel = memory_alloc(sizeof *channel);
    *channel = (struct channel){
        .carrier = {channel_send, channel_abandon, channel_write_obstacle},
        .context = context,
        .wake = wake,
        .sent = metrics_series(context->metrics, &sent_metric, &label),
        .failed = metrics_series(context->metrics, &failed_metric, &label),
        .dropped = metrics_series(context->metrics, &dropped_metric, &label),
    };
    list_init(&channel->parcels);
    list_init(&channel->answers);
    timer_init(&channel->step, context->loop, channel_on_step, channel);
    return channel;
}

void channel_free(struct channel *channel)
{
    CHECK(list_is_empty(&channel->answers));
    LIST_EACH (link, &channel->parcels) {
        CHECK(parcel_of(link)->given == NULL);
        series_add(channel->failed, 1);
        parcel_give_up(parcel_of(link));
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
    if (channel->parcel_count == 0) {
        channel_switch(channel);
    }
    timer_soon(&channel->step);
}

void channel_retire(struct channel *channel)
{
    channel->is_retired = true;
    timer_soon(&channel->step);
}

struct carrier *channel_carrier(struct channel *channel)
{
    return &channel->carrier;
}

size_t channel_pending(const struct channel *channel)
{
    return channel->parcel_count;
}

const char *channel_outage(const struct channel *channel)
{
    const char *breakage = channel_breakage(channel);
    return breakage || !channel->connection ? breakage
                                            : transport_outage(channel->connection->transport);
}

const char *channel_obstacle(const struct channel *channel)
{
    const struct parcel *first = channel_first(channel);
    const char *outage = channel_outage(channel);
    return outage == NULL && first && first->is_sent ? write_obstacle(first->copy) : outage;
}

bool channel_is_refused(const struct channel *channel)
{
    const struct connection *connection = channel->connection;
    const struct parcel *first = channel_first(channel);
    return channel->refusal.message[0] != '\0' ||
           (connection && (connection->is_refused || connection->breakage)) ||
           (first && first->is_sent && write_is_refused(first->copy));
}
