/* Wires the scripts, the publisher and the scheduler together, and takes them apart in order. */
#include "worker/worker.h"

#include "base/memory.h"
#include "base/recent_errors.h"
#include "base/text.h"
#include "produce/topics.h"
#include "scheduler/schedule_writer.h"
#include "scheduler/scheduler.h"
#include "scheduler/topic_check.h"
#include "worker/reconciler.h"

struct worker {
    const struct runtime *host;
    struct topic_check *topic_check;
    struct runtime runtime;
    struct application *application;
    struct reconciler *reconciler;
    struct unrouted *unrouted;
    struct scheduler *scheduler; /* From its admission until it closes, if its role has one. */
    size_t stopping_count;
    bool has_failed;
    void (*closed)(void *data);
    void *closed_data;
};

static void worker_on_failure(void *data, const struct error *err)
{
    struct worker *worker = data;
    if (!worker->has_failed) {
        worker->has_failed = true;
        LOG(LOG_ERROR, err->message);
        runtime_fail(worker->host, err);
    }
}

static void worker_on_stop_request(void *data, int status)
{
    struct worker *worker = data;
    worker->host->on_stop_request(worker->host->data, status);
}

static void worker_on_regression(void *data, const struct error *finding)
{
    struct worker *worker = data;
    worker->host->on_regression(worker->host->data, finding);
}

static void worker_on_admitted(void *data)
{
    struct worker *worker = data;
    schedule_writer_hold(worker->runtime.schedule_writer, false);
    reconciler_on_admitted(worker->reconciler);
    if (worker->runtime.settings->role != ROLE_HANDLERS) {
        worker->scheduler = scheduler_open(&worker->runtime);
        unrouted_use(worker->unrouted, worker->scheduler);
    }
}

static void worker_on_refusal(void *data, const struct error *err)
{
    struct worker *worker = data;
    worker->host->on_refusal(worker->host->data, err);
}

static void worker_free(struct worker *worker)
{
    reconciler_free(worker->reconciler);
    unrouted_free(worker->unrouted);
    application_free(worker->application);
    control_topic_free(worker->runtime.control);
    publisher_free(worker->runtime.publisher);
    schedule_writer_free(worker->runtime.schedule_writer);
    topic_check_free(worker->topic_check);
    shared_state_free(worker->runtime.shared_state);
    metrics_free(worker->runtime.metrics);
    free(worker);
}

static struct worker *worker_new(const struct runtime *host)
{
    struct worker *worker = memory_zeroed(1, sizeof *worker);
    struct runtime *runtime = &worker->runtime;
    worker->host = host;
    *runtime = *host;
    runtime->on_failure = worker_on_failure;
    runtime->on_refusal = host->on_refusal ? worker_on_refusal : NULL;
    runtime->on_stop_request = worker_on_stop_request;
    runtime->on_regression = worker_on_regression;
    runtime->data = worker;
    runtime->metrics = metrics_new();
    runtime->shared_state = shared_state_new();
    runtime->publisher = publisher_new(host->loop, host->transport, host->settings);
    worker->topic_check =
        topic_check_new(host->loop, host->transport, host->settings, runtime->publisher);
    runtime->schedule_writer =
        schedule_writer_new(host->loop, host->transport, host->settings, runtime->publisher);
    schedule_writer_hold(runtime->schedule_writer, true);
    struct topic_spec control =
        topic_spec_for(host->settings, TOPIC_FOR_CONTROL, host->settings->control_topic);
    runtime->control = control_topic_new(host->loop, host->transport, runtime->publisher, &control);
    worker->application = application_new(runtime, worker_on_admitted);
    worker->unrouted = unrouted_new(host->loop);
    worker->reconciler = reconciler_new(runtime, worker->application, worker->unrouted);
    schedule_writer_use_sinks(runtime->schedule_writer, runtime->sinks);
    return worker;
}

struct worker *worker_open(const struct runtime *host, const struct scripts *scripts,
                           struct error *err)
{
    struct worker *worker = worker_new(host);
    if (!reconciler_load(worker->reconciler, scripts, err)) {
        worker_free(worker);
        return NULL;
    }
    topic_check_on_refusal(worker->topic_check, host->on_refusal, host->data);
    topic_check_watch(worker->topic_check);
    return worker;
}

bool worker_reload(struct worker *worker, const struct scripts *scripts, struct error *err)
{
    return reconciler_load(worker->reconciler, scripts, err);
}

static void worker_on_control_stopped(void *data)
{
    struct worker *worker = data;
    void (*closed)(void *data) = worker->closed;
    void *closed_data = worker->closed_data;
    worker_free(worker);
    closed(closed_data);
}

static void worker_on_reconciler_closed(void *data)
{
    struct worker *worker = data;
    control_topic_stop(worker->runtime.control, worker_on_control_stopped, worker);
}

/* The scripts stop last, since the schedulers send them notices. */
static void worker_on_part_stopped(void *data)
{
    struct worker *worker = data;
    if (--worker->stopping_count == 0) {
        reconciler_close(worker->reconciler, worker_on_reconciler_closed, worker);
    }
}

void worker_close(struct worker *worker, void (*closed)(void *data), void *data)
{
    CHECK(worker->closed == NULL);
    worker->closed = closed;
    worker->closed_data = data;
    reconciler_drain(worker->reconciler);
    worker->stopping_count = worker->scheduler ? 2 : 1;
    if (worker->scheduler) {
        unrouted_use(worker->unrouted, NULL);
        scheduler_close(worker->scheduler, worker_on_part_stopped, worker);
        worker->scheduler = NULL;
    }
    application_stop(worker->application, worker_on_part_stopped, worker);
}

yyjson_mut_val *worker_status(const struct worker *worker, yyjson_mut_doc *doc)
{
    const struct topic_check *topic_check = worker->topic_check;
    yyjson_mut_val *status = yyjson_mut_obj(doc);
    yyjson_mut_obj_add_bool(
        doc, status, "ready",
        !worker->has_failed && application_is_admitted(worker->application) &&
            topic_check_is_ready(topic_check) &&
            declared_topics_is_ready(publisher_declared_topics(worker->runtime.publisher)) &&
            reconciler_is_ready(worker->reconciler) &&
            (!worker->scheduler || scheduler_is_ready(worker->scheduler)));
    reconciler_describe(worker->reconciler, doc, status);
    application_describe(worker->application, doc, status);
    yyjson_mut_obj_add_val(doc, status, "blocked_topics",
                           publisher_status(worker->runtime.publisher, doc));
    yyjson_mut_obj_add_val(doc, status, "unrouted", unrouted_status(worker->unrouted, doc));
    yyjson_mut_obj_add_val(doc, status, "topic_faults", topic_check_status(topic_check, doc));
    if (worker->scheduler) {
        yyjson_mut_obj_add_val(doc, status, "scheduler", scheduler_status(worker->scheduler, doc));
    }
    const char *outage = transport_outage(worker->runtime.transport);
    if (outage) {
        yyjson_mut_obj_add_val(doc, status, "outage", text_to_json(doc, slice_of(outage)));
    }
    yyjson_mut_obj_add_val(doc, status, "errors", recent_errors_to_json(doc));
    return status;
}

struct metrics *worker_metrics(const struct worker *worker)
{
    return worker->runtime.metrics;
}

bool worker_check(const struct settings *settings, const struct scripts *scripts,
                  struct buffer *report, struct error *err)
{
    struct runtime runtime = {.loop = loop_new(),
                              .settings = settings,
                              .shared_state = shared_state_new(),
                              .metrics = metrics_new()};
    struct generation *generation =
        generation_new(&runtime, (struct generation_owner){.is_check = true}, scripts, err);
    if (generation) {
        buffer_append(report, slice_of(generation_report(generation)));
        generation_free(generation);
    }
    shared_state_free(runtime.shared_state);
    metrics_free(runtime.metrics);
    loop_free(runtime.loop);
    return generation != NULL;
}
