/* Wires the scripts, the publisher and the scheduler together, and takes them apart in order. */
#include "worker/worker.h"

#include "base/memory.h"
#include "base/recent_errors.h"
#include "base/text.h"
#include "publish/schedule_writer.h"
#include "publish/topics.h"
#include "scheduler/scheduler.h"
#include "worker/roster.h"

struct worker {
    struct worker_context context;
    struct publisher *publisher;
    struct control_topic *control;
    struct application *application;
    struct roster *roster;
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
    roster_on_admitted(worker->roster);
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
    roster_free(worker->roster);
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
    worker->roster = roster_new(&(struct roster_context){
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
    worker->scheduler_context.notifier = roster_notifier(worker->roster);
    worker->scheduler_context.metrics = worker_metrics(worker);
    return worker;
}

struct worker *worker_open(const struct worker_context *context, struct error *err)
{
    struct worker *worker = worker_new(context);
    if (!roster_load(worker->roster, context->scripts, err)) {
        worker_free(worker);
        return NULL;
    }
    topology_on_refusal(publisher_topology(worker->publisher), context->on_refusal, context->data);
    topology_watch(publisher_topology(worker->publisher));
    return worker;
}

bool worker_reload(struct worker *worker, const struct scripts *scripts, struct error *err)
{
    return roster_load(worker->roster, scripts, err);
}

static void worker_on_control_stopped(void *data)
{
    struct worker *worker = data;
    void (*closed)(void *data) = worker->closed;
    void *closed_data = worker->closed_data;
    worker_free(worker);
    closed(closed_data);
}

static void worker_on_roster_closed(void *data)
{
    struct worker *worker = data;
    control_topic_stop(worker->control, worker_on_control_stopped, worker);
}

/* The scripts stop last, since the schedulers send them notices. */
static void worker_on_part_stopped(void *data)
{
    struct worker *worker = data;
    if (--worker->stopping_count == 0) {
        roster_close(worker->roster, worker_on_roster_closed, worker);
    }
}

void worker_close(struct worker *worker, void (*closed)(void *data), void *data)
{
    CHECK(worker->closed == NULL);
    worker->closed = closed;
    worker->closed_data = data;
    roster_drain(worker->roster);
    worker->stopping_count = worker->scheduler ? 2 : 1;
    if (worker->scheduler) {
        scheduler_close(worker->scheduler, worker_on_part_stopped, worker);
        worker->scheduler = NULL;
    }
    application_stop(worker->application, worker_on_part_stopped, worker);
}

yyjson_mut_val *worker_status(const struct worker *worker, yyjson_mut_doc *doc)
{
    const struct topology *topology = publisher_topology(worker->publisher);
    yyjson_mut_val *status = yyjson_mut_obj(doc);
    yyjson_mut_obj_add_bool(doc, status, "ready",
                            !worker->has_failed && application_is_admitted(worker->application) &&
                                topology_is_ready(topology) &&
                                catalog_is_ready(publisher_catalog(worker->publisher)) &&
                                roster_is_ready(worker->roster) &&
                                (!worker->scheduler || scheduler_is_ready(worker->scheduler)));
    roster_describe(worker->roster, doc, status);
    application_describe(worker->application, doc, status);
    yyjson_mut_obj_add_val(doc, status, "blocked_topics", publisher_status(worker->publisher, doc));
    yyjson_mut_obj_add_val(doc, status, "topic_faults", topology_status(topology, doc));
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
    return roster_metrics(worker->roster);
}

bool worker_check(const struct settings *settings, const struct scripts *scripts,
                  struct buffer *report, struct error *err)
{
    struct generation_context context = {
        .loop = loop_new(), .settings = settings, .commons = commons_new(), .is_check = true};
    struct generation *generation = generation_new(&context, scripts, err);
    if (generation) {
        buffer_append(report, slice_of(generation_report(generation)));
        generation_free(generation);
    }
    commons_free(context.commons);
    loop_free(context.loop);
    return generation != NULL;
}
