/* Wires the scripts, the publisher and the scheduler together, and takes them apart in order. */
#include "worker/worker.h"

#include "base/memory.h"
#include "base/recent_errors.h"
#include "base/text.h"
#include "produce/schedule_writer.h"
#include "produce/topics.h"
#include "scheduler/scheduler.h"
#include "worker/reconciler.h"

struct worker {
    struct worker_context context;
    struct publisher *publisher;
    struct control_topic *control;
    struct application *application;
    struct reconciler *reconciler;
    struct scheduler_context scheduler_context;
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
        worker->context.on_failure(worker->context.data);
    }
}

static void worker_on_stop_request(void *data, int status)
{
    struct worker *worker = data;
    worker->context.on_stop_request(worker->context.data, status);
}

static void worker_on_admitted(void *data)
{
    struct worker *worker = data;
    schedule_writer_hold(publisher_schedule_writer(worker->publisher), false);
    reconciler_on_admitted(worker->reconciler);
    if (worker->context.settings->role != ROLE_HANDLERS) {
        struct error err;
        worker->scheduler = scheduler_open(&worker->scheduler_context, &err);
        if (worker->scheduler == NULL) {
            worker_on_failure(worker, &err);
        }
    }
}

static void worker_on_refusal(void *data, const struct error *err)
{
    struct worker *worker = data;
    worker->context.on_refusal(worker->context.data, err);
}

static void worker_free(struct worker *worker)
{
    reconciler_free(worker->reconciler);
    application_free(worker->application);
    control_topic_free(worker->control);
    publisher_free(worker->publisher);
    free(worker);
}

static struct worker *worker_new(const struct worker_context *context)
{
    const struct settings *settings = context->settings;
    struct worker *worker = memory_zeroed(1, sizeof *worker);
    worker->context = *context;
    worker->publisher = publisher_new(context->loop, context->transport, settings);
    schedule_writer_hold(publisher_schedule_writer(worker->publisher), true);
    struct topic_spec control =
        topic_spec_for(settings, TOPIC_FOR_CONTROL, settings->control_topic);
    worker->control =
        control_topic_new(context->loop, context->transport, worker->publisher, &control);
    properties_free(&control.config);
    worker->scheduler_context = (struct scheduler_context){
        .loop = context->loop,
        .settings = settings,
        .transport = context->transport,
        .publisher = worker->publisher,
        .on_failure = worker_on_failure,
        .data = worker,
    };
    worker->application = application_new(&(struct application_context){
        .host = &worker->scheduler_context,
        .control = worker->control,
        .on_admitted = worker_on_admitted,
        .on_refusal = context->on_refusal ? worker_on_refusal : NULL,
        .data = worker,
    });
    worker->reconciler = reconciler_new(&(struct reconciler_context){
        .loop = context->loop,
        .settings = settings,
        .transport = context->transport,
        .publisher = worker->publisher,
        .connections = context->connections,
        .control = worker->control,
        .application = worker->application,
        .observer = context->observer,
        .stubs = context->stubs,
        .on_stop_request = worker_on_stop_request,
        .on_failure = worker_on_failure,
        .data = worker,
    });
    worker->scheduler_context.notifier = reconciler_notifier(worker->reconciler);
    worker->scheduler_context.metrics = worker_metrics(worker);
    return worker;
}

struct worker *worker_open(const struct worker_context *context, struct error *err)
{
    struct worker *worker = worker_new(context);
    if (!reconciler_load(worker->reconciler, context->scripts, err)) {
        worker_free(worker);
        return NULL;
    }
    topic_check_on_refusal(publisher_topic_check(worker->publisher), context->on_refusal,
                           context->data);
    topic_check_watch(publisher_topic_check(worker->publisher));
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
    control_topic_stop(worker->control, worker_on_control_stopped, worker);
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
        scheduler_close(worker->scheduler, worker_on_part_stopped, worker);
        worker->scheduler = NULL;
    }
    application_stop(worker->application, worker_on_part_stopped, worker);
}

yyjson_mut_val *worker_status(const struct worker *worker, yyjson_mut_doc *doc)
{
    const struct topic_check *topic_check = publisher_topic_check(worker->publisher);
    yyjson_mut_val *status = yyjson_mut_obj(doc);
    yyjson_mut_obj_add_bool(
        doc, status, "ready",
        !worker->has_failed && application_is_admitted(worker->application) &&
            topic_check_is_ready(topic_check) &&
            declared_topics_is_ready(publisher_declared_topics(worker->publisher)) &&
            reconciler_is_ready(worker->reconciler) &&
            (!worker->scheduler || scheduler_is_ready(worker->scheduler)));
    reconciler_describe(worker->reconciler, doc, status);
    application_describe(worker->application, doc, status);
    yyjson_mut_obj_add_val(doc, status, "blocked_topics", publisher_status(worker->publisher, doc));
    yyjson_mut_obj_add_val(doc, status, "topic_faults", topic_check_status(topic_check, doc));
    if (worker->scheduler) {
        yyjson_mut_obj_add_val(doc, status, "scheduler", scheduler_status(worker->scheduler, doc));
    }
    const char *outage = transport_outage(worker->context.transport);
    if (outage) {
        yyjson_mut_obj_add_val(doc, status, "outage", text_to_json(doc, slice_of(outage)));
    }
    yyjson_mut_obj_add_val(doc, status, "errors", recent_errors_to_json(doc));
    return status;
}

struct metrics *worker_metrics(const struct worker *worker)
{
    return reconciler_metrics(worker->reconciler);
}

bool worker_check(const struct settings *settings, const struct scripts *scripts,
                  struct buffer *report, struct error *err)
{
    struct generation_context context = {.loop = loop_new(),
                                         .settings = settings,
                                         .shared_state = shared_state_new(),
                                         .is_check = true};
    struct generation *generation = generation_new(&context, scripts, err);
    if (generation) {
        buffer_append(report, slice_of(generation_report(generation)));
        generation_free(generation);
    }
    shared_state_free(context.shared_state);
    loop_free(context.loop);
    return generation != NULL;
}
