/* Makes each kind of effect, and reports it once it is durable. */
#include "engine/effect.h"

#include <inttypes.h>

#include "base/freelist.h"
#include "base/memory.h"
#include "engine/partition_state.h"
#include "scheduler/message.h"
#include "scheduler/schedule.h"

struct effect *effects_add(struct list *effects, struct engine *engine, struct job *job,
                           enum effect_kind kind, struct write *write)
{
    struct effect *effect = freelist_alloc(sizeof *effect);
    *effect = (struct effect){.kind = kind,
                              .engine = engine,
                              .job = job,
                              .write = write,
                              .bytes = write_footprint(write)};
    engine->effect_count++;
    engine->effect_bytes += effect->bytes;
    budget_charge(effect->bytes);
    list_append(effects, &effect->link);
    return effect;
}

void effects_add_retry(struct list *effects, struct job *job, const char *topic,
                       struct retry_action action)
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
        .record = {.topic = topic,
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
    effects_add(effects, engine, job, EFFECT_RETRY, write_new(&put));
    buffer_free(&headers);
    buffer_free(&carried);
    free(id);
}

void effects_add_dead_letter(struct list *effects, struct job *job, enum effect_kind kind)
{
    struct engine *engine = job->engine;
    const struct engine_spec *spec = engine->spec;
    job->state = JOB_DEAD_LETTERING;
    job->is_uncounted = true;
    if (spec->dead_letter_topic == NULL) {
        job_log(job, LOG_WARN, "event dropped, as there is no dead-letter topic", job->reason);
        return;
    }
    const struct record *original = &job->received.record;
    struct dead_letter letter = {
        .origin = &job->received.origin,
        .group = engine->group,
        .retry_topic = spec->retry_topic,
        .attempt = job->received.attempt,
        .is_rejection = job->cause == CAUSE_REJECTED,
        .reason = slice_of(job->reason ? job->reason : "no reason was given"),
        .format = codec_plain_name(job->hook && job->hook->is_timer ? &codec_json_object
                                                                    : spec->reading.codec),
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
    effects_add(effects, engine, job, kind, write_new(&record));
    buffer_free(&headers);
}

static void effect_report_dead_letter(const struct job *job, enum log_level level,
                                      const char *message)
{
    job_log(job, level, message, job->reason);

    job_notify(job, NOTICE_DEAD_LETTERED);
}

void effect_report(const struct effect *effect)
{
    const struct runtime *runtime = effect->engine->runtime;
    if (effect->hook) {
        effect->hook->on_durable(effect->hook);
    }
    switch (effect->kind) {
    case EFFECT_STATE:
    case EFFECT_CHANGE:
        break;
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

char *effect_explain_refusal(enum effect_kind kind, const struct job *job, const struct error *err)
{
    bool has_own_cause = kind == EFFECT_RETRY && job->reason;
    return memory_printf("%s was refused: %s%s%s",
                         kind == EFFECT_RETRY  ? "the retry"
                         : kind == EFFECT_EMIT ? "an emit"
                                               : "its record in the state log",
                         err->message, has_own_cause ? "; it was for: " : "",
                         has_own_cause ? job->reason : "");
}

void effect_free(struct effect *effect)
{
    if (effect->hook) {
        effect->hook->on_free(effect->hook);
    }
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
