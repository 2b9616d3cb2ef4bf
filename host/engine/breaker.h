/* The circuit breaker. Once so many attempts in a row have failed that the events are unlikely to
 * be the cause, it *opens*: failures spend no attempts, and only *probes* run, one event at a time,
 * until one is acked.
 *
 * Probes come in rounds, with a growing pause between them. A round has one event that has failed
 * before, and a growing number of new ones, so that a long run of bad records is passed too. */
#pragma once

#include "base/loop.h"
#include "engine/outcome.h"

struct engine;
struct job;

enum { BREAKER_EVENTS_MIN = 5 };

/* The first few different events that have failed, as hashes. */
struct failed_events {
    uint64_t hashes[BREAKER_EVENTS_MIN];
    size_t count;
};

struct breaker {
    int64_t failure_count; /* Since the last ack. */
    bool is_open;
    int64_t opened_ms;
    char *reason; /* Of the last failure while it is open. */

    /* The rest is private. */
    struct failed_events events;
    struct failed_events fronts; /* Those that were first in their lanes. */
    bool is_reported;
    struct timer round;
    int64_t pause_ms;
    size_t round_size;
    size_t new_left;
    bool has_retry_left;
    int64_t new_probed_ms;
    bool is_clearing; /* See breaker_is_deadlocked(). */
};

void breaker_init(struct engine *engine);

void breaker_free(struct breaker *breaker);

/* Forgets the failures, and closes it. */
void breaker_reset(struct engine *engine);

/* If it is open, the rounds begin again from the first. */
void breaker_probe_now(struct engine *engine);

/* Call it for each event that a handler leaves to the back-off. */
void breaker_on_failure(const struct job *job);

/* An event has been written behind one that failed. That counts too, or an outage would copy the
 * whole backlog of a topic with few keys. */
void breaker_on_set_aside(struct engine *engine);

/* It is open, and failures spend no attempts. They do while it may be one bad record that has
 * failed its batch again and again, since no probe could get past that one. */
static inline bool breaker_spares(const struct breaker *breaker)
{
    return breaker->is_open && breaker->fronts.count == BREAKER_EVENTS_MIN;
}

/* While it spares: what becomes of a job whose handler asks for a retry. */
struct retry_action breaker_decide_retry(const struct job *job, struct retry_request request);

/* While it is open: takes the next probe, or returns NULL. The job is runnable. */
struct job *breaker_take_probe(struct engine *engine);
