/* A pause and a skip are records that stand. A command is a record that asks each worker to act
 * once and to reply, and that expires if its author dies. */
#include "consume/operator.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/memory.h"
#include "engine/hurry.h"

#define COMMAND_PREFIX "command/"
#define SKIP_PREFIX "skip/"
#define REPLY_BUSY "\"done\":false"

enum {
    OPERATOR_AGAIN_MS = 100,
    SKIP_KEPT_MS = 10 * 60 * 1000, /* After its dead letter, in case a crash beats the commit. */
};

static struct control_topic *link_control(const struct operator_link *link)
{
    return link->engine->runtime->control;
}

/* NULL unless the record is this group's, and has not expired. */
static yyjson_val *link_find(const struct operator_link *link, const char *key)
{
    yyjson_val *record = control_topic_get(link_control(link), key);
    yyjson_val *expires = yyjson_obj_get(record, "expires");
    bool has_expired = expires && yyjson_get_num(expires) < (double)loop_wall_ms(link->review.loop);
    return !has_expired && yyjson_equals_str(yyjson_obj_get(record, "group"), link->engine->group)
               ? record
               : NULL;
}

/* Takes `key` and `members`. */
static void link_write(const struct operator_link *link, char *key, char *members)
{
    if (control_topic_is_writable(link_control(link))) {
        control_topic_set(link_control(link), key, members);
    }
    free(key);
    free(members);
}

/* ---- The pause ---- */

static void link_review_pause(struct operator_link *link)
{
    struct engine *engine = link->engine;
    char *key = memory_printf("pause/%s", engine->group);
    bool is_paused = link_find(link, key) != NULL;
    free(key);
    if (is_paused != link->is_paused) {
        LOG(LOG_INFO, is_paused ? "paused by an operator" : "resumed by an operator",
            log_text("group", engine->group));
    }
    link->is_paused = engine->is_paused = is_paused;
    engine_wake(engine);
}

/* ---- Skips ---- */

static bool skip_read(struct skip *skip, yyjson_val *record)
{
    struct slice topic = slice_of(yyjson_get_str(yyjson_obj_get(record, "topic")));
    *skip = (struct skip){
        .partition = yyjson_get_int(yyjson_obj_get(record, "partition")),
        .offset = position_from_json(yyjson_obj_get(record, "offset")),
        .state = yyjson_obj_get(record, "expires") ? SKIP_DONE : SKIP_PENDING,
        .is_recorded = yyjson_obj_get(record, "expires") != NULL,
    };
    if (topic.size == 0 || topic.size >= sizeof skip->topic) {
        return false;
    }
    memcpy(skip->topic, topic.data, topic.size);
    return true;
}

static void link_record_skipped(const struct operator_link *link, const char *key,
                                yyjson_val *record)
{
    yyjson_mut_doc *doc = yyjson_mut_doc_new(NULL);
    yyjson_mut_doc_set_root(doc, yyjson_val_mut_copy(doc, record));
    yyjson_mut_obj_add_int(doc, doc->root, "expires",
                           loop_wall_ms(link->review.loop) + SKIP_KEPT_MS);
    yyjson_doc *done = yyjson_mut_doc_imut_copy(doc, NULL);
    if (control_topic_is_writable(link_control(link))) {
        control_topic_copy(link_control(link), key, yyjson_doc_get_root(done));
    }
    yyjson_doc_free(done);
    yyjson_mut_doc_free(doc);
}

static void link_review_skips(struct operator_link *link)
{
    struct skips *skips = &link->engine->skips;
    struct buffer items = {0};
    bool has_news = false;
    for (const char *key = NULL;
         (key = control_topic_next(link_control(link), SKIP_PREFIX, key));) {
        yyjson_val *record = link_find(link, key);
        struct skip skip;
        if (!skip_read(&skip, record)) {
            continue;
        }
        const struct skip *known = skips_find(
            skips, &(struct origin){slice_of(skip.topic), skip.partition, skip.offset, 0});
        if (known && known->is_recorded && !skip.is_recorded) {
            known = NULL; /* An operator has asked again. */
        }
        if (known && known->state == SKIP_JUST_DONE && skip.state == SKIP_PENDING) {
            link_record_skipped(link, key, record);
        }
        skip.state = known && known->state != SKIP_PENDING ? SKIP_DONE : skip.state;
        has_news = has_news || (known == NULL && skip.state == SKIP_PENDING);
        buffer_append(&items, (struct slice){(const char *)&skip, sizeof skip});
    }
    free(skips->items);
    skips->items = (struct skip *)(void *)items.data;
    skips->count = items.size / sizeof(struct skip);
    if (has_news) {
        hurry_skips(link->engine);
    }
}

/* ---- Commands ---- */

static bool command_is(yyjson_val *command, const char *action)
{
    return yyjson_equals_str(yyjson_obj_get(command, "action"), action);
}

/* Free the result. */
static char *link_carry_out(struct operator_link *link, yyjson_val *command, bool has_left)
{
    if ((command_is(command, "pause") && link->engine->running_count > 0) ||
        (command_is(command, "leave") && !has_left)) {
        return memory_strdup(REPLY_BUSY);
    }
    int64_t count = command_is(command, "retry") ? hurry_retries(link->engine) : 0;
    return memory_printf("\"done\":true,\"events\":%" PRId64 ",\"probing\":%s", count,
                         link->engine->breaker.is_open ? "true" : "false");
}

static bool link_must_leave(const struct operator_link *link)
{
    for (const char *key = NULL;
         (key = control_topic_next(link_control(link), COMMAND_PREFIX, key));) {
        if (command_is(link_find(link, key), "leave")) {
            return true;
        }
    }
    return false;
}

/* While a command stands it is looked at again, since it may finish or expire. */
static void link_review_commands(struct operator_link *link)
{
    const struct settings *settings = link->engine->runtime->settings;
    bool has_left = link->leave(link->data, link_must_leave(link));
    struct properties replies = {0};
    for (const char *key = NULL;
         (key = control_topic_next(link_control(link), COMMAND_PREFIX, key));) {
        yyjson_val *command = link_find(link, key);
        if (command == NULL) {
            continue;
        }
        const char *last = properties_get(&link->replies, key);
        char *reply = last && strcmp(last, REPLY_BUSY) != 0
                          ? memory_strdup(last)
                          : link_carry_out(link, command, has_left);
        if (last == NULL || strcmp(last, reply) != 0) {
            link_write(link,
                       memory_printf("reply/%s/%" PRId64 "-%" PRId64, key + strlen(COMMAND_PREFIX),
                                     settings->host_id, settings->worker_index),
                       memory_strdup(reply));
        }
        properties_set(&replies, key, reply);
        free(reply);
        timer_start(&link->review, OPERATOR_AGAIN_MS);
    }
    properties_free(&link->replies);
    link->replies = replies;
}

/* ---- The whole ---- */

static void link_on_review(void *data)
{
    struct operator_link *link = data;
    struct engine *engine = link->engine;
    if (control_topic_is_synced(link_control(link))) {
        link_review_pause(link);
        link_review_skips(link);
        link_review_commands(link);
        return;
    }
    /* A group on another cluster starts early. It may be paused, but must not wait out an outage of
     * the host's own cluster to hear so. */
    engine->is_paused =
        !engine->is_broadcast && transport_outage(engine->runtime->transport) == NULL;
    engine_wake(engine);
    timer_start(&link->review, OPERATOR_AGAIN_MS);
}

void operator_link_init(struct operator_link *link, struct engine *engine,
                        bool (*leave)(void *data, bool must_leave), void *data)
{
    const struct runtime *runtime = engine->runtime;
    *link = (struct operator_link){.engine = engine, .leave = leave, .data = data};
    list_init(&link->watcher.link);
    timer_init(&link->review, runtime->loop, link_on_review, link);
    engine->skips.on_done = &link->review;
    if (runtime->control && transport_can(runtime->transport, TRANSPORT_ADMINISTERS)) {
        control_topic_watch(runtime->control, &link->watcher, &link->review);
        link_on_review(link);
    }
}

void operator_link_free(struct operator_link *link)
{
    control_watcher_stop(&link->watcher);
    timer_stop(&link->review);
    properties_free(&link->replies);
    free(link->engine->skips.items);
}
