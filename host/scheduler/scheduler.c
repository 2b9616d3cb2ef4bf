/* Joins the group, feeds each partition's records to its ledger, asks for the end offsets that the
 * barriers need, and hands what may fire to the courier.
 *
 * Callbacks only take note and wake scheduler_on_wake(), where everything is decided. */
#include "scheduler/scheduler.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/memory.h"
#include "io/store.h"
#include "publish/topics.h"
#include "scheduler/courier.h"
#include "scheduler/notices.h"

enum {
    /* Timers are monotonic and due times are not, so no sleep outlasts a step of the clock by more.
     */
    CLOCK_CHECK_MS = 1000,
    ASK_AGAIN_MS = 250,
    FIRE_BURST = 64, /* From one partition, before the next has its turn. */
};

#define NEVER INT64_MAX

/* A request for the end offsets of the shards that point to it. */
struct question {
    struct scheduler *scheduler;
    struct request *request;
    struct list link;
};

/* A partition of the schedules topic that is ours. */
struct shard {
    struct list link;
    struct partition *partition;
    struct ledger *ledger;
    struct barrier barrier;
    int64_t first_offset; /* Of the records that it has read. NEVER before the first. */

    struct question *question;
    bool unanswered; /* It is then asked about alone, so that it holds up no other. */
    int64_t ask_at_ms;

    int64_t announced; /* The versions below it have had their `recovered` notices. */
    bool ready;

    bool revoked;
    int64_t leave_by_ms; /* NEVER until it is revoked or the scheduler closes. */
};

struct scheduler {
    struct scheduler_context context;
    struct timer wake;
    struct lookup *lookup;
    struct consumer *consumer;
    struct courier *courier;
    struct list shards; /* By partition. */
    struct list questions;

    bool joined;
    bool owes_release;
    enum { FAILURE_NONE, FAILURE_NEW, FAILURE_REPORTED } failure_state;
    struct error failure;

    bool closing;
    void (*closed)(void *data);
    void *closed_data;
};

static int64_t lesser(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static struct shard *shard_of(const struct list *link)
{
    return CONTAINER_OF(link, struct shard, link);
}

static bool shard_is_leaving(const struct shard *shard)
{
    return shard->leave_by_ms != NEVER;
}

static int64_t shard_next_due_ms(const struct shard *shard)
{
    const struct entry *first = index_first(ledger_index(shard->ledger));
    return first ? first->due_ms : DUE_NEVER;
}

static void scheduler_fail(struct scheduler *scheduler, const struct error *err)
{
    if (scheduler->failure_state == FAILURE_NONE) {
        scheduler->failure_state = FAILURE_NEW;
        scheduler->failure = *err;
        error_wrap(&scheduler->failure, "running the scheduler");
        timer_soon(&scheduler->wake);
    }
}

/* ---- Taking and leaving partitions ---- */

static void shard_new(struct scheduler *scheduler, struct partition *partition)
{
    const struct settings *settings = scheduler->context.settings;
    struct error err;
    struct ledger *ledger =
        ledger_new(settings->state_dir, settings->schedules_topic, partition->index, &err);
    if (ledger == NULL) {
        partition->data = NULL;
        scheduler_fail(scheduler, &err);
        return;
    }
    struct shard *shard = memory_alloc(sizeof *shard);
    *shard = (struct shard){
        .partition = partition, .ledger = ledger, .first_offset = NEVER, .leave_by_ms = NEVER};
    barrier_init(&shard->barrier);
    courier_attach(scheduler->courier, ledger);
    partition->data = shard;

    struct list *position = scheduler->shards.next;
    while (position != &scheduler->shards &&
           shard_of(position)->partition->index < partition->index) {
        position = position->next;
    }
    list_append(position, &shard->link);
}

static void shard_free(struct scheduler *scheduler, struct shard *shard)
{
    size_t unfinished = courier_abandon(scheduler->courier, shard->ledger);
    if (unfinished > 0) {
        LOG(LOG_WARN, "left a schedules partition with deliveries unfinished; they may be repeated",
            log_integer("partition", shard->partition->index),
            log_integer("deliveries", (int64_t)unfinished));
    }
    shard->partition->data = NULL;
    ledger_free(shard->ledger);
    list_remove(&shard->link);
    free(shard);
}

static void shard_leave(struct scheduler *scheduler, struct shard *shard, int64_t patience_ms)
{
    patience_ms = lesser(patience_ms, scheduler->context.settings->drain_timeout_ms);
    shard->leave_by_ms =
        lesser(shard->leave_by_ms, loop_now_ms(scheduler->context.loop) + patience_ms);
    courier_detach(scheduler->courier, shard->ledger);
}

/* Lets go of the shards that have drained or run out of time. Returns how long the rest have. */
static int64_t scheduler_drain(struct scheduler *scheduler)
{
    int64_t now_ms = loop_now_ms(scheduler->context.loop);
    int64_t wait_ms = NEVER;
    bool holds_revoked = false;
    LIST_EACH (link, &scheduler->shards) {
        struct shard *shard = shard_of(link);
        if (!shard_is_leaving(shard)) {
            continue;
        }
        bool busy = courier_is_busy_with(scheduler->courier, shard->ledger) ||
                    (shard->ready && ledger_has_chores(shard->ledger));
        if (busy && now_ms < shard->leave_by_ms) {
            wait_ms = lesser(wait_ms, shard->leave_by_ms - now_ms);
            holds_revoked |= shard->revoked;
        } else {
            shard_free(scheduler, shard);
        }
    }
    if (scheduler->owes_release && !holds_revoked) {
        scheduler->owes_release = false;
        consumer_release(scheduler->consumer);
    }
    return wait_ms;
}

/* ---- The consumer ---- */

static void scheduler_on_assign(void *data, struct partition **partitions, size_t count)
{
    struct scheduler *scheduler = data;
    scheduler->joined = true;
    for (size_t i = 0; i < count; i++) {
        partitions[i]->data = NULL;
        if (!scheduler->closing) {
            shard_new(scheduler, partitions[i]);
        }
    }
    timer_soon(&scheduler->wake);
}

static void scheduler_on_revoke(void *data, struct partition **partitions, size_t count,
                                int64_t patience_ms)
{
    struct scheduler *scheduler = data;
    for (size_t i = 0; i < count; i++) {
        struct shard *shard = partitions[i]->data;
        if (shard) {
            shard->revoked = true;
            shard_leave(scheduler, shard, patience_ms - patience_ms / 10); /* Timers run late. */
        }
    }
    scheduler->joined = false;
    scheduler->owes_release = true;
    timer_soon(&scheduler->wake);
}

/* Versions are offsets, so nothing that is held means anything once the reader has gone back.
 * Returns the shard that takes its place, or NULL. */
static struct shard *shard_replace(struct scheduler *scheduler, struct shard *shard, int64_t offset)
{
    struct partition *partition = shard->partition;
    bool skips_records = offset > shard->first_offset;
    shard_free(scheduler, shard);
    if (skips_records) {
        /* The schedules below the cut still stand. Only a new assignment reads them again. */
        struct error err;
        error_set(&err, ERROR_FAILED, "partition %d of %s was cut back to offset %" PRId64,
                  partition->index, partition->topic, offset);
        scheduler_fail(scheduler, &err);
        return NULL;
    }
    LOG(LOG_ERROR, "a schedules partition went back to an earlier offset; starting it afresh",
        log_integer("partition", partition->index), log_integer("offset", offset));
    shard_new(scheduler, partition);
    return partition->data;
}

static void scheduler_on_record(void *data, struct partition *partition,
                                const struct record *record)
{
    struct scheduler *scheduler = data;
    struct shard *shard = partition->data;
    if (shard && record->offset < shard->barrier.position && !shard_is_leaving(shard)) {
        shard = shard_replace(scheduler, shard, record->offset);
    }
    if (shard == NULL || record->offset < shard->barrier.position) {
        return;
    }
    shard->first_offset = lesser(shard->first_offset, record->offset);
    ledger_read(shard->ledger, record, record->offset >= shard->barrier.recovery_end,
                loop_now_ms(scheduler->context.loop));
    barrier_on_read(&shard->barrier, record->offset + 1);
    timer_soon(&scheduler->wake);
}

static void scheduler_on_end(void *data, struct partition *partition, int64_t end_offset)
{
    struct scheduler *scheduler = data;
    struct shard *shard = partition->data;
    if (shard) {
        barrier_on_read(&shard->barrier, end_offset);
        timer_soon(&scheduler->wake);
    }
}

static void scheduler_on_topic(void *data, const struct topic_info *info, const struct error *cause)
{
    (void)cause; /* The lookup has logged it, and will try again. */
    if (info == NULL) {
        return;
    }
    static const struct consumer_callbacks callbacks = {
        .on_assign = scheduler_on_assign,
        .on_revoke = scheduler_on_revoke,
        .on_record = scheduler_on_record,
        .on_end = scheduler_on_end,
    };
    struct scheduler *scheduler = data;
    const char *topic = scheduler->context.settings->schedules_topic;
    struct consumer_spec spec = {
        .group = scheduler->context.settings->scheduler_group,
        .topics = &topic,
        .topic_count = 1,
        .start = START_BEGINNING,
        .callbacks = &callbacks,
        .data = scheduler,
    };
    lookup_free(scheduler->lookup);
    scheduler->lookup = NULL;
    struct error err;
    scheduler->consumer = transport_consume(scheduler->context.transport, &spec, &err);
    if (scheduler->consumer == NULL) {
        scheduler_fail(scheduler, &err);
    }
}

/* ---- End offsets ---- */

static void question_on_answer(void *data, const struct end_offset *ends, size_t count,
                               const struct error *err)
{
    struct question *question = data;
    struct scheduler *scheduler = question->scheduler;
    size_t at = 0;
    LIST_EACH (link, &scheduler->shards) {
        struct shard *shard = shard_of(link);
        if (shard->question != question) {
            continue;
        }
        if (ends) {
            /* Both are in order of partition, but some shards may have gone. */
            while (at < count && ends[at].partition != shard->partition->index) {
                at++;
            }
            CHECK(at < count);
            barrier_on_answer(&shard->barrier, ends[at].offset);
        } else {
            LOG(shard->unanswered ? LOG_DEBUG : LOG_WARN,
                "schedules are waiting for the end offset of their partition",
                log_integer("partition", shard->partition->index), log_text("error", err->message));
            barrier_on_no_answer(&shard->barrier);
            shard->ask_at_ms = loop_now_ms(scheduler->context.loop) + ASK_AGAIN_MS;
        }
        shard->unanswered = ends == NULL;
        shard->question = NULL;
    }
    list_remove(&question->link);
    free(question);
    timer_soon(&scheduler->wake);
}

static struct question *question_new(struct scheduler *scheduler)
{
    struct question *question = memory_zeroed(1, sizeof *question);
    question->scheduler = scheduler;
    list_append(&scheduler->questions, &question->link);
    return question;
}

static void question_send(struct question *question, const int32_t *partitions, size_t count)
{
    const struct scheduler_context *context = &question->scheduler->context;
    question->request =
        transport_end_offsets(context->transport, context->settings->schedules_topic, partitions,
                              count, question_on_answer, question);
}

/* Asks once for all the shards that need it. Returns how long until another may. */
static int64_t scheduler_ask(struct scheduler *scheduler, int64_t wall_ms)
{
    int64_t now_ms = loop_now_ms(scheduler->context.loop);
    int64_t wait_ms = NEVER;
    int64_t sleep_max_ms = loop_wall_can_step(scheduler->context.loop) ? CLOCK_CHECK_MS : NEVER;
    struct question *shared = NULL;
    struct buffer partitions = {0};
    LIST_EACH (link, &scheduler->shards) {
        struct shard *shard = shard_of(link);
        int64_t due_ms = shard_next_due_ms(shard);
        if (shard_is_leaving(shard)) {
            continue;
        }
        if (!barrier_should_ask(&shard->barrier, due_ms, wall_ms)) {
            if (due_ms > wall_ms && due_ms != DUE_NEVER) {
                wait_ms = lesser(wait_ms, lesser(due_ms - wall_ms, sleep_max_ms));
            }
            continue;
        }
        if (now_ms < shard->ask_at_ms) {
            wait_ms = lesser(wait_ms, shard->ask_at_ms - now_ms);
            continue;
        }
        const int32_t *index = &shard->partition->index;
        barrier_on_asked(&shard->barrier, wall_ms);
        if (shard->unanswered) {
            shard->question = question_new(scheduler);
            question_send(shard->question, index, 1);
        } else {
            shard->question = shared = shared ? shared : question_new(scheduler);
            buffer_append(&partitions, (struct slice){(const char *)index, sizeof *index});
        }
    }
    if (shared) {
        question_send(shared, (const int32_t *)(void *)partitions.data,
                      partitions.size / sizeof(int32_t));
    }
    buffer_free(&partitions);
    return wait_ms;
}

/* ---- Firing ---- */

/* Sends a recovered shard's notices. Returns false when the turn ended before the last. */
static bool shard_announce(struct scheduler *scheduler, struct shard *shard)
{
    struct notifier *notifier = scheduler->context.notifier;
    struct record put;
    while (notifier_wants(notifier, NOTICE_RECOVERED) &&
           ledger_next_pending(shard->ledger, shard->announced, &put) &&
           put.offset < shard->barrier.recovery_end) {
        shard->announced = put.offset + 1;
        notices_send(notifier, (struct notice){.kind = NOTICE_RECOVERED}, &put);
        if (loop_turn_is_over(scheduler->context.loop)) {
            return false;
        }
    }
    shard->ready = true;
    LOG(LOG_DEBUG, "schedules partition recovered",
        log_integer("partition", shard->partition->index),
        log_integer("pending", (int64_t)ledger_index(shard->ledger)->count));
    return true;
}

/* Returns true when it may have more that could fire at once. */
static bool shard_fire(struct scheduler *scheduler, struct shard *shard, int64_t wall_ms)
{
    for (int i = 0; i < FIRE_BURST; i++) {
        struct entry *entry = index_first(ledger_index(shard->ledger));
        if (entry == NULL || !barrier_allows(&shard->barrier, entry->due_ms, wall_ms) ||
            courier_is_full(scheduler->courier) ||
            !courier_deliver(scheduler->courier, shard->ledger, entry)) {
            return false;
        }
    }
    return true;
}

/* Returns how long until there is more to do, as far as is known here. */
static int64_t scheduler_work(struct scheduler *scheduler)
{
    struct loop *loop = scheduler->context.loop;
    int64_t wall_ms = loop_wall_ms(loop);
    bool more = false;
    LIST_EACH (link, &scheduler->shards) {
        struct shard *shard = shard_of(link);
        barrier_see_clock(&shard->barrier, wall_ms);
        if (!shard->ready && !shard_is_leaving(shard) && barrier_is_recovered(&shard->barrier)) {
            more |= !shard_announce(scheduler, shard);
        }
        if (shard->ready && loop_now_ms(loop) < shard->leave_by_ms) {
            courier_do_chores(scheduler->courier, shard->ledger);
        }
    }
    bool firing = false;
    do {
        firing = false;
        LIST_EACH (link, &scheduler->shards) {
            struct shard *shard = shard_of(link);
            if (shard->ready && !shard_is_leaving(shard)) {
                firing |= shard_fire(scheduler, shard, wall_ms);
            }
        }
    } while (firing && !loop_turn_is_over(loop));
    int64_t wait_ms = courier_resume(scheduler->courier);
    wait_ms = lesser(wait_ms, scheduler_ask(scheduler, wall_ms));
    return more || firing ? 0 : wait_ms;
}

/* ---- The scheduler ---- */

static void scheduler_on_closed(void *data)
{
    struct scheduler *scheduler = data;
    void (*closed)(void *data) = scheduler->closed;
    void *closed_data = scheduler->closed_data;
    free(scheduler);
    closed(closed_data);
}

static void scheduler_finish(struct scheduler *scheduler)
{
    LIST_EACH (link, &scheduler->questions) {
        struct question *question = CONTAINER_OF(link, struct question, link);
        transport_abandon(scheduler->context.transport, question->request);
        free(question);
    }
    courier_free(scheduler->courier);
    timer_stop(&scheduler->wake);
    if (scheduler->consumer) {
        consumer_close(scheduler->consumer, scheduler_on_closed, scheduler);
    } else {
        scheduler_on_closed(scheduler);
    }
}

static void scheduler_on_wake(void *data)
{
    struct scheduler *scheduler = data;
    int64_t wait_ms = scheduler_work(scheduler);
    LIST_EACH (link, &scheduler->shards) {
        const struct error *err = ledger_failure(shard_of(link)->ledger);
        if (err) {
            scheduler_fail(scheduler, err);
        }
    }
    wait_ms = lesser(wait_ms, scheduler_drain(scheduler));
    if (scheduler->closing && list_is_empty(&scheduler->shards)) {
        scheduler_finish(scheduler);
        return;
    }
    if (wait_ms != NEVER && !timer_is_running(&scheduler->wake)) {
        timer_start(&scheduler->wake, wait_ms);
    }
    if (scheduler->failure_state == FAILURE_NEW) {
        scheduler->failure_state = FAILURE_REPORTED;
        scheduler->context.on_failure(scheduler->context.data, &scheduler->failure);
    }
}

struct scheduler *scheduler_open(const struct scheduler_context *context, struct error *err)
{
    /* Better to refuse a folder now than at the first assignment. */
    struct store *trial = store_new(context->settings->state_dir, err);
    if (trial == NULL) {
        error_wrap(err, "starting the scheduler");
        return NULL;
    }
    store_free(trial);

    struct scheduler *scheduler = memory_zeroed(1, sizeof *scheduler);
    scheduler->context = *context;
    list_init(&scheduler->shards);
    list_init(&scheduler->questions);
    timer_init(&scheduler->wake, context->loop, scheduler_on_wake, scheduler);

    struct topic_spec spec =
        topic_spec_for(context->settings, TOPIC_FOR_SCHEDULES, context->settings->schedules_topic);
    scheduler->lookup =
        lookup_new(context->loop, context->transport, &spec, scheduler_on_topic, scheduler);
    properties_free(&spec.config);
    scheduler->courier = courier_new(&scheduler->context, &scheduler->wake);
    return scheduler;
}

void scheduler_close(struct scheduler *scheduler, void (*closed)(void *data), void *data)
{
    CHECK(!scheduler->closing);
    scheduler->closing = true;
    scheduler->closed = closed;
    scheduler->closed_data = data;
    lookup_free(scheduler->lookup);
    scheduler->lookup = NULL;
    LIST_EACH (link, &scheduler->shards) {
        shard_leave(scheduler, shard_of(link), NEVER);
    }
    timer_soon(&scheduler->wake);
}

bool scheduler_is_ready(const struct scheduler *scheduler)
{
    bool ready =
        scheduler->joined && !scheduler->closing && scheduler->failure_state == FAILURE_NONE;
    LIST_EACH (link, &scheduler->shards) {
        ready = ready && shard_of(link)->ready;
    }
    return ready;
}

yyjson_mut_val *scheduler_status(const struct scheduler *scheduler, yyjson_mut_doc *doc)
{
    yyjson_mut_val *status = yyjson_mut_obj(doc);
    yyjson_mut_obj_add_bool(doc, status, "ready", scheduler_is_ready(scheduler));
    yyjson_mut_val *partitions = yyjson_mut_obj_add_arr(doc, status, "partitions");
    size_t pending = 0;
    LIST_EACH (link, &scheduler->shards) {
        yyjson_mut_arr_add_int(doc, partitions, shard_of(link)->partition->index);
        pending += ledger_index(shard_of(link)->ledger)->count;
    }
    yyjson_mut_obj_add_uint(doc, status, "pending", pending);
    return status;
}
