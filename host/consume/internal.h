/* What the files of consume/ share. A subscription's feeds bring it partitions, it holds a claim on
 * each, and a claim holds a job for each record that is not yet settled. */
#pragma once

#include "consume/retry_topics.h"
#include "consume/subscription.h"
#include "consume/tally.h"
#include "engine/lanes.h"
#include "engine/window.h"
#include "format/tombstone.h"

/* Beyond this many bytes of unacknowledged writes, a subscription starts no more handlers. One
 * attempt may emit as much. */
enum { WRITE_BYTES_MAX = 64 * 1024 * 1024 };

/* What a feed knows of one of its topics. */
struct topic_search {
    struct feed *feed;
    char *topic;
    struct lookup *lookup;
    struct progress_meter *meter;
    struct first_start *first_start; /* NULL until the topic is found, or found missing. */
    struct retry_trimmer *trimmer;   /* NULL unless it is a retry topic. */
    bool is_answered;

    /* Kept only by a feed that chooses its own partitions. */
    bool was_missing;
    struct topic_id id;
    int32_t partitions; /* 0 until it is found. */
};

/* A consumer, and the search for its topics.
 *
 * Retries have a feed and a group of their own. An assignor evens out the number of partitions
 * whatever their topics, so in one group a new member could be given only the idle retry topic. */
struct feed {
    struct subscription *subscription;
    struct list link;
    bool is_for_retries;
    struct topic_search *searches;
    size_t search_count;
    bool has_topic; /* At least one of them exists. */

    enum {
        FEED_FINDING_TOPICS,
        FEED_JOINING,
        FEED_JOINED,
        FEED_CLOSING,
        FEED_CLOSED,
    } state;
    struct consumer *consumer;
    size_t consumed_count;      /* Of the topics that there were when the consumer was opened. */
    bool is_revoking;           /* The consumer is waiting for consumer_release(). */
    bool needs_restart;         /* Its claims are draining, and then a new consumer takes over. */
    struct properties replaced; /* Topics that were replaced under it, each with its old id. */

    int lock_fd; /* See share_lock(). -1 when it holds none. */
    struct timer lock_again;
};

/* What a subscription knows of its next batch. */
struct gather {
    struct timer wait;
    size_t count; /* At most this many jobs, of this many bytes, could join it. */
    size_t bytes;
    size_t running_bytes;
    struct job **jobs; /* Scratch. */
    size_t capacity;
};

struct subscription {
    const struct subscription_context *context;
    struct subscription_spec spec;
    struct handler *handler;
    const struct connection *connection; /* Its source's, or the host's. */

    enum {
        SUBSCRIPTION_STARTING,
        SUBSCRIPTION_RUNNING,
        SUBSCRIPTION_DRAINING,
        SUBSCRIPTION_CLOSING,
        SUBSCRIPTION_STOPPED,
    } state;
    bool must_stop;
    bool is_held;
    bool is_excused; /* Its cluster was out of reach as it started, so nothing waits for it. */
    int64_t stop_patience_ms;
    struct timer review;

    struct list feeds; /* Of its topics, then of its retry topics, if it has any. */
    struct retry_topics retry_topics;
    struct list claims;
    size_t claim_count;
    struct bookmark *bookmarks; /* Of a broadcast. */

    struct list runnable; /* Jobs at the front of their lanes, oldest first. */
    struct timer pump;
    size_t running_count;
    size_t write_bytes;
    size_t job_bytes;
    uint64_t arrivals;
    struct gather gather;

    struct buffer event_scratch;
    uint64_t dispositions[DISPOSITION_COUNT];
    uint64_t tombstones;
    uint64_t resets;
    struct tally tally;
};

struct claim {
    struct subscription *subscription;
    struct feed *feed;
    struct partition *partition;
    struct list link;
    bool is_revoked;
    bool is_paused;

    enum {
        CLAIM_ANCHORING, /* Its start is not yet committed, so a crash would move it. */
        CLAIM_ACTIVE,
        CLAIM_DRAINING,
        CLAIM_CONFIRMING, /* Waiting for its last commit. */
        CLAIM_DRAINED,
    } state;
    struct timer deadline;
    int64_t drain_by_ms;   /* By the drain timeout. */
    int64_t release_by_ms; /* By the group's patience. */

    struct window window;
    struct lanes lanes;
    struct list anchored; /* Jobs that become runnable when anchoring ends. */
    int64_t stored;
    int64_t trimmed;      /* In a retry topic, the records below this have been deleted. */
    struct list receipts; /* Of settled jobs, for their `committed` notices. */
    size_t receipt_count;

    struct {
        int64_t end; /* Of the partition, or OFFSET_NONE. */
        int64_t position;
        int64_t still_ms; /* How long it has had lag at that position. */
    } progress;           /* As last measured. */
};

static inline struct feed *feed_of(const struct list *link)
{
    return CONTAINER_OF(link, struct feed, link);
}

static inline struct claim *claim_of(const struct list *link)
{
    return CONTAINER_OF(link, struct claim, link);
}

struct job {
    struct attempt attempt;
    struct claim *claim;
    struct window_entry entry;
    struct lane_item lane_item;
    bool is_in_lane;
    struct list link; /* Among the runnable or the anchored. */

    enum {
        JOB_WAITING, /* For its lane, a free handler, or the end of its back-off. */
        JOB_RUNNING,
        JOB_EMITTING,
        JOB_RETRYING,
        JOB_DEAD_LETTERING,
    } state;
    struct timer timer;
    struct type_tally *tally; /* Of its event's type. NULL until a handler has started. */
    int64_t began_ns;

    struct list writes; /* Held back while it runs; sent in the later states. */
    size_t write_bytes;
    bool is_rejection;
    char *reason;  /* Of the failure that is being written. */
    char *refusal; /* Why the dead-letter topic would not take it. */

    /* For batches. */
    struct member *member; /* While it is in one, or waits for the emits of one. */
    uint64_t arrival;      /* Its number among the subscription's records. */
    int64_t arrived_ms;    /* 0 unless it came to a subscription that took batches. */
    int64_t free_retries;
    size_t batch_size_max; /* 0 until a batch of its has been split. */
};

/* Its record has a null value, and is no event. A CloudEvent in binary mode may have one too. */
static inline bool job_is_tombstone(const struct job *job)
{
    const struct record *record = &job->attempt.record;
    return record->value.data == NULL &&
           (job->claim->subscription->spec.plain.format != PLAIN_NONE ||
            !tombstone_is_event(record));
}

/* Its neighbours in its lane, or NULL. */
static inline struct job *job_ahead(const struct job *job)
{
    bool has_one = job->is_in_lane && !job->lane_item.is_front;
    return has_one ? CONTAINER_OF(job->lane_item.ring.prev, struct job, lane_item.ring) : NULL;
}

static inline struct job *job_behind(const struct job *job)
{
    if (!job->is_in_lane) {
        return NULL;
    }
    struct job *next = CONTAINER_OF(job->lane_item.ring.next, struct job, lane_item.ring);
    return next->lane_item.is_front ? NULL : next;
}

/* ---- subscription.c ---- */

/* Has the subscription look, after this call, at whether it is ready, or can let go or close. */
static inline void subscription_review_soon(struct subscription *subscription)
{
    timer_soon(&subscription->review);
}

/* Something that limits how many handlers run has eased. */
static inline void subscription_wake_pump(struct subscription *subscription)
{
    if (!list_is_empty(&subscription->runnable)) {
        timer_soon(&subscription->pump);
    }
}

/* No handler may start now. */
static inline bool subscription_is_busy(const struct subscription *subscription)
{
    /* Between the request to stop and the drain, nothing new may start. */
    bool is_about_to_drain = subscription->must_stop && subscription->state < SUBSCRIPTION_DRAINING;
    return is_about_to_drain || subscription->is_held ||
           subscription->running_count >= subscription->spec.concurrency ||
           subscription->write_bytes >= WRITE_BYTES_MAX;
}

/* How one of its topics is to be created. Free the result's `config`. */
struct topic_spec subscription_topic_spec(const struct subscription *subscription,
                                          enum topic_purpose purpose, const char *name);

/* Starts the handlers that can be started. */
void subscription_pump(void *data);

/* ---- feed.c ---- */

/* Adds a feed to the subscription, which finds or creates the topics and then joins the group. */
struct feed *feed_open(struct subscription *subscription, bool is_for_retries);

/* Looks for its topics afresh. If there are more of them now, a new consumer then takes over. */
void feed_search(struct feed *feed);

/* Begins to read, if all that it was waiting to know about its topics is known. */
void feed_review_topics(struct feed *feed);

/* It must have closed. */
void feed_free(struct feed *feed);

/* It has joined its group, or is a retry feed that has no topic yet, or only former ones. */
bool feed_is_ready(const struct feed *feed);

/* Each of its topics has been looked for, and none is there. */
bool feed_has_nothing(const struct feed *feed);

void feed_report_replaced(struct feed *feed, const char *topic, const struct topic_id *old_id,
                          const struct topic_id *new_id);

/* True for a retry topic that the subscription's options no longer name. */
bool feed_topic_is_former(const struct feed *feed, const char *topic);

/* Lets its revoked partitions go, if they have all drained. A spoiled consumer goes with them. */
void feed_release_if_drained(struct feed *feed);

/* If it has not joined its group yet, it now never will. */
void feed_stop_searching(struct feed *feed);

/* Its claims must be gone. The subscription is reviewed once it has closed. */
void feed_close(struct feed *feed);

/* ---- share.c ---- */

/* Takes in a sight of the topic. True if that may change what the feed should read. */
bool share_review_topic(struct topic_search *search, const struct topic_info *info);

/* True, with the reason, if a listed partition does not exist. */
bool share_has_fault(const struct feed *feed, struct error *err);

/* What the feed should read now, which may be nothing. Free the result. */
struct position *share_positions(const struct feed *feed, size_t *count);

/* Notes how far a broadcast's claim has come. */
void share_remember(const struct claim *claim);

/* Keeps the host's other workers off the feed's partitions. ERROR_UNAVAILABLE means that one of
 * them has yet to let go. */
bool share_lock(struct feed *feed, struct error *err);
void share_unlock(struct feed *feed);

/* ---- claim.c ---- */

struct claim *claim_new(struct feed *feed, struct partition *partition);

/* Cancels whatever jobs are left. */
void claim_free(struct claim *claim);

void claim_on_record(struct claim *claim, const struct record *record);
void claim_on_end(struct claim *claim, int64_t end_offset);
void claim_on_reset(struct claim *claim, int64_t lost_offset, int64_t offset);
void claim_on_committed(struct claim *claim);

/* Sorts its jobs into lanes again, after the subscription's ordering has changed. Handlers that are
 * running go on. */
void claim_reorder(struct claim *claim);

/* Pauses the partition if its window is full, and resumes it once there is room again. */
void claim_check_pressure(struct claim *claim);

/* Finishes what has been started and commits it, within `patience_ms`. A second call can only bring
 * that forward. */
void claim_drain(struct claim *claim, int64_t patience_ms);

/* Call it when a job has begun to wait again. It does nothing unless the claim is draining. */
void claim_continue_drain(struct claim *claim);

/* These are a job's steps. Settling frees it. */
void claim_make_runnable(struct claim *claim, struct job *job);
void claim_leave_lane(struct claim *claim, struct job *job);
void claim_settle(struct claim *claim, struct job *job);

/* ---- job.c ---- */

struct job *job_new(struct claim *claim, const struct record *record);

/* Also cancels its handler and abandons its writes. It must have left its window and lane. */
void job_free(struct job *job);

void job_start(struct job *job);

/* `event` is valid until the subscription next reads one. */
bool job_read(const struct job *job, struct cloudevent *event, struct error *err);
void job_refuse_unreadable(struct job *job, const char *cause);

/* Settles a tombstone that the scripts have no handler for. */
void job_pass_tombstone(struct job *job);

/* Whether a handler that has emitted `emitted_bytes` may add `write`. If not, it is freed. */
bool emit_fits(struct write *write, size_t emitted_bytes, struct error *err);

void job_add_write(struct job *job, struct write *write);
void job_remove_write(struct job *job, struct write *write);
void job_drop_writes(struct job *job);

/* Why its writes are not getting through, or NULL. */
const char *job_blocked_reason(const struct job *job);

/* Valid until the subscription next reads an event. */
struct notice job_notice(const struct job *job, enum notice_kind kind);

/* ---- settle.c ---- */

/* Carries out the outcome of the job's attempt, and settles it when that is done. */
void settle_begin(struct job *job, const struct outcome *outcome);

/* Only the first step of that: counts the outcome, and shows it to the observer. */
void settle_note(struct job *job, const struct outcome *outcome);

/* A write that the job waits for can never be accepted. */
void settle_on_refused(struct job *job, const struct error *err);

/* For the job's timer. */
void settle_on_timer(void *data);

/* ---- gather.c ---- */

/* These take the place of subscription_pump() when the subscription takes batches. */
void gather_pump(struct subscription *subscription);
void gather_on_record(struct claim *claim, const struct record *record);

/* The batches that are running leave no memory for another. */
bool gather_is_crowded(const struct subscription *subscription);

/* ---- batch.c ---- */

/* The jobs must be waiting, in the order they arrived. The array is borrowed for the call. */
void batch_start(struct subscription *subscription, struct job *const *jobs, size_t count);

/* What its job waits for: its own emits, and then those that the batch shares. */
const struct list *batch_writes(const struct member *member);
struct retry_action batch_decide_retry(struct member *member, struct retry_request request);
void batch_on_job_freed(struct member *member);

/* ---- progress.c ---- */

/* Keeps up to date the progress of the feed's claims on one topic. */
struct progress_meter *progress_meter_new(struct feed *feed, const char *topic);
void progress_meter_free(struct progress_meter *meter);

/* Offsets from its commit to the partition's end, or -1 if that is not known. */
int64_t claim_lag(const struct claim *claim);

/* It has had lag, and no progress, for some seconds. */
bool claim_is_stalled(const struct claim *claim);
void claim_explain_stall(const struct claim *claim, struct buffer *reason);

/* ---- receipt.c ---- */

void receipts_add(struct claim *claim, const struct job *job);

/* Sends the notices for the receipts below `offset`. */
void receipts_confirm(struct claim *claim, int64_t offset);
void receipts_drop_from(struct claim *claim, int64_t offset);
