/* Walks the workers' own reports. */
#include "supervisor/summary.h"

#include "base/recent_errors.h"

static yyjson_mut_arr_iter members_of(yyjson_mut_val *object, const char *name)
{
    return yyjson_mut_arr_iter_with(yyjson_mut_obj_get(object, name));
}

static void copy_member(yyjson_mut_doc *doc, yyjson_mut_val *to, const char *name,
                        yyjson_mut_val *from, const char *from_name)
{
    yyjson_mut_obj_add_val(doc, to, name,
                           yyjson_mut_val_mut_copy(doc, yyjson_mut_obj_get(from, from_name)));
}

/* `reader` is a subscription or the scheduler, and has partitions in its member `list`. */
static void summary_add_stalled(yyjson_mut_doc *doc, yyjson_mut_val *stalled,
                                yyjson_mut_val *worker, yyjson_mut_val *reader, const char *list)
{
    yyjson_mut_arr_iter partitions = members_of(reader, list);
    for (yyjson_mut_val *partition; (partition = yyjson_mut_arr_iter_next(&partitions));) {
        if (yyjson_mut_obj_get(partition, "stalled")) {
            yyjson_mut_val *entry = yyjson_mut_arr_add_obj(doc, stalled);
            copy_member(doc, entry, "worker", worker, "index");
            copy_member(doc, entry, "group", reader, "group");
            copy_member(doc, entry, "topic", partition, "topic");
            copy_member(doc, entry, "partition", partition, "partition");
            copy_member(doc, entry, "lag", partition, "lag");
            copy_member(doc, entry, "seconds", partition, "stalled_seconds");
            copy_member(doc, entry, "reason", partition, "stalled");
        }
    }
}

yyjson_mut_val *summary_stalled(yyjson_mut_val *workers, yyjson_mut_doc *doc)
{
    yyjson_mut_val *stalled = yyjson_mut_arr(doc);
    yyjson_mut_arr_iter each = yyjson_mut_arr_iter_with(workers);
    for (yyjson_mut_val *worker; (worker = yyjson_mut_arr_iter_next(&each));) {
        yyjson_mut_arr_iter subscriptions = members_of(worker, "subscriptions");
        for (yyjson_mut_val *one; (one = yyjson_mut_arr_iter_next(&subscriptions));) {
            summary_add_stalled(doc, stalled, worker, one, "partitions");
        }
        summary_add_stalled(doc, stalled, worker, yyjson_mut_obj_get(worker, "scheduler"),
                            "stalled");
    }
    return stalled;
}

/* The times all have one length, and so sort as text. */
static bool error_is_newer(yyjson_mut_val *a, yyjson_mut_val *b)
{
    return strcmp(yyjson_mut_get_str(yyjson_mut_obj_get(a, "time")),
                  yyjson_mut_get_str(yyjson_mut_obj_get(b, "time"))) > 0;
}

static void summary_insert_error(yyjson_mut_val *errors, yyjson_mut_val *error)
{
    size_t place = 0;
    while (place < yyjson_mut_arr_size(errors) &&
           !error_is_newer(error, yyjson_mut_arr_get(errors, place))) {
        place++;
    }
    yyjson_mut_arr_insert(errors, error, place);
    if (yyjson_mut_arr_size(errors) > RECENT_ERRORS_MAX) {
        yyjson_mut_arr_remove_last(errors);
    }
}

yyjson_mut_val *summary_errors(yyjson_mut_val *workers, yyjson_mut_doc *doc)
{
    yyjson_mut_val *errors = recent_errors_to_json(doc);
    yyjson_mut_arr_iter each = yyjson_mut_arr_iter_with(workers);
    for (yyjson_mut_val *worker; (worker = yyjson_mut_arr_iter_next(&each));) {
        yyjson_mut_val *own = yyjson_mut_obj_remove_key(worker, "errors");
        for (yyjson_mut_val *error; (error = yyjson_mut_arr_remove_first(own));) {
            copy_member(doc, error, "worker", worker, "index");
            summary_insert_error(errors, error);
        }
    }
    return errors;
}
