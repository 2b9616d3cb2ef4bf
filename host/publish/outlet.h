/* The way out to one topic. An outlet keeps its writes in order from the moment they are sent until
 * they are done, so that after any failure it can start again from the first. */
#pragma once

#include "base/table.h"
#include "publish/identities.h"
#include "publish/publisher.h"
#include "publish/retention.h"

struct outlet {
    struct table_node node; /* The publisher's. */
    struct loop *loop;
    struct transport *transport;
    const struct settings *settings;
    struct topology *topology;
    struct topic_spec spec;
    bool is_declared; /* Looks for its topic even with nothing to write. */

    enum {
        OUTLET_UNSURE, /* The topic must be looked up, once no write is in flight. */
        OUTLET_LOOKING,
        OUTLET_OPEN,
    } state;
    struct lookup *lookup;
    struct topic_info info;
    int64_t age_max_ms; /* A dated write that is older gets a new timestamp. */
    bool has_redated;
    struct identities identities; /* Of this topic, or of the targets of its schedules. */
    struct timer step;
    struct retention_review *retention; /* NULL unless the topic holds failures. */

    /* The transport may keep writes for a long time when their topic has been deleted. */
    struct timer watch;
    struct request *watch_request;
    bool has_heard; /* Of a write, since the watch last looked. */

    struct list queue;
    struct list *unsent; /* While open, the first write not in flight. May be `&queue`. */
    size_t write_count;
    size_t in_flight_count;
    size_t in_flight_bytes;
    bool is_sending_alone;
    int64_t resume_ms; /* A refused write is not tried again before this. */

    bool is_obstructed;
    int64_t obstructed_since_ms;
    struct error obstacle;
    char name[];
};

/* Copies `spec`. */
struct outlet *outlet_new(struct loop *loop, struct transport *transport,
                          const struct settings *settings, struct topology *topology,
                          const struct topic_spec *spec);

/* Does nothing but the first time, and for a topic of failures. See retention_review_new(). */
void outlet_review_retention(struct outlet *outlet, const struct topic_info *info);

/* Writes that are in flight must have been abandoned, and are freed when the transport is done. */
void outlet_free(struct outlet *outlet);

/* From now on the topic is created as `spec` says. */
void outlet_declare(struct outlet *outlet, const struct topic_spec *spec);

void outlet_push(struct outlet *outlet, struct write *write);

/* Takes out a write that is not in flight. */
void outlet_withdraw(struct outlet *outlet, struct write *write);
