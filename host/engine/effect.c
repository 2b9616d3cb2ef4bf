/* Makes each kind of effect, and reports it once it is durable. */
#include "engine/effect.h"

#include <inttypes.h>

#include "base/freelist.h"
#include "base/memory.h"
#include "engine/partition_state.h"
#include "scheduler/message.h"
#include "scheduler/schedule.h"

static void effects_add(struct list *effects, struct effect described)
{
    struct effect *effect = freelist_alloc(sizeof *effect);
    *effect = described;
    effect->bytes = write_footprint(effect->write);
    effect->engine->effect_count++;
    effect->engine->effect_bytes += effect->bytes;
    budget_charge(effect->bytes);
    list_append(effects, &effect->link);
}

void effects_add_emit(struct list *effects, struct engine *engine, struct job *job,
                      struct write *write)
{
    effects_add(effects, (struct effect){.kind = EFFECT_EMIT,
                                         .engine = engine,
                                         .job = job,
                                         .publisher = engine->runtime->publisher,
                                         .write = write});
}

void effects_add_retry(struct list *effects, struct job *job, struct retry_action action)
{
    struct engine *engine = job->engine;
    const struct runtime *runtime = engine->runtime;
    const struct record *record = &job->received.record;

    /* Named for the record just handled, so that handling it twice schedules one retry. The topic's
     * id keeps it from overwriting the retry of a record in an earlier topic of that name. */
    const struct topic_id *topic_id = &job->owner->partition->topic_id;
    char *id = memory_printf(SCHEDULE_RETRY_ID_PREFIX "%s/%s/%" PRId32 "/%s%s%s", engine->group,
                             record->topic, record->partition, POSITION_TEXT(record->offset),
                             topic_id_is_known(topic_id) ? "@" : "", topic_id->text);
    struct buffer carried = {0};
    failure_write_retry(&carried, record, &job->received.origin, engine->group);
    struct schedule schedule = {
        .id = slice_of(id),
        .kind = SCHEDULE_RETRY,
        .due_ms = loop_wall_ceil_ms(runtime->loop) + action.delay_ms,
        .attempt = action.attempt,
        .record = {.topic = engine->spec->retry_topic,
                   .partition = PARTITION_ANY,
                   .key = record->key,
                   .value = record->value,
                   .headers = buffer_slice(&carried)},
    };
    struct buffer headers = {0};
    struct record put;
    schedule_write(&schedule, runtime->settings->schedules_topic, &headers, &put);
    job->state = JOB_RETRYING;
    timer_soon(engine->on_retry);
    effects_add(effects, (struct effect){.kind = EFFECT_RETRY,
                                         .engine = engine,
                                         .job = job,
                                         .publisher = runtime->publisher,
                                         .write = write_new(&put)});
    buffer_free(&headers);
    buffer_free(&carried);
    free(id);
}

void effects_add_dead_letter(struct list *effects, struct job *job, enum effect_kind kind)
{
    struct engine *engine = job->engine;
    const struct engine_spec *spec = engine->spec;
    job->state = JOB_DEAD_LETTERING;
    if (spec->dead_letter_topic == NULL) {
        job_log(job, LOG_WARN, "event dropped, as there is no dead-letter topic", job->reason);
        series_add(engine->metrics.dead_letters, 1);
        return;
    }
    const struct record *original = &job->received.record;
    struct dead_letter letter = {
        .origin = &job->received.origin,
        .group = engine->group,
        .retry_topic = spec->retry_topic,
        .attempt = job->received.attempt,
        .is_rejection = job->is_rejection,
        .reason = slice_of(job->reason ? job->reason : "no reason was given"),
        .format = codec_plain_name(spec->reading.codec),
    };
    if (letter.format.data || kind == EFFECT_REFERENCE) {
        struct notice about = job_notice(job, NOTICE_DEAD_LETTERED);
        letter.id = about.id;
        letter.type = about.type;
    }
    struct buffer headers = {0};
    struct record record = {
        .partition = PARTITION_ANY, .key = original->key, .value = original->value};
    if (kind == EFFECT_REFERENCE) {
        failure_write_reference(&headers, original, &letter, &record);
    } else {
        failure_write_dead_letter(&headers, original, &letter);
        record.headers = buffer_slice(&headers);
    }
    record.topic = spec->dead_letter_topic;
    effects_add(effects, (struct effect){.kind = kind,
                                         .engine = engine,
                                         .job = job,
                                         .publisher = engine->source->publisher,
                                         .write = write_new(&record)});
    buffer_free(&headers);
}

static void effect_report_dead_letter(const struct job *job, enum log_level level,
                                      const char *message)
{
    job_log(job, level, message, job->reason);
    series_add(job->engine->metrics.dead_letters, 1);
    job_notify(job, NOTICE_DEAD_LETTERED);
}

void effect_report(const struct effect *effect)
{
    const struct runtime *runtime = effect->engine->runtime;
    switch (effect->kind) {
    case EFFECT_EMIT:
        message_on_written(effect->write, runtime->settings, runtime->notifier);
        break;
    case EFFECT_RETRY:
        if (effect->job->exclusion != EXCLUDED_EARLY) {
            job_log(effect->job, LOG_DEBUG, "retry scheduled", effect->job->reason);
            job_notify(effect->job, NOTICE_RETRIED);
        }
        break;
    case EFFECT_DEAD_LETTER:
        effect_report_dead_letter(effect->job, LOG_WARN, "event dead-lettered");
        break;
    case EFFECT_REFERENCE:
        effect_report_dead_letter(effect->job, LOG_ERROR,
                                  "event dead-lettered without its payload, which is too large; "
                                  "replay it before retention deletes the original");
        break;
    }
}

void effect_free(struct effect *effect)
{
    if (effect->write) {
        write_abandon(effect->write);
    }
    effect->engine->effect_count--;
    effect->engine->effect_bytes -= effect->bytes;
    budget_release(effect->bytes);
    engine_wake(effect->engine);
    list_remove(&effect->link);
    freelist_free(effect, sizeof *effect);
}

void effects_free(struct list *effects)
{
    for (struct list *link; (link = list_shift(effects));) {
        effect_free(effect_of(link));
    }
}
