/* A trial checks a snapshot by loading it in a throwaway process, where it may loop, crash or exit
 * without harm. */
#pragma once

#include "supervisor/child.h"

struct trial;

/* Either `report` (see worker_check) or `err` is NULL; both are borrowed for the call. The code is
 * ERROR_INVALID when the scripts are at fault, and the message is then meant for their author. The
 * trial is freed with this call. */
typedef void trial_callback(void *data, yyjson_val *report, const struct error *err);

/* Returns NULL if the process cannot be started. */
struct trial *trial_start(struct loop *loop, const struct settings *settings,
                          const struct scripts *scripts, enum child_output output,
                          trial_callback *done, void *data, struct error *err);

/* While it is held, it runs but keeps its verdict to itself. trial_cancel() ends a hold. */
void trial_hold(struct trial *trial, bool is_held);

/* Makes it fail soon, with ERROR_FAILED. */
void trial_cancel(struct trial *trial);

/* Logs each warning in a report. */
void trial_log_warnings(yyjson_val *report);

/* Sees the report of scripts that have passed, before any worker loads them. */
struct trial_observer {
    void (*on_passed)(void *data, yyjson_val *report); /* May be NULL. */
    void *data;
};
