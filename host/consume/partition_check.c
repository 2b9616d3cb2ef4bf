/* A partition that is new, or whose state topic is, has nothing to say that something is amiss. So
 * the control topic remembers a group's state topic, and how many partitions its state was for. */
#include "consume/partition_check.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/memory.h"
#include "engine/checkpoint.h"

#define START_OVER "stop every host, delete the topic %s and the group, and start again"

static void check_on_synced(void *data)
{
    struct partition_check *check = data;
    check->has_control = true;
    timer_soon(check->on_change);
}

void partition_check_init(struct partition_check *check, const struct subscription_spec *spec,
                          struct engine *engine, struct timer *on_change)
{
    *check = (struct partition_check){
        .topics = memory_zeroed(spec->topic_count, sizeof *check->topics),
        .spec = spec,
        .engine = engine,
        .on_change = on_change,
        .has_control = !spec->engine.has_state,
    };
    if (!check->has_control) {
        control_topic_sync(engine->runtime->control, &check->sync, check_on_synced, check);
    }
}

void partition_check_free(struct partition_check *check)
{
    control_sync_cancel(&check->sync);
    free(check->topics);
}

void partition_check_on_topic(struct partition_check *check, const char *name,
                              const struct topic_info *info)
{
    for (size_t i = 0; i < check->spec->topic_count; i++) {
        struct checked_topic *topic = &check->topics[i];
        /* A broker that lags may tell of fewer. */
        if (strcmp(check->spec->topics[i], name) == 0 &&
            (info->partitions > topic->partitions || topic_ids_conflict(&topic->id, &info->id))) {
            *topic = (struct checked_topic){info->partitions, info->id};
            timer_soon(check->on_change);
        }
    }
}

static bool check_fail_moved(struct partition_check *check, int64_t before, int32_t now)
{
    check->is_final = true;
    return FAIL(&check->fault, ERROR_INVALID,
                "the state was kept for %" PRId64 " partitions and the topics have %" PRId32
                ", so keys have moved away from their state. Read topics with %" PRId64
                " partitions, or, to give the state up, " START_OVER,
                before, now, before, state_log_topic(check->engine->state_log));
}

static bool check_remembered(struct partition_check *check, const struct topic_id *id,
                             int32_t count)
{
    struct control_topic *control = check->engine->runtime->control;
    char *key = memory_printf("state/%s", check->spec->group);
    yyjson_val *record = control_topic_get(control, key);
    bool is_same_log = yyjson_equals_str(yyjson_obj_get(record, "topic_id"), id->text);
    int64_t before = yyjson_get_sint(yyjson_obj_get(record, "partitions"));
    check->is_log_new = record && (!is_same_log || yyjson_is_true(yyjson_obj_get(record, "new")));
    if (!is_same_log && control_topic_is_writable(control)) {
        char *members = memory_printf("\"topic_id\":\"%s\",\"partitions\":%" PRId32 ",\"new\":%s",
                                      id->text, count, record ? "true" : "false");
        control_topic_set(control, key, members);
        free(members);
        check->has_control = false;
        control_topic_sync(control, &check->sync, check_on_synced, check);
    }
    free(key);
    return is_same_log && before != count ? check_fail_moved(check, before, count)
                                          : check->has_control;
}

bool partition_check_review(struct partition_check *check)
{
    const struct subscription_spec *spec = check->spec;
    struct engine *engine = check->engine;
    if (check->is_final) {
        return false;
    }
    check->fault.message[0] = '\0';
    int32_t count = check->topics[0].partitions;
    for (size_t i = 0; i < spec->topic_count; i++) {
        int32_t own = check->topics[i].partitions;
        if (own == 0) {
            return false;
        }
        if (spec->engine.has_state && engine->source_partition_count > 0 &&
            own != engine->source_partition_count) {
            return check_fail_moved(check, engine->source_partition_count, own);
        }
        if (own != count) {
            return FAIL(&check->fault, ERROR_INVALID,
                        "%s has %" PRId32 " partitions and %s has %" PRId32
                        ", but with exactly_once or state a group's topics must have equal "
                        "partition counts. Read them in two groups, or add partitions to the "
                        "smaller if it is empty and the group has no state yet",
                        spec->topics[0], count, spec->topics[i], own);
        }
    }
    state_log_require(engine->state_log, count);
    const struct state_log_info *log = state_log_describe(engine->state_log);
    if (log->is_known && log->obstacle) {
        return FAIL(&check->fault, ERROR_INVALID, "there can be no state log: %s", log->obstacle);
    }
    if (!log->is_known || log->partition_count < count || !check->has_control ||
        (spec->engine.has_state && !check_remembered(check, &log->id, count))) {
        return false;
    }
    engine->source_partition_count = count;
    return true;
}

void partition_check_keyspace(struct partition_check *check, struct keyspace *keyspace)
{
    const struct engine *engine = check->engine;
    const struct state_progress *progress = state_copy_progress(keyspace->log.copy);
    bool has_commit = false;
    bool has_checkpoint = false;
    LIST_EACH (link, &keyspace->sources) {
        const struct partition *partition = keyspace_source_of(link)->partition;
        struct state_record checkpoint;
        bool is_found =
            checkpoint_find(keyspace, partition->topic, &(struct topic_id){0}, &checkpoint);
        if (is_found && engine->spec->has_state &&
            progress->key_count + progress->timer_count > 0 &&
            checkpoint.partition_count != engine->source_partition_count) {
            check_fail_moved(check, checkpoint.partition_count, engine->source_partition_count);
        }
        has_checkpoint = has_checkpoint || is_found;
        has_commit = has_commit || position_is_known(partition->committed);
    }
    /* A worker that had not yet noticed may have gone on writing to the new topic. */
    if ((has_checkpoint || (check->is_log_new && has_commit)) && !checkpoint_has_origin(keyspace) &&
        engine->spec->has_state) {
        const char *topic = state_log_topic(engine->state_log);
        check->is_final = true;
        error_set(&check->fault, ERROR_INVALID,
                  "the topic %s was deleted with the group's state, and the group's offsets are "
                  "beyond the events that made it. Restore the topic, or, to compute the state "
                  "anew, " START_OVER,
                  topic, topic);
    }
}
