/* Turns an event that a script publishes into a write: to its topic, or to the schedules topic. */
#pragma once

#include "format/codec.h"
#include "produce/publisher.h"
#include "runtime/notice.h"

enum { SCHEDULE_ID_BYTES_MAX = 1024 };

/* A view: it borrows all that it points to. */
struct message {
    const char *topic;
    struct writing writing;
    struct cloudevent event;
    struct slice key;
    int32_t partition;
    struct slice headers;     /* Beyond those of the format. */
    struct slice schedule_id; /* Null to write it now. */
    enum schedule_id_origin {
        SCHEDULE_ID_CHOSEN,  /* The script named it. */
        SCHEDULE_ID_DEFAULT, /* It is an event id that the script gave. */
        SCHEDULE_ID_UNIQUE,  /* neap made it up, so no other schedule has it. */
    } schedule_id_origin;
    int64_t due_ms;

    struct slice sink; /* For a delayed one that goes through a sink: as in struct schedule. */
    int64_t lead_ms;
    bool may_be_native; /* That sink's broker may be given it at once. */
};

/* Room to work in, kept between calls. A zeroed struct is ready for use. */
struct message_scratch {
    struct buffer value;
    struct buffer headers;
    struct buffer schedule_headers;
};

void message_scratch_free(struct message_scratch *scratch);

/* These return NULL for what could never be written. */
struct write *message_write_new(const struct message *message, const struct settings *settings,
                                struct message_scratch *scratch, struct error *err);
struct write *message_cancel_new(struct slice schedule_id, const struct settings *settings,
                                 struct message_scratch *scratch, struct error *err);

/* Call it when such a write is acknowledged. It sends the `scheduled` notice, if one is due. */
void message_on_written(const struct write *write, const struct settings *settings,
                        struct notifier *notifier);

/* Sends a notice about `put`, a record of the schedules topic. It names the carried event where
 * that can be read, and otherwise the notice's `schedule_id`. */
void message_notify(struct notifier *notifier, struct notice notice, const struct record *put);
