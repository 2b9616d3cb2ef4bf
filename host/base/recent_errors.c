/* A fixed array, kept in order by moving its entries. */
#include "base/recent_errors.h"

#include <ctype.h>
#include <pthread.h>
#include <stdio.h>

#include "base/buffer.h"
#include "base/table.h"
#include "base/text.h"
#include "base/timestamp.h"

enum { PLACES_PER_MESSAGE_MAX = 5 };

struct recent_error {
    char time[TIMESTAMP_TEXT_BYTES];
    const char *level;
    char message[256];
    bool is_builtin;
    char detail[512];
    char group[256];
    char type[256];
    uint64_t count;
    uint64_t cause;
    int worker; /* -1 for this process. */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct recent_error entries[RECENT_ERRORS_MAX];
static size_t entry_count;

static void copy_text(char *to, size_t size, struct slice text)
{
    text = text.data ? text_prefix(text, size - 1) : SLICE("");
    (void)snprintf(to, size, "%.*s", SLICE_ARGS(text));
}

/* A script's file and line is part of the cause, though it has digits. */
static void cause_append(struct buffer *cause, struct slice text)
{
    for (size_t at = 0, end = 0; at < text.size; at = end + 1) {
        bool has_digit = false;
        for (end = at; end < text.size && text.data[end] != ' '; end++) {
            has_digit = has_digit || isdigit((unsigned char)text.data[end]);
        }
        struct slice word = {text.data + at, end - at};
        bool is_place = memmem(word.data, word.size, ".lua:", strlen(".lua:")) != NULL;
        buffer_append(cause, has_digit && !is_place ? SLICE("#") : word);
        buffer_append_byte(cause, ' ');
    }
    buffer_append_byte(cause, '\n');
}

uint64_t error_report_cause(const struct error_report *report)
{
    struct buffer cause = {0};
    cause_append(&cause, report->message);
    cause_append(&cause, report->detail);
    buffer_append(&cause, report->group);
    buffer_append_byte(&cause, '\n');
    buffer_append(&cause, report->type);
    uint64_t hash = table_hash(buffer_slice(&cause));
    buffer_free(&cause);
    return hash;
}

static void add_unless_empty(yyjson_mut_doc *doc, yyjson_mut_val *object, const char *name,
                             const char *text)
{
    if (text[0]) {
        yyjson_mut_obj_add_val(doc, object, name, text_to_json(doc, slice_of(text)));
    }
}

/* The entry with that cause, or else the one to overwrite, which may be past the last. */
static size_t recent_errors_find_place(const struct recent_error *added)
{
    size_t alike_count = 0;
    size_t oldest_alike = 0;
    for (size_t i = 0; i < entry_count; i++) {
        if (entries[i].cause == added->cause && entries[i].worker == added->worker) {
            return i;
        }
        if (strcmp(entries[i].message, added->message) == 0 &&
            strcmp(entries[i].group, added->group) == 0) {
            alike_count++;
            oldest_alike = i;
        }
    }
    if (alike_count >= PLACES_PER_MESSAGE_MAX) {
        return oldest_alike;
    }
    return entry_count < RECENT_ERRORS_MAX ? entry_count : entry_count - 1;
}

static void recent_errors_insert(const struct error_report *report, uint64_t count, int worker)
{
    struct recent_error added = {.level = report->level,
                                 .is_builtin = report->is_builtin,
                                 .count = count,
                                 .cause = error_report_cause(report),
                                 .worker = worker};
    copy_text(added.time, sizeof added.time, slice_of(report->time));
    copy_text(added.message, sizeof added.message, report->message);
    copy_text(added.detail, sizeof added.detail, report->detail);
    copy_text(added.group, sizeof added.group, report->group);
    copy_text(added.type, sizeof added.type, report->type);

    pthread_mutex_lock(&lock);
    size_t place = recent_errors_find_place(&added);
    if (place == entry_count) {
        entry_count++;
    } else if (entries[place].cause == added.cause && entries[place].worker == worker) {
        added.count += entries[place].count;
    }
    for (; place > 0; place--) {
        entries[place] = entries[place - 1];
    }
    for (;
         place + 1 < entry_count && strcmp(entries[place + 1].time, added.time) > 0 && worker >= 0;
         place++) {
        entries[place] = entries[place + 1];
    }
    entries[place] = added;
    pthread_mutex_unlock(&lock);
}

void recent_errors_add(const struct error_report *report)
{
    recent_errors_insert(report, 1, -1);
}

static struct slice member_text(yyjson_mut_val *object, const char *name)
{
    return slice_of(yyjson_mut_get_str(yyjson_mut_obj_get(object, name)));
}

void recent_errors_adopt(yyjson_mut_val *errors, int worker)
{
    for (size_t i = yyjson_mut_arr_size(errors); i-- > 0;) {
        yyjson_mut_val *error = yyjson_mut_arr_get(errors, i);
        const struct error_report report = {
            .time = member_text(error, "time").data,
            .level = slice_equal(member_text(error, "level"), SLICE("warn")) ? "warn" : "error",
            .message = member_text(error, "message"),
            .is_builtin = yyjson_mut_is_true(yyjson_mut_obj_get(error, "builtin")),
            .detail = member_text(error, "detail"),
            .group = member_text(error, "group"),
            .type = member_text(error, "type"),
        };
        recent_errors_insert(&report, yyjson_mut_get_uint(yyjson_mut_obj_get(error, "count")),
                             worker);
    }
}

yyjson_mut_val *recent_errors_to_json(yyjson_mut_doc *doc)
{
    yyjson_mut_val *array = yyjson_mut_arr(doc);
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < entry_count; i++) {
        const struct recent_error *entry = &entries[i];
        yyjson_mut_val *object = yyjson_mut_arr_add_obj(doc, array);
        yyjson_mut_obj_add_strcpy(doc, object, "time", entry->time);
        yyjson_mut_obj_add_str(doc, object, "level", entry->level);
        yyjson_mut_obj_add_val(doc, object, "message", text_to_json(doc, slice_of(entry->message)));
        yyjson_mut_obj_add_bool(doc, object, "builtin", entry->is_builtin);
        add_unless_empty(doc, object, "detail", entry->detail);
        add_unless_empty(doc, object, "group", entry->group);
        add_unless_empty(doc, object, "type", entry->type);
        if (entry->worker >= 0) {
            yyjson_mut_obj_add_int(doc, object, "worker", entry->worker);
        }
        yyjson_mut_obj_add_uint(doc, object, "count", entry->count);
    }
    pthread_mutex_unlock(&lock);
    return array;
}
