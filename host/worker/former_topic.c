/* The application used the default topic if that topic's control records say so, or if its groups
 * have offsets from before the name. With neither, it still delivers from a topic that nobody else
 * serves, but cancels nothing there unless it has no groups to be known by. One without groups may
 * also be the topic's present server, on hosts that have yet to restart, so it watches them go. */
#include "worker/former_topic.h"

#include <inttypes.h>

#include "base/memory.h"
#include "consume/first_start.h"
#include "produce/topics.h"
#include "scheduler/schedule_writer.h"
#include "scheduler/topic_check.h"
#include "transport/admin.h"
#include "worker/application.h"

#define FORMER_KEY "former"
#define MOVED_KEY "moved"

enum {
    FORMER_AGAIN_MS = 250,
    FORMER_REVIEW_MS = 5000,
    FORMER_GRACE_MS = 24 * 60 * 60 * 1000, /* Hosts that lack the name may still be writing. */
};

/* What the application does about the topic. A record gives way only to a greater one. */
enum stake { STAKE_NONE, STAKE_WATCH, STAKE_DELIVER, STAKE_CANCEL };

struct former_topic {
    const struct runtime *host;
    const struct properties *groups;
    struct control_topic *control;
    struct settings settings; /* As they would be with no name. Owns the names of topics only. */
    struct publisher *publisher;
    struct topic_check *topic_check;
    struct runtime runtime;
    struct control_topic *former_control;
    struct scheduler *scheduler;

    struct control_sync sync;
    struct request *request;
    struct timer again;
    struct timer review;
    struct position *ends;
    size_t partition_count;
    size_t groups_asked;
    enum stake stake;
    bool is_in_use;

    size_t closing_count;
    void (*done)(void *data); /* Of the decision, and later of the stop. */
    void *done_data;
};

static bool former_has_user(const struct former_topic *former, bool is_ours)
{
    const char *prefix = APPLICATION_GROUP_KEY_PREFIX;
    for (const char *key = NULL; (key = control_topic_next(former->former_control, prefix, key));) {
        /* Other hosts of the application may run other scripts, and this one may run none. */
        if ((properties_get(former->groups, key + strlen(prefix)) ||
             control_topic_get(former->control, key)) == is_ours) {
            return true;
        }
    }
    return false;
}

static bool former_has_no_groups(const struct former_topic *former)
{
    return properties_get(former->groups, "") != NULL;
}

static enum stake former_recorded_stake(const struct former_topic *former)
{
    yyjson_val *record = control_topic_get(former->control, FORMER_KEY);
    if (yyjson_obj_get(record, "ends")) {
        return yyjson_is_true(yyjson_obj_get(record, "cancels")) ? STAKE_CANCEL : STAKE_DELIVER;
    }
    return record ? STAKE_WATCH : STAKE_NONE;
}

static int64_t former_grace_left_ms(const struct former_topic *former)
{
    yyjson_val *since = yyjson_obj_get(control_topic_get(former->control, FORMER_KEY), "since");
    return yyjson_get_sint(since) + FORMER_GRACE_MS - loop_wall_ms(former->host->loop);
}

static bool former_is_watched(const struct former_topic *former)
{
    return former_recorded_stake(former) == STAKE_WATCH && former_grace_left_ms(former) > 0;
}

/* ---- Deciding ---- */

/* Groups are recorded only after the decision. */
static bool former_is_decided(const struct former_topic *former)
{
    return control_topic_next(former->control, APPLICATION_GROUP_KEY_PREFIX, NULL) != NULL;
}

/* A group that began at the latest record must not do so again under the name. */
static void former_copy_starts(struct former_topic *former)
{
    const char *prefix = FIRST_START_KEY_PREFIX;
    for (const char *key = NULL; (key = control_topic_next(former->former_control, prefix, key));) {
        const char *group = strchr(key + strlen(prefix), '/');
        yyjson_val *start = control_topic_get(former->former_control, key);
        if (group && properties_get(former->groups, group + 1)) {
            control_topic_copy(former->control, key, start);
        }
    }
}

static void former_record(struct former_topic *former)
{
    struct buffer members = {0};
    buffer_printf(&members, "\"since\":%" PRId64, loop_wall_ms(former->host->loop));
    if (former->stake > STAKE_WATCH) {
        /* With nowhere to keep them, the ends would move on at each start. */
        bool cancels = former->stake == STAKE_CANCEL && control_topic_is_writable(former->control);
        buffer_printf(&members, ",\"cancels\":%s,\"ends\":[", cancels ? "true" : "false");
        for (size_t i = 0; i < former->partition_count; i++) {
            buffer_append(&members, slice_of(i > 0 ? "," : ""));
            position_append_json(&members, former->ends[i]);
        }
        buffer_append_byte(&members, ']');
    }
    control_topic_set(former->control, FORMER_KEY, buffer_string(&members));
    buffer_free(&members);
}

/* The commits that were taken for evidence may be those of a worker that decided first. */
static void former_on_reread(void *data)
{
    struct former_topic *former = data;
    if ((!former_is_decided(former) || former_is_watched(former)) &&
        former->stake > former_recorded_stake(former)) {
        former_record(former);
        former_copy_starts(former);
    }
    former->done(former->done_data);
}

static void former_adopt(struct former_topic *former, enum stake stake)
{
    former->stake = stake;
    control_topic_sync(former->control, &former->sync, former_on_reread, former);
}

/* Returns true, having arranged to begin again, if the question had no answer. */
static bool former_must_retry(struct former_topic *former, const struct error *err)
{
    former->request = NULL;
    bool must_retry = err && err->code == ERROR_UNAVAILABLE;
    if (must_retry) {
        timer_start(&former->again, FORMER_AGAIN_MS);
    }
    return must_retry;
}

static void former_on_schedulers(void *data, size_t member_count,
                                 const struct partition_offset *held, size_t held_count,
                                 const struct error *err)
{
    (void)held;
    (void)held_count;
    struct former_topic *former = data;
    if (former_must_retry(former, err)) {
        return;
    }
    bool is_anothers = former_has_user(former, false);
    enum stake stake = STAKE_NONE;
    if (!former_has_no_groups(former)) {
        stake = member_count > 0 || is_anothers ? STAKE_NONE : STAKE_DELIVER;
    } else if (member_count > 0) {
        stake = is_anothers ? STAKE_NONE : STAKE_WATCH;
    } else {
        stake = is_anothers || former_is_watched(former) ? STAKE_DELIVER : STAKE_CANCEL;
    }
    former_adopt(former, err ? STAKE_NONE : stake);
}

static positions_callback former_on_commits;

static void former_ask_next(struct former_topic *former)
{
    struct transport *transport = former->host->transport;
    const struct admin_ops *admin = transport->ops->admin;
    if (former->groups_asked < former->groups->count && !former_has_no_groups(former)) {
        const char *group = former->groups->items[former->groups_asked++].name;
        former->request = admin->positions(transport, group, NULL, 0, former_on_commits, former);
    } else {
        former->request = admin->members(transport, former->settings.scheduler_group,
                                         former_on_schedulers, former);
    }
}

static void former_on_commits(void *data, const struct partition_offset *commits, size_t count,
                              const struct error *err)
{
    (void)commits;
    if (former_must_retry(data, err)) {
        return;
    }
    if (count > 0) {
        former_adopt(data, STAKE_CANCEL);
    } else {
        former_ask_next(data);
    }
}

static void former_on_users(void *data)
{
    struct former_topic *former = data;
    former->groups_asked = 0;
    if (former_has_user(former, true)) {
        former_adopt(former, STAKE_CANCEL);
    } else {
        former_ask_next(former);
    }
}

static void former_on_ends(void *data, const struct end_offset *ends, size_t count,
                           const struct error *err)
{
    struct former_topic *former = data;
    former->request = NULL;
    if (err) {
        timer_start(&former->again, FORMER_AGAIN_MS);
        return;
    }
    former->partition_count = count;
    former->ends = memory_resize(former->ends, count * sizeof *former->ends);
    for (size_t i = 0; i < count; i++) {
        former->ends[i] = ends[i].offset;
    }
    control_topic_sync(former->former_control, &former->sync, former_on_users, former);
}

static void former_on_topic(void *data, const struct topic_info *info, const struct error *err)
{
    struct former_topic *former = data;
    if (former_must_retry(former, err)) {
        return;
    }
    if (info == NULL || info->is_imitation) {
        former->done(former->done_data);
        return;
    }
    former->request =
        transport_all_end_offsets(former->host->transport, former->settings.schedules_topic,
                                  info->partitions, former_on_ends, former);
}

static void former_look(void *data)
{
    struct former_topic *former = data;
    struct topic_spec spec = {.name = former->settings.schedules_topic, .skips_config = true};
    former->request = transport_find_topic(former->host->transport, &spec, former_on_topic, former);
}

void former_topic_decide(struct former_topic *former, void (*decided)(void *data), void *data)
{
    former->done = decided;
    former->done_data = data;
    former_look(former);
}

/* ---- Draining ---- */

static void former_on_part_closed(void *data)
{
    struct former_topic *former = data;
    if (--former->closing_count == 0) {
        former->done(former->done_data);
    }
}

static void former_stop_scheduling(struct former_topic *former)
{
    former->is_in_use = false;
    if (former->scheduler) {
        former->closing_count++;
        scheduler_close(former->scheduler, former_on_part_closed, former);
        former->scheduler = NULL;
    }
}

/* Notes whether a partition has drained, if this worker can tell. True if that is on record. */
static bool former_review_partition(struct former_topic *former, size_t partition)
{
    char *key = memory_printf("drained/%zu", partition);
    bool is_drained = control_topic_get(former->control, key) != NULL;
    struct position oldest = POSITION_NONE;
    /* What is newer than the name is ours too, unless the topic has another user. */
    if (!is_drained && former->scheduler &&
        scheduler_find_oldest(former->scheduler, (int32_t)partition, &oldest) &&
        !position_less(oldest,
                       former_has_user(former, false) ? former->ends[partition] : POSITION_LAST)) {
        control_topic_set(former->control, key, "");
    }
    free(key);
    return is_drained;
}

static void former_on_released(void *data)
{
    struct former_topic *former = data;
    control_topic_set(former->control, FORMER_KEY, NULL);
    timer_soon(&former->review);
}

/* Leaves the topic free for another application, and tells commands where this one has gone. */
static void former_release(struct former_topic *former)
{
    const char *prefix = APPLICATION_GROUP_KEY_PREFIX;
    for (const char *key = NULL; (key = control_topic_next(former->control, prefix, key));) {
        control_topic_set(former->former_control, key, NULL);
    }
    char *members = memory_printf("\"app\":\"%s\"", former->host->settings->app);
    control_topic_set(former->former_control, MOVED_KEY, members);
    free(members);
    control_topic_sync(former->former_control, &former->sync, former_on_released, former);
}

static void former_review(void *data)
{
    struct former_topic *former = data;
    if (control_topic_get(former->control, FORMER_KEY) == NULL) {
        LOG(LOG_INFO, "the former schedules topic has drained",
            log_text("topic", former->settings.schedules_topic));
        schedule_writer_inherit(former->host->schedule_writer, NULL, NULL, 0);
        former_stop_scheduling(former);
        return;
    }
    bool is_drained = true;
    for (size_t i = 0; i < former->partition_count; i++) {
        is_drained &= former_review_partition(former, i);
    }
    if (is_drained) {
        former_release(former);
    } else {
        timer_start(&former->review, FORMER_REVIEW_MS);
    }
}

static void former_on_users_reread(void *data)
{
    struct former_topic *former = data;
    control_topic_sync(former->control, &former->sync, former_review, former);
}

static void former_start_if_decided(void *data)
{
    former_topic_start(data);
}

static void former_reconsider(void *data)
{
    struct former_topic *former = data;
    if (former_is_watched(former) && former_has_no_groups(former)) {
        former_topic_decide(former, former_start_if_decided, former);
    } else {
        former_topic_start(former);
    }
}

static void former_on_review(void *data)
{
    struct former_topic *former = data;
    if (former->is_in_use) {
        control_topic_sync(former->former_control, &former->sync, former_on_users_reread, former);
    } else {
        control_topic_sync(former->control, &former->sync, former_reconsider, former);
    }
}

void former_topic_start(struct former_topic *former)
{
    yyjson_val *record = control_topic_get(former->control, FORMER_KEY);
    yyjson_arr_iter ends = yyjson_arr_iter_with(yyjson_obj_get(record, "ends"));
    if (ends.max == 0) {
        /* A scheduler with no scripts leaves the decision to the hosts that have them. */
        if (!former_is_decided(former) || former_is_watched(former)) {
            timer_start(&former->review, FORMER_REVIEW_MS);
        }
        return;
    }
    former->is_in_use = true;
    former->partition_count = ends.max;
    former->ends = memory_resize(former->ends, ends.max * sizeof *former->ends);
    for (size_t i = 0; i < former->partition_count; i++) {
        former->ends[i] = position_from_json(yyjson_arr_iter_next(&ends));
    }
    const struct runtime *host = former->host;
    LOG(LOG_INFO, "also finishing what the application scheduled before it had a name",
        log_text("topic", former->settings.schedules_topic));
    if (former_recorded_stake(former) == STAKE_CANCEL) {
        schedule_writer_inherit(host->schedule_writer, former->settings.schedules_topic,
                                former->ends, former->partition_count);
    }
    timer_start(&former->review, former_grace_left_ms(former));
    if (host->settings->role != ROLE_HANDLERS) {
        former->runtime = *host;
        former->runtime.settings = &former->settings;
        former->runtime.publisher = former->publisher;
        former->scheduler = scheduler_open(&former->runtime);
    }
}

const char *former_topic_in_use(const struct former_topic *former)
{
    return former->is_in_use ? former->settings.schedules_topic : NULL;
}

/* ---- Beginning and end ---- */

struct former_topic *former_topic_new(const struct runtime *host, struct control_topic *control,
                                      const struct properties *groups)
{
    struct former_topic *former = memory_zeroed(1, sizeof *former);
    former->host = host;
    former->control = control;
    former->groups = groups;
    former->closing_count = 1; /* Its control topic, which lasts until the stop. */
    settings_without_app(&former->settings, host->settings);
    former->publisher = publisher_new(host->loop, host->transport, &former->settings);
    former->topic_check =
        topic_check_new(host->loop, host->transport, &former->settings, former->publisher);
    struct topic_spec spec = {.name = former->settings.control_topic, .skips_config = true};
    former->former_control =
        control_topic_new(host->loop, host->transport, former->publisher, &spec);
    timer_init(&former->again, host->loop, former_look, former);
    timer_init(&former->review, host->loop, former_on_review, former);
    return former;
}

void former_topic_stop(struct former_topic *former, void (*stopped)(void *data), void *data)
{
    former->done = stopped;
    former->done_data = data;
    former->settings.drain_timeout_ms = former->host->settings->drain_timeout_ms;
    control_sync_cancel(&former->sync);
    transport_abandon(former->host->transport, former->request);
    timer_stop(&former->again);
    timer_stop(&former->review);
    former_stop_scheduling(former);
    control_topic_stop(former->former_control, former_on_part_closed, former);
}

void former_topic_free(struct former_topic *former)
{
    control_topic_free(former->former_control);
    publisher_free(former->publisher);
    topic_check_free(former->topic_check);
    settings_free_topics(&former->settings);
    free(former->ends);
    free(former);
}
