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

/* Copies the report, cut short if need be. A repeat is counted, and moves to the front. */
void recent_errors_add(const struct error_report *report);

/* An array of {"time", "level", "message", "builtin", "detail"?, "group"?, "type"?, "count"},
 * newest first. */
yyjson_mut_val *recent_errors_to_json(yyjson_mut_doc *doc);
