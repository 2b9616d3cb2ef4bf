/* Opening goes: pause, look at the topic, look up its broker, attach, and look again. */
#include "transport/pulsar/handle.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/random.h"

enum {
    HANDLE_PAUSE_MIN_MS = 20,
    HANDLE_PAUSE_MAX_MS = 1000,
    HANDLE_QUIET_FAILURES = 45, /* They take longer than another owner's drain. */
    HANDLE_REDIRECTS_MAX = 20,
    FULL_NAME_BYTES = TOPIC_PATH_BYTES + 16,
};

static char *handle_full_name(const struct handle *handle, char text[FULL_NAME_BYTES])
{
    (void)snprintf(text, FULL_NAME_BYTES, "persistent://%s",
                   PARTITION_PATH(handle->topic, handle->partition));
    return text;
}

void handle_close(struct handle *handle)
{
    struct pulsar_link *link = handle->attached.link;
    if (link) {
        Pulsar__Request request = PULSAR__REQUEST__INIT;
        request.id = handle->attached.id;
        request.request_id = ++handle->topic->pulsar->last_id;
        if (handle->ops->describe) {
            LINK_SEND(link, close_consumer, &request);
        } else {
            LINK_SEND(link, close_producer, &request);
        }
    }
    link_stop(&handle->attached);
    link_stop(&handle->request);
    topic_waiter_stop(&handle->waiter);
    timer_stop(&handle->pause);
    handle->is_open = handle->is_active = false;
}

void handle_fail(struct handle *handle, const struct error *err)
{
    handle_close(handle);
    if (err->code != ERROR_MISSING && pulsar_outage(handle->topic->pulsar) == NULL) {
        bool is_overdue = ++handle->failure_count == HANDLE_QUIET_FAILURES;
        LOG(is_overdue ? LOG_WARN : LOG_DEBUG, "waiting for a partition on Pulsar",
            log_text("topic", handle->topic->name), log_integer("partition", handle->partition),
            log_text("cause", err->message));
    }
    int64_t pause_ms = handle->pause_ms > 0 ? 2 * handle->pause_ms : HANDLE_PAUSE_MIN_MS;
    handle->pause_ms = pause_ms < HANDLE_PAUSE_MAX_MS ? pause_ms : HANDLE_PAUSE_MAX_MS;
    handle->ops->on_failure(handle, err);
}

/* ---- Attaching ---- */

static void handle_become_open(struct handle *handle)
{
    handle->is_open = true;
    handle->pause_ms = handle->failure_count = 0;
    handle->ops->on_open(handle);
}

static void handle_on_second_look(struct topic_waiter *waiter, const struct error *err)
{
    static const struct error changed = {ERROR_UNAVAILABLE, "the topic is being replaced"};
    struct handle *handle = CONTAINER_OF(waiter, struct handle, waiter);
    if (err || handle->id != handle->topic->id) {
        handle_fail(handle, err ? err : &changed);
    } else {
        handle_become_open(handle);
    }
}

static void handle_on_attached(struct link_listener *listener, const struct frame *frame,
                               const struct error *err)
{
    struct handle *handle = CONTAINER_OF(listener, struct handle, request);
    if (err) {
        const Pulsar__Error *refusal = frame ? frame->command->error : NULL;
        struct error told = *err;
        if (refusal && strstr(err->message, "is of different type")) {
            error_set(&told, ERROR_DENIED,
                      "another kind of client is using the subscription; stop that, or give this "
                      "group another name");
        } else if (refusal && strstr(err->message, "sub type")) {
            error_set(&told, ERROR_DENIED,
                      "neap reads through Exclusive and Failover subscriptions, and the topic's "
                      "policy does not enable both");
        } else {
            handle->is_busy = refusal && refusal->code == PULSAR__SERVER_ERROR__CONSUMER_BUSY;
        }
        handle_fail(handle, &told);
    } else if (handle->ops->is_guarded) {
        topic_look(handle->topic, &handle->waiter, handle_on_second_look);
    } else {
        handle_become_open(handle);
    }
}

static void handle_on_frame(struct link_listener *listener, const struct frame *frame,
                            const struct error *err)
{
    static const struct error closed = {ERROR_UNAVAILABLE, "the broker has let the topic go"};
    struct handle *handle = CONTAINER_OF(listener, struct handle, attached);
    if (frame == NULL || frame->command->close_consumer || frame->command->close_producer) {
        link_stop(listener);
        handle_fail(handle, frame ? &closed : err);
    } else if (handle->ops->on_frame) {
        handle->ops->on_frame(handle, frame, err);
    }
}

static void handle_attach(struct handle *handle, struct pulsar_link *link)
{
    char topic[FULL_NAME_BYTES];
    uint64_t id = link_listen(&handle->attached, link, handle_on_frame);
    uint64_t request_id = link_await(&handle->request, link, handle_on_attached);
    if (handle->ops->describe == NULL) {
        Pulsar__Producer producer = PULSAR__PRODUCER__INIT;
        producer.topic = handle_full_name(handle, topic);
        producer.producer_id = id;
        producer.request_id = request_id;
        producer.name = handle->name;
        LINK_SEND(link, producer, &producer);
        return;
    }
    /* The broker may still have the last subscription, if it has not seen its connection end. */
    char subscription[sizeof handle->name];
    (void)snprintf(subscription, sizeof subscription, "%s-%" PRIu64, handle->topic->pulsar->name,
                   id);
    Pulsar__MessageId start = PULSAR__MESSAGE_ID__INIT;
    Pulsar__Subscribe subscribe = PULSAR__SUBSCRIBE__INIT;
    subscribe.topic = handle_full_name(handle, topic);
    subscribe.subscription = subscription;
    subscribe.consumer_id = id;
    subscribe.request_id = request_id;
    subscribe.consumer_name = handle->name;
    subscribe.creates_topic = handle->topic->is_partitioned; /* Only this partition of it. */
    handle->ops->describe(handle, &subscribe, &start);
    LINK_SEND(link, subscribe, &subscribe);
}

/* ---- Finding the broker ---- */

static void handle_on_looked_up(struct link_listener *listener, const struct frame *frame,
                                const struct error *err);

static void handle_look_up(struct handle *handle, struct pulsar_link *link, bool is_authoritative)
{
    char topic[FULL_NAME_BYTES];
    Pulsar__Lookup lookup = PULSAR__LOOKUP__INIT;
    lookup.topic = handle_full_name(handle, topic);
    lookup.request_id = link_await(&handle->request, link, handle_on_looked_up);
    lookup.authoritative = is_authoritative;
    LINK_SEND(link, lookup, &lookup);
}

static void handle_on_looked_up(struct link_listener *listener, const struct frame *frame,
                                const struct error *err)
{
    static const struct error lost = {ERROR_UNAVAILABLE,
                                      "the lookup names no broker that speaks this protocol"};
    struct handle *handle = CONTAINER_OF(listener, struct handle, request);
    struct pulsar *pulsar = handle->topic->pulsar;
    const Pulsar__LookupResponse *found = err ? NULL : frame->command->lookup_response;
    const char *url = found == NULL ? NULL : pulsar->config.is_tls ? found->tls_url : found->url;
    const char *address = url ? strstr(url, "://") : NULL;
    if (address == NULL || handle->redirect_count++ == HANDLE_REDIRECTS_MAX) {
        handle_fail(handle, err ? err : &lost);
        return;
    }
    address += strlen("://");
    const char *service = pulsar_address(pulsar, SERVICE_BINARY);
    const char *proxy = found->through_proxy && strcmp(service, address) != 0 ? service : NULL;
    if (found->kind == PULSAR__LOOKUP_RESPONSE__KIND__REDIRECT) {
        handle_look_up(handle, link_get(pulsar, address, proxy, LINK_REQUESTS),
                       found->authoritative);
    } else {
        handle_attach(handle, link_get(pulsar, address, proxy, handle->ops->traffic));
    }
}

static void handle_on_first_look(struct topic_waiter *waiter, const struct error *cause)
{
    struct handle *handle = CONTAINER_OF(waiter, struct handle, waiter);
    struct pulsar_topic *topic = handle->topic;
    struct error err;
    if (cause && !(cause->code == ERROR_MISSING && handle->ops->creates_topic)) {
        handle_fail(handle, cause);
    } else if (cause == NULL && handle->partition >= topic->partitions) {
        error_set(&err, ERROR_MISSING, "%s has no partition %" PRId32, topic->name,
                  handle->partition);
        handle_fail(handle, &err);
    } else {
        topic->is_partitioned = topic->is_partitioned && cause == NULL;
        handle->id = topic->id;
        handle->redirect_count = 0;
        handle_look_up(handle, link_get_service(topic->pulsar), false);
    }
}

static void handle_on_pause(void *data)
{
    struct handle *handle = data;
    handle->is_busy = false;
    topic_look(handle->topic, &handle->waiter, handle_on_first_look);
}

void handle_open(struct handle *handle)
{
    if (!handle->is_active) {
        handle->is_active = true;
        timer_start(&handle->pause, (int64_t)((double)handle->pause_ms * (1 - random_unit() / 4)));
    }
}

void handle_init(struct handle *handle, struct pulsar_topic *topic, int32_t partition,
                 const struct handle_ops *ops)
{
    *handle = (struct handle){.topic = topic, .partition = partition, .ops = ops};
    (void)snprintf(handle->name, sizeof handle->name, "%s-%" PRIu64, topic->pulsar->name,
                   ++topic->pulsar->last_id);
    timer_init(&handle->pause, topic->pulsar->loop, handle_on_pause, handle);
}

/* ---- A consumer's commands ---- */

void handle_ask_extent(struct handle *handle, struct link_listener *listener, link_callback *hear)
{
    Pulsar__Request request = PULSAR__REQUEST__INIT;
    request.id = handle->attached.id;
    request.request_id = link_await(listener, handle->attached.link, hear);
    LINK_SEND(handle->attached.link, get_last_id, &request);
}

bool handle_read_extent(const struct frame *frame, const struct error *cause,
                        struct handle_extent *extent, struct error *err)
{
    const Pulsar__LastIdResponse *answer = cause ? NULL : frame->command->last_id_response;
    if (answer == NULL || answer->acknowledged == NULL) {
        return FAIL(err, ERROR_UNAVAILABLE, "asking for the last message's id: %s",
                    cause ? cause->message : "the broker's answer has no cursor");
    }
    const Pulsar__MessageId *last = answer->last;
    int64_t count = last->batch_index > 0 ? (int64_t)last->batch_index + 1 : 1;
    extent->end = position_max(POSITION_FIRST, position_of_entry(last->ledger, last->entry, count));
    extent->cursor =
        position_after_entry(answer->acknowledged->ledger, answer->acknowledged->entry);
    return true;
}

void handle_acknowledge(struct handle *handle, struct position position, const char *note,
                        struct link_listener *listener, link_callback *hear)
{
    Pulsar__MessageId id = PULSAR__MESSAGE_ID__INIT;
    Pulsar__CursorProperty property = PULSAR__CURSOR_PROPERTY__INIT;
    Pulsar__Ack ack = PULSAR__ACK__INIT;
    id.ledger = position_ledger(position);
    id.entry = position_entry(position) - 1;
    property.name = (char *)note;
    ack.consumer_id = handle->attached.id;
    ack.is_cumulative = true;
    ack.id = &id;
    ack.property = note ? &property : NULL;
    ack.has_request_id = listener != NULL;
    ack.request_id = listener ? link_await(listener, handle->attached.link, hear) : 0;
    LINK_SEND(handle->attached.link, ack, &ack);
}
