/* Has each suspect run with no other handler under way, and stops those with a verdict from running
 * at all. What it guards is the process, so there is one for all of its subscriptions. */
#pragma once

#include "base/loop.h"
#include "runtime/suspects.h"

struct engine;
struct job;
struct partition;

/* `on_passed` gets a commit that has left suspects behind. Without this call there are none. */
void quarantine_open(struct loop *loop,
                     void (*on_passed)(void *data, const struct place *committed), void *data);

/* Every subscription must have stopped. */
void quarantine_close(void);

/* Replaces the suspects with those from suspects_to_json(). */
void quarantine_set_suspects(yyjson_val *array);

/* ---- For the files of engine/ ---- */

/* The job is a suspect, or must wait for one, and so cannot join a batch. */
bool quarantine_concerns(const struct job *job);

/* False when it has taken the job, to make it runnable again later. If it sets `*suspect`, the job
 * must run alone or, with a verdict, be dead-lettered. */
bool quarantine_admit(struct job *job, const struct suspect **suspect);

/* Around each attempt. */
void quarantine_on_start(const struct engine *engine, bool is_alone);
void quarantine_on_stop(const struct engine *engine);

void quarantine_on_committed(const struct engine *engine, const struct partition *partition);

/* The records to suspect if the worker dies in an attempt at these jobs. Free the result. */
struct record_range *quarantine_ranges_new(struct job *const *jobs, size_t job_count,
                                           size_t *count);
