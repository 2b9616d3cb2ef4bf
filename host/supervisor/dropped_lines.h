/* Reports the lines that the host dropped because nobody was reading its output. */
#pragma once

#include <stdint.h>

#include <yyjson.h>

/* Starts zeroed. */
struct dropped_lines {
    uint64_t logged[2]; /* For standard output and standard error. */
    int64_t quiet_until_ms;
};

/* Logs what has been dropped since the last time, if anything. */
void dropped_lines_log(struct dropped_lines *report);

/* Likewise, but not too often, and not while that line might be dropped too. */
void dropped_lines_review(struct dropped_lines *report, int64_t now_ms);

/* {"stdout", "stderr"}: the totals. */
yyjson_mut_val *dropped_lines_status(yyjson_mut_doc *doc);
