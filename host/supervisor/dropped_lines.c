/* Compares the counts of output.h with those that were last logged. */
#include "supervisor/dropped_lines.h"

#include <unistd.h>

#include "base/log.h"
#include "base/output.h"

enum { DROPPED_LINES_INTERVAL_MS = 5000 };

static const char *const stream_names[] = {"stdout", "stderr"};

void dropped_lines_log(struct dropped_lines *report)
{
    for (size_t i = 0; i < COUNT_OF(stream_names); i++) {
        uint64_t total = output_dropped(STDOUT_FILENO + (int)i);
        if (total > report->logged[i]) {
            LOG(LOG_ERROR, "dropped lines of output, because their reader did not take them",
                log_text("stream", stream_names[i]),
                log_integer("lines", (int64_t)(total - report->logged[i])));
            report->logged[i] = total;
        }
    }
}

void dropped_lines_review(struct dropped_lines *report, int64_t now_ms)
{
    bool has_news = output_dropped(STDOUT_FILENO) > report->logged[0] ||
                    output_dropped(STDERR_FILENO) > report->logged[1];
    if (has_news && now_ms >= report->quiet_until_ms && !output_is_congested(STDERR_FILENO)) {
        report->quiet_until_ms = now_ms + DROPPED_LINES_INTERVAL_MS;
        dropped_lines_log(report);
    }
}

yyjson_mut_val *dropped_lines_status(yyjson_mut_doc *doc)
{
    yyjson_mut_val *status = yyjson_mut_obj(doc);
    for (size_t i = 0; i < COUNT_OF(stream_names); i++) {
        yyjson_mut_obj_add_uint(doc, status, stream_names[i],
                                output_dropped(STDOUT_FILENO + (int)i));
    }
    return status;
}
