/* Runs the check process, and turns each way in which it can end into a verdict. */
#include "supervisor/trial.h"

#include "base/memory.h"

enum { TRIAL_TIMEOUT_S = 10 };

struct trial {
    struct child *child; /* NULL once it has ended. */
    struct timer deadline;
    struct timer verdict;
    bool is_held;
    yyjson_doc *report;
    bool failed;
    struct error err; /* The first reason, once it has failed. */
    trial_callback *done;
    void *data;
};

static void trial_fail(struct trial *trial, const struct error *err)
{
    if (!trial->failed) {
        trial->failed = true;
        trial->err = *err;
    }
}

static void trial_on_message(void *data, enum control_type type, yyjson_val *body)
{
    struct trial *trial = data;
    if (type == CONTROL_REPORT && trial->report == NULL) {
        yyjson_mut_doc *copy = yyjson_mut_doc_new(NULL);
        trial->report = yyjson_mut_val_imut_copy(yyjson_val_mut_copy(copy, body), NULL);
        yyjson_mut_doc_free(copy);
    } else if (type == CONTROL_REFUSAL) {
        struct error err;
        error_set(&err, ERROR_INVALID, "%s", yyjson_get_str(body));
        trial_fail(trial, &err);
    }
}

static void trial_on_deadline(void *data)
{
    struct trial *trial = data;
    struct error err;
    error_set(&err, ERROR_INVALID,
              "the scripts did not finish loading in %d s; look for an endless loop at the top "
              "level, and move slow work to neap.on_start",
              TRIAL_TIMEOUT_S);
    trial_fail(trial, &err);
    child_kill(trial->child);
}

static void trial_on_exit(void *data, const struct child_exit *outcome)
{
    struct trial *trial = data;
    timer_stop(&trial->deadline);
    if (trial->report == NULL || outcome->status != 0 || outcome->signal != 0) {
        struct error err;
        error_set(&err, ERROR_INVALID, "the process that was loading the scripts %s; %s",
                  outcome->text,
                  outcome->signal == SIGKILL ? "if nobody killed it, give the host more memory"
                                             : "look for a faulty ffi call at the top level");
        trial_fail(trial, &err);
    }
    trial->child = NULL;
    trial_hold(trial, trial->is_held);
}

static void trial_on_verdict(void *data)
{
    struct trial *trial = data;
    if (trial->failed) {
        trial->done(trial->data, NULL, &trial->err);
    } else {
        trial->done(trial->data, yyjson_doc_get_root(trial->report), NULL);
    }
    yyjson_doc_free(trial->report);
    free(trial);
}

struct trial *trial_start(struct loop *loop, const struct settings *settings,
                          const struct scripts *scripts, enum child_output output,
                          trial_callback *done, void *data, struct error *err)
{
    struct trial *trial = memory_alloc(sizeof *trial);
    *trial = (struct trial){.done = done, .data = data};
    const struct child_spec spec = {
        .command = CONTROL_CHECK_COMMAND,
        .start = &(struct control_start){.index = -1, .settings = *settings, .scripts = *scripts},
        .output = output,
        .on_message = trial_on_message,
        .on_exit = trial_on_exit,
        .data = trial,
    };
    trial->child = child_spawn(loop, &spec, err);
    if (trial->child == NULL) {
        free(trial);
        return NULL;
    }
    timer_init(&trial->verdict, loop, trial_on_verdict, trial);
    timer_init(&trial->deadline, loop, trial_on_deadline, trial);
    timer_start(&trial->deadline, TRIAL_TIMEOUT_S * INT64_C(1000));
    return trial;
}

void trial_hold(struct trial *trial, bool is_held)
{
    trial->is_held = is_held;
    if (is_held) {
        timer_stop(&trial->verdict);
    } else if (trial->child == NULL) {
        timer_soon(&trial->verdict);
    }
}

void trial_cancel(struct trial *trial)
{
    struct error err;
    error_set(&err, ERROR_FAILED, "the check was interrupted");
    trial_fail(trial, &err);
    trial_hold(trial, false);
    if (trial->child) {
        child_kill(trial->child);
    }
}

void trial_log_warnings(yyjson_val *report)
{
    yyjson_arr_iter warnings = yyjson_arr_iter_with(yyjson_obj_get(report, "warnings"));
    for (yyjson_val *warning; (warning = yyjson_arr_iter_next(&warnings));) {
        LOG(LOG_WARN, yyjson_get_str(warning));
    }
}
