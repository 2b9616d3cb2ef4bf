/* A fixed array, kept in order by moving its entries. */
#include "base/recent_errors.h"

#include <pthread.h>
#include <stdio.h>

#include "base/text.h"
#include "base/timestamp.h"

struct recent_error {
    char time[TIMESTAMP_TEXT_BYTES];
    const char *level;
    char message[256];
    bool is_builtin;
    char detail[512];
    char group[256];
    char type[256];
    uint64_t count;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct recent_error entries[RECENT_ERRORS_MAX];
static size_t entry_count;

static void copy_text(char *to, size_t size, struct slice text)
{
    text = text.data ? text_prefix(text, size - 1) : SLICE("");
    (void)snprintf(to, size, "%.*s", SLICE_ARGS(text));
}

static bool recent_error_equal(const struct recent_error *a, const struct recent_error *b)
{
    return strcmp(a->message, b->message) == 0 && strcmp(a->detail, b->detail) == 0 &&
           strcmp(a->group, b->group) == 0 && strcmp(a->type, b->type) == 0;
}

static void add_unless_empty(yyjson_mut_doc *doc, yyjson_mut_val *object, const char *name,
                             const char *text)
{
    if (text[0]) {
        yyjson_mut_obj_add_val(doc, object, name, text_to_json(doc, slice_of(text)));
    }
}

void recent_errors_add(const struct error_report *report)
{
    struct recent_error added = {
        .level = report->level, .is_builtin = report->is_builtin, .count = 1};
    copy_text(added.time, sizeof added.time, slice_of(report->time));
    copy_text(added.message, sizeof added.message, report->message);
    copy_text(added.detail, sizeof added.detail, report->detail);
    copy_text(added.group, sizeof added.group, report->group);
    copy_text(added.type, sizeof added.type, report->type);

    pthread_mutex_lock(&lock);
    size_t place = 0;
    while (place < entry_count && !recent_error_equal(&entries[place], &added)) {
        place++;
    }
    if (place < entry_count) {
        added.count += entries[place].count;
    } else if (entry_count < RECENT_ERRORS_MAX) {
        entry_count++;
    } else {
        place--;
    }
    memmove(&entries[1], &entries[0], place * sizeof entries[0]);
    entries[0] = added;
    pthread_mutex_unlock(&lock);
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
        yyjson_mut_obj_add_uint(doc, object, "count", entry->count);
    }
    pthread_mutex_unlock(&lock);
    return array;
}
