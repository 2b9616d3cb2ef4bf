/* Makes jobs, moves them through their lanes, and describes them. */
#include "engine/job.h"

#include <inttypes.h>

#include "base/freelist.h"
#include "base/memory.h"
#include "base/text.h"
#include "engine/partition_state.h"

struct job *job_new(struct engine *engine, struct partition_state *owner,
                    const struct record *record, bool is_retry)
{
    struct job *job = freelist_alloc(sizeof *job + record_size(record));
    record_copy(&job->received.record, record, (char *)(job + 1));
    failure_read_history(&job->received, is_retry);
    if (engine_is_trying(engine)) {
        const struct outcome_observer *observer = engine->runtime->observer;
        observer->find_origin(observer->data, record, &job->received.origin);
    }

    /* Field by field, because clearing the whole struct shows in a profile. */
    job->engine = engine;
    job->owner = owner;
    job->hook = NULL;
    job->state = JOB_HELD;
    job->abandon = NULL;
    job->is_in_lane = false;
    job->arrival = engine->arrivals++;
    job->arrived_ms = engine->spec->batch.size > 0 ? loop_now_ms(engine->runtime->loop) : 0;
    job->batch_size_max = 0;
    job->attempt = NULL;
    job->exclusion = EXCLUDED_NOT;
    job->type = NULL;
    job->free_retries = 0;
    job->is_new = !is_retry || failure_is_replay(record);
    job->is_uncounted = false;
    job->reason = NULL;
    job->shared = NULL;
    job->refusal = NULL;
    list_init(&job->link);
    list_init(&job->effects);
    timer_init(&job->timer, engine->runtime->loop, job_on_backed_off, job);
    return job;
}

void job_free(struct job *job)
{
    CHECK(job->abandon == NULL && !job->is_in_lane);
    timer_stop(&job->timer);
    list_remove(&job->link);
    if (job->hook) {
        job->hook->on_free(job->hook);
    }
    if (job->reason || job->refusal) {
        free(job->reason);
        free(job->refusal);
    }
    freelist_free(job, sizeof *job + record_size(&job->received.record));
}

/* ---- Lanes ---- */

void job_make_runnable(struct job *job)
{
    /* After a change of ordering, a job may be running or backing off anywhere in its lane. */
    if (job->state == JOB_WAITING && !timer_is_running(&job->timer) && job_ahead(job) == NULL &&
        list_is_empty(&job->link)) {
        list_append(&job->engine->runnable, &job->link);
    }
}

void job_on_backed_off(void *data)
{
    struct job *job = data;
    job_make_runnable(job);
    engine_wake(job->engine);
}

static struct slice job_lane_key(const struct job *job)
{
    return job->engine->spec->ordering == ORDERING_KEY ? job->received.record.key : SLICE_NULL;
}

void job_enter_lane(struct job *job, struct lanes *lanes)
{
    job->is_in_lane = job->engine->spec->ordering != ORDERING_NONE;
    if (job->is_in_lane) {
        lanes_push(lanes, &job->lane_item, job_lane_key(job));
    }
    job_make_runnable(job);
}

void job_make_way(struct job *job, struct lanes *lanes)
{
    struct job *behind = job_behind(job);
    if (job_ahead(job)) { /* It has ended out of turn, as one that is excluded from a batch does. */
        job_leave_lane(job, lanes);
    } else if (behind) {
        job_make_runnable(behind);
        engine_wake(job->engine);
    }
}

void job_leave_lane(struct job *job, struct lanes *lanes)
{
    struct job *behind = job_behind(job);
    if (job->is_in_lane) {
        lanes_remove(lanes, &job->lane_item);
        job->is_in_lane = false;
    }
    if (behind) {
        job_make_runnable(behind);
        engine_wake(job->engine);
    }
}

void job_move_ahead(struct job *job, struct job *other, struct lanes *lanes)
{
    list_remove(&job->link);
    job_leave_lane(job, lanes);
    lanes_insert(lanes, &job->lane_item, job_lane_key(job), &other->lane_item);
    job->is_in_lane = true;
    list_remove(&other->link);
    job_make_runnable(job);
}

/* ---- Describing ---- */

bool job_read(const struct job *job, struct cloudevent *event, struct error *err)
{
    struct engine *engine = job->engine;
    const struct received *received = &job->received;
    if (job_is_tombstone(job)) {
        tombstone_describe(event, &received->origin, &engine->event_scratch);
        return true;
    }
    if (job->hook && job->hook->is_timer) {
        tombstone_describe(event, &received->origin, &engine->event_scratch);
        event->type = SLICE("neap.timer");
        event->data_kind = DATA_JSON;
        event->data = received->record.value;
        event->codec = NULL;
        return true;
    }
    const struct reading *reading = &engine->spec->reading;
    return reading->codec->read(event, reading, &received->record, &received->origin,
                                &engine->event_scratch, err);
}

struct notice job_notice(const struct job *job, enum notice_kind kind)
{
    const struct origin *origin = &job->received.origin;
    struct notice notice = {
        .kind = kind,
        .error = slice_of(job->reason),
        .topic = origin->topic,
        .group = job->engine->group,
        .has_position = true,
        .partition = origin->partition,
        .offset = origin->offset,
        .attempt = job->received.attempt,
    };
    struct cloudevent event;
    struct error ignored;
    if (job_read(job, &event, &ignored)) {
        notice.id = event.id;
        notice.type = event.type;
    } else {
        struct buffer *place = &job->engine->event_scratch;
        place->size = 0;
        buffer_printf(place, "%.*s/%" PRId32 "/%s", SLICE_ARGS(notice.topic), notice.partition,
                      POSITION_TEXT(notice.offset));
        notice.id = buffer_slice(place);
    }
    return notice;
}

const char *job_retry_topic(const struct job *job)
{
    const struct engine *engine = job->engine;
    bool has_no_order = job->owner->is_for_retries || job->exclusion == EXCLUDED_EARLY;
    return engine->spec->retries_in_log && has_no_order ? engine->default_retry_topic
                                                        : engine->spec->retry_topic;
}

void job_find_type(struct job *job)
{
    if (job->type == NULL) {
        struct slice type = job_notice(job, NOTICE_DEAD_LETTERED).type;
        job->type = engine_metrics_type(&job->engine->metrics, type.data ? type : SLICE(""));
    }
}

void job_count(struct job *job, enum disposition disposition)
{
    struct engine_metrics *metrics = &job->engine->metrics;
    job_find_type(job);
    metrics->dispositions[disposition]++;
    series_add(job->type->events[disposition], 1);
    if (disposition >= DISPOSITION_REJECT) {
        engine_metrics_dead_letter(metrics, job->type, job->cause);
    }
}

void job_notify(const struct job *job, enum notice_kind kind)
{
    struct notifier *notifier = job->engine->runtime->notifier;
    if (notifier_wants(notifier, kind)) {
        struct notice notice = job_notice(job, kind);
        notifier->notify(notifier, &notice);
    }
}

void job_log(const struct job *job, enum log_level level, const char *message, const char *cause)
{
    if (log_is_on(level)) {
        struct notice about = job_notice(job, NOTICE_DEAD_LETTERED);
        LOG(level, message, log_text("reason", cause), log_slice("id", about.id),
            log_slice("type", about.type), log_text("group", about.group),
            log_slice("topic", about.topic), log_integer("partition", about.partition),
            LOG_POSITION("offset", about.offset), log_integer("attempt", about.attempt),
            log_text("brokers", job->engine->brokers),
            log_keep(job->state == JOB_DEAD_LETTERING &&
                     job->engine->spec->dead_letter_topic == NULL));
    }
}

void job_set_reason(struct job *job, struct slice reason)
{
    reason = text_prefix(reason, FAILURE_REASON_BYTES_MAX);
    char *copy = reason.data ? memory_printf("%.*s", SLICE_ARGS(reason)) : NULL;
    free(job->reason);
    job->reason = copy;
}
