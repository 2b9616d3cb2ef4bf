/* A partition is restored in three steps: a look at the topic, a question for the partition's end,
 * and a read up to there. The end is the high watermark and the read skips what was aborted, so
 * restoring waits for every transaction that a former owner may still commit. */
#include "state/state_log.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/memory.h"
#include "format/failure.h"
#include "produce/publisher.h"
#include "runtime/settings.h"
#include "transport/metadata.h"

enum {
    WATCH_MS = 2000,
    WATCH_UNUSED_MS = 30000,
    WATCH_DENIED_MS = 600000, /* The broker logs each denial. */
    ASK_AGAIN_MS = 250,
    OPEN_AGAIN_MS = 2000,
    SAVE_MS = 1000,
    REPORT_MS = 5000,
    USUAL_TOMBSTONE_LIFE_MS = 24 * 60 * 60 * 1000,
};

/* A partition that the reader holds, or has been asked to. */
struct state_read {
    struct list link;
    int32_t index;
    struct state_partition *owner; /* NULL once it is to be dropped. */
    struct partition *partition;   /* NULL until it has come. */
};

struct state_log {
    const struct runtime *runtime;
    const char *group;
    char *topic;
    struct timer *on_change; /* May be NULL. */
    struct list partitions;
    struct timer step;

    struct topic_watch watch;
    bool needs_look;
    bool is_looking; /* The open question was asked after every partition was opened. */
    int32_t required_count;
    struct state_log_info info;
    struct error obstacle;
    bool has_logged_obstacle;
    bool is_readable;
    bool is_writable;
    int64_t tombstone_life_ms;

    struct request *ends_request;
    struct consumer *reader;
    bool is_reader_stale; /* It has read a topic that has since been replaced. */
    bool is_reader_closing;
    struct list reads;

    bool is_stopping;
    void (*closed)(void *data);
    void *closed_data;
};

static struct state_partition *partition_at(const struct list *link)
{
    return CONTAINER_OF(link, struct state_partition, link);
}

/* ---- One partition ---- */

static void partition_log(const struct state_partition *partition, enum log_level level,
                          const char *message, const char *cause)
{
    const struct state_log *log = partition->log;
    LOG(level, message, log_text("group", log->group), log_text("topic", log->topic),
        log_integer("partition", partition->index), log_text("cause", cause),
        LOG_POSITION("from", partition->from), LOG_POSITION("offset", partition->read.position),
        LOG_POSITION("end", partition->end),
        log_integer("elapsed_ms", loop_now_ms(log->step.loop) - partition->began_ms));
}

static void partition_stop_reading(struct state_partition *partition)
{
    if (partition->reading) {
        partition->reading->owner = NULL;
        partition->reading = NULL;
    }
    timer_soon(&partition->log->step);
}

static void partition_set_fault(struct state_partition *partition, const char *cause)
{
    if (cause && !slice_equal(slice_of(cause), slice_of(partition->fault))) {
        partition_log(partition, LOG_ERROR, "a partition's state cannot be restored", cause);
    }
    free(partition->fault);
    partition->fault = cause ? memory_strdup(cause) : NULL;
}

static void partition_break(struct state_partition *partition, const char *cause)
{
    if (partition->phase != STATE_BROKEN) {
        partition_log(partition, LOG_ERROR, "a partition's state must be restored again", cause);
        partition->phase = STATE_BROKEN;
        partition_stop_reading(partition);
        timer_soon(partition->on_change);
    }
}

/* Restoring starts again after a pause. An owner that is running must start again itself. */
static void partition_give_up(struct state_partition *partition, const char *cause)
{
    if (partition->phase >= STATE_OPEN) {
        partition_break(partition, cause);
        return;
    }
    partition_set_fault(partition, cause);
    partition_stop_reading(partition);
    state_copy_free(partition->copy, false);
    partition->copy = NULL;
    partition->phase = partition->phase == STATE_ABSENT ? STATE_ABSENT : STATE_LOOKING;
    partition->needs_end = true;
    partition->try_at_ms = loop_now_ms(partition->save.loop) + OPEN_AGAIN_MS;
}

bool state_partition_is_sound(struct state_partition *partition)
{
    const struct error *failure = partition->copy ? state_copy_failure(partition->copy) : NULL;
    if (failure) {
        struct error cause = *failure;
        partition_give_up(partition, cause.message);
    }
    return failure == NULL && partition->phase != STATE_BROKEN;
}

static void partition_on_save(void *data)
{
    struct state_partition *partition = data;
    if (partition->copy) {
        state_copy_save(partition->copy);
        state_partition_is_sound(partition);
    }
}

void state_partition_advance(struct state_partition *partition, struct state_mark mark)
{
    struct state_progress *progress = state_copy_progress(partition->copy);
    progress->position = mark.position;
    progress->as_of_ms = mark.as_of_ms;
    if (!timer_is_running(&partition->save)) {
        timer_start(&partition->save, SAVE_MS);
    }
}

void state_partition_apply(struct state_partition *partition, struct slice key, struct slice value,
                           struct position offset)
{
    state_copy_apply(partition->copy, key, value);
    /* After another's record, the position stays, and the next restore reads on from there. */
    if (position_equal(offset, state_copy_progress(partition->copy)->position)) {
        state_partition_advance(partition, (struct state_mark){position_next(offset),
                                                               loop_wall_ms(partition->save.loop)});
    }
}

static void partition_finish_if_read(struct state_partition *partition)
{
    if (position_less(partition->read.position, partition->end) || partition->foreign.size > 0) {
        return;
    }
    int64_t elapsed_ms = loop_now_ms(partition->save.loop) - partition->began_ms;
    partition->read.as_of_ms = loop_wall_ms(partition->save.loop) - elapsed_ms;
    state_partition_advance(partition, partition->read);
    state_copy_save(partition->copy);
    if (!state_partition_is_sound(partition)) {
        return;
    }
    partition_set_fault(partition, NULL);
    partition_log(partition, position_equal(partition->end, POSITION_FIRST) ? LOG_DEBUG : LOG_INFO,
                  "state restored", NULL);
    partition->phase = STATE_OPEN;
    publisher_expect(partition->log->runtime->publisher, partition->log->topic);
    if (partition->topic) {
        partition_stop_reading(partition);
    }
    timer_soon(partition->on_change);
}

static struct state_copy *partition_open_copy(const struct state_partition *partition,
                                              struct error *err)
{
    const struct state_log *log = partition->log;
    const struct settings *settings = log->runtime->settings;
    char *folder = memory_printf("%s/%s", settings->copies_dir ? settings->copies_dir : settings->state_dir, log->topic);
    char digest[FAILURE_DIGEST_BYTES + 1] = "";
    if (partition->topic) {
        failure_digest(&(struct record){.key = slice_of(partition->topic)}, digest);
    }
    char *name = memory_printf("%" PRId32 "%s%.16s", partition->index, *digest ? "-" : "", digest);
    /* With no id, the topic is known to be the same only for as long as the host runs. */
    char *identity = topic_id_is_known(&log->info.id) ? memory_strdup(log->info.id.text)
                                                      : memory_printf("%" PRId64, settings->host_id);
    struct state_copy *copy = state_copy_open(&(struct state_copy_spec){.folder = folder, .name = settings->copies_dir ? name : NULL, .identity = identity, .topic = partition->topic}, err);
    free(identity);
    free(name);
    free(folder);
    return copy;
}

static void partition_begin_restore(struct state_partition *partition, struct position end)
{
    const struct state_log *log = partition->log;
    struct error err;
    partition->end = end;
    if (partition->topic && position_equal(end, POSITION_FIRST)) {
        partition->phase = STATE_ABSENT;
        timer_soon(partition->on_change);
        if (!partition->is_wanted) {
            return;
        }
    }
    partition->copy = partition_open_copy(partition, &err);
    if (partition->copy == NULL) {
        partition_give_up(partition, err.message);
        return;
    }
    /* Compaction may have dropped tombstones that an old copy has not seen. */
    struct state_progress *progress = state_copy_progress(partition->copy);
    int64_t now_ms = loop_wall_ms(log->step.loop);
    if (position_less(end, progress->position)) {
        partition_log(partition, LOG_ERROR, "the state log has lost its last records", NULL);
        state_copy_clear(partition->copy);
    } else if (now_ms - progress->as_of_ms > log->tombstone_life_ms / 2) {
        state_copy_clear(partition->copy);
    }
    partition->read = (struct state_mark){progress->position,
                                          progress->as_of_ms > 0 ? progress->as_of_ms : now_ms};
    partition->from = progress->position;
    partition->phase = STATE_RESTORING;
    partition->report_at_ms = loop_now_ms(log->step.loop) + REPORT_MS;
    if (position_less(partition->from, end)) {
        partition_log(partition, LOG_INFO, "restoring state", NULL);
    }
    partition_finish_if_read(partition);
}

/* ---- Reading ---- */

static struct state_read *log_find_read(const struct state_log *log, int32_t index)
{
    LIST_EACH (link, &log->reads) {
        if (CONTAINER_OF(link, struct state_read, link)->index == index) {
            return CONTAINER_OF(link, struct state_read, link);
        }
    }
    return NULL;
}

static void reader_on_assign(void *data, struct partition **partitions, size_t count)
{
    struct state_log *log = data;
    for (size_t i = 0; i < count; i++) {
        struct state_read *read = partitions[i]->data = log_find_read(log, partitions[i]->index);
        read->partition = partitions[i];
    }
    timer_soon(&log->step);
}

/* What cannot be read may have been state, so restoring does not end until it has been removed. */
static void partition_restore_record(struct state_partition *partition, const struct record *record)
{
    struct state_record read;
    struct error err;
    if (record->value.data == NULL && slice_equal(record->key, buffer_slice(&partition->foreign))) {
        partition->foreign.size = 0;
    }
    if (state_record_read(&read, record->key, record->value, &err)) {
        state_copy_apply(partition->copy, record->key, record->value);
    } else if (record->value.data && partition->foreign.size == 0) {
        buffer_append(&partition->foreign, record->key);
        error_wrap(&err, "the record at offset %s cannot be read", POSITION_TEXT(record->offset));
        partition_set_fault(partition, err.message);
    }
    if (partition->foreign.size == 0) {
        state_partition_advance(partition, partition->read);
    }
    partition_finish_if_read(partition);
}

static void reader_on_record(void *data, struct partition *source, const struct record *record)
{
    (void)data;
    struct state_partition *partition = ((struct state_read *)source->data)->owner;
    if (partition == NULL) {
        return;
    }
    if (position_less(record->offset, partition->read.position)) {
        state_copy_clear(partition->copy);
        partition_give_up(partition, "the state log has been cut back");
        return;
    }
    partition->read.position = position_next(record->offset);
    struct state_record read;
    if (partition->phase == STATE_RESTORING) {
        partition_restore_record(partition, record);
    } else if (record->key.size > 0 && record->key.data[0] == STATE_WAITING &&
               state_record_read(&read, record->key, record->value, &(struct error){0}) &&
               read.is_forwarded && read.rank == 0 &&
               state_copy_get(partition->copy, record->key).data == NULL) {
        /* Once the owner has tried it, it has a rank. All else here is the owner's own. */
        state_copy_apply(partition->copy, record->key, record->value);
        timer_soon(partition->on_change);
    }
}

static void reader_on_end(void *data, struct partition *source, struct position end)
{
    struct state_log *log = data;
    struct state_partition *partition = ((struct state_read *)source->data)->owner;
    if (partition) {
        partition->read.position = position_max(partition->read.position, end);
        if (partition->phase == STATE_RESTORING) {
            partition_finish_if_read(partition);
        } else {
            partition->read.as_of_ms = loop_wall_ms(log->step.loop);
        }
    }
}

static void reader_on_closed(void *data)
{
    struct state_log *log = data;
    log->is_reader_closing = false;
    timer_soon(&log->step);
}

static void log_begin_read(struct state_log *log, struct state_partition *partition)
{
    static const struct consumer_callbacks callbacks = {
        .on_assign = reader_on_assign, .on_record = reader_on_record, .on_end = reader_on_end};
    const struct consumer_spec spec = {.topics = (const char *const *)&log->topic,
                                       .topic_count = 1,
                                       .start = START_BEGINNING,
                                       .is_dynamic = true,
                                       .callbacks = &callbacks,
                                       .data = log};
    struct error err;
    log->reader = log->reader ? log->reader : transport_consume(log->runtime->transport, &spec, &err);
    if (log->reader == NULL) {
        runtime_fail(log->runtime, &err);
        return;
    }
    partition->reading = memory_alloc(sizeof *partition->reading);
    *partition->reading = (struct state_read){.index = partition->index, .owner = partition};
    list_append(&log->reads, &partition->reading->link);
    consumer_add(log->reader,
                 &(struct partition_offset){.topic = log->topic,
                                            .partition = partition->index,
                                            .offset = partition->read.position},
                 1);
}

/* A consumer costs threads and connections, so there is one only while something is read. */
static void log_review_reads(struct state_log *log)
{
    bool must_close = log->is_reader_stale || log->closed;
    LIST_EACH (link, &log->reads) {
        struct state_read *read = CONTAINER_OF(link, struct state_read, link);
        if (read->owner == NULL && (read->partition || must_close)) {
            if (!must_close) {
                consumer_drop(log->reader, read->partition);
            }
            list_remove(link);
            free(read);
        }
    }
    LIST_EACH (link, &log->partitions) {
        struct state_partition *partition = partition_at(link);
        bool must_read = partition->phase == STATE_RESTORING ||
                         (partition->phase == STATE_OPEN && partition->topic == NULL);
        if (must_read && !must_close && !log->is_reader_closing &&
            log_find_read(log, partition->index) == NULL) {
            log_begin_read(log, partition);
        }
    }
    if (log->reader && list_is_empty(&log->reads)) {
        log->is_reader_closing = true;
        consumer_close(log->reader, reader_on_closed, log);
        log->reader = NULL;
    } else if (log->is_reader_stale) {
        timer_soon(&log->step);
    }
    log->is_reader_stale = false;
}

/* ---- The ends ---- */

static void log_on_ends(void *data, const struct end_offset *ends, size_t count,
                        const struct error *err)
{
    struct state_log *log = data;
    log->ends_request = NULL;
    LIST_EACH (link, &log->partitions) {
        struct state_partition *partition = partition_at(link);
        if (partition->is_asking && err) {
            partition->needs_end = true;
            partition->try_at_ms = loop_now_ms(log->step.loop) + ASK_AGAIN_MS;
        }
        for (size_t i = 0; partition->is_asking && i < count; i++) {
            if (ends[i].partition == partition->index) {
                partition_begin_restore(partition, ends[i].offset);
            }
        }
        partition->is_asking = false;
    }
    timer_soon(&log->step);
}

static void log_ask_ends(struct state_log *log)
{
    int32_t *indexes = memory_zeroed((size_t)log->info.partition_count + 1, sizeof *indexes);
    LIST_EACH (link, &log->partitions) {
        struct state_partition *partition = partition_at(link);
        if (partition->needs_end && partition->index < log->info.partition_count &&
            partition->try_at_ms <= loop_now_ms(log->step.loop)) {
            partition->needs_end = false;
            partition->is_asking = true;
            indexes[partition->index] = 1;
        }
    }
    size_t count = 0;
    for (int32_t index = 0; index < log->info.partition_count; index++) {
        if (indexes[index]) {
            indexes[count++] = index;
        }
    }
    if (count > 0) {
        log->ends_request = transport_end_offsets(log->runtime->transport, log->topic, indexes,
                                                  count, log_on_ends, log);
    }
    free(indexes);
}

/* ---- The topic ---- */

static void log_report_obstacle(struct state_log *log)
{
    if (log->info.obstacle && !log->has_logged_obstacle) {
        log->has_logged_obstacle = true;
        LOG(LOG_WARN, "there can be no state log, so retries wait in place and hold their lanes",
            log_text("group", log->group), log_text("cause", log->info.obstacle));
    }
}

/* Returns false if it has found an obstacle. */
static bool log_judge(struct state_log *log, const struct topic_info *info)
{
    struct error *obstacle = &log->obstacle;
    log->is_readable = !info->denies_read;
    log->is_writable = false;
    log->tombstone_life_ms = info->config ? info->tombstone_life_ms : USUAL_TOMBSTONE_LIFE_MS;
    if (info->denies_read || info->denies_write) {
        return FAIL(obstacle, ERROR_DENIED, "grant this user Read and Write on the topic %s",
                    log->topic);
    }
    if (info->config && transport_judge_topic(log->runtime->transport, TOPIC_FOR_STATE, log->topic,
                                              info->config, obstacle) == TOPIC_LOSSY) {
        return false;
    }
    log->is_writable = true;
    return info->partitions >= log->required_count ||
           FAIL(obstacle, ERROR_INVALID,
                "the topic %s has %" PRId32 " partitions, and its sources have %" PRId32
                "; add partitions to it, or let this user alter it",
                log->topic, info->partitions, log->required_count);
}

static void log_on_lost(struct state_log *log)
{
    log->is_reader_stale = log->reader != NULL;
    LIST_EACH (link, &log->partitions) {
        if (partition_at(link)->phase >= STATE_RESTORING) {
            partition_break(partition_at(link), "the state topic was deleted, with all it held");
        }
    }
}

static void log_take_look(struct state_log *log, const struct topic_info *info,
                          const struct error *err)
{
    bool is_clear = info && log_judge(log, info);
    if (err) {
        log->obstacle = *err;
    }
    if (err && err->code == ERROR_MISSING) {
        error_set(&log->obstacle, err->code,
                  "the topic %s does not exist; create it with cleanup.policy=compact and as many "
                  "partitions as its sources, or let neap create topics",
                  log->topic);
    }
    log->info = (struct state_log_info){
        .is_known = true,
        .partition_count = info ? info->partitions : 0,
        .id = info ? info->id : (struct topic_id){""},
        .obstacle = is_clear || (err && err->code == ERROR_MISSING && log->required_count == 0)
                        ? NULL
                        : log->obstacle.message,
    };
    log->has_logged_obstacle = log->has_logged_obstacle && log->info.obstacle;
    LIST_EACH (link, &log->partitions) {
        struct state_partition *partition = partition_at(link);
        if (partition->phase > STATE_ABSENT || partition->is_asking) {
            continue;
        }
        partition->needs_end = info && log->is_readable && partition->index < info->partitions;
        if (!partition->needs_end && partition->topic) {
            partition->phase = STATE_ABSENT;
            timer_soon(partition->on_change);
        }
        if (partition->topic && (partition->is_wanted || (info && !log->is_readable))) {
            log_report_obstacle(log);
        }
    }
    if (log->on_change) {
        timer_soon(log->on_change);
    }
}

static void log_on_topic(void *data, const struct topic_info *info, const struct error *err)
{
    struct state_log *log = data;
    bool was_look = log->is_looking;
    log->is_looking = false;
    log->watch.spec.skips_config = true;
    log->watch.spec.checks_rights = false;
    log->watch.spec.mode = TOPIC_FIND;
    if (err && err->code == ERROR_UNAVAILABLE) {
        log->needs_look = log->needs_look || was_look;
        timer_start(&log->step, ASK_AGAIN_MS);
        return;
    }
    if (log->info.partition_count > 0 &&
        (info ? topic_ids_conflict(&log->info.id, &info->id) : err->code == ERROR_MISSING)) {
        log_on_lost(log);
        log->needs_look = log->needs_look || !was_look;
    }
    if (was_look && !log->needs_look) {
        log_take_look(log, info, err);
    } else if (log->info.obstacle || (info && info->partitions > log->info.partition_count)) {
        log->needs_look = true; /* It may have been put right. */
    }
    bool is_in_use = log->required_count > 0 || info;
    if (transport_can(log->runtime->transport, TRANSPORT_REACHES_OUT)) {
        topic_watch_start(&log->watch, is_in_use && !log->info.obstacle ? WATCH_MS : !is_in_use && err->code == ERROR_DENIED ? WATCH_DENIED_MS : WATCH_UNUSED_MS);
    }
    timer_soon(&log->step);
}

static void log_look(struct state_log *log)
{
    struct topic_spec *spec = &log->watch.spec;
    properties_free(&spec->config);
    *spec = publisher_topic_spec(log->runtime->publisher, TOPIC_FOR_STATE, log->topic);
    spec->name = log->topic;
    spec->purpose = TOPIC_FOR_STATE;
    spec->checks_rights = true;
    spec->partitions = log->required_count;
    spec->mode = spec->mode == TOPIC_CREATE && log->required_count > 0 ? TOPIC_GROW : TOPIC_FIND;
    log->needs_look = false;
    log->is_looking = true;
    topic_watch_ask(&log->watch);
}

static void log_on_step(void *data)
{
    struct state_log *log = data;
    log_review_reads(log);
    if (log->closed && !log->is_reader_closing) {
        void (*closed)(void *data) = log->closed;
        void *closed_data = log->closed_data;
        timer_stop(&log->step);
        properties_free(&log->watch.spec.config);
        free(log->topic);
        free(log);
        closed(closed_data);
        return;
    }
    if (log->needs_look && !log->closed) {
        log_look(log);
    } else if (log->ends_request == NULL) {
        log_ask_ends(log);
    }
    int64_t now_ms = loop_now_ms(log->step.loop);
    LIST_EACH (link, &log->partitions) {
        struct state_partition *partition = partition_at(link);
        if (partition->phase == STATE_RESTORING && now_ms >= partition->report_at_ms) {
            partition->report_at_ms = now_ms + REPORT_MS;
            partition_log(partition, LOG_INFO, "still restoring state", partition->fault);
        }
        if ((partition->phase == STATE_RESTORING || partition->needs_end) &&
            !timer_is_running(&log->step)) {
            timer_start(&log->step, ASK_AGAIN_MS);
        }
    }
}

/* ---- The log ---- */

struct state_log *state_log_open(const struct runtime *runtime, const char *group)
{
    struct state_log *log = memory_zeroed(1, sizeof *log);
    log->runtime = runtime;
    log->group = group;
    log->topic = failure_group_topic(group, STATE_TOPIC_SUFFIX);
    list_init(&log->partitions);
    list_init(&log->reads);
    timer_init(&log->step, runtime->loop, log_on_step, log);
    log->watch = (struct topic_watch){.answered = log_on_topic, .data = log};
    topic_watch_init(&log->watch, runtime->loop, runtime->transport);
    return log;
}

void state_log_observe(struct state_log *log, struct timer *on_change)
{
    log->on_change = on_change;
}

void state_log_close(struct state_log *log, void (*closed)(void *data), void *data)
{
    CHECK(list_is_empty(&log->partitions));
    log->closed = closed;
    log->closed_data = data;
    topic_watch_stop(&log->watch);
    transport_abandon(log->runtime->transport, log->ends_request);
    timer_soon(&log->step);
}

const char *state_log_topic(const struct state_log *log)
{
    return log->topic;
}

void state_log_require(struct state_log *log, int32_t partition_count)
{
    if (partition_count > log->required_count) {
        log->required_count = partition_count;
        log->info.is_known = false;
        log->needs_look = true;
        timer_soon(&log->step);
    }
}

const struct state_log_info *state_log_describe(const struct state_log *log)
{
    return &log->info;
}

void state_log_expect_stop(struct state_log *log)
{
    log->is_stopping = true;
}

void state_partition_open(struct state_partition *partition, struct state_log *log, int32_t index,
                          const char *topic, struct timer *on_change)
{
    *partition = (struct state_partition){.index = index,
                                          .log = log,
                                          .topic = topic,
                                          .on_change = on_change,
                                          .began_ms = loop_now_ms(log->step.loop)};
    timer_init(&partition->save, log->step.loop, partition_on_save, partition);
    list_append(&log->partitions, &partition->link);
    log->needs_look = true;
    timer_soon(&log->step);
}

void state_partition_close(struct state_partition *partition)
{
    const struct settings *settings = partition->log->runtime->settings;
    partition_stop_reading(partition);
    state_copy_free(partition->copy, partition->log->is_stopping &&
                                         (settings->has_chosen_state_dir || settings->default_state_dir));
    timer_stop(&partition->save);
    list_remove(&partition->link);
    buffer_free(&partition->foreign);
    free(partition->fault);
}

bool state_partition_prepare_write(struct state_partition *partition, int32_t source_count)
{
    struct state_log *log = partition->log;
    if (!partition->is_wanted) {
        partition->is_wanted = true;
        if (partition->phase != STATE_OPEN) {
            state_log_require(log, source_count > partition->index ? source_count : partition->index + 1);
            log->needs_look = true;
            timer_soon(&log->step);
        }
    }
    if (partition->phase == STATE_OPEN && !log->is_writable) {
        log_report_obstacle(log);
    }
    return partition->phase == STATE_OPEN && log->is_writable;
}
