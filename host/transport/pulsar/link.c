/* Requests, producers and consumers take their ids from one counter, so one table routes frames. */
#include "transport/pulsar/link.h"

#include "base/memory.h"

#define CLIENT_VERSION "neap/" NEAP_VERSION

enum {
    PROTOCOL_VERSION = 19,
    LINK_TICK_MS = 5000,
    LINK_SILENT_TICKS_MAX = 3, /* A ping goes out at the second. */
    LINK_UNUSED_TICKS_MAX = 12,
    LINK_ANSWER_MS = 15000,
};

struct pulsar_link {
    struct list member;
    struct pulsar *pulsar;
    char *address;
    char *proxy; /* Empty for none. */
    enum link_traffic traffic;

    struct stream *stream;
    bool is_ready;
    struct buffer early; /* What was sent before that. */
    size_t message_bytes_max;
    struct list listeners;
    struct timer tick;
    int silent_ticks;
    int unused_ticks;
};

void link_describe_error(int32_t code, const char *message, struct error *err)
{
    enum error_code own = ERROR_UNAVAILABLE;
    switch (code) {
    case PULSAR__SERVER_ERROR__AUTHENTICATION:
    case PULSAR__SERVER_ERROR__AUTHORIZATION:
    case PULSAR__SERVER_ERROR__QUOTA_HOLDS:
    case PULSAR__SERVER_ERROR__QUOTA_REFUSES:
    case PULSAR__SERVER_ERROR__SUBSCRIPTION_NOT_FOUND:
    case PULSAR__SERVER_ERROR__TOPIC_TERMINATED:
    case PULSAR__SERVER_ERROR__INCOMPATIBLE_SCHEMA:
    case PULSAR__SERVER_ERROR__NOT_ALLOWED:
    case PULSAR__SERVER_ERROR__PRODUCER_FENCED:
        own = ERROR_DENIED;
        break;
    case PULSAR__SERVER_ERROR__TOPIC_NOT_FOUND:
        own = ERROR_MISSING;
        break;
    case PULSAR__SERVER_ERROR__INVALID_TOPIC_NAME:
        own = ERROR_INVALID;
        break;
    default:
        break;
    }
    error_set(err, own, "Pulsar says: %s", message && *message ? message : "an unnamed error");
}

/* ---- Listeners ---- */

void link_stop(struct link_listener *listener)
{
    if (listener->link) {
        table_remove(&listener->link->pulsar->listeners, &listener->node);
        list_remove(&listener->member);
        timer_stop(&listener->deadline);
        listener->link = NULL;
    }
}

static void listener_on_deadline(void *data)
{
    struct link_listener *listener = data;
    struct error err;
    error_set(&err, ERROR_UNAVAILABLE, "the broker at %s did not answer in %ds",
              listener->link->address, LINK_ANSWER_MS / 1000);
    link_stop(listener);
    listener->hear(listener, NULL, &err);
}

uint64_t link_listen(struct link_listener *listener, struct pulsar_link *link, link_callback *hear)
{
    struct pulsar *pulsar = link->pulsar;
    link_stop(listener);
    *listener = (struct link_listener){.link = link, .id = ++pulsar->last_id, .hear = hear};
    table_insert(&pulsar->listeners, &listener->node,
                 (struct slice){(const char *)&listener->id, sizeof listener->id});
    list_append(&link->listeners, &listener->member);
    timer_init(&listener->deadline, pulsar->loop, listener_on_deadline, listener);
    link->unused_ticks = 0;
    return listener->id;
}

uint64_t link_await(struct link_listener *listener, struct pulsar_link *link, link_callback *hear)
{
    link_listen(listener, link, hear);
    timer_start(&listener->deadline, LINK_ANSWER_MS);
    return listener->id;
}

/* ---- The end ---- */

static bool link_is_service(const struct pulsar_link *link)
{
    return link->traffic == LINK_REQUESTS && *link->proxy == '\0' &&
           strcmp(link->address, pulsar_address(link->pulsar, SERVICE_BINARY)) == 0;
}

static void link_free(struct pulsar_link *link)
{
    CHECK(list_is_empty(&link->listeners));
    list_remove(&link->member);
    stream_close(link->stream);
    timer_stop(&link->tick);
    buffer_free(&link->early);
    free(link->address);
    free(link->proxy);
    free(link);
}

void link_close_all(struct pulsar *pulsar)
{
    LIST_EACH (member, &pulsar->links) {
        link_free(CONTAINER_OF(member, struct pulsar_link, member));
    }
    table_free(&pulsar->listeners);
}

static void link_on_lost(void *data, const struct error *cause)
{
    struct pulsar_link *link = data;
    if (link_is_service(link) && link->is_ready) {
        timer_soon(&link->pulsar->review); /* Which connects again. */
    } else if (link_is_service(link)) {
        pulsar_note_health(link->pulsar, SERVICE_BINARY, link->address, cause);
    }
    struct error err;
    error_set(&err, ERROR_UNAVAILABLE, "the connection to %s: %s", link->address, cause->message);
    list_remove(&link->member);
    while (!list_is_empty(&link->listeners)) {
        struct link_listener *listener =
            CONTAINER_OF(link->listeners.next, struct link_listener, member);
        link_stop(listener);
        listener->hear(listener, NULL, &err);
    }
    link_free(link);
}

/* ---- Sending ---- */

void link_send(struct pulsar_link *link, Pulsar__Command *command, struct slice metadata,
               struct slice payload)
{
    bool may_go = link->is_ready || command->connect || command->auth_response;
    frame_append(may_go ? stream_output(link->stream) : &link->early, command, metadata, payload);
}

/* Returns the method's name, or NULL if there is no login. */
static char *link_find_login(struct pulsar_link *link, ProtobufCBinaryData *data)
{
    struct slice token = pulsar_config_token(&link->pulsar->config);
    *data = (ProtobufCBinaryData){token.size, (uint8_t *)(token.data ? token.data : "")};
    if (token.data) {
        return "token";
    }
    return link->pulsar->config.tls.cert_file ? "tls" : NULL;
}

static void link_greet(struct pulsar_link *link)
{
    Pulsar__Features features = PULSAR__FEATURES__INIT;
    Pulsar__Connect connect = PULSAR__CONNECT__INIT;
    features.refreshes_auth = true;
    connect.features = &features;
    connect.client_version = CLIENT_VERSION;
    connect.protocol_version = PROTOCOL_VERSION;
    connect.proxy_to_broker = *link->proxy ? link->address : NULL;
    connect.auth_method = link_find_login(link, &connect.auth_data);
    connect.has_auth_data = connect.auth_method != NULL;
    LINK_SEND(link, connect, &connect);
}

/* The broker asks when the token has expired. */
static void link_log_in_again(struct pulsar_link *link)
{
    Pulsar__AuthData login = PULSAR__AUTH_DATA__INIT;
    Pulsar__AuthResponse response = PULSAR__AUTH_RESPONSE__INIT;
    login.method = link_find_login(link, &login.data);
    response.response = login.method ? &login : NULL;
    response.client_version = CLIENT_VERSION;
    response.protocol_version = PROTOCOL_VERSION;
    LINK_SEND(link, auth_response, &response);
}

/* ---- Receiving ---- */

/* Whom a frame concerns, and the error that it tells of. */
struct addressee {
    uint64_t id;
    bool has_failed;
    int32_t code;
    const char *message;
};

static struct addressee command_addressee(const Pulsar__Command *command)
{
#define TO(field, id_field)                                        \
    if (command->field) {                                          \
        return (struct addressee){.id = command->field->id_field}; \
    }
#define TO_UNLESS(field, id_field, failed)                                                  \
    if (command->field) {                                                                   \
        return (struct addressee){command->field->id_field, (failed), command->field->code, \
                                  command->field->message};                                 \
    }
    TO(message, consumer_id)
    TO(send_receipt, producer_id)
    TO(success, request_id)
    TO(producer_success, request_id)
    TO(last_id_response, request_id)
    TO(active_consumer_change, consumer_id)
    TO(close_producer, id)
    TO(close_consumer, id)
    TO_UNLESS(error, request_id, true)
    TO_UNLESS(send_error, producer_id, true)
    TO_UNLESS(ack_response, request_id, command->ack_response->has_code)
    TO_UNLESS(consumer_stats_response, request_id, command->consumer_stats_response->has_code)
    TO_UNLESS(lookup_response, request_id,
              command->lookup_response->kind == PULSAR__LOOKUP_RESPONSE__KIND__FAILED)
    return (struct addressee){0};
}

static void link_become_ready(struct pulsar_link *link, const Pulsar__Connected *connected)
{
    link->is_ready = true;
    link->message_bytes_max = (uint32_t)connected->message_bytes_max;
    buffer_append(stream_output(link->stream), buffer_slice(&link->early));
    buffer_free(&link->early);
    if (link_is_service(link)) {
        pulsar_note_health(link->pulsar, SERVICE_BINARY, link->address, NULL);
    }
}

/* False if the connection is of no more use. */
static bool link_take(struct pulsar_link *link, const struct frame *frame, struct error *err)
{
    const Pulsar__Command *command = frame->command;
    struct addressee to = command_addressee(command);
    if (to.has_failed) {
        link_describe_error(to.code, to.message, err);
    }
    struct table_node *node =
        table_find(&link->pulsar->listeners, (struct slice){(const char *)&to.id, sizeof to.id});
    struct link_listener *listener = node ? CONTAINER_OF(node, struct link_listener, node) : NULL;
    if (listener && listener->link == link && link->is_ready) {
        if (timer_is_running(&listener->deadline)) {
            link_stop(listener);
        }
        listener->hear(listener, frame, to.has_failed ? err : NULL);
    } else if (command->ping) {
        LINK_SEND(link, pong, &(Pulsar__Empty)PULSAR__EMPTY__INIT);
    } else if (command->auth_challenge) {
        link_log_in_again(link);
    } else if (command->connected && !link->is_ready) {
        link_become_ready(link, command->connected);
    }
    return link->is_ready || !to.has_failed;
}

static size_t link_on_data(void *data, struct slice bytes)
{
    struct pulsar_link *link = data;
    struct slice rest = bytes;
    struct error err;
    struct frame frame;
    enum frame_status status = FRAME_TAKEN;
    bool ok = true;
    link->silent_ticks = 0;
    while (ok && (status = frame_take(&rest, &frame)) == FRAME_TAKEN) {
        ok = link_take(link, &frame, &err);
        frame_free(&frame);
    }
    if (status == FRAME_MALFORMED) {
        ok = FAIL(&err, ERROR_FAILED, "its answer is no frame of Pulsar's");
    }
    if (!ok) {
        link_on_lost(link, &err);
    }
    return bytes.size - rest.size;
}

/* ---- The beginning, and keeping alive ---- */

/* It counts its own ticks, so a time in which this process stood still counts as one. */
static void link_on_tick(void *data)
{
    struct pulsar_link *link = data;
    timer_start_aligned(&link->tick, LINK_TICK_MS);
    bool is_unused = list_is_empty(&link->listeners) && !link_is_service(link);
    link->unused_ticks = is_unused ? link->unused_ticks + 1 : 0;
    if (++link->silent_ticks > LINK_SILENT_TICKS_MAX) {
        link_on_lost(link, &(struct error){ERROR_UNAVAILABLE, "the broker does not answer"});
    } else if (link->unused_ticks > LINK_UNUSED_TICKS_MAX) {
        link_free(link);
    } else if (link->silent_ticks == 2 && link->is_ready) {
        LINK_SEND(link, ping, &(Pulsar__Empty)PULSAR__EMPTY__INIT);
    }
}

struct pulsar_link *link_get(struct pulsar *pulsar, const char *address, const char *proxy,
                             enum link_traffic traffic)
{
    static const struct stream_ops ops = {link_on_data, link_on_lost};
    proxy = proxy ? proxy : "";
    LIST_EACH (member, &pulsar->links) {
        struct pulsar_link *link = CONTAINER_OF(member, struct pulsar_link, member);
        if (link->traffic == traffic && strcmp(link->address, address) == 0 &&
            strcmp(link->proxy, proxy) == 0) {
            return link;
        }
    }
    struct pulsar_link *link = memory_alloc(sizeof *link);
    *link = (struct pulsar_link){.pulsar = pulsar,
                                 .address = memory_strdup(address),
                                 .proxy = memory_strdup(proxy),
                                 .traffic = traffic};
    list_append(&pulsar->links, &link->member);
    list_init(&link->listeners);
    timer_init(&link->tick, pulsar->loop, link_on_tick, link);
    timer_start_aligned(&link->tick, LINK_TICK_MS);
    int port = 0;
    char *host = pulsar_address_split(slice_of(*proxy ? proxy : address), &port);
    link->stream = stream_open(pulsar->loop, host ? host : "", port,
                               pulsar->config.is_tls ? &pulsar->config.tls : NULL, &ops, link);
    free(host);
    link_greet(link);
    return link;
}

struct pulsar_link *link_get_service(struct pulsar *pulsar)
{
    return link_get(pulsar, pulsar_address(pulsar, SERVICE_BINARY), NULL, LINK_REQUESTS);
}

const char *link_address(const struct pulsar_link *link)
{
    return link->address;
}

size_t link_message_bytes_max(const struct pulsar_link *link)
{
    return link->message_bytes_max;
}
