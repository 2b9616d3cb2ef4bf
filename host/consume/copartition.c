/* Each partition that the group gives becomes a keyspace. Once that is restored, its sources are
 * added, and once they have all come, it starts. One review takes every step. */
#include "consume/copartition.h"

#include <stdlib.h>

#include "base/memory.h"
#include "consume/assigned.h"
#include "consume/partition_check.h"
#include "engine/checkpoint.h"
#include "engine/transaction.h"
#include "transport/admin.h"

enum { MEMBERS_SOON_MS = 50, MEMBERS_WATCH_MS = 2000 };

/* One partition number. It outlasts its grant while sources are on their way. */
struct share {
    struct list link;
    int32_t index;
    struct partition *grant; /* Of the state topic. NULL once that has been let go. */
    bool is_leaving;
    struct keyspace *keyspace; /* May be NULL. */
    bool has_asked;            /* For that keyspace's sources. */
    size_t awaited_count;
};

struct copartition {
    const struct subscription_spec *spec;
    struct engine *engine;
    struct ownership member;
    struct ownership *sources;
    struct timer *on_change;
    struct timer review;
    struct list shares;
    struct partition_check check;
    bool has_logged_fault;
    bool has_begun;
    bool is_closing;

    /* A member without transactions reads the sources themselves, beside us. */
    enum { MEMBERS_UNKNOWN, MEMBERS_ALIKE, MEMBERS_MIXED } members;
    struct timer members_again;
    struct request *members_request;
};

static const char mixed_reason[] =
    "the group has members without exactly_once, so this worker waits until they have left";

static struct copartition *copartition_of(void *member)
{
    return CONTAINER_OF(member, struct copartition, member);
}

static struct share *share_at(const struct list *link)
{
    return CONTAINER_OF(link, struct share, link);
}

static struct share *copartition_find(const struct copartition *copartition, int32_t index)
{
    LIST_EACH (link, &copartition->shares) {
        if (share_at(link)->index == index) {
            return share_at(link);
        }
    }
    return NULL;
}

/* ---- Shares ---- */

static void share_close(struct copartition *copartition, struct share *share)
{
    if (share->keyspace == NULL) {
        return;
    }
    keyspace_free(share->keyspace);
    share->keyspace = NULL;
    share->has_asked = false;
    LIST_EACH (link, &copartition->sources->partitions) {
        if (partition_of(link)->index == share->index) {
            free(partition_of(link)->data);
            ownership_drop(copartition->sources, partition_of(link));
        }
    }
}

/* Where the group has no offset, the checkpoint says where to go on. */
static void share_ask_sources(struct copartition *copartition, struct share *share)
{
    const struct subscription_spec *spec = copartition->spec;
    struct partition_offset *positions = memory_zeroed(spec->topic_count, sizeof *positions);
    for (size_t i = 0; i < spec->topic_count; i++) {
        struct state_record checkpoint;
        bool is_found = checkpoint_find(share->keyspace, spec->topics[i],
                                        &copartition->check.topics[i].id, &checkpoint);
        positions[i] = (struct partition_offset){
            .topic = spec->topics[i],
            .partition = share->index,
            .offset = is_found ? position_of_number(checkpoint.offset) : POSITION_NONE,
        };
    }
    if (state_partition_is_sound(&share->keyspace->log)) {
        share->has_asked = true;
        share->awaited_count = spec->topic_count;
        consumer_add(copartition->sources->consumer, positions, spec->topic_count);
    }
    free(positions);
}

void copartition_on_source(struct copartition *copartition, struct partition *partition)
{
    struct share *share = copartition_find(copartition, partition->index);
    share->awaited_count--;
    timer_soon(&copartition->review);
    if (!share->has_asked) {
        ownership_drop(copartition->sources, partition);
        return;
    }
    struct assigned *assigned = partition->data = memory_zeroed(1, sizeof *assigned);
    partition->is_revoked = true; /* Whenever it drains, the group is waiting for that. */
    keyspace_add_source(share->keyspace, &assigned->state, copartition->sources, partition);
    checkpoint_adopt(&assigned->state);
    if (share->awaited_count == 0) {
        partition_check_keyspace(&copartition->check, share->keyspace);
    }
    if (share->awaited_count == 0 && copartition_fault(copartition) == NULL) {
        keyspace_start(share->keyspace);
    }
}

static void share_review(struct copartition *copartition, struct share *share, bool may_run)
{
    struct keyspace *keyspace = share->keyspace;
    if (share->is_leaving && (!keyspace || !keyspace->is_started || keyspace->is_drained)) {
        share_close(copartition, share);
        ownership_drained(&copartition->member, share->grant);
        share->is_leaving = false;
        share->grant = NULL;
    }
    if (share->grant == NULL && share->awaited_count == 0) {
        list_remove(&share->link);
        free(share);
    } else if (!may_run || share->grant == NULL || share->is_leaving ||
               share->index >= copartition->engine->source_partition_count) {
        return;
    } else if (keyspace == NULL) {
        share->keyspace =
            keyspace_new(copartition->engine, share->index, NULL, &copartition->review);
    } else if (keyspace->log.phase == STATE_OPEN && !share->has_asked &&
               share->awaited_count == 0 && copartition->sources->consumer &&
               !copartition->sources->needs_restart) {
        share_ask_sources(copartition, share);
    }
}

/* ---- The group's other members ---- */

static void members_on_answer(void *data, size_t member_count, const struct partition_offset *held,
                              size_t held_count, const struct error *err)
{
    (void)member_count;
    struct copartition *copartition = data;
    bool is_mixed = false;
    for (size_t i = 0; i < held_count; i++) {
        is_mixed = is_mixed || subscription_spec_has_topic(copartition->spec, held[i].topic);
    }
    if (is_mixed && copartition->members != MEMBERS_MIXED) {
        LOG(LOG_WARN, mixed_reason, log_text("group", copartition->spec->group));
    }
    /* Nothing is held while the group rebalances. The broker of `neap dev` cannot tell. */
    if (held_count > 0 || (err && err->code == ERROR_MISSING)) {
        copartition->members = is_mixed ? MEMBERS_MIXED : MEMBERS_ALIKE;
    }
    copartition->members_request = NULL;
    if (copartition->members == MEMBERS_UNKNOWN) {
        timer_start(&copartition->members_again, MEMBERS_SOON_MS);
    } else {
        timer_start_aligned(&copartition->members_again, MEMBERS_WATCH_MS);
    }
    timer_soon(&copartition->review);
}

static void members_ask(void *data)
{
    struct copartition *copartition = data;
    struct transport *transport = copartition->engine->source->transport;
    transport_abandon(transport, copartition->members_request);
    timer_stop(&copartition->members_again);
    if (transport_can(transport, TRANSPORT_ADMINISTERS)) {
        copartition->members_request = transport->ops->admin->members(
            transport, copartition->spec->group, members_on_answer, copartition);
    } else {
        copartition->members = MEMBERS_ALIKE;
    }
}

/* ---- Membership ---- */

static void member_on_assign(struct ownership *member, struct partition **partitions, size_t count)
{
    struct copartition *copartition = copartition_of(member);
    for (size_t i = 0; i < count; i++) {
        struct share *share = copartition_find(copartition, partitions[i]->index);
        if (share == NULL) {
            share = memory_zeroed(1, sizeof *share);
            share->index = partitions[i]->index;
            list_append(&copartition->shares, &share->link);
        }
        share->grant = partitions[i];
        consumer_pause(member->consumer, partitions[i],
                       true); /* The state log has its own reader. */
    }
    if (count > 0) {
        LOG(LOG_INFO, "partitions assigned", log_text("group", copartition->spec->group),
            log_integer("count", (int64_t)count));
    }
    members_ask(copartition);
}

static void member_on_revoke(struct ownership *member, size_t count, int64_t patience_ms)
{
    LOG(patience_ms > 0 ? LOG_INFO : LOG_WARN,
        patience_ms > 0 ? "partitions revoked"
                        : "partitions lost; the group moved on without this worker",
        log_text("group", copartition_of(member)->spec->group),
        log_integer("count", (int64_t)count));
}

static void member_on_drain(struct ownership *member, struct partition *partition,
                            int64_t patience_ms)
{
    struct copartition *copartition = copartition_of(member);
    struct share *share = copartition_find(copartition, partition->index);
    share->is_leaving = true;
    if (patience_ms == 0) { /* The member's next generation must not commit for this one. */
        transaction_roll_back(copartition->engine->transaction);
    } else if (share->keyspace && share->keyspace->is_started) {
        keyspace_drain(share->keyspace, patience_ms);
    }
    timer_soon(&copartition->review);
}

static void member_on_record(void *data, struct partition *partition, const struct record *record)
{
    (void)data, (void)partition, (void)record;
}

static void member_on_end(void *data, struct partition *partition, struct position end)
{
    (void)data, (void)partition, (void)end;
}

static void member_join(struct ownership *member)
{
    static const struct consumer_callbacks callbacks = {.on_record = member_on_record,
                                                        .on_end = member_on_end};
    struct copartition *copartition = copartition_of(member);
    const struct engine *engine = copartition->engine;
    const char *topic = state_log_topic(engine->state_log);
    const struct consumer_spec spec = {
        .group = engine->group,
        .topics = &topic,
        .topic_count = 1,
        .start = START_BEGINNING,
        .properties = &copartition->spec->properties,
        .callbacks = &callbacks,
    };
    struct error err;
    copartition->has_begun = true;
    if (!ownership_consume(member, engine->source->transport, &spec, &err)) {
        error_wrap(&err, "group %s", engine->group);
        runtime_fail(engine->runtime, &err);
    }
}

static void member_on_change(struct ownership *member)
{
    timer_soon(&copartition_of(member)->review);
}

/* ---- The review ---- */

static void copartition_on_closed(void *data)
{
    struct copartition *copartition = data;
    copartition->engine->transaction = NULL;
    ownership_stop(copartition->sources, 0);
}

static void copartition_close(struct copartition *copartition)
{
    copartition->is_closing = true;
    state_log_observe(copartition->engine->state_log, NULL);
    control_sync_cancel(&copartition->check.sync);
    transport_abandon(copartition->engine->source->transport, copartition->members_request);
    timer_stop(&copartition->members_again);
    transaction_close(copartition->engine->transaction, copartition_on_closed, copartition);
}

static void copartition_report_fault(struct copartition *copartition)
{
    const char *fault = copartition_fault(copartition);
    if (fault && !copartition->has_logged_fault) {
        LOG(LOG_ERROR, "a subscription has stopped, so that it computes nothing wrong",
            log_text("group", copartition->spec->group), log_text("cause", fault));
    }
    copartition->has_logged_fault = fault != NULL;
}

static void copartition_on_review(void *data)
{
    struct copartition *copartition = data;
    struct engine *engine = copartition->engine;
    if (copartition->is_closing) {
        return;
    }
    bool is_checked = partition_check_review(&copartition->check);
    copartition_report_fault(copartition);
    bool must_halt = copartition_fault(copartition) || copartition->members == MEMBERS_MIXED;
    LIST_EACH (link, &engine->keyspaces) {
        if (!engine->is_rolling_back &&
            (must_halt || keyspace_of(link)->log.phase == STATE_BROKEN)) {
            transaction_roll_back(engine->transaction);
        }
    }
    if (engine->is_rolling_back) {
        LIST_EACH (link, &copartition->shares) {
            share_close(copartition, share_at(link));
        }
        engine->is_rolling_back = false;
    }
    is_checked = is_checked && transaction_is_ready(engine->transaction);
    LIST_EACH (link, &copartition->shares) {
        share_review(copartition, share_at(link),
                     is_checked && copartition->members == MEMBERS_ALIKE);
    }
    if (copartition->member.has_stopped) {
        copartition_close(copartition);
    } else if (is_checked && !copartition->has_begun && !copartition->member.is_stopping) {
        member_join(&copartition->member);
    }
    engine_wake(engine);
    timer_soon(copartition->on_change);
}

/* ---- For the subscription's consumer ---- */

struct copartition *copartition_open(const struct subscription_spec *spec, struct engine *engine,
                                     struct ownership *sources, struct timer *on_change)
{
    static const struct ownership_ops ops = {
        .on_assign = member_on_assign,
        .on_revoke = member_on_revoke,
        .drain = member_on_drain,
        .rejoin = member_join,
        .on_change = member_on_change,
    };
    struct loop *loop = engine->runtime->loop;
    struct copartition *copartition = memory_zeroed(1, sizeof *copartition);
    copartition->spec = spec;
    copartition->engine = engine;
    copartition->sources = sources;
    copartition->on_change = on_change;
    list_init(&copartition->shares);
    ownership_init(&copartition->member, loop, &ops);
    timer_init(&copartition->review, loop, copartition_on_review, copartition);
    timer_init(&copartition->members_again, loop, members_ask, copartition);
    partition_check_init(&copartition->check, spec, engine, &copartition->review);
    state_log_observe(engine->state_log, &copartition->review);
    engine->transaction = transaction_open(engine, &copartition->member, &copartition->review);
    return copartition;
}

void copartition_stop(struct copartition *copartition, int64_t patience_ms)
{
    ownership_stop(&copartition->member, patience_ms);
}

struct ownership *copartition_member(struct copartition *copartition)
{
    return &copartition->member;
}

void copartition_free(struct copartition *copartition)
{
    if (copartition == NULL) {
        return;
    }
    LIST_EACH (link, &copartition->shares) {
        free(share_at(link));
    }
    timer_stop(&copartition->review);
    partition_check_free(&copartition->check);
    free(copartition);
}

void copartition_on_topic(struct copartition *copartition, const char *name,
                          const struct topic_info *info)
{
    partition_check_on_topic(&copartition->check, name, info);
}

void copartition_on_consumer(struct copartition *copartition)
{
    LIST_EACH (link,
               &copartition->shares) { /* What the last consumer was asked for will not come. */
        if (share_at(link)->has_asked) {
            share_close(copartition, share_at(link));
        }
        share_at(link)->awaited_count = 0;
    }
    timer_soon(&copartition->review);
}

void copartition_on_restart(struct copartition *copartition)
{
    transaction_roll_back(copartition->engine->transaction);
}

bool copartition_is_ready(const struct copartition *copartition)
{
    if (!copartition->member.has_joined || copartition->members != MEMBERS_ALIKE) {
        return copartition->members == MEMBERS_MIXED;
    }
    LIST_EACH (link, &copartition->shares) {
        const struct share *share = share_at(link);
        if (share->grant && share->index < copartition->engine->source_partition_count &&
            !(share->keyspace && share->keyspace->is_started)) {
            return false;
        }
    }
    return copartition_fault(copartition) == NULL;
}

const char *copartition_fault(const struct copartition *copartition)
{
    return *copartition->check.fault.message ? copartition->check.fault.message : NULL;
}

const char *copartition_explain(const struct copartition *copartition)
{
    const struct transaction *transaction = copartition->engine->transaction;
    const char *fault = copartition_fault(copartition);
    if (fault || copartition->members == MEMBERS_MIXED) {
        return fault ? fault : mixed_reason;
    }
    return transaction && !transaction_is_ready(transaction)
               ? transaction_blocked_reason(transaction)
               : NULL;
}
