/* A host's life: a trial of the scripts, then a pool of workers, then a drain. */
#include "supervisor/supervisor.h"

#include <unistd.h>

#include "base/descriptors.h"
#include "base/exit_status.h"
#include "base/memory.h"
#include "base/output.h"
#include "base/random.h"
#include "base/signal_watch.h"
#include "supervisor/admin.h"
#include "supervisor/dropped_lines.h"
#include "supervisor/leftover_queues.h"
#include "supervisor/metrics_page.h"
#include "supervisor/pool.h"
#include "supervisor/redaction.h"
#include "supervisor/reloader.h"
#include "supervisor/summary.h"
#include "supervisor/trial.h"

/* `make` and `timeout` pass on a signal that the process group has had already. A repeat this soon
 * is that echo, not somebody insisting. */
enum { SIGNAL_ECHO_MS = 250 };

struct supervisor {
    struct loop *loop;
    struct settings settings; /* A shallow copy, with the state folder and the name filled in. */
    char *app;                /* The name that the first scripts gave, or NULL. */
    struct state_dir state_dir;
    struct reloader *reloader;
    struct admin *admin;
    struct trial_observer observer;
    struct trial *trial; /* Of the first scripts. */
    struct pool *pool;
    struct dropped_lines dropped_lines;
    bool was_ready;
    bool stopping;
    bool pool_has_stopped;
    bool signalled;
    int64_t signalled_ms;
    int exit_status;
};

/* ---- Stopping ---- */

static void supervisor_finish_if_idle(void *data)
{
    struct supervisor *supervisor = data;
    if (supervisor->pool_has_stopped && reloader_is_idle(supervisor->reloader)) {
        LOG(LOG_INFO, "stopped");
        loop_stop(supervisor->loop);
    }
}

/* The first reason to stop decides the exit status. */
static void supervisor_stop(struct supervisor *supervisor, int exit_status)
{
    if (supervisor->stopping) {
        return;
    }
    supervisor->stopping = true;
    supervisor->exit_status = exit_status;
    reloader_stop(supervisor->reloader, supervisor_finish_if_idle, supervisor);
    if (supervisor->trial) {
        trial_cancel(supervisor->trial);
    } else if (supervisor->pool) {
        pool_stop(supervisor->pool);
    } else {
        loop_stop(supervisor->loop);
    }
}

static void supervisor_on_signal(void *data, int number)
{
    struct supervisor *supervisor = data;
    int64_t now_ms = loop_now_ms(supervisor->loop);
    if (number == SIGHUP) {
        reloader_force(supervisor->reloader);
    } else if (!supervisor->signalled) {
        supervisor->signalled = true;
        supervisor->signalled_ms = now_ms;
        LOG(LOG_INFO, "draining; signal again to stop at once",
            log_text("signal", number == SIGINT ? "SIGINT" : "SIGTERM"));
        supervisor_stop(supervisor, EXIT_SUCCESS);
    } else if (supervisor->pool && now_ms - supervisor->signalled_ms >= SIGNAL_ECHO_MS) {
        LOG(LOG_WARN, "stopping at once; unfinished events will be delivered again");
        pool_kill(supervisor->pool);
    }
}

/* ---- The admin server's source ---- */

static bool supervisor_refresh(void *data)
{
    struct supervisor *supervisor = data;
    if (supervisor->pool == NULL) {
        return false;
    }
    pool_ask_status(supervisor->pool);
    return pool_awaits_status(supervisor->pool);
}

static bool supervisor_is_ready(void *data)
{
    struct supervisor *supervisor = data;
    return supervisor->pool && pool_is_ready(supervisor->pool);
}

static int supervisor_find_wedged(void *data)
{
    struct supervisor *supervisor = data;
    return supervisor->pool ? pool_find_wedged(supervisor->pool) : -1;
}

static yyjson_mut_val *supervisor_status(void *data, yyjson_mut_doc *doc)
{
    struct supervisor *supervisor = data;
    yyjson_mut_val *status = yyjson_mut_obj(doc);
    yyjson_mut_obj_add_str(doc, status, "version", NEAP_VERSION);
    yyjson_mut_obj_add_bool(doc, status, "ready", supervisor_is_ready(supervisor));
    yyjson_mut_obj_add_bool(doc, status, "healthy", supervisor_find_wedged(supervisor) < 0);
    yyjson_mut_obj_add_val(doc, status, "scripts", reloader_status(supervisor->reloader, doc));
    yyjson_mut_obj_add_val(doc, status, "dropped_lines", dropped_lines_status(doc));
    yyjson_mut_val *workers =
        supervisor->pool ? pool_status(supervisor->pool, doc) : yyjson_mut_arr(doc);
    yyjson_mut_obj_add_val(doc, status, "stalled", summary_stalled(workers, doc));
    yyjson_mut_obj_add_val(doc, status, "errors", summary_errors(workers, doc));
    yyjson_mut_obj_add_val(doc, status, "workers", workers);
    return status;
}

static void supervisor_redact(void *data, yyjson_mut_val *status, yyjson_mut_doc *doc)
{
    struct supervisor *supervisor = data;
    redaction_apply(status, doc, reloader_tree(supervisor->reloader));
}

static void supervisor_write_metrics(void *data, struct buffer *page)
{
    struct supervisor *supervisor = data;
    yyjson_mut_doc *doc = yyjson_mut_doc_new(NULL);
    metrics_page_write(page, supervisor_status(supervisor, doc),
                       supervisor->pool ? pool_metrics(supervisor->pool) : NULL,
                       &supervisor->settings.metric_labels);
    yyjson_mut_doc_free(doc);
}

static const struct admin_source admin_source = {
    .refresh = supervisor_refresh,
    .is_ready = supervisor_is_ready,
    .find_wedged = supervisor_find_wedged,
    .status = supervisor_status,
    .redact = supervisor_redact,
    .write_metrics = supervisor_write_metrics,
};

/* ---- The pool's callbacks ---- */

static void supervisor_on_pool_change(void *data)
{
    struct supervisor *supervisor = data;
    if (!supervisor->was_ready && pool_is_ready(supervisor->pool)) {
        supervisor->was_ready = true;
        LOG(LOG_INFO, "ready", log_integer("workers", supervisor->settings.workers));
    }
    if (supervisor->admin && !pool_awaits_status(supervisor->pool)) {
        admin_refreshed(supervisor->admin);
    }
    reloader_sweep(supervisor->reloader);
    descriptors_review();
    dropped_lines_review(&supervisor->dropped_lines, loop_now_ms(supervisor->loop));
}

static void supervisor_on_stop_request(void *data, int status)
{
    struct supervisor *supervisor = data;
    if (!supervisor->stopping) {
        LOG(LOG_INFO, "draining, as a script asked", log_integer("status", status));
        supervisor_stop(supervisor, status);
    }
}

static void supervisor_on_refusal(void *data, const struct error *err)
{
    struct supervisor *supervisor = data;
    if (!supervisor->stopping) {
        supervisor_stop(supervisor, exit_with_error(err));
    }
}

/* Credentials that have never worked are a mistake, and a deployment should fail on it. Ones that
 * stop working may be in the middle of a rotation, while older connections still serve. */
static void supervisor_on_outage(void *data, const struct outage *outage)
{
    struct supervisor *supervisor = data;
    if (outage == NULL) {
        outage_log_end(supervisor->settings.brokers);
    } else if (outage->kind == OUTAGE_REFUSAL && !supervisor->was_ready) {
        struct error err;
        outage_to_error(outage, &err);
        supervisor_on_refusal(supervisor, &err);
    } else {
        outage_log(outage);
    }
}

static void supervisor_on_reload_refusal(void *data, int index, const char *reason)
{
    struct supervisor *supervisor = data;
    reloader_note_refusal(supervisor->reloader, index, reason);
}

static bool supervisor_on_regression(void *data, const char *version, const char *finding)
{
    struct supervisor *supervisor = data;
    return reloader_roll_back(supervisor->reloader, version, finding);
}

static void supervisor_on_pool_stopped(void *data, bool clean)
{
    struct supervisor *supervisor = data;
    if (!clean && supervisor->exit_status == EXIT_SUCCESS) {
        supervisor->exit_status = EXIT_FAILURE;
    }
    supervisor->pool_has_stopped = true;
    supervisor_finish_if_idle(supervisor);
}

static const struct pool_callbacks pool_callbacks = {
    .on_change = supervisor_on_pool_change,
    .on_stop_request = supervisor_on_stop_request,
    .on_refusal = supervisor_on_refusal,
    .on_outage = supervisor_on_outage,
    .on_reload_refusal = supervisor_on_reload_refusal,
    .on_regression = supervisor_on_regression,
    .on_stopped = supervisor_on_pool_stopped,
};

/* ---- Starting ---- */

static void supervisor_on_trial_done(void *data, yyjson_val *report, const struct error *err)
{
    struct supervisor *supervisor = data;
    supervisor->trial = NULL;
    if (supervisor->stopping) {
        loop_stop(supervisor->loop);
        return;
    }
    if (err) {
        supervisor_stop(supervisor, exit_with_script_error(err));
        return;
    }
    struct error leftover;
    if (!leftover_queues_check(supervisor->loop, &supervisor->settings, report, &leftover)) {
        supervisor_stop(supervisor, exit_with_error(&leftover));
        return;
    }
    const struct scripts *scripts = reloader_scripts(supervisor->reloader);
    const char *app = yyjson_get_str(yyjson_obj_get(report, "app"));
    if (app && supervisor->settings.app == NULL) {
        supervisor->settings.app = supervisor->app = memory_strdup(app);
    }
    trial_log_warnings(report);
    if (supervisor->observer.on_passed) {
        supervisor->observer.on_passed(supervisor->observer.data, report);
    }
    LOG(LOG_INFO, "scripts loaded", log_text("version", scripts->version));
    supervisor->pool =
        pool_open(supervisor->loop, &supervisor->settings, scripts, &pool_callbacks, supervisor);
    reloader_start(supervisor->reloader, supervisor->pool, supervisor->observer);
}

static bool supervisor_start(struct supervisor *supervisor, const struct supervisor_spec *spec,
                             struct error *err)
{
    struct state_dir *dir = &supervisor->state_dir;
    char *offered = getenv("NEAP_DEFAULT_STATE_DIR");
    offered = offered && *offered ? offered : NULL;
    const char *path = spec->settings->state_dir ? spec->settings->state_dir : offered;
    if (!(path ? state_dir_open(dir, path, err) : state_dir_open_temporary(dir, NULL, err))) {
        return false;
    }
    supervisor->settings.state_dir = dir->path;
    supervisor->settings.default_state_dir = offered;
    supervisor->settings.has_chosen_state_dir = spec->settings->state_dir != NULL;
    supervisor->settings.queues_dir = memory_printf("%s/queues", dir->path);
    supervisor->settings.copies_dir = memory_printf("%s/state", dir->path);
    supervisor->settings.host_id = random_integer();
    supervisor->observer = spec->observer;
    supervisor->reloader = reloader_open(supervisor->loop, &supervisor->settings, spec->folders,
                                         spec->folder_count, dir, err);
    if (supervisor->reloader == NULL) {
        return false;
    }
    if (spec->admin) {
        supervisor->admin = admin_open(supervisor->loop, spec->admin, spec->admin_token,
                                       &admin_source, supervisor, err);
        if (supervisor->admin == NULL) {
            return false;
        }
        LOG(LOG_INFO, "admin server listening", log_text("address", spec->admin->address));
    }
    /* Each worker will run the top level again, and print whatever it prints. */
    supervisor->trial =
        trial_start(supervisor->loop, &supervisor->settings, reloader_scripts(supervisor->reloader),
                    CHILD_OUTPUT_DISCARDED, supervisor_on_trial_done, supervisor, err);
    return supervisor->trial != NULL;
}

int supervisor_run(struct loop *loop, const struct supervisor_spec *spec)
{
    static const int signals[] = {SIGTERM, SIGINT, SIGHUP};

    struct error err;
    if (!output_open(&err)) {
        return exit_with_error(&err);
    }
    struct supervisor supervisor = {.loop = loop, .settings = *spec->settings};
    struct signal_watch *watches[COUNT_OF(signals)];
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        watches[i] = signal_watch_open(loop, signals[i], supervisor_on_signal, &supervisor);
    }

    if (supervisor_start(&supervisor, spec, &err)) {
        loop_run(loop);
    } else {
        supervisor.exit_status = exit_with_error(&err);
    }

    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        signal_watch_close(watches[i]);
    }
    if (supervisor.admin) {
        admin_close(supervisor.admin);
    }
    if (supervisor.pool) {
        pool_free(supervisor.pool);
    }
    if (supervisor.reloader) {
        reloader_free(supervisor.reloader);
    }
    state_dir_close(&supervisor.state_dir);
    free(supervisor.app);
    free(supervisor.settings.queues_dir);
    free(supervisor.settings.copies_dir);
    output_flush(STDOUT_FILENO);
    dropped_lines_log(&supervisor.dropped_lines);
    output_flush(STDERR_FILENO);
    return supervisor.exit_status;
}
