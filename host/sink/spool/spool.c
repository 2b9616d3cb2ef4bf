/* A write waits in one line, and leaves its front either for the channel or for the disk. The two
 * are never in use at once, so nothing overtakes. */
#include "base/memory.h"
#include "base/text.h"
#include "sink/spool/spool_internal.h"

enum {
    LOOK_IDLE_MS = 100,
    LOOK_WAITING_MS = 5, /* What another worker does wakes nobody here. */
    STOP_PATIENCE_MS = 1500,
};

static const struct metric_spec buffered_metric = {
    .name = "neap_store_forward_buffered_total",
    .help = "Records that were synced to a sink's queue.",
    .labels = "sink",
};

static const struct metric_spec dropped_metric = {
    .name = "neap_store_forward_dropped_total",
    .help = "Records that a sink's queue had no room for.",
    .labels = "sink",
};

static struct spool *spool_of(const struct writer *writer)
{
    return CONTAINER_OF(writer, struct spool, writer);
}

/* ---- Items ---- */

/* Puts it before `position`. */
static void item_new(struct spool *spool, struct list *position, struct write *given)
{
    struct spool_item *item = memory_alloc(sizeof *item);
    *item = (struct spool_item){.spool = spool, .given = given, .since_ms = spool_now_ms(spool)};
    list_append(position, &item->link);
    given->writer_data = item;
}

static void item_give_up(struct spool_item *item)
{
    if (item->copy) {
        write_abandon(item->copy);
    }
    item_free(item);
}

/* ---- To the broker ---- */

static void item_on_written(struct write *copy, const struct error *err)
{
    struct spool_item *item = copy->data;
    timer_soon(&item->spool->step);
    if (item->given) {
        item->given->send.record.partition = copy->send.record.partition;
    }
    item_finish(item, copy->send.record.offset, err);
}

static void spool_pass_on(struct spool *spool)
{
    spool->is_storing = spool->is_dropping = false;
    spool->blockage.message[0] = '\0';
    LIST_EACH (link, &spool->waiting) {
        struct spool_item *item = item_of(link);
        item_move(item, &spool->direct);
        item->since_ms = spool_now_ms(spool);
        item->copy = write_new(&item->given->send.record);
        item->copy->data = item;
        item->copy->impatient = item->given->impatient;
        item->copy->writer = channel_writer(spool->channel);
        publisher_send(spool->runtime->publisher, item->copy, item_on_written);
    }
}

/* Whether writes fail for want of a connection, and not because the broker says no. */
static bool spool_is_cut_off(struct spool *spool)
{
    int64_t now_ms = spool_now_ms(spool);
    if (channel_is_refused(spool->channel)) {
        spool->refused_ms = now_ms;
        return false;
    }
    if (channel_outage(spool->channel)) {
        return true;
    }
    if (list_is_empty(&spool->direct)) {
        return false;
    }
    const struct spool_item *oldest = item_of(spool->direct.next);
    const struct spool_spec *spec = &spool->spec;
    int64_t patience_ms = channel_may_land(oldest->copy) ? spec->deliver_ms : spec->accept_ms;
    return now_ms - oldest->since_ms >= patience_ms && now_ms - spool->refused_ms >= patience_ms;
}

/* Takes all that the channel has back to the front of the line. */
static void spool_recall(struct spool *spool)
{
    struct list *front = spool->waiting.next;
    LIST_EACH (link, &spool->direct) {
        struct spool_item *item = item_of(link);
        if (item->given) {
            item_new(spool, front, item->given);
            item->given = NULL;
        }
        if (channel_may_land(item->copy)) {
            item_move(item, &spool->strays);
        } else {
            item->copy->impatient = false; /* No caller has waited in vain. */
            item_give_up(item);
        }
    }
}

/* ---- Steps ---- */

/* A worker lowers its flag after the level has risen, so they are read in this order. */
static bool spool_has_replay(const struct spool *spool)
{
    const struct spool_dir *dir = spool->dir;
    return !list_is_empty(&spool->appending) || !list_is_empty(&spool->strays) ||
           spool_dir_has_flag(dir, SPOOL_DIR_APPENDING) || spool_dir_may_have_records(dir);
}

/* The line waits for the replay to end, but no longer than it would for the broker: on a slow link,
 * the last of the queue can take minutes. */
static bool spool_awaits_replay(const struct spool *spool)
{
    int64_t waited_ms = spool_now_ms(spool) - item_of(spool->waiting.next)->since_ms;
    return waited_ms < spool->spec.deliver_ms && spool_dir_has_flag(spool->dir, SPOOL_DIR_CLOSING);
}

static void spool_route(struct spool *spool)
{
    struct spool_dir *dir = spool->dir;
    bool is_cut_off = spool_is_cut_off(spool);
    if (is_cut_off) {
        spool_recall(spool);
    }
    if (list_is_empty(&spool->appending)) {
        spool_requeue_bounced(spool);
    }
    spool_dir_set_flag(dir, SPOOL_DIR_STRAYS, !list_is_empty(&spool->strays));
    spool_dir_set_flag(dir, SPOOL_DIR_APPENDING, !list_is_empty(&spool->appending));
    if (list_is_empty(&spool->waiting)) {
        if (list_is_empty(&spool->appending) && list_is_empty(&spool->bounced)) {
            spool->blockage.message[0] = '\0';
        }
    } else if (!is_cut_off && !spool_has_replay(spool)) {
        spool_pass_on(spool);
    } else if (list_is_empty(&spool->direct) && !spool_awaits_replay(spool)) {
        spool_store(spool);
    }
}

static void spool_log_left(const struct spool *spool, const char *message)
{
    uint64_t count = spool_dir_level(spool->dir).count;
    if (count > 0) {
        LOG(LOG_WARN, message, log_text("sink", spool->name), log_text("path", spool->dir->folder),
            log_integer("records", (int64_t)count));
    }
}

static void spool_change_dir(struct spool *spool)
{
    spool_dir_release(spool->dir);
    spool->dir = spool->wanted;
    if (spool->dir) {
        spool_dir_share(spool->dir);
    }
}

static void spool_wind_down(struct spool *spool)
{
    if (spool_now_ms(spool) >= spool->stop_at_ms || channel_outage(spool->channel)) {
        spool_replay_abandon(spool->replay);
    }
    spool_replay_step(spool->replay, spool->dir, false);
    if (!spool_replay_is_idle(spool->replay) || !list_is_empty(&spool->appending)) {
        timer_start(&spool->step, LOOK_WAITING_MS);
        return;
    }
    spool_log_left(spool, "stopping with records in a sink's queue; they are sent when a "
                          "sink next has that path");
    spool_change_dir(spool);
}

static void spool_on_step(void *data)
{
    struct spool *spool = data;
    if (spool->dir && spool->is_stopping) {
        spool_wind_down(spool);
        return;
    }
    if (spool->dir) {
        spool_dir_tend(spool->dir,
                       list_is_empty(&spool->appending) && spool_replay_is_idle(spool->replay));
        spool_replay_step(spool->replay, spool->dir, true);
    }
    if (spool->dir && spool->dir != spool->wanted && spool_replay_is_idle(spool->replay) &&
        !spool_has_replay(spool)) {
        spool_requeue_bounced(spool);
        spool_change_dir(spool);
    }
    if (spool->dir == NULL) {
        spool_pass_on(spool);
        return;
    }
    spool_route(spool);
    if (!timer_is_running(&spool->step)) {
        bool is_brief = !list_is_empty(&spool->waiting) && !spool->blockage.message[0];
        timer_start(&spool->step, is_brief ? LOOK_WAITING_MS : LOOK_IDLE_MS);
    }
}

/* ---- The writer ---- */

static void spool_send(struct writer *writer, struct write *write)
{
    struct spool *spool = spool_of(writer);
    struct record *record = &write->send.record;
    if (record->timestamp_ms == 0) { /* Or it would get the time of its replay. */
        record->timestamp_ms = loop_wall_ms(spool->runtime->loop);
    }
    item_new(spool, &spool->waiting, write);
    timer_soon(&spool->step);
}

static bool item_may_land(const struct spool_item *item)
{
    return item->is_appending || (item->copy && channel_may_land(item->copy));
}

static void spool_abandon(struct writer *writer, struct write *write)
{
    (void)writer;
    struct spool_item *item = write->writer_data;
    item->given = NULL;
    if (!item_may_land(item)) {
        item_give_up(item);
    }
}

static const char *spool_blocked_reason(const struct spool *spool)
{
    if (spool->blockage.message[0]) {
        return spool->blockage.message;
    }
    const char *blocked_reason = spool_replay_blocked_reason(spool->replay);
    return blocked_reason ? blocked_reason : channel_blocked_reason(spool->channel);
}

static const char *spool_write_blocked_reason(const struct writer *writer,
                                              const struct write *write)
{
    const struct spool *spool = spool_of(writer);
    const struct spool_item *item = write->writer_data;
    /* An outage holds up no write that is on its way to the disk. */
    if (spool->blockage.message[0] || item->copy || !list_is_empty(&spool->direct)) {
        return spool_blocked_reason(spool);
    }
    return NULL;
}

/* ---- The spool ---- */

struct spool *spool_new(const struct runtime *runtime, const char *name, struct channel *channel)
{
    struct slice label = slice_of(name);
    struct spool *spool = memory_alloc(sizeof *spool);
    *spool = (struct spool){
        .writer = {spool_send, spool_abandon, spool_write_blocked_reason},
        .runtime = runtime,
        .name = name,
        .channel = channel,
        .replay = spool_replay_new(runtime, name, channel, &spool->step),
        .buffered = metrics_series(runtime->metrics, &buffered_metric, &label),
        .dropped = metrics_series(runtime->metrics, &dropped_metric, &label),
    };
    list_init(&spool->waiting);
    list_init(&spool->direct);
    list_init(&spool->appending);
    list_init(&spool->bounced);
    list_init(&spool->strays);
    timer_init(&spool->step, runtime->loop, spool_on_step, spool);
    return spool;
}

static void spool_want(struct spool *spool, struct spool_dir *dir)
{
    spool_dir_release(spool->wanted);
    spool->wanted = dir;
    if (spool->dir == NULL) {
        spool_change_dir(spool);
    } else if (spool->dir != dir && !spool->is_stopping) {
        spool_log_left(spool, "the scripts no longer name a queue that has records; it is "
                              "used until it is empty, but not after a restart");
    }
    timer_soon(&spool->step);
}

void spool_configure(struct spool *spool, const struct sink_spec *spec, struct spool_dir *dir)
{
    spool_replay_configure(spool->replay, spec);
    spool->spec = spec->forward;
    spool->spec.path = NULL;
    spool_want(spool, dir);
}

void spool_retire(struct spool *spool)
{
    spool_replay_hurry(spool->replay);
    spool_want(spool, NULL);
}

void spool_stop(struct spool *spool)
{
    spool->is_stopping = true;
    spool->stop_at_ms = spool_now_ms(spool) + STOP_PATIENCE_MS;
    spool_recall(spool);
    CHECK(list_is_empty(&spool->waiting));
    LIST_EACH (link, &spool->strays) {
        item_of(link)->copy->impatient = false;
        item_give_up(item_of(link));
    }
    spool_want(spool, NULL);
}

void spool_free(struct spool *spool)
{
    CHECK(spool->dir == NULL);
    spool_requeue_bounced(spool);
    spool_replay_free(spool->replay);
    timer_stop(&spool->step);
    free(spool);
}

bool spool_has_dir(const struct spool *spool)
{
    return spool->dir != NULL;
}

struct writer *spool_writer(struct spool *spool)
{
    return &spool->writer;
}

yyjson_mut_val *spool_status(const struct spool *spool, yyjson_mut_doc *doc)
{
    const struct spool_dir *dir = spool->dir;
    struct queue_level level = spool_dir_level(dir);
    yyjson_mut_val *status = yyjson_mut_obj(doc);
    yyjson_mut_obj_add_val(doc, status, "path", text_to_json(doc, slice_of(dir->folder)));
    yyjson_mut_obj_add_uint(doc, status, "records", level.count);
    yyjson_mut_obj_add_uint(doc, status, "bytes", level.bytes);
    yyjson_mut_obj_add_uint(doc, status, "max_bytes", spool->spec.max_bytes);
    yyjson_mut_obj_add_bool(doc, status, "blocked", spool->blockage.message[0] != '\0');
    yyjson_mut_obj_add_bool(doc, status, "reader", !spool_replay_is_idle(spool->replay));
    const char *blocked_reason =
        dir->failure.message[0] ? dir->failure.message : spool_blocked_reason(spool);
    if (blocked_reason) {
        yyjson_mut_obj_add_val(doc, status, "held_by", text_to_json(doc, slice_of(blocked_reason)));
    }
    return status;
}
