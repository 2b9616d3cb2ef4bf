/* Structured logs on standard error, by way of output.h. Any thread may log.
 *
 * Anyone who can reach the admin server sees a warning's or an error's message if that is a string
 * literal, along with its fields "group" and "type". All other text is shown only to the trusted.
 *
 *     LOG(LOG_WARN, "write failed", log_text("topic", topic), log_integer("writes", count));
 */
#pragma once

#include <stdint.h>

#include "base/check.h"
#include "base/slice.h"

enum log_level { LOG_DEBUG, LOG_INFO, LOG_WARN, LOG_ERROR };
enum log_format { LOG_TEXT, LOG_JSON };

struct log_field {
    struct slice name;
    enum { LOG_FIELD_TEXT, LOG_FIELD_INTEGER, LOG_FIELD_JSON, LOG_FIELD_KEEP } kind;
    struct slice
        text; /* Any bytes, or for LOG_FIELD_JSON one line of JSON. Null omits the field. */
    int64_t integer;
};

#define LOG(level, message, ...)                                                             \
    do {                                                                                     \
        if (log_is_on(level)) {                                                              \
            const struct log_field log_fields[] = {{.integer = 0}, __VA_ARGS__};             \
            log_write((level), slice_of(message), log_fields + 1, COUNT_OF(log_fields) - 1); \
        }                                                                                    \
    } while (0)

/* Call before other threads start. Lines name the `worker` unless it is negative. */
void log_configure(enum log_level level, enum log_format format, int worker);

bool log_is_on(enum log_level level);
void log_write(enum log_level level, struct slice message, const struct log_field *fields,
               size_t field_count);

/* From now on, folds the warnings and errors of neap's own that repeat: see log_repeats.h. */
void log_fold_repeats(void);

/* Logs their counts. Call it every second or so, and with `is_last` before the process exits. */
void log_report_repeats(bool is_last);

static inline struct log_field log_slice(const char *name, struct slice text)
{
    return (struct log_field){.name = slice_of(name), .kind = LOG_FIELD_TEXT, .text = text};
}

static inline struct log_field log_text(const char *name, const char *text)
{
    return log_slice(name, slice_of(text));
}

static inline struct log_field log_integer(const char *name, int64_t value)
{
    return (struct log_field){.name = slice_of(name), .kind = LOG_FIELD_INTEGER, .integer = value};
}

/* Prints nothing. If `must_keep`, the line is never folded, since it is the only record of a loss.
 */
static inline struct log_field log_keep(bool must_keep)
{
    return (struct log_field){.name = SLICE(""),
                              .kind = must_keep ? LOG_FIELD_KEEP : LOG_FIELD_TEXT};
}
