/* A target shares its sink's connection, and holds it only once it has had something to ask. */
#include "sink/target.h"

#include <inttypes.h>

#include "base/metrics.h"
#include "base/random.h"
#include "base/text.h"
#include "transport/metadata.h"

enum {
    RENEW_MS = 2000,
    /* A broker tells its time in whole seconds. Only answers at scattered moments narrow that. */
    RENEW_SCATTER_MS = 1000,
    CERTIFICATE_MS = 10000, /* From when it was asked for. */
    ID_PATIENCE_MS = 3000,
};

static const struct metric_spec held_metric = {
    .name = "neap_sink_broker_delayed_total",
    .help = "Delayed events that a sink gave to its broker to hold, by handoff or auto_fast.",
    .labels = "sink",
};

static const struct metric_spec lost_metric = {
    .name = "neap_sink_certificates_lost_total",
    .help = "Times that a sink's topic ceased to be certified to hold delayed events.",
    .labels = "sink",
};

struct sink_target {
    const struct runtime *runtime;
    const char *name;
    struct writer *writer;
    char *topic;
    struct delay_spec delay;
    struct connection_spec connection_spec;
    struct connection *connection;

    struct metadata_reader metadata;
    struct timer answered;
    struct timer *wake;
    int64_t waiting_since_ms; /* For an id. 0 unless it is. */
    struct topic_id last_id;

    struct timer renewal;
    struct request *request;
    int64_t asked_ms;
    int64_t certified_until_ms;
    struct topic_id certified_id;
    struct delay_support support; /* Without its obstacle. */
    struct error obstacle;        /* Its message is empty while there is none. */
};

static void target_disconnect(struct sink_target *target)
{
    if (target->connection) {
        transport_abandon(target->connection->transport, target->request);
        metadata_reader_close(&target->metadata);
        connection_release(target->connection);
        timer_soon(&target->answered);
    }
    target->request = NULL;
    target->connection = NULL;
    target->certified_until_ms = 0;
}

/* NULL if there can be none now, which the sink's channel reports. */
static struct transport *target_connect(struct sink_target *target)
{
    struct error ignored;
    if (target->connection && target->connection->breakage) {
        target_disconnect(target);
    }
    if (target->connection == NULL) {
        target->connection =
            connection_acquire(target->runtime->connections, &target->connection_spec, &ignored);
        if (target->connection) {
            metadata_reader_init(&target->metadata, target->connection->transport,
                                 &target->answered);
        }
    }
    return target->connection ? target->connection->transport : NULL;
}

/* ---- The identity ---- */

static void target_on_answered(void *data)
{
    struct sink_target *target = data;
    if (target->wake) {
        timer_soon(target->wake);
        target->wake = NULL;
    }
}

bool sink_target_find_id(struct sink_target *target, const char *topic, struct timer *wake,
                         struct topic_id *id)
{
    struct transport *transport = target_connect(target);
    const struct topic_metadata *found =
        transport ? metadata_find(&target->metadata, topic, 0) : NULL;
    bool is_own = strcmp(topic, target->topic) == 0;
    if (found) {
        target->waiting_since_ms = 0;
        target->last_id = is_own ? found->id : target->last_id;
        *id = found->id;
        return true;
    }
    int64_t now_ms = loop_now_ms(target->runtime->loop);
    target->waiting_since_ms = target->waiting_since_ms ? target->waiting_since_ms : now_ms;
    if (transport == NULL || transport_outage(transport) ||
        now_ms - target->waiting_since_ms >= ID_PATIENCE_MS) {
        *id = is_own ? target->last_id : (struct topic_id){0};
        return true;
    }
    target->wake = wake;
    timer_start(&target->answered, ID_PATIENCE_MS / 10);
    return false;
}

/* ---- The certificate ---- */

static bool target_is_certified(const struct sink_target *target)
{
    return loop_now_ms(target->runtime->loop) < target->certified_until_ms &&
           transport_outage(target->connection->transport) == NULL;
}

static int64_t target_margin_ms(const struct sink_target *target)
{
    return target->runtime->settings->clock_margin_ms + target->delay.clock_bound_ms +
           target->support.tick_ms;
}

/* The broker measures a delay by its own clock, which may be behind by the bound. */
static bool target_can_hold(const struct sink_target *target, int64_t delay_ms)
{
    return delay_ms + target_margin_ms(target) + target->delay.clock_bound_ms <=
           target->support.hold_ms_max;
}

static bool target_judge(const struct sink_target *target, const struct delay_support *support,
                         struct error *err)
{
    int64_t bound_ms = target->delay.clock_bound_ms;
    if (support == NULL || support->obstacle) {
        return FAIL(err, ERROR_INVALID, "%s",
                    support ? support->obstacle : "only Pulsar can hold events back");
    }
    if (support->ahead_ms_min > bound_ms || support->ahead_ms_max < -bound_ms) {
        return FAIL(err, ERROR_INVALID,
                    "the broker's clock differs from this host's by more than clock_bound");
    }
    if (support->ahead_ms_max > bound_ms || support->ahead_ms_min < -bound_ms) {
        return FAIL(err, ERROR_UNAVAILABLE,
                    "the broker's clock is not yet known to be within clock_bound");
    }
    return target_can_hold(target, target->delay.lead_ms) ||
           FAIL(err, ERROR_INVALID,
                "the topic's longest delay, TTL or subscription expiry is too short for the lead "
                "and its margins");
}

static void target_on_answer(void *data, const struct topic_info *info, const struct error *cause)
{
    struct sink_target *target = data;
    bool had_certificate = target->certified_until_ms != 0;
    struct error obstacle = {0};
    target->request = NULL;
    target->support = info && info->delay ? *info->delay : (struct delay_support){0};
    target->support.obstacle = NULL;
    bool is_certified = info && target_judge(target, info->delay, &obstacle);
    bool is_narrowing = info && !is_certified && obstacle.code == ERROR_UNAVAILABLE;
    obstacle = cause ? *cause : obstacle;
    target->certified_until_ms = is_certified ? target->asked_ms + CERTIFICATE_MS : 0;
    if (is_certified) {
        target->certified_id = info->id;
    }
    if (is_certified && !had_certificate) {
        LOG(LOG_INFO, "the sink's topic is certified to hold delayed events",
            log_text("sink", target->name));
    } else if (!is_certified && strcmp(obstacle.message, target->obstacle.message) != 0) {
        bool is_expected = !had_certificate &&
                           (obstacle.code == ERROR_UNAVAILABLE || (info && info->is_imitation));
        LOG(is_expected ? LOG_DEBUG : LOG_WARN,
            "the sink's topic is not certified, so neap holds its delayed events itself",
            log_text("sink", target->name), log_text("cause", obstacle.message));
    }
    struct slice label = slice_of(target->name);
    series_add(metrics_series(target->runtime->metrics, &lost_metric, &label),
               had_certificate && !is_certified);
    target->obstacle = obstacle;
    if (info == NULL || info->delay) {
        timer_start(&target->renewal,
                    (is_narrowing ? 0 : RENEW_MS) + (int64_t)(random_unit() * RENEW_SCATTER_MS));
    }
}

static void target_on_renewal(void *data)
{
    struct sink_target *target = data;
    struct transport *transport = target_connect(target);
    if (transport == NULL) {
        timer_start(&target->renewal, RENEW_MS);
        return;
    }
    struct topic_spec spec = {.name = target->topic, .skips_config = true, .checks_delay = true};
    target->asked_ms = loop_now_ms(target->runtime->loop);
    target->request = transport_find_topic(transport, &spec, target_on_answer, target);
}

int64_t sink_target_certify(const struct sink_target *target, enum delay_mode mode,
                            const char *topic, int64_t due_ms, struct topic_id *id)
{
    if (target->delay.mode != mode || !target_is_certified(target) ||
        strcmp(topic, target->topic) != 0 ||
        !target_can_hold(target, due_ms - loop_wall_ms(target->runtime->loop))) {
        return 0;
    }
    *id = target->certified_id;
    return (due_ms > 0 ? due_ms : 1) + target_margin_ms(target);
}

void sink_target_count(struct sink_target *target)
{
    struct slice label = slice_of(target->name);
    series_add(metrics_series(target->runtime->metrics, &held_metric, &label), 1);
}

yyjson_mut_val *sink_target_status(const struct sink_target *target, yyjson_mut_doc *doc)
{
    if (target->delay.mode == DELAY_MANAGED) {
        return NULL;
    }
    yyjson_mut_val *status = yyjson_mut_obj(doc);
    yyjson_mut_obj_add_bool(doc, status, "certified", target_is_certified(target));
    if (target->obstacle.message[0]) {
        yyjson_mut_obj_add_val(doc, status, "held_by",
                               text_to_json(doc, slice_of(target->obstacle.message)));
    }
    if (target->support.has_clock) {
        yyjson_mut_obj_add_int(doc, status, "clock_ahead_ms_min", target->support.ahead_ms_min);
        yyjson_mut_obj_add_int(doc, status, "clock_ahead_ms_max", target->support.ahead_ms_max);
    }
    return status;
}

/* ---- The target ---- */

void sink_target_configure(struct sink_target *target, const struct sink_spec *spec)
{
    if (spec && target->topic && strcmp(spec->topic, target->topic) == 0 &&
        connection_spec_equal(&spec->connection, &target->connection_spec) &&
        spec->delay.mode == target->delay.mode && spec->delay.lead_ms == target->delay.lead_ms &&
        spec->delay.clock_bound_ms == target->delay.clock_bound_ms) {
        return;
    }
    target_disconnect(target);
    timer_stop(&target->renewal);
    target->delay = spec ? spec->delay : (struct delay_spec){.mode = DELAY_MANAGED};
    if (spec == NULL) {
        return;
    }
    free(target->topic);
    connection_spec_free(&target->connection_spec);
    target->topic = memory_strdup(spec->topic);
    connection_spec_copy(&target->connection_spec, &spec->connection);
    target->last_id = (struct topic_id){0};
    target->waiting_since_ms = 0;
    target->obstacle.message[0] = '\0';
    if (target->delay.mode != DELAY_MANAGED) {
        timer_soon(&target->renewal);
    }
}

struct writer *sink_target_writer(const struct sink_target *target)
{
    return target->writer;
}

struct sink_target *sink_target_new(const struct runtime *runtime, const char *name,
                                    struct writer *writer)
{
    struct sink_target *target = memory_zeroed(1, sizeof *target);
    target->runtime = runtime;
    target->name = name;
    target->writer = writer;
    timer_init(&target->answered, runtime->loop, target_on_answered, target);
    timer_init(&target->renewal, runtime->loop, target_on_renewal, target);
    return target;
}

void sink_target_free(struct sink_target *target)
{
    sink_target_configure(target, NULL);
    timer_stop(&target->answered);
    connection_spec_free(&target->connection_spec);
    free(target->topic);
    free(target);
}
