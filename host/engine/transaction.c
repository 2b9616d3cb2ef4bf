/* Nothing is written until its group of attempts is sealed. The writes are copies, so that an
 * aborted transaction can be sent again, and the offsets follow only when the broker has every
 * write. A former owner's transaction is therefore either in the log before its successor asks
 * where that ends, or is fenced. */
#include "engine/transaction.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/memory.h"
#include "engine/attempt_group.h"
#include "engine/keyspace.h"
#include "engine/refusals.h"
#include "produce/publisher.h"
#include "runtime/settings.h"
#include "scheduler/schedule_writer.h"
#include "transport/metadata.h"
#include "transport/transaction.h"

enum {
    PAUSE_MS_MIN = 5,
    PAUSE_MS_MAX = 1000,
    PATIENCE_MS = 5000,    /* Aborts are usual in a rebalance, and are logged only if they go on. */
    REFUSED_WAIT_MS = 250, /* For more refusals, since one rollback serves them all. */
};

struct transaction {
    struct engine *engine;
    const struct ownership *member;
    struct timer *on_change;
    enum {
        TRANSACTION_CLOSED,
        TRANSACTION_MUST_BEGIN,
        TRANSACTION_BEGINNING,
        TRANSACTION_IDLE,
        TRANSACTION_WRITING,
        TRANSACTION_COMMITTING,
        TRANSACTION_BROKEN,
        TRANSACTION_CLOSING,
    } phase;
    struct transport *transport;
    struct publisher *publisher;
    bool is_ready;
    struct timer step;
    struct list groups;
    uint64_t attempt_count;

    struct list writes;
    int64_t refused_ms; /* When the first of them was refused for good, or 0. */
    struct table refused_keys;
    struct metadata_reader metadata;
    uint64_t mark;

    int64_t pause_ms;
    int64_t resume_ms;
    int64_t failing_since_ms; /* 0 while all is well. */
    bool has_complained;
    struct error fault;
    struct series *commits;
    struct series *aborts;

    void (*closed)(void *data);
    void *closed_data;
};

static const struct metric_spec transactions_metric = {
    .name = "neap_transactions_total",
    .help = "Transactions, by whether they were committed or aborted.",
    .labels = "group,outcome",
};

static int64_t transaction_now_ms(const struct transaction *transaction)
{
    return loop_now_ms(transaction->step.loop);
}

/* ---- Gathering ---- */

/* Others may have built on it. */
static void transaction_abandon(struct job *job)
{
    transaction_roll_back(job->engine->transaction);
}

void transaction_add(struct transaction *transaction, struct job *const *jobs, size_t count,
                     struct list *effects)
{
    if (transaction->engine->is_rolling_back) {
        effects_free(effects);
        return;
    }
    attempt_groups_add(&transaction->groups, ++transaction->attempt_count, jobs, count, effects);
    for (size_t i = 0; i < count; i++) {
        if (jobs[i]) {
            jobs[i]->abandon = transaction_abandon;
        }
    }
    if (transaction->phase == TRANSACTION_IDLE) {
        timer_soon(&transaction->step);
    }
}

bool transaction_involves(const struct keyspace *keyspace)
{
    return keyspace->engine->transaction &&
           (keyspace->is_committing || keyspace->changes.fronts.count > 0);
}

/* ---- Failing ---- */

static void transaction_pause(struct transaction *transaction, int64_t pause_ms)
{
    transaction->resume_ms = transaction_now_ms(transaction) + pause_ms;
    timer_soon(&transaction->step);
}

static void transaction_abandon_writes(struct transaction *transaction)
{
    for (struct list *link; (link = list_shift(&transaction->writes));) {
        write_abandon(CONTAINER_OF(link, struct write, link));
    }
    for (struct table_node *node; (node = table_next(&transaction->refused_keys, NULL));) {
        table_remove(&transaction->refused_keys, node);
        free(node);
    }
    transaction->refused_ms = 0;
}

void transaction_roll_back(struct transaction *transaction)
{
    struct engine *engine = transaction->engine;
    transaction_abandon_writes(transaction);
    attempt_groups_drop(&transaction->groups);
    LIST_EACH (link, &engine->keyspaces) {
        keyspace_of(link)->is_committing = false;
    }
    if (transaction->phase == TRANSACTION_WRITING) {
        series_add(transaction->aborts, 1);
        transaction->phase = TRANSACTION_MUST_BEGIN;
        timer_soon(&transaction->step);
    }
    engine->is_rolling_back = true;
    timer_soon(transaction->on_change);
}

static void transaction_on_fault(struct transaction *transaction, const struct error *err)
{
    int64_t now_ms = transaction_now_ms(transaction);
    bool has_worked = transaction->is_ready;
    transaction->fault = *err;
    if (!has_worked) {
        error_set(
            &transaction->fault, err->code,
            "no transaction can be begun (%s). The cluster must support transactions and have "
            "as many brokers as its transaction.state.log.replication.factor, and this user "
            "needs Write on the transactional ids that begin with neap.%s.",
            err->message, transaction->engine->group);
    }
    transaction->failing_since_ms =
        transaction->failing_since_ms ? transaction->failing_since_ms : now_ms + 1;
    bool is_grave = !has_worked || err->code != ERROR_UNAVAILABLE ||
                    now_ms - transaction->failing_since_ms > PATIENCE_MS;
    bool is_news = is_grave && !transaction->has_complained &&
                   transport_outage(transaction->engine->runtime->transport) == NULL;
    transaction->has_complained |= is_news;
    LOG(!is_news     ? LOG_DEBUG
        : has_worked ? LOG_WARN
                     : LOG_ERROR,
        "a transaction failed", log_text("group", transaction->engine->group),
        log_text("cause", transaction->fault.message));
    transaction->pause_ms = 2 * transaction->pause_ms + PAUSE_MS_MIN;
    transaction->pause_ms =
        transaction->pause_ms < PAUSE_MS_MAX ? transaction->pause_ms : PAUSE_MS_MAX;
    transaction_pause(transaction, transaction->pause_ms);
    transaction->phase = err->code == ERROR_FAILED ? TRANSACTION_BROKEN : TRANSACTION_MUST_BEGIN;
    if (transaction->phase == TRANSACTION_BROKEN) { /* Only the log can tell what was committed. */
        transaction->is_ready = false;
        transaction_roll_back(transaction);
    }
}

static void transaction_on_success(struct transaction *transaction)
{
    transaction->pause_ms = transaction->failing_since_ms = 0;
    transaction->has_complained = false;
}

static void transport_on_failure(void *data, const struct error *cause)
{
    struct transaction *transaction = data;
    if (transaction->phase < TRANSACTION_BROKEN) {
        struct error err = *cause;
        err.code = ERROR_FAILED;
        transaction_on_fault(transaction, &err);
    }
}

static void transport_on_outage(void *data, const struct outage *outage)
{
    (void)data, (void)outage; /* The host's own transport has the same brokers, and reports it. */
}

static void transaction_refuse_job(struct transaction *transaction, const struct job *job,
                                   enum effect_kind kind, const struct error *err)
{
    /* A later event of that key has built on the refused one, and may do better without it. */
    struct slice key = job->received.record.key;
    if (transaction->engine->spec->has_state && job->state == JOB_ACKED) {
        if (table_find(&transaction->refused_keys, key)) {
            return;
        }
        table_insert(&transaction->refused_keys, memory_alloc(sizeof(struct table_node)), key);
    }
    if (!refusals_add(&transaction->engine->refusals, job, kind, err)) {
        job_log(job, LOG_ERROR, "the commit is held until a dead letter is accepted", err->message);
        transaction_pause(transaction, PAUSE_MS_MAX);
    }
}

static void transaction_refuse(struct transaction *transaction, const struct effect *effect,
                               const struct error *err)
{
    if (effect->job) {
        transaction_refuse_job(transaction, effect->job, effect->kind, err);
    } else if (effect->kind == EFFECT_EMIT) { /* It belongs to a whole batch. */
        LIST_EACH (link, &effect->group->jobs) {
            const struct job *job = CONTAINER_OF(link, struct job, link);
            if (job->attempt_number == effect->attempt_number && job->state == JOB_ACKED) {
                transaction_refuse_job(transaction, job, effect->kind, err);
            }
        }
    } else {
        LOG(LOG_ERROR, "the commit is held until the state log accepts a record",
            log_text("group", transaction->engine->group), log_text("cause", err->message));
        transaction_pause(transaction, PAUSE_MS_MAX);
    }
    if (transaction->refused_ms == 0) {
        transaction->refused_ms = transaction_now_ms(transaction) + 1;
        timer_soon(&transaction->step);
    }
}

/* ---- Writing ---- */

static void transaction_on_written(struct write *write, const struct error *err)
{
    const struct effect *effect = write->data;
    struct transaction *transaction = effect->engine->transaction;
    list_remove(&write->link);
    if (err) {
        transaction_refuse(transaction, effect, err);
    }
    if (list_is_empty(&transaction->writes)) {
        timer_soon(&transaction->step);
    }
}

/* If a source has gained partitions, keys have moved, and state may have been looked for in the
 * wrong one. Nothing is committed then, and the owner soon stops. */
static bool transaction_confirm_topics(struct transaction *transaction,
                                       const struct attempt_group *group)
{
    const struct engine *engine = transaction->engine;
    bool are_confirmed = true;
    for (size_t i = 0; engine->spec->has_state && i < group->source_count; i++) {
        const struct topic_metadata *topic = metadata_find(
            &transaction->metadata, group->offsets[i].partition->topic, transaction->mark);
        are_confirmed =
            are_confirmed && topic && topic->partitions <= engine->source_partition_count;
    }
    return are_confirmed;
}

static void transaction_send(struct transaction *transaction, struct attempt_group *group)
{
    transaction->phase = TRANSACTION_WRITING;
    LIST_EACH (link, &group->effects) {
        struct write *write = write_clone(effect_of(link)->write);
        write->writer = NULL; /* A sink that may be written to here has nothing of its own. */
        write->writer_flags &= (uint8_t)~WRITE_MAY_BE_NATIVE;
        write->data = effect_of(link);
        list_append(&transaction->writes, &write->link);
        publisher_send(transaction->publisher, write, transaction_on_written);
    }
    transaction->mark = metadata_mark(transaction->metadata.transport);
    transaction_confirm_topics(transaction, group);
}

/* ---- Committing ---- */

static void transaction_on_committed(void *data, const struct error *err)
{
    struct transaction *transaction = data;
    if (transaction->phase != TRANSACTION_COMMITTING) {
        return;
    }
    series_add(err ? transaction->aborts : transaction->commits, 1);
    if (err) {
        transaction_on_fault(transaction, err);
        return;
    }
    transaction_on_success(transaction);
    transaction->phase = TRANSACTION_IDLE;
    struct attempt_group *group = attempt_groups_first(&transaction->groups);
    if (group && group->is_sealed) { /* Or else it was rolled back, and is read from the log. */
        attempt_group_finish(group, transaction->engine);
    }
    timer_soon(&transaction->step);
}

static bool transaction_copies_are_sound(const struct transaction *transaction)
{
    LIST_EACH (link, &transaction->engine->keyspaces) {
        struct keyspace *keyspace = keyspace_of(link);
        if (keyspace->is_committing && !state_partition_is_sound(&keyspace->log)) {
            return false;
        }
    }
    return true;
}

static void transaction_commit_if_written(struct transaction *transaction)
{
    const struct attempt_group *group = attempt_groups_first(&transaction->groups);
    bool is_written = list_is_empty(&transaction->writes);
    int64_t wait_ms = transaction->refused_ms + REFUSED_WAIT_MS - transaction_now_ms(transaction);
    if (transaction->refused_ms && !is_written && wait_ms > 0) {
        timer_start(&transaction->step, wait_ms);
    } else if (transaction->refused_ms || !transaction_copies_are_sound(transaction)) {
        transaction_roll_back(transaction);
    } else if (is_written && transaction_confirm_topics(transaction, group)) {
        const struct transaction_commit commit = {
            .member = transaction->member->consumer,
            .source = group->sources[0]->consumer,
            .offsets = group->offsets,
            .count = group->source_count,
        };
        transaction->phase = TRANSACTION_COMMITTING;
        transaction->transport->ops->transaction->commit(transaction->transport, &commit,
                                                         transaction_on_committed, transaction);
    }
}

/* ---- The transport ---- */

static void transaction_on_begun(void *data, const struct error *err)
{
    struct transaction *transaction = data;
    if (transaction->phase != TRANSACTION_BEGINNING) {
        return;
    }
    if (err) {
        transaction_on_fault(transaction, err);
        return;
    }
    if (!transaction->is_ready) {
        transaction->is_ready = true;
        transaction->failing_since_ms = 0;
        timer_soon(transaction->on_change);
    }
    transaction->phase = TRANSACTION_IDLE;
    timer_soon(&transaction->step);
}

/* A worker's replacement has its id, and so ends what it left open at once. */
static void transaction_connect(struct transaction *transaction)
{
    const struct runtime *runtime = transaction->engine->runtime;
    char *id = memory_printf("neap.%s.%" PRIx64 ".%" PRId64, transaction->engine->group,
                             (uint64_t)runtime->settings->host_id, runtime->settings->worker_index);
    struct error err;
    struct transport *transport = transport_open_transactional(runtime->transport, id, &err);
    free(id);
    if (transport == NULL) {
        runtime_fail(runtime, &err);
        return;
    }
    transport->on_failure = transport_on_failure;
    transport->data = transaction;
    transport->on_outage = transport_on_outage;
    transaction->transport = transport;
    transaction->publisher = publisher_new_like(runtime->publisher, transport);
    transaction->phase = TRANSACTION_MUST_BEGIN;
    timer_soon(&transaction->step);
}

static void transaction_on_disconnected(void *data)
{
    struct transaction *transaction = data;
    transaction->phase = TRANSACTION_CLOSED;
    timer_soon(&transaction->step);
}

static void transaction_disconnect(struct transaction *transaction)
{
    transaction->phase = TRANSACTION_CLOSING;
    publisher_free(transaction->publisher);
    transport_close(transaction->transport, transaction_on_disconnected, transaction);
}

static void transaction_free(struct transaction *transaction)
{
    void (*closed)(void *data) = transaction->closed;
    void *closed_data = transaction->closed_data;
    attempt_groups_drop(&transaction->groups);
    metadata_reader_close(&transaction->metadata);
    table_free(&transaction->refused_keys);
    free(transaction);
    closed(closed_data);
}

static void transaction_on_step(void *data)
{
    struct transaction *transaction = data;
    int64_t wait_ms = transaction->resume_ms - transaction_now_ms(transaction);
    struct attempt_group *group = NULL;
    if (transaction->phase == TRANSACTION_CLOSING) {
        return;
    }
    if (transaction->closed && transaction->phase == TRANSACTION_CLOSED) {
        transaction_free(transaction);
    } else if (transaction->phase == TRANSACTION_MUST_BEGIN &&
               (transaction->is_ready || wait_ms <= 0)) {
        transaction->phase = TRANSACTION_BEGINNING;
        transaction->transport->ops->transaction->begin(transaction->transport,
                                                        transaction_on_begun, transaction);
        if (transaction->closed) {
            timer_start(&transaction->step, PAUSE_MS_MAX);
        }
    } else if (transaction->closed || transaction->phase == TRANSACTION_BROKEN) {
        transaction_disconnect(transaction);
    } else if (transaction->phase == TRANSACTION_WRITING) {
        transaction_commit_if_written(transaction);
    } else if (wait_ms > 0) {
        timer_start(&transaction->step, wait_ms);
    } else if (transaction->phase == TRANSACTION_CLOSED) {
        transaction_connect(transaction);
    } else if (transaction->phase == TRANSACTION_IDLE && !transaction->engine->is_rolling_back &&
               (group = attempt_groups_seal(&transaction->groups, transaction->engine))) {
        transaction_send(transaction, group);
    }
}

struct transaction *transaction_open(struct engine *engine, const struct ownership *member,
                                     struct timer *on_change)
{
    const struct runtime *runtime = engine->runtime;
    struct transaction *transaction = memory_zeroed(1, sizeof *transaction);
    struct slice group = slice_of(engine->group);
    transaction->engine = engine;
    transaction->member = member;
    transaction->on_change = on_change;
    transaction->commits = metrics_series(runtime->metrics, &transactions_metric,
                                          (struct slice[]){group, SLICE("committed")});
    transaction->aborts = metrics_series(runtime->metrics, &transactions_metric,
                                         (struct slice[]){group, SLICE("aborted")});
    list_init(&transaction->groups);
    list_init(&transaction->writes);
    timer_init(&transaction->step, runtime->loop, transaction_on_step, transaction);
    metadata_reader_init(&transaction->metadata, runtime->transport, &transaction->step);
    timer_soon(&transaction->step);
    return transaction;
}

void transaction_close(struct transaction *transaction, void (*closed)(void *data), void *data)
{
    CHECK(list_is_empty(&transaction->engine->keyspaces));
    transaction->closed = closed;
    transaction->closed_data = data;
    timer_soon(&transaction->step);
}

bool transaction_is_ready(const struct transaction *transaction)
{
    return transaction->is_ready;
}

bool transaction_has_refused_emit(const struct transaction *transaction)
{
    LIST_EACH (link, &transaction->writes) {
        const struct write *write = CONTAINER_OF(link, struct write, link);
        if (((const struct effect *)write->data)->kind == EFFECT_EMIT && write_is_refused(write)) {
            return true;
        }
    }
    return false;
}

const char *transaction_blocked_reason(const struct transaction *transaction)
{
    if (!list_is_empty(&transaction->writes)) {
        return write_blocked_reason(CONTAINER_OF(transaction->writes.next, struct write, link));
    }
    return transaction->failing_since_ms && transaction->has_complained ? transaction->fault.message
                                                                        : NULL;
}

struct timer *transaction_timer(struct transaction *transaction)
{
    return &transaction->step;
}
