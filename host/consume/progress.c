/* Measures lag, and notices a partition that has lag but makes no progress.
 *
 * The ends are asked for. What a consumer learns by fetching would stand still just when it
 * matters, since a stalled partition is soon a paused one. */
#include <inttypes.h>

#include "base/memory.h"
#include "consume/internal.h"

enum { PROGRESS_INTERVAL_MS = 1000, PROGRESS_STALL_MS = 10000 };

struct progress_meter {
    struct feed *feed;
    char *topic;
    struct timer timer;
    struct request *request;
};

/* Where the group would go on from, or OFFSET_NONE. */
static int64_t claim_position(const struct claim *claim)
{
    int64_t committed = claim->partition->committed;
    return committed != OFFSET_NONE ? committed : window_commit_offset(&claim->window);
}

int64_t claim_lag(const struct claim *claim)
{
    int64_t position = claim_position(claim);
    int64_t end = claim->progress.end > claim->window.end ? claim->progress.end : claim->window.end;
    if (position < 0 || claim->progress.end == OFFSET_NONE) {
        return -1;
    }
    return end > position ? end - position : 0;
}

/* All that comes before a batch that cannot be read is settled. */
static bool claim_is_at_unreadable(const struct claim *claim)
{
    return claim->partition->unreadable && window_first(&claim->window) == NULL;
}

bool claim_is_stalled(const struct claim *claim)
{
    return claim_is_at_unreadable(claim) || (claim->progress.still_ms >= PROGRESS_STALL_MS &&
                                             claim_position(claim) == claim->progress.position);
}

static void job_explain_stall(const struct job *job, struct buffer *reason)
{
    const struct subscription *subscription = job->claim->subscription;
    const char *blocked_reason = job_blocked_reason(job);
    buffer_printf(reason, "offset %" PRId64 " ", job->entry.offset);
    if (blocked_reason) {
        buffer_printf(reason, "has a write that is failing: %s", blocked_reason);
    } else if (job->state == JOB_RUNNING) {
        buffer_printf(reason, "is still in its %shandler, on attempt %" PRId32,
                      job->member ? "batch's " : "", job->attempt.number);
    } else if (job->state != JOB_WAITING) {
        buffer_printf(reason, "has a write that the broker has not acknowledged");
    } else if (timer_is_running(&job->timer)) {
        buffer_printf(reason, "is retried in place, and waits for attempt %" PRId32 "%s%s",
                      job->attempt.number, job->reason ? ": " : "", job->reason ? job->reason : "");
    } else if (subscription->write_bytes >= WRITE_BYTES_MAX) {
        buffer_printf(reason, "waits until the broker has acknowledged earlier writes");
    } else if (timer_is_running(&subscription->gather.wait)) {
        buffer_printf(reason, "waits for its batch to fill, or for the batch's wait to end");
    } else if (gather_is_crowded(subscription)) {
        buffer_printf(reason, "waits for memory that running batches hold");
    } else {
        buffer_printf(reason, "waits for a free handler; %zu of %zu are busy",
                      subscription->running_count, subscription->spec.concurrency);
    }
}

void claim_explain_stall(const struct claim *claim, struct buffer *reason)
{
    const char *outage = transport_outage(claim->subscription->connection->transport);
    const struct window_entry *first = window_first(&claim->window);
    if (outage) {
        buffer_printf(reason, "no broker can be reached: %s", outage);
    } else if (claim_is_at_unreadable(claim)) {
        buffer_printf(reason, "%s", claim->partition->unreadable);
    } else if (claim->state == CLAIM_ANCHORING || claim->stored > claim->partition->committed) {
        buffer_printf(reason,
                      "the broker has not confirmed a commit; the group may be rebalancing");
    } else if (first) {
        job_explain_stall(CONTAINER_OF(first, struct job, entry), reason);
    } else {
        buffer_printf(reason, "no records arrive; a producer's transaction may be open, or the "
                              "group may be rebalancing");
    }
}

/* Counts ticks rather than time, so that a frozen host blames no partition. */
static void claim_note_progress(struct claim *claim)
{
    int64_t position = claim_position(claim);
    bool is_still = position == claim->progress.position && claim_lag(claim) > 0;
    claim->progress.still_ms = is_still ? claim->progress.still_ms + PROGRESS_INTERVAL_MS : 0;
    claim->progress.position = position;
}

static bool progress_meter_covers(const struct progress_meter *meter, const struct claim *claim)
{
    return claim->feed == meter->feed && strcmp(claim->partition->topic, meter->topic) == 0;
}

static void progress_meter_on_ends(void *data, const struct end_offset *ends, size_t count,
                                   const struct error *err)
{
    (void)err; /* The last ends stand. */
    struct progress_meter *meter = data;
    meter->request = NULL;
    LIST_EACH (link, &meter->feed->subscription->claims) {
        struct claim *claim = claim_of(link);
        for (size_t i = 0; i < count; i++) {
            if (ends[i].partition == claim->partition->index &&
                progress_meter_covers(meter, claim)) {
                claim->progress.end = ends[i].offset;
            }
        }
    }
}

static void progress_meter_on_timer(void *data)
{
    struct progress_meter *meter = data;
    struct subscription *subscription = meter->feed->subscription;
    timer_start(&meter->timer, PROGRESS_INTERVAL_MS);
    int32_t *partitions = memory_zeroed(subscription->claim_count + 1, sizeof *partitions);
    size_t count = 0;
    LIST_EACH (link, &subscription->claims) {
        if (progress_meter_covers(meter, claim_of(link))) {
            claim_note_progress(claim_of(link));
            partitions[count++] = claim_of(link)->partition->index;
        }
    }
    if (count > 0 && meter->request == NULL) {
        meter->request = transport_end_offsets(subscription->connection->transport, meter->topic,
                                               partitions, count, progress_meter_on_ends, meter);
    }
    free(partitions);
}

struct progress_meter *progress_meter_new(struct feed *feed, const char *topic)
{
    const struct subscription_context *context = feed->subscription->context;
    struct progress_meter *meter = memory_alloc(sizeof *meter);
    *meter = (struct progress_meter){.feed = feed, .topic = memory_strdup(topic)};
    timer_init(&meter->timer, context->loop, progress_meter_on_timer, meter);
    if (context->settings->admin) { /* Otherwise nobody could see the result. */
        timer_start(&meter->timer, PROGRESS_INTERVAL_MS);
    }
    return meter;
}

void progress_meter_free(struct progress_meter *meter)
{
    transport_abandon(meter->feed->subscription->connection->transport, meter->request);
    timer_stop(&meter->timer);
    free(meter->topic);
    free(meter);
}
