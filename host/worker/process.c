/* Puts a worker, or a check, under the supervisor's control. */
#include "worker/process.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/descriptors.h"
#include "base/exit_status.h"
#include "base/offline.h"
#include "base/output.h"
#include "base/signal_watch.h"
#include "engine/quarantine.h"
#include "runtime/memberships.h"
#include "transport/driver.h"
#include "vm/limits.h"
#include "vm/reaper.h"
#include "worker/control.h"
#include "worker/worker.h"

enum { STATUS_UNREADY_INTERVAL_MS = 100, STATUS_READY_INTERVAL_MS = 1000 };

/* Without a transport a drain can do little more than commit, while its partitions wait. */
enum { BROKEN_DRAIN_TIMEOUT_MS = 2000 };

struct process {
    void (*begin)(struct process *process); /* Runs once `start` has arrived. */
    struct loop *loop;
    struct control *control;
    struct control_start start; /* Its scripts are the last that loaded. */
    struct runtime runtime;
    struct worker *worker;
    struct timer status_timer;
    struct timer stop_timer; /* The worker may ask to stop from deep inside its own calls. */
    struct timer renew_timer;
    bool stopping;
    int exit_status;
};

/* ---- Stopping: the worker, its connections, the transport, then the loop ---- */

static void process_on_transport_closed(void *data)
{
    struct process *process = data;
    loop_stop(process->loop);
}

static void process_on_connections_closed(void *data)
{
    struct process *process = data;
    transport_close(process->runtime.transport, process_on_transport_closed, process);
}

static void process_on_worker_closed(void *data)
{
    struct process *process = data;
    process->worker = NULL;
    timer_stop(&process->status_timer);
    timer_stop(&process->renew_timer);
    if (process->runtime.transport) {
        connections_close(process->runtime.connections, process_on_connections_closed, process);
    } else {
        process_on_transport_closed(process);
    }
}

static void process_on_stop_timer(void *data)
{
    struct process *process = data;
    if (process->worker) {
        worker_close(process->worker, process_on_worker_closed, process);
    } else {
        process_on_worker_closed(process);
    }
}

static void process_stop(struct process *process)
{
    if (!process->stopping) {
        process->stopping = true;
        timer_soon(&process->stop_timer);
    }
}

static void process_send_error(struct process *process, enum control_type type,
                               const struct error *err)
{
    yyjson_mut_val body = {0};
    yyjson_mut_set_str(&body, err->message);
    control_send(process->control, type, &body);
}

static void process_refuse(struct process *process, const struct error *err)
{
    descriptors_review(); /* The cause, perhaps. */
    process_send_error(process, CONTROL_REFUSAL, err);
    process->exit_status = EXIT_USAGE;
    process_stop(process);
}

/* ---- A worker ---- */

/* With each status, and not only for a scrape, so that a crash loses little of what was counted. */
static void process_send_metrics(struct process *process, yyjson_mut_doc *doc)
{
    if (process->start.settings.admin) {
        yyjson_mut_val *changes = metrics_take_changes(worker_metrics(process->worker), doc);
        if (yyjson_mut_arr_size(changes) > 0) {
            control_send(process->control, CONTROL_METRICS, changes);
        }
    }
}

static void process_send_status(void *data)
{
    struct process *process = data;
    log_report_repeats(false);
    descriptors_review();
    yyjson_mut_doc *doc = yyjson_mut_doc_new(NULL);
    yyjson_mut_val *status = worker_status(process->worker, doc);
    if (!control_is_congested(process->control)) {
        process_send_metrics(process, doc);
        control_send(process->control, CONTROL_STATUS, status);
    }
    bool ready = yyjson_mut_is_true(yyjson_mut_obj_get(status, "ready"));
    timer_start_aligned(&process->status_timer,
                        ready ? STATUS_READY_INTERVAL_MS : STATUS_UNREADY_INTERVAL_MS);
    yyjson_mut_doc_free(doc);
}

static void process_on_stop_request(void *data, int status)
{
    struct process *process = data;
    yyjson_mut_val body = {0};
    yyjson_mut_set_int(&body, status);
    control_send(process->control, CONTROL_STOP_REQUEST, &body);
    process_stop(process);
}

static void process_on_failure(void *data, const struct error *err)
{
    (void)err; /* It has been logged. */
    struct process *process = data;
    descriptors_review();
    process->exit_status = EXIT_FAILURE;
    process_stop(process);
}

/* This can come after the worker has closed. */
static void process_on_transport_failure(void *data, const struct error *err)
{
    struct process *process = data;
    struct settings *settings = &process->start.settings;
    if (process->worker && process->exit_status != EXIT_FAILURE) {
        LOG(LOG_ERROR, err->message);
        if (settings->drain_timeout_ms > BROKEN_DRAIN_TIMEOUT_MS) {
            settings->drain_timeout_ms = BROKEN_DRAIN_TIMEOUT_MS;
        }
        process_on_failure(process, err);
    }
}

static void process_on_refusal(void *data, const struct error *err)
{
    process_refuse(data, err);
}

static void process_on_outage(void *data, const struct outage *outage)
{
    struct process *process = data;
    yyjson_mut_doc *doc = yyjson_mut_doc_new(NULL);
    control_send(process->control, CONTROL_OUTAGE, outage ? outage_to_json(outage, doc) : NULL);
    yyjson_mut_doc_free(doc);
}

static void process_on_suspects_passed(void *data, const struct place *committed)
{
    struct process *process = data;
    yyjson_mut_doc *doc = yyjson_mut_doc_new(NULL);
    control_send(process->control, CONTROL_PASSED, place_to_json(committed, doc));
    yyjson_mut_doc_free(doc);
}

static void process_on_regression(void *data, const struct error *finding)
{
    struct process *process = data;
    yyjson_mut_doc *doc = yyjson_mut_doc_new(NULL);
    yyjson_mut_val *body = yyjson_mut_obj(doc);
    yyjson_mut_obj_add_str(doc, body, "version", process->start.scripts.version);
    yyjson_mut_obj_add_str(doc, body, "finding", finding->message);
    control_send(process->control, CONTROL_REGRESSION, body);
    yyjson_mut_doc_free(doc);
}

static void process_on_vm_full(void *data)
{
    struct process *process = data;
    timer_soon(&process->renew_timer);
}

static void process_on_renew_timer(void *data)
{
    struct process *process = data;
    if (process->stopping) {
        return;
    }
    LOG(LOG_WARN, "what the scripts keep has filled --script-memory; loading them afresh");
    struct error err;
    if (!worker_reload(process->worker, &process->start.scripts, &err)) {
        LOG(LOG_ERROR, "the scripts did not load again", log_text("error", err.message));
        process_on_failure(process, &err);
    }
}

static void process_begin_worker(struct process *process)
{
    limits_supervise(process_on_vm_full, process);
    reaper_start(process->loop);
    struct error err;
    if (!output_join(process->start.output_id, &err)) {
        process_refuse(process, &err);
        return;
    }
    process->runtime = (struct runtime){
        .loop = process->loop,
        .settings = &process->start.settings,
        .transport = driver_open(process->loop, &process->start.settings, &err),
        .on_stop_request = process_on_stop_request,
        .on_failure = process_on_failure,
        .on_regression = process_on_regression,
        /* A host that has begun to serve does more good by going on. */
        .on_refusal = process->start.is_replacement ? NULL : process_on_refusal,
        .data = process,
    };
    struct transport *transport = process->runtime.transport;
    if (transport) {
        transport->on_failure = process_on_transport_failure;
        transport->data = process;
        transport->on_outage = process_on_outage;
        transport->outage_data = process;
        process->runtime.connections =
            connections_open(process->loop, &process->start.settings, transport);
        process->worker = worker_open(&process->runtime, &process->start.scripts, &err);
        process->start.scripts.probation = PROBATION_NONE; /* Should they be loaded afresh. */
    }
    if (process->worker) {
        process_send_status(process);
    } else {
        process_refuse(process, &err);
    }
}

static void process_reload(struct process *process, yyjson_val *body)
{
    struct scripts scripts;
    struct error err;
    control_scripts_read(&scripts, body);
    if (worker_reload(process->worker, &scripts, &err)) {
        scripts_free(&process->start.scripts);
        process->start.scripts = scripts;
        process->start.scripts.probation = PROBATION_NONE; /* Should they be loaded afresh. */
        process_send_status(process); /* First, so that the new version is never unaccounted for. */
        control_send(process->control, CONTROL_RELOADED, NULL);
    } else {
        process_send_error(process, CONTROL_RELOADED, &err);
        scripts_free(&scripts);
    }
}

/* ---- A check ---- */

static void process_begin_check(struct process *process)
{
    struct error err;
    struct buffer report = {0};
    if ((!process->start.settings.is_offline || offline_enter(&err)) &&
        worker_check(&process->start.settings, &process->start.scripts, &report, &err)) {
        const char *line = buffer_string(&report);
        yyjson_mut_val body = {0};
        yyjson_mut_set_raw(&body, line, strcspn(line, "\n"));
        control_send(process->control, CONTROL_REPORT, &body);
        process_stop(process);
    } else {
        process_refuse(process, &err);
    }
    buffer_free(&report);
}

/* ---- Either ---- */

static void process_on_message(void *data, enum control_type type, yyjson_val *body)
{
    struct process *process = data;
    if (type == CONTROL_START && !process->stopping) {
        const struct settings *settings = &process->start.settings;
        control_start_read(&process->start, body);
        process->start.settings.worker_index = process->start.index;
        settings_name_topics(&process->start.settings); /* The scripts may have given the name. */
        log_configure(settings->log_level, settings->log_format, process->start.index);
        log_fold_repeats();
        process->begin(process);
    } else if (type == CONTROL_ASK_STATUS && process->worker) {
        process_send_status(process);
    } else if (type == CONTROL_RELOAD && process->worker && !process->stopping) {
        process_reload(process, body);
    } else if (type == CONTROL_SUSPECTS) {
        quarantine_set_suspects(body);
    } else if (type == CONTROL_STOP) {
        process_stop(process);
    }
}

static void process_on_end(void *data)
{
    process_stop(data);
}

/* Service managers signal every process of a service, not only the first. */
static void process_on_terminate(void *data, int number)
{
    (void)number;
    process_stop(data);
}

/* Has the kernel kill this process when the supervisor ends, which works even in the middle of an
 * endless script. False if the supervisor has ended already, or never was. */
static bool process_tie_to_supervisor(void)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 &&
           getsockopt(CONTROL_FD, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
           peer.pid == getppid();
}

static int process_run(const char *name, void (*begin)(struct process *process))
{
    static const struct control_callbacks callbacks = {process_on_message, process_on_end};

    /* A terminal signals the whole process group. What follows is the supervisor's decision. */
    (void)signal(SIGINT, SIG_IGN);
    (void)signal(SIGHUP, SIG_IGN);
    if (!process_tie_to_supervisor() ||
        (begin == process_begin_worker && !(watchdog_page_attach(CONTROL_WATCHDOG_PAGE_FD) &&
                                            memberships_attach(CONTROL_MEMBERSHIPS_FD)))) {
        (void)fputs("neap: this command is only for neap's own use; see neap --help\n", stderr);
        return EXIT_USAGE;
    }
    (void)prctl(PR_SET_NAME, name);
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    (void)fcntl(CONTROL_FD, F_SETFD, FD_CLOEXEC);
    closefrom(CONTROL_FD + 1); /* The embedded broker's sockets survive an exec. */

    struct process process = {.begin = begin, .loop = loop_new()};
    timer_init(&process.status_timer, process.loop, process_send_status, &process);
    timer_init(&process.stop_timer, process.loop, process_on_stop_timer, &process);
    timer_init(&process.renew_timer, process.loop, process_on_renew_timer, &process);
    quarantine_open(process.loop, process_on_suspects_passed, &process);
    process.control = control_open(process.loop, CONTROL_FD, &callbacks, &process);
    struct signal_watch *terminate =
        signal_watch_open(process.loop, SIGTERM, process_on_terminate, &process);

    loop_run(process.loop);

    log_report_repeats(true);
    reaper_stop();
    signal_watch_close(terminate);
    quarantine_close();
    control_close(process.control);
    loop_free(process.loop);
    control_start_free(&process.start);
    return process.exit_status;
}

int process_run_worker(void)
{
    return process_run("neap-worker", process_begin_worker);
}

int process_run_check(void)
{
    return process_run("neap-check", process_begin_check);
}
