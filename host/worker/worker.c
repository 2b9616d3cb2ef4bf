/* Wires scripts, subscriptions and the scheduler together, and takes them apart in order. */
#include "worker/worker.h"

#include "base/memory.h"
#include "scheduler/scheduler.h"
#include "script/generation.h"

/* The on_stop hooks have what is left of the drain timeout, and at least this. */
enum { WORKER_ON_STOP_MIN_MS = 2000 };

struct worker {
    struct worker_context context;
    struct publisher *publisher;
    struct notifier notifier;

    struct generation_context generation_context;
    struct generation *generation;

    struct subscription_context subscription_context;
    struct subscription **subscriptions;
    size_t subscription_count;

    struct scheduler_context scheduler_context;
    struct scheduler *scheduler; /* NULL when its role has none, and once it has closed. */

    enum {
        WORKER_STARTING,
        WORKER_RUNNING,
        WORKER_DRAINING,
        WORKER_STOPPING_SCRIPTS,
    } state;
    bool has_failed;
    struct timer review;
    int64_t drain_by_ms;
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

static void worker_on_notice(struct notifier *notifier, const struct notice *notice)
{
    generation_notify(CONTAINER_OF(notifier, struct worker, notifier)->generation, notice);
}

static void worker_on_stop_request(void *data, int status)
{
    struct worker *worker = data;
    for (size_t i = 0; i < worker->subscription_count; i++) {
        subscription_stop(worker->subscriptions[i]); /* No later event should start meanwhile. */
    }
    worker->context.on_stop_request(worker->context.data, status);
}

static void worker_on_unsubscribe(void *data, const char *group)
{
    struct worker *worker = data;
    for (size_t i = 0; i < worker->subscription_count; i++) {
        if (strcmp(subscription_group(worker->subscriptions[i]), group) == 0) {
            subscription_stop(worker->subscriptions[i]);
        }
    }
}

static void worker_on_change(void *data)
{
    struct worker *worker = data;
    timer_soon(&worker->review);
}

static bool worker_all(const struct worker *worker, bool (*test)(const struct subscription *))
{
    for (size_t i = 0; i < worker->subscription_count; i++) {
        if (!test(worker->subscriptions[i])) {
            return false;
        }
    }
    return true;
}

static void worker_free(struct worker *worker)
{
    for (size_t i = 0; i < worker->subscription_count; i++) {
        subscription_free(worker->subscriptions[i]);
    }
    free((void *)worker->subscriptions);
    if (worker->generation) {
        generation_free(worker->generation);
    }
    publisher_free(worker->publisher);
    timer_stop(&worker->review);
    free(worker);
}

static void worker_on_scripts_stopped(void *data)
{
    struct worker *worker = data;
    void (*closed)(void *data) = worker->closed;
    void *closed_data = worker->closed_data;
    worker_free(worker);
    closed(closed_data);
}

static void worker_on_review(void *data)
{
    struct worker *worker = data;
    if (worker->state == WORKER_STARTING && worker_all(worker, subscription_is_ready)) {
        worker->state = WORKER_RUNNING;
        generation_start(worker->generation);
    } else if (worker->state == WORKER_DRAINING && worker->scheduler == NULL &&
               worker_all(worker, subscription_is_stopped)) {
        worker->state = WORKER_STOPPING_SCRIPTS;
        int64_t left_ms = worker->drain_by_ms - loop_now_ms(worker->context.loop);
        generation_stop(worker->generation,
                        left_ms > WORKER_ON_STOP_MIN_MS ? left_ms : WORKER_ON_STOP_MIN_MS,
                        worker_on_scripts_stopped, worker);
    }
}

static void worker_on_scheduler_closed(void *data)
{
    struct worker *worker = data;
    worker->scheduler = NULL;
    timer_soon(&worker->review);
}

static bool worker_load(struct worker *worker, struct error *err)
{
    const struct worker_context *context = &worker->context;
    worker->generation_context = (struct generation_context){
        .loop = context->loop,
        .settings = context->settings,
        .transport = context->transport,
        .publisher = worker->publisher,
        .notifier = &worker->notifier,
        .on_stop_request = worker_on_stop_request,
        .on_unsubscribe = worker_on_unsubscribe,
        .data = worker,
    };
    worker->generation = generation_new(&worker->generation_context, context->scripts, err);
    if (worker->generation) {
        worker->notifier.wanted = generation_notices_wanted(worker->generation);
    }
    return worker->generation != NULL;
}

static bool worker_open_scheduler(struct worker *worker, struct error *err)
{
    const struct worker_context *context = &worker->context;
    worker->scheduler_context = (struct scheduler_context){
        .loop = context->loop,
        .settings = context->settings,
        .transport = context->transport,
        .publisher = worker->publisher,
        .notifier = &worker->notifier,
        .on_failure = worker_on_failure,
        .data = worker,
    };
    worker->scheduler = scheduler_open(&worker->scheduler_context, err);
    return worker->scheduler != NULL;
}

static void worker_subscribe(struct worker *worker)
{
    const struct worker_context *context = &worker->context;
    worker->subscription_context = (struct subscription_context){
        .loop = context->loop,
        .settings = context->settings,
        .transport = context->transport,
        .publisher = worker->publisher,
        .notifier = &worker->notifier,
        .on_change = worker_on_change,
        .on_failure = worker_on_failure,
        .data = worker,
    };
    size_t count = 0;
    struct declaration *declarations = generation_declarations(worker->generation, &count);
    worker->subscriptions = memory_zeroed(count, sizeof(struct subscription *));
    for (size_t i = 0; i < count; i++) {
        worker->subscriptions[worker->subscription_count++] = subscription_open(
            &worker->subscription_context, &declarations[i].spec, &declarations[i].handler);
    }
}

struct worker *worker_open(const struct worker_context *context, struct error *err)
{
    struct worker *worker = memory_zeroed(1, sizeof *worker);
    worker->context = *context;
    worker->publisher = publisher_new(context->loop, context->transport, context->settings);
    worker->notifier.notify = worker_on_notice;
    timer_init(&worker->review, context->loop, worker_on_review, worker);

    enum role role = context->settings->role;
    if (!worker_load(worker, err) ||
        (role != ROLE_HANDLERS && !worker_open_scheduler(worker, err))) {
        worker_free(worker);
        return NULL;
    }
    if (role != ROLE_SCHEDULER) {
        worker_subscribe(worker);
    }
    context->transport->on_failure = worker_on_failure;
    context->transport->data = worker;
    timer_soon(&worker->review);
    return worker;
}

void worker_close(struct worker *worker, void (*closed)(void *data), void *data)
{
    CHECK(worker->state < WORKER_DRAINING);
    worker->state = WORKER_DRAINING;
    worker->closed = closed;
    worker->closed_data = data;
    worker->drain_by_ms =
        loop_now_ms(worker->context.loop) + worker->context.settings->drain_timeout_ms;
    generation_pause(worker->generation);
    for (size_t i = 0; i < worker->subscription_count; i++) {
        subscription_stop(worker->subscriptions[i]);
    }
    if (worker->scheduler) {
        scheduler_close(worker->scheduler, worker_on_scheduler_closed, worker);
    }
    timer_soon(&worker->review);
}

yyjson_mut_val *worker_status(const struct worker *worker, yyjson_mut_doc *doc)
{
    yyjson_mut_val *status = yyjson_mut_obj(doc);
    bool has_scheduler = worker->scheduler && worker->state < WORKER_DRAINING;
    yyjson_mut_obj_add_bool(doc, status, "ready",
                            worker->state == WORKER_RUNNING &&
                                (!has_scheduler || scheduler_is_ready(worker->scheduler)));
    yyjson_mut_val *subscriptions = yyjson_mut_obj_add_arr(doc, status, "subscriptions");
    for (size_t i = 0; i < worker->subscription_count; i++) {
        yyjson_mut_arr_append(subscriptions, subscription_status(worker->subscriptions[i], doc));
    }
    yyjson_mut_obj_add_val(doc, status, "blocked_topics", publisher_status(worker->publisher, doc));
    if (has_scheduler) {
        yyjson_mut_obj_add_val(doc, status, "scheduler", scheduler_status(worker->scheduler, doc));
    }
    return status;
}

bool worker_check(const struct settings *settings, const struct scripts *scripts,
                  struct buffer *report, struct error *err)
{
    struct generation_context context = {.loop = loop_new(), .settings = settings};
    struct generation *generation = generation_new(&context, scripts, err);
    if (generation) {
        buffer_append(report, slice_of(generation_report(generation)));
        generation_free(generation);
    }
    loop_free(context.loop);
    return generation != NULL;
}
