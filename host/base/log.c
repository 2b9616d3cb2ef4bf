/* Formats log lines as text or JSON. Whatever a line quotes is escaped and capped, so that an
 * event's content can neither forge a line nor steer a terminal. */
#include "base/log.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "base/log_repeats.h"
#include "base/output.h"
#include "base/recent_errors.h"
#include "base/text.h"
#include "base/timestamp.h"

enum { LOG_TEXT_BYTES_MAX = 8192 };

static const char *const level_names[] = {"debug", "info", "warn", "error"};

static struct {
    enum log_level level;
    enum log_format format;
    int worker;
    bool folds;
} config = {LOG_INFO, LOG_TEXT, -1, false};

void log_configure(enum log_level level, enum log_format format, int worker)
{
    config.level = level;
    config.format = format;
    config.worker = worker;
}

void log_fold_repeats(void)
{
    config.folds = !log_is_on(LOG_DEBUG);
}

bool log_is_on(enum log_level level)
{
    return level >= config.level;
}

/* The escapes are JSON's in both formats. Quotes and backslashes need them only inside quotes. */
static void log_append_text(struct buffer *line, struct slice text, bool quoted)
{
    struct buffer clean = {0};
    text_append_clean(&clean, text_prefix(text, LOG_TEXT_BYTES_MAX));
    if (text.size > LOG_TEXT_BYTES_MAX) {
        buffer_append(&clean, SLICE("..."));
    }
    buffer_append(line, quoted ? SLICE("\"") : SLICE(""));
    for (size_t i = 0; i < clean.size; i++) {
        unsigned char byte = (unsigned char)clean.data[i];
        if (byte == '\n') {
            buffer_append(line, SLICE("\\n"));
        } else if (byte < ' ' || byte == 0x7f) {
            buffer_printf(line, "\\u%04x", byte);
        } else {
            if (quoted && (byte == '"' || byte == '\\')) {
                buffer_append_byte(line, '\\');
            }
            buffer_append_byte(line, (char)byte);
        }
    }
    buffer_append(line, quoted ? SLICE("\"") : SLICE(""));
    buffer_free(&clean);
}

static bool log_needs_quotes(struct slice text)
{
    for (size_t i = 0; i < text.size; i++) {
        if ((unsigned char)text.data[i] <= ' ' || strchr("\"\\=", text.data[i])) {
            return true;
        }
    }
    return text.size == 0;
}

static bool log_name_is_taken(struct slice name)
{
    return slice_equal(name, SLICE("time")) || slice_equal(name, SLICE("level")) ||
           slice_equal(name, SLICE("message")) || slice_equal(name, SLICE("worker"));
}

static void log_append_field(struct buffer *line, const struct log_field *field)
{
    if (field->kind != LOG_FIELD_INTEGER && field->text.data == NULL) {
        return;
    }
    bool json = config.format == LOG_JSON;
    buffer_append_byte(line, json ? ',' : ' ');
    if (log_name_is_taken(field->name)) {
        buffer_printf(line, json ? "\"field_%.*s\"" : "field_%.*s", SLICE_ARGS(field->name));
    } else {
        log_append_text(line, field->name, json || log_needs_quotes(field->name));
    }
    buffer_append_byte(line, json ? ':' : '=');
    if (field->kind == LOG_FIELD_INTEGER) {
        buffer_printf(line, "%" PRId64, field->integer);
    } else if (field->kind == LOG_FIELD_JSON && field->text.size <= LOG_TEXT_BYTES_MAX) {
        buffer_append(line, field->text);
    } else {
        log_append_text(line, field->text, json || log_needs_quotes(field->text));
    }
}

static void log_format_now(char time[TIMESTAMP_TEXT_BYTES])
{
    struct timespec now;
    struct tm utc;
    CHECK(clock_gettime(CLOCK_REALTIME, &now) == 0);
    size_t size =
        strftime(time, TIMESTAMP_TEXT_BYTES, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &utc));
    (void)snprintf(time + size, TIMESTAMP_TEXT_BYTES - size, ".%03ldZ", now.tv_nsec / 1000000);
}

/* The program's code and string literals lie between these, which the linker and libc define. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
extern const char __executable_start[], __data_start[];

/* A text that was put together at run time may quote a payload. One that was compiled in cannot. */
static bool log_is_literal(struct slice text)
{
    uintptr_t address = (uintptr_t)text.data;
    return address >= (uintptr_t)__executable_start && address < (uintptr_t)__data_start;
}

/* Only a few fields go to /status, as scripts may put payloads in any. Returns false if the
 * line is to be left out, which one of a script's own never is. */
static bool log_remember(const char *time, enum log_level level, struct slice message,
                         const struct log_field *fields, size_t field_count)
{
    struct error_report report = {time, level_names[level], message,
                                  .is_builtin = log_is_literal(message)};
    bool may_fold = config.folds && report.is_builtin;
    for (size_t i = field_count; i-- > 0;) {
        may_fold = may_fold && fields[i].kind != LOG_FIELD_KEEP;
        struct slice name = fields[i].name;
        struct slice text = fields[i].kind == LOG_FIELD_TEXT ? fields[i].text : SLICE_NULL;
        if (text.data && (slice_equal(name, SLICE("error")) || slice_equal(name, SLICE("reason")) ||
                          slice_equal(name, SLICE("cause")))) {
            report.detail = text;
        } else if (report.is_builtin && slice_equal(name, SLICE("group"))) {
            report.group = text;
        } else if (report.is_builtin && slice_equal(name, SLICE("type"))) {
            report.type = text;
        }
    }
    recent_errors_add(&report);
    return !may_fold || log_repeats_admit(&report);
}

static void log_print(const char *time, enum log_level level, struct slice message,
                      const struct log_field *fields, size_t field_count)
{
    bool json = config.format == LOG_JSON;
    struct buffer line = {0};
    buffer_printf(&line, json ? "{\"time\":\"%s\",\"level\":\"%s\",\"message\":" : "%s %-5s ", time,
                  level_names[level]);
    log_append_text(&line, message, json);
    for (size_t i = 0; i < field_count; i++) {
        log_append_field(&line, &fields[i]);
    }
    if (config.worker >= 0) {
        buffer_printf(&line, json ? ",\"worker\":%d" : " worker=%d", config.worker);
    }
    buffer_append(&line, json ? SLICE("}\n") : SLICE("\n"));
    output_write(STDERR_FILENO, buffer_slice(&line));
    buffer_free(&line);
}

void log_write(enum log_level level, struct slice message, const struct log_field *fields,
               size_t field_count)
{
    if (!log_is_on(level)) {
        return;
    }
    char time[TIMESTAMP_TEXT_BYTES];
    log_format_now(time);
    if (level < LOG_WARN || log_remember(time, level, message, fields, field_count)) {
        log_print(time, level, message, fields, field_count);
    }
}

void log_report_repeats(bool is_last)
{
    for (struct log_repeats repeats; log_repeats_take(&repeats, is_last);) {
        const struct log_field fields[] = {
            log_integer("count", repeats.count),
            log_text("line", repeats.message),
            log_text("cause", *repeats.detail ? repeats.detail : NULL),
            log_text("group", *repeats.group ? repeats.group : NULL),
        };
        char time[TIMESTAMP_TEXT_BYTES];
        log_format_now(time);
        log_print(time, config.level > LOG_WARN ? config.level : LOG_WARN,
                  SLICE("repeated lines were left out"), fields, COUNT_OF(fields));
    }
}
