/* Visits every job, and leaves the state log's queues to their keyspaces. */
#include "engine/hurry.h"

#include "engine/committer.h"
#include "engine/screening.h"
#include "engine/waiting.h"

static bool job_end_back_off(struct job *job)
{
    if (job->state != JOB_WAITING || !timer_is_running(&job->timer)) {
        return false;
    }
    timer_soon(&job->timer);
    return true;
}

static bool job_hurry_if_skipped(struct job *job)
{
    if (!job_is_skipped(job)) {
        return false;
    }
    if (job->state == JOB_RUNNING) {
        job->abandon(job);
    } else if (job->state == JOB_ACKED) {
        committer_skip(job);
    }
    waiting_bring_forward(job);
    return job_end_back_off(job);
}

static int64_t hurry(struct engine *engine, bool (*visit)(struct job *job), enum hurry which)
{
    int64_t count = 0;
    LIST_EACH (link, &engine->partitions) {
        LIST_EACH (open, &CONTAINER_OF(link, struct partition_state, link)->window.open) {
            count += visit(CONTAINER_OF(open, struct job, entry.link));
        }
    }
    LIST_EACH (link, &engine->keyspaces) {
        count += keyspace_of(link)->waiting_count;
        waiting_hurry(keyspace_of(link), which);
    }
    breaker_probe_now(engine);
    engine_wake(engine);
    return count;
}

int64_t hurry_retries(struct engine *engine)
{
    return hurry(engine, job_end_back_off, HURRY_ALL);
}

void hurry_skips(struct engine *engine)
{
    hurry(engine, job_hurry_if_skipped, HURRY_SKIPPED);
}
