/* Has each suspect run with no other handler under way, and stops those with a verdict from running
 * at all. What it guards is the process, so there is one for all of its subscriptions. */
#pragma once

#include "base/loop.h"
#include "runtime/suspects.h"

struct attempt;
struct claim;
struct job;
struct subscription;

/* `on_passed` gets a commit that has left suspects behind. Without this call there are none. */
void quarantine_open(struct loop *loop,
                     void (*on_passed)(void *data, const struct place *committed), void *data);

/* Every subscription must have stopped. */
void quarantine_close(void);

/* Replaces the suspects with those from suspects_to_json(). */
void quarantine_set_suspects(yyjson_val *array);

/* ---- For the files of consume/ ---- */

/* The job is a suspect, or must wait for one, and so cannot join a batch. */
bool quarantine_concerns(const struct job *job);

/* False when it has taken the job: to make it runnable again later, or to dead-letter it. */
bool quarantine_admit(struct job *job);

/* Around each attempt. */
void quarantine_on_start(const struct subscription *subscription, const struct attempt *attempt);
void quarantine_on_stop(const struct subscription *subscription);

void quarantine_on_committed(const struct claim *claim);
