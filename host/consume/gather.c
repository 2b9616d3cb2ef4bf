/* Decides when a batch starts, and which jobs it takes.
 *
 * Until then they are ordinary waiting jobs, so a drain or a reload has nothing to undo. A batch
 * takes runnable jobs, each with those behind it in its lane. The front of a lane is therefore in
 * any batch that has part of it, which keeps two batches from sharing one.
 *
 * A tombstone that has a handler joins no batch. It runs alone, at the front of its lane. */
#include "base/memory.h"
#include "consume/internal.h"
#include "consume/quarantine.h"

/* Batches are copied into Lua's memory. While this much is there, no more start. */
enum { GATHER_RUNNING_BYTES_MAX = 32 * 1024 * 1024 };

/* The batch that could start now. Its jobs are in `gather.jobs`. */
struct selection {
    size_t count;
    size_t count_max;
    size_t bytes;
    int64_t due_ms;
    bool is_full;
};

static void gather_take(struct subscription *subscription, struct selection *selection,
                        struct job *job)
{
    const struct batch_spec *spec = &subscription->spec.batch;
    struct gather *gather = &subscription->gather;
    size_t bytes = selection->bytes + record_size(&job->attempt.record);
    if (job->batch_size_max > 0 && job->batch_size_max < selection->count_max) {
        selection->count_max = job->batch_size_max;
    }
    if (selection->count >= selection->count_max || (selection->count && bytes > spec->max_bytes)) {
        selection->is_full = true;
        return;
    }
    if (selection->count == gather->capacity) {
        gather->capacity = 2 * gather->capacity + 64;
        gather->jobs = (struct job **)memory_resize((void *)gather->jobs,
                                                    gather->capacity * sizeof(struct job *));
    }
    gather->jobs[selection->count++] = job;
    selection->bytes = bytes;
    selection->is_full = selection->count == selection->count_max || bytes >= spec->max_bytes;

    /* A partition that is paused, to drain or because its window is full, will bring no more. And a
     * job that has been in a batch has waited once already. */
    bool can_wait = !job->claim->is_paused && job->tally == NULL;
    int64_t due_ms = can_wait ? job->arrived_ms + spec->wait_ms : 0;
    if (due_ms < selection->due_ms) {
        selection->due_ms = due_ms;
    }
}

static bool gather_runs_apart(const struct job *job)
{
    return job->claim->subscription->spec.handles_tombstones && job_is_tombstone(job);
}

static void gather_take_lane(struct subscription *subscription, struct selection *selection,
                             struct job *job)
{
    for (;
         job && job->state == JOB_WAITING && !timer_is_running(&job->timer) && !selection->is_full;
         job = job_behind(job)) {
        if (quarantine_concerns(job)) {
            selection->due_ms = 0; /* Out of its way. */
            return;
        }
        if (gather_runs_apart(job)) {
            /* The partition can add no more. One key must not hurry all the others, though. */
            if (subscription->spec.ordering == ORDERING_PARTITION) {
                selection->due_ms = 0;
            }
            return;
        }
        gather_take(subscription, selection, job);
    }
}

/* Also moves the tombstones that it passes to the front of the queue, as they wait for nothing. */
static struct selection gather_select(struct subscription *subscription)
{
    struct selection selection = {.count_max = subscription->spec.batch.size, .due_ms = INT64_MAX};
    struct list *first = subscription->runnable.next;
    LIST_EACH (link, &subscription->runnable) {
        struct job *job = CONTAINER_OF(link, struct job, link);
        if (gather_runs_apart(job)) {
            list_remove(link);
            list_append(first, link);
            continue;
        }
        gather_take_lane(subscription, &selection, job);
        if (selection.is_full) {
            break;
        }
    }
    return selection;
}

static int gather_compare(const void *left, const void *right)
{
    const struct job *a = *(struct job *const *)left;
    const struct job *b = *(struct job *const *)right;
    return (a->arrival > b->arrival) - (a->arrival < b->arrival);
}

/* False if nothing is due yet. */
static bool gather_start_next(struct subscription *subscription)
{
    struct gather *gather = &subscription->gather;
    struct job *first = CONTAINER_OF(subscription->runnable.next, struct job, link);
    if (gather_runs_apart(first)) {
        list_remove(&first->link);
        job_start(first);
        return true;
    }
    if (quarantine_concerns(first)) {
        list_remove(&first->link);
        if (quarantine_admit(first)) {
            batch_start(subscription, &first, 1);
        }
        return true;
    }
    struct selection selection = gather_select(subscription);
    int64_t now_ms = loop_now_ms(subscription->context->loop);
    if (!selection.is_full && selection.due_ms > now_ms) {
        gather->count = selection.count;
        gather->bytes = selection.bytes;
        timer_start(&gather->wait, selection.due_ms - now_ms);
        return subscription->runnable.next != &first->link;
    }
    qsort((void *)gather->jobs, selection.count, sizeof(struct job *), gather_compare);
    first->attempt.is_alone = false;
    batch_start(subscription, gather->jobs, selection.count);
    return true;
}

bool gather_is_crowded(const struct subscription *subscription)
{
    return subscription->gather.running_bytes >= GATHER_RUNNING_BYTES_MAX;
}

void gather_pump(struct subscription *subscription)
{
    timer_stop(&subscription->gather.wait);
    LIST_EACH (link, &subscription->claims) {
        claim_continue_drain(claim_of(link)); /* A cancelled batch leaves jobs to give back. */
    }
    while (!list_is_empty(&subscription->runnable) && !subscription_is_busy(subscription) &&
           !gather_is_crowded(subscription) && gather_start_next(subscription)) {
        if (loop_turn_is_over(subscription->context->loop)) {
            timer_soon(&subscription->pump);
            break;
        }
    }
}

void gather_on_record(struct claim *claim, const struct record *record)
{
    struct subscription *subscription = claim->subscription;
    const struct batch_spec *spec = &subscription->spec.batch;
    struct gather *gather = &subscription->gather;
    struct window_entry *last = window_last(&claim->window);
    if (last && last->offset == record->offset) {
        CONTAINER_OF(last, struct job, entry)->arrived_ms =
            loop_now_ms(subscription->context->loop);
    }
    claim_check_pressure(claim);
    gather->count++;
    gather->bytes += record_size(record);
    if (!timer_is_running(&gather->wait) || gather->count >= spec->size ||
        gather->bytes >= spec->max_bytes || claim->is_paused ||
        (subscription->spec.handles_tombstones && record->value.data == NULL)) {
        timer_soon(&subscription->pump);
    }
}
