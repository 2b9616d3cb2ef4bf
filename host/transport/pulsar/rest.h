/* Calls to Pulsar's admin API. They follow its redirects to the broker that owns a topic, and learn
 * each broker's clock from the dates of its answers. */
#pragma once

#include <yyjson.h>

#include "transport/pulsar/cluster.h"

/* How far a server's clock is ahead of ours: at least, and at most. */
struct server_clock {
    struct list member;
    int64_t ahead_ms_min;
    int64_t ahead_ms_max;
    int64_t read_ms; /* By loop_now_ms(). */
    char origin[];
};

/* Narrows the bounds by one answer, which was dated in whole seconds between the two times of our
 * clock. They widen with time, and start afresh if the answer contradicts them. */
void server_clock_read(struct server_clock *clock, int64_t date_ms, int64_t sent_ms,
                       int64_t answered_ms, int64_t now_ms);

struct rest_call;

/* `body` is NULL if the answer has none, or with an error. That is ERROR_MISSING for status 404,
 * DENIED for 401 and 403, INVALID for other refusals, and otherwise UNAVAILABLE. */
typedef void rest_callback(struct rest_call *call, yyjson_val *body, const struct error *err);

/* One call at a time. A zeroed struct is idle, as it is again when its callback runs. */
struct rest_call {
    int status;                       /* Of the answer, or 0. */
    const struct server_clock *clock; /* Of whoever gave it, or NULL. */

    struct pulsar *pulsar; /* NULL while it is idle. */
    rest_callback *done;
    const char *method;
    char *path;
    char *body;
    const char *base; /* The admin URL that it began at. */
    int redirect_count;
    int64_t sent_ms;
    struct list member;
    struct http_call *http;
};

enum { HTTP_CONFLICT = 409 };

/* The path follows "/admin/v2/". `body` is JSON, or NULL, and is copied. */
void rest_start(struct rest_call *call, struct pulsar *pulsar, rest_callback *done,
                const char *method, const char *body, const char *path_format, ...)
    PRINTF_LIKE(6, 7);

/* Harmless when it is idle. */
void rest_cancel(struct rest_call *call);

/* A subscription's name as a path has it. The caller frees it. */
char *rest_escape(const char *subscription);

/* Frees what the calls have shared. None may be under way. */
void rest_close(struct pulsar *pulsar);
