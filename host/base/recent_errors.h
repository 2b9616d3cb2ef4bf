/* The last few warnings and errors that this process has logged, for /status. Any thread. */
#pragma once

#include <yyjson.h>

#include "base/slice.h"

enum { RECENT_ERRORS_MAX = 20 };

struct error_report {
    const char *time;
    const char *level; /* A literal. */
    struct slice message;
    bool is_builtin; /* The message is a fixed text of neap's own, and so quotes nothing. */

    /* These may be null. */
    struct slice detail;
    struct slice group;
    struct slice type;
};

/* A hash that is the same for reports that differ only in words with digits, such as ids. */
uint64_t error_report_cause(const struct error_report *report);

/* Copies the report, cut short if need be. One with the same cause is counted with it, and gives
 * way to its text and its time. No one message takes more than a few places. */
void recent_errors_add(const struct error_report *report);

/* Adds what recent_errors_to_json() gave in a worker that has ended. `errors` may be NULL. */
void recent_errors_adopt(yyjson_mut_val *errors, int worker);

/* An array of {"time", "level", "message", "builtin", "detail"?, "group"?, "type"?, "worker"?,
 * "count"}, newest first. */
yyjson_mut_val *recent_errors_to_json(yyjson_mut_doc *doc);
