/* Connections to brokers: logging in, keeping alive, and passing each frame to whom it concerns. */
#pragma once

#include "transport/pulsar/cluster.h"
#include "transport/pulsar/frame.h"

/* Records that are being read have connections to themselves, so that no answer waits behind them.
 */
enum link_traffic { LINK_REQUESTS, LINK_RECORDS };

/* It lasts until it fails or has long been unused, so hold it only through a listener. */
struct pulsar_link;

/* Finds or opens the connection to `address`, which is "host:port". Unless `proxy` is NULL, it goes
 * through that address. What is sent waits until the broker has accepted it. */
struct pulsar_link *link_get(struct pulsar *pulsar, const char *address, const char *proxy,
                             enum link_traffic traffic);

/* The connection for lookups. How it fares decides whether there is an outage. */
struct pulsar_link *link_get_service(struct pulsar *pulsar);

/* Every listener must have stopped. */
void link_close_all(struct pulsar *pulsar);

const char *link_address(const struct pulsar_link *link);

/* The broker's limit on a message with its metadata. Known once it has answered anything. */
size_t link_message_bytes_max(const struct pulsar_link *link);

/* As frame_append(). */
void link_send(struct pulsar_link *link, Pulsar__Command *command, struct slice metadata,
               struct slice payload);

/* Sends a command that has no message: LINK_SEND(link, flow, &flow). */
#define LINK_SEND(link, field, value) \
    link_send((link), &(Pulsar__Command){COMMAND_BASE, .field = (value)}, SLICE_NULL, SLICE_NULL)
#define COMMAND_BASE .base = PROTOBUF_C_MESSAGE_INIT(&pulsar__command__descriptor)

/* Words a broker's error, with the code that says what can be done about it. */
void link_describe_error(int32_t code, const char *message, struct error *err);

struct link_listener;

/* `frame` is NULL if the connection is lost or the time is up, and the listener has then stopped.
 * `err` is set for that, and for a frame that tells of an error. */
typedef void link_callback(struct link_listener *listener, const struct frame *frame,
                           const struct error *err);

/* Gets the frames that bear its id. A zeroed struct is a stopped listener. */
struct link_listener {
    struct pulsar_link *link; /* NULL while it is stopped. */
    uint64_t id;

    link_callback *hear;
    struct table_node node;
    struct list member;
    struct timer deadline;
};

/* For a producer or a consumer. Returns the new id, under which it hears until it is stopped. */
uint64_t link_listen(struct link_listener *listener, struct pulsar_link *link, link_callback *hear);

/* Likewise for a request. It stops before it hears the answer, and waits only some seconds. */
uint64_t link_await(struct link_listener *listener, struct pulsar_link *link, link_callback *hear);

/* Harmless when it is stopped. */
void link_stop(struct link_listener *listener);
