/* A subscription's life: finding its topics, following the group, starting handlers, stopping. */
#include "base/memory.h"
#include "base/units.h"
#include "consume/internal.h"
#include "publish/topics.h"

struct topic_search {
    struct subscription *subscription;
    const char *name;
    struct lookup *lookup;
    bool is_answered;
};

static struct claim *claim_of(const struct list *link)
{
    return CONTAINER_OF(link, struct claim, link);
}

/* ---- Running handlers ---- */

static bool subscription_is_busy(const struct subscription *subscription)
{
    /* Between the request to stop and the drain, nothing new may start. */
    bool is_about_to_drain = subscription->must_stop && subscription->state < SUBSCRIPTION_DRAINING;
    return is_about_to_drain || subscription->running_count >= subscription->spec.concurrency ||
           subscription->write_bytes >= WRITE_BYTES_MAX;
}

static void subscription_pump(void *data)
{
    struct subscription *subscription = data;
    while (!list_is_empty(&subscription->runnable) && !subscription_is_busy(subscription)) {
        job_start(CONTAINER_OF(list_shift(&subscription->runnable), struct job, link));
        if (!list_is_empty(&subscription->runnable) &&
            loop_turn_is_over(subscription->context->loop)) {
            timer_soon(&subscription->pump);
            break;
        }
    }
}

/* ---- Following the group ---- */

static void subscription_on_assign(void *data, struct partition **partitions, size_t count)
{
    struct subscription *subscription = data;
    for (size_t i = 0; i < count; i++) {
        struct claim *claim = claim_new(subscription, partitions[i]);
        if (subscription->state == SUBSCRIPTION_DRAINING) {
            claim_drain(claim, DURATION_MS_MAX);
        }
    }
    if (count > 0) {
        LOG(LOG_INFO, "partitions assigned", log_text("group", subscription->spec.group),
            log_integer("added", (int64_t)count),
            log_integer("held", (int64_t)subscription->claim_count));
    }
    if (subscription->state == SUBSCRIPTION_JOINING) {
        subscription->state = SUBSCRIPTION_RUNNING;
    }
    subscription_review_soon(subscription);
}

static void subscription_on_revoke(void *data, struct partition **partitions, size_t count,
                                   int64_t patience_ms)
{
    struct subscription *subscription = data;
    LOG(patience_ms > 0 ? LOG_INFO : LOG_WARN,
        patience_ms > 0 ? "partitions revoked" : "partitions lost; the group moved on without us",
        log_text("group", subscription->spec.group), log_integer("count", (int64_t)count));
    subscription->is_revoking = true;
    for (size_t i = 0; i < count; i++) {
        struct claim *claim = partitions[i]->data;
        claim->is_revoked = true;
        claim_drain(claim, patience_ms);
    }
    subscription_review_soon(subscription);
}

static void subscription_on_record(void *data, struct partition *partition,
                                   const struct record *record)
{
    claim_on_record(partition->data, record);
    subscription_pump(data);
    claim_check_pressure(partition->data); /* Last, as the record may be settled by now. */
}

static void subscription_on_end(void *data, struct partition *partition, int64_t end_offset)
{
    (void)data;
    claim_on_end(partition->data, end_offset);
}

static void subscription_on_reset(void *data, struct partition *partition, int64_t lost_offset,
                                  int64_t offset)
{
    (void)data;
    claim_on_reset(partition->data, lost_offset, offset);
}

static void subscription_on_committed(void *data, struct partition *partition)
{
    (void)data;
    claim_on_committed(partition->data);
}

static const struct consumer_callbacks subscription_callbacks = {
    .on_assign = subscription_on_assign,
    .on_revoke = subscription_on_revoke,
    .on_record = subscription_on_record,
    .on_end = subscription_on_end,
    .on_reset = subscription_on_reset,
    .on_committed = subscription_on_committed,
};

/* ---- Starting ---- */

static void subscription_join(struct subscription *subscription)
{
    const struct subscription_context *context = subscription->context;
    const struct subscription_spec *spec = &subscription->spec;
    const char **topics = memory_zeroed(subscription->search_count, sizeof(const char *));
    for (size_t i = 0; i < subscription->search_count; i++) {
        topics[i] = subscription->searches[i].name;
    }
    struct consumer_spec consumer_spec = {
        .group = spec->group,
        .topics = topics,
        .topic_count = subscription->search_count,
        .start = START_COMMITTED,
        .topics_from_end = spec->start_at_end ? spec->topic_count : 0, /* Never the retry topic. */
        .properties = &spec->properties,
        .callbacks = &subscription_callbacks,
        .data = subscription,
    };
    struct error err;
    subscription->state = SUBSCRIPTION_JOINING;
    subscription->consumer = transport_consume(context->transport, &consumer_spec, &err);
    free((void *)topics);
    if (subscription->consumer == NULL) {
        error_wrap(&err, "group %s", spec->group);
        context->on_failure(context->data, &err);
    }
}

/* A topic that is missing for good does not keep the others waiting. The consumer notices it when
 * it comes. */
static void subscription_on_topic(void *data, const struct topic_info *info,
                                  const struct error *err)
{
    struct topic_search *search = data;
    struct subscription *subscription = search->subscription;
    search->is_answered = search->is_answered || info || err->code != ERROR_UNAVAILABLE;
    for (size_t i = 0; i < subscription->search_count; i++) {
        if (!subscription->searches[i].is_answered) {
            return;
        }
    }
    if (subscription->state == SUBSCRIPTION_FINDING_TOPICS) {
        subscription_join(subscription);
    }
}

static void subscription_search(struct subscription *subscription, const char *name,
                                enum topic_purpose purpose)
{
    const struct subscription_context *context = subscription->context;
    struct topic_search *search = &subscription->searches[subscription->search_count++];
    struct topic_spec spec = topic_spec_for(context->settings, purpose, name);
    search->subscription = subscription;
    search->name = name;
    search->lookup =
        lookup_new(context->loop, context->transport, &spec, subscription_on_topic, search);
    properties_free(&spec.config);
}

/* ---- Changes of state ---- */

static void subscription_on_closed(void *data)
{
    struct subscription *subscription = data;
    subscription->state = SUBSCRIPTION_STOPPED;
    subscription->consumer = NULL;
    subscription->context->on_change(subscription->context->data);
}

static void subscription_close(struct subscription *subscription)
{
    LIST_EACH (link, &subscription->claims) {
        claim_free(claim_of(link));
    }
    subscription->state = SUBSCRIPTION_CLOSING;
    timer_stop(&subscription->pump);
    timer_stop(&subscription->review);
    if (subscription->consumer) {
        consumer_close(subscription->consumer, subscription_on_closed, subscription);
    } else {
        subscription_on_closed(subscription);
    }
}

static void subscription_drain(struct subscription *subscription)
{
    subscription->state = SUBSCRIPTION_DRAINING;
    for (size_t i = 0; i < subscription->search_count; i++) {
        lookup_free(subscription->searches[i].lookup);
        subscription->searches[i].lookup = NULL;
    }
    LIST_EACH (link, &subscription->claims) {
        claim_drain(claim_of(link), DURATION_MS_MAX);
    }
    timer_soon(&subscription->pump);
}

static void subscription_release(struct subscription *subscription)
{
    LIST_EACH (link, &subscription->claims) {
        if (claim_of(link)->is_revoked) {
            claim_free(claim_of(link));
        }
    }
    subscription->is_revoking = false;
    consumer_release(subscription->consumer);
}

static void subscription_on_review(void *data)
{
    struct subscription *subscription = data;
    if (subscription->must_stop && subscription->state < SUBSCRIPTION_DRAINING) {
        subscription_drain(subscription);
    }
    bool all_drained = true;
    bool revoked_drained = true;
    bool all_anchored = true;
    LIST_EACH (link, &subscription->claims) {
        const struct claim *claim = claim_of(link);
        all_drained = all_drained && claim->state == CLAIM_DRAINED;
        revoked_drained = revoked_drained && (!claim->is_revoked || claim->state == CLAIM_DRAINED);
        all_anchored = all_anchored && claim->state != CLAIM_ANCHORING;
    }
    if (subscription->must_stop && all_drained) {
        subscription_close(subscription);
        return;
    }
    if (subscription->is_revoking && revoked_drained) {
        subscription_release(subscription);
    }
    if (!subscription->is_ready && subscription->state == SUBSCRIPTION_RUNNING && all_anchored) {
        subscription->is_ready = true;
        subscription->context->on_change(subscription->context->data);
    }
}

struct subscription *subscription_open(const struct subscription_context *context,
                                       struct subscription_spec *spec, struct handler *handler)
{
    struct subscription *subscription = memory_zeroed(1, sizeof *subscription);
    subscription->context = context;
    subscription->spec = *spec;
    subscription->handler = handler;
    *spec = (struct subscription_spec){0};
    spec = &subscription->spec;
    list_init(&subscription->claims);
    list_init(&subscription->runnable);
    timer_init(&subscription->review, context->loop, subscription_on_review, subscription);
    timer_init(&subscription->pump, context->loop, subscription_pump, subscription);

    subscription->searches = memory_zeroed(spec->topic_count + 1, sizeof *subscription->searches);
    for (size_t i = 0; i < spec->topic_count; i++) {
        subscription_search(subscription, spec->topics[i], TOPIC_FOR_EVENTS);
    }
    if (spec->retry_topic) {
        subscription_search(subscription, spec->retry_topic, TOPIC_FOR_FAILURES);
    }
    if (spec->dead_letter_topic) {
        struct topic_spec topic =
            topic_spec_for(context->settings, TOPIC_FOR_FAILURES, spec->dead_letter_topic);
        publisher_declare(context->publisher, &topic);
        properties_free(&topic.config);
    }
    return subscription;
}

void subscription_stop(struct subscription *subscription)
{
    if (!subscription->must_stop) {
        subscription->must_stop = true;
        subscription_review_soon(subscription);
    }
}

const char *subscription_group(const struct subscription *subscription)
{
    return subscription->spec.group;
}

bool subscription_is_ready(const struct subscription *subscription)
{
    return subscription->is_ready;
}

bool subscription_is_stopped(const struct subscription *subscription)
{
    return subscription->state == SUBSCRIPTION_STOPPED;
}

void subscription_spec_free(struct subscription_spec *spec)
{
    for (size_t i = 0; i < spec->topic_count; i++) {
        free(spec->topics[i]);
    }
    free((void *)spec->topics);
    free(spec->group);
    free(spec->retry_topic);
    free(spec->dead_letter_topic);
    properties_free(&spec->properties);
    *spec = (struct subscription_spec){0};
}

void subscription_free(struct subscription *subscription)
{
    CHECK(subscription_is_stopped(subscription));
    subscription_spec_free(&subscription->spec);
    buffer_free(&subscription->event_scratch);
    free(subscription->searches);
    free(subscription);
}
