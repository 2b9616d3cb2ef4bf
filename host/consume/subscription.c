/* A subscription's life: starting handlers, becoming ready, and stopping. */
#include "base/memory.h"
#include "base/units.h"
#include "consume/internal.h"
#include "produce/topics.h"

/* How often one that is starting on another cluster sees whether that can be reached. */
enum { SUBSCRIPTION_REACH_MS = 100 };

void subscription_pump(void *data)
{
    struct subscription *subscription = data;
    if (subscription->spec.batch.size > 0) {
        gather_pump(subscription);
        return;
    }
    while (!list_is_empty(&subscription->runnable) && !subscription_is_busy(subscription)) {
        job_start(CONTAINER_OF(list_shift(&subscription->runnable), struct job, link));
        if (!list_is_empty(&subscription->runnable) &&
            loop_turn_is_over(subscription->context->loop)) {
            timer_soon(&subscription->pump);
            break;
        }
    }
}

static void subscription_drain(struct subscription *subscription)
{
    subscription->state = SUBSCRIPTION_DRAINING;
    retry_topics_stop_searching(&subscription->retry_topics);
    LIST_EACH (link, &subscription->feeds) {
        feed_stop_searching(feed_of(link));
    }
    LIST_EACH (link, &subscription->claims) {
        claim_drain(claim_of(link), subscription->stop_patience_ms);
    }
    timer_soon(&subscription->pump);
}

static void subscription_close(struct subscription *subscription)
{
    subscription->state = SUBSCRIPTION_CLOSING;
    LIST_EACH (link, &subscription->claims) {
        claim_free(claim_of(link));
    }
    timer_stop(&subscription->pump);
    timer_stop(&subscription->gather.wait);
    LIST_EACH (link, &subscription->feeds) {
        feed_close(feed_of(link));
    }
}

static bool subscription_all_feeds(const struct subscription *subscription,
                                   bool (*test)(const struct feed *feed))
{
    LIST_EACH (link, &subscription->feeds) {
        if (!test(feed_of(link))) {
            return false;
        }
    }
    return true;
}

static bool feed_is_closed(const struct feed *feed)
{
    return feed->state == FEED_CLOSED;
}

static void subscription_review_reach(struct subscription *subscription)
{
    if (subscription_is_ready(subscription) || !source_is_remote(&subscription->spec.source)) {
        return;
    }
    if (transport_outage(subscription->connection->transport) == NULL) {
        timer_start(&subscription->review, SUBSCRIPTION_REACH_MS);
        return;
    }
    subscription->is_excused = true;
    LOG(LOG_WARN, "a subscription's cluster is out of reach; the rest starts without it",
        log_text("group", subscription->spec.group),
        log_text("brokers", subscription->spec.source.spec.brokers));
}

static void subscription_on_review(void *data)
{
    struct subscription *subscription = data;
    const struct subscription_context *context = subscription->context;
    if (subscription->must_stop && subscription->state < SUBSCRIPTION_DRAINING) {
        subscription_drain(subscription);
    }
    subscription_review_reach(subscription);
    bool all_drained = true;
    bool all_anchored = true;
    LIST_EACH (link, &subscription->claims) {
        all_drained = all_drained && claim_of(link)->state == CLAIM_DRAINED;
        all_anchored = all_anchored && claim_of(link)->state != CLAIM_ANCHORING;
    }
    if (subscription->state == SUBSCRIPTION_DRAINING && all_drained) {
        subscription_close(subscription);
    }
    LIST_EACH (link, &subscription->feeds) {
        feed_release_if_drained(feed_of(link));
    }

    if (subscription->state == SUBSCRIPTION_STARTING && all_anchored &&
        subscription_all_feeds(subscription, feed_is_ready)) {
        subscription->state = SUBSCRIPTION_RUNNING;
        context->on_change(context->data);
    } else if (subscription->state == SUBSCRIPTION_STARTING &&
               subscription_is_placed(subscription)) {
        context->on_change(context->data);
    } else if (subscription->state == SUBSCRIPTION_CLOSING &&
               subscription_all_feeds(subscription, feed_is_closed)) {
        subscription->state = SUBSCRIPTION_STOPPED;
        timer_stop(&subscription->review);
        context->on_change(context->data);
    }
}

/* The scripts declare topics for the host's cluster alone. */
struct topic_spec subscription_topic_spec(const struct subscription *subscription,
                                          enum topic_purpose purpose, const char *name)
{
    const struct connection *connection = source_is_remote(&subscription->spec.source)
                                              ? subscription->connection
                                              : &subscription->context->home;
    return publisher_topic_spec(connection->publisher, purpose, name);
}

static void subscription_prepare_for_failures(struct subscription *subscription)
{
    const struct subscription_spec *spec = &subscription->spec;
    if (spec->retry_topic) {
        retry_topics_add(&subscription->retry_topics, spec->retry_topic);
    }
    if (spec->dead_letter_topic) {
        struct topic_spec topic =
            subscription_topic_spec(subscription, TOPIC_FOR_FAILURES, spec->dead_letter_topic);
        publisher_declare(subscription->connection->publisher, &topic);
        properties_free(&topic.config);
    }
}

struct subscription *subscription_open(const struct subscription_context *context,
                                       struct subscription_spec *spec, struct handler *handler)
{
    CHECK(spec->source.needs_connection == (spec->source.connection != NULL));
    struct subscription *subscription = memory_zeroed(1, sizeof *subscription);
    subscription->context = context;
    subscription->connection = spec->source.connection ? spec->source.connection : &context->home;
    subscription->spec = *spec;
    subscription->handler = handler;
    subscription->bookmarks = spec->bookmarks;
    subscription->spec.bookmarks = NULL;
    *spec = (struct subscription_spec){0};
    tally_init(&subscription->tally, context->metrics, subscription->spec.group);
    list_init(&subscription->feeds);
    list_init(&subscription->claims);
    list_init(&subscription->runnable);
    timer_init(&subscription->review, context->loop, subscription_on_review, subscription);
    timer_init(&subscription->pump, context->loop, subscription_pump, subscription);
    timer_init(&subscription->gather.wait, context->loop, subscription_pump, subscription);

    feed_open(subscription, false);
    retry_topics_init(&subscription->retry_topics, subscription);
    subscription_prepare_for_failures(subscription);
    subscription_review_soon(subscription);
    return subscription;
}

static bool spec_has_topic(const struct subscription_spec *spec, const char *topic)
{
    for (size_t i = 0; i < spec->topic_count; i++) {
        if (strcmp(spec->topics[i], topic) == 0) {
            return true;
        }
    }
    return false;
}

static bool spec_reads_the_same(const struct subscription_spec *a,
                                const struct subscription_spec *b)
{
    bool is_same = a->source.connection == b->source.connection &&
                   a->topic_count == b->topic_count &&
                   properties_equal(&a->properties, &b->properties) &&
                   a->is_broadcast == b->is_broadcast && a->partition_count == b->partition_count;
    for (size_t i = 0; is_same && i < a->partition_count; i++) {
        is_same = a->partitions[i] == b->partitions[i];
    }
    for (size_t i = 0; is_same && i < a->topic_count; i++) {
        is_same = spec_has_topic(b, a->topics[i]);
    }
    return is_same;
}

bool subscription_update(struct subscription *subscription, struct subscription_spec *spec,
                         struct handler *handler)
{
    if (subscription->must_stop || !spec_reads_the_same(&subscription->spec, spec)) {
        return false;
    }
    /* Receipts point to the group's name, so that string stays. */
    struct subscription_spec old = subscription->spec;
    subscription->spec = *spec;
    subscription->spec.group = old.group;
    old.group = spec->group;
    *spec = (struct subscription_spec){0};

    subscription->handler = handler;
    subscription_prepare_for_failures(subscription);
    if (old.ordering != subscription->spec.ordering) {
        LIST_EACH (link, &subscription->claims) {
            claim_reorder(claim_of(link));
        }
    }
    subscription_spec_free(&old);
    timer_soon(&subscription->pump);
    return true;
}

void subscription_stop_within(struct subscription *subscription, int64_t patience_ms)
{
    if (!subscription->must_stop) {
        subscription->must_stop = true;
        subscription->stop_patience_ms = patience_ms;
        subscription_review_soon(subscription);
    }
}

void subscription_stop(struct subscription *subscription)
{
    subscription_stop_within(subscription, DURATION_MS_MAX);
}

void subscription_hold(struct subscription *subscription, bool is_held)
{
    if (subscription->is_held && !is_held && subscription->state < SUBSCRIPTION_CLOSING) {
        timer_soon(&subscription->pump);
    }
    subscription->is_held = is_held;
}

void subscription_bequeath(struct subscription *subscription, struct subscription_spec *heir)
{
    CHECK(subscription_is_stopped(subscription));
    bool goes_on =
        heir->is_broadcast && source_shares_cluster(&subscription->spec.source, &heir->source);
    for (size_t i = 0; goes_on && i < heir->topic_count; i++) {
        bookmarks_move(&subscription->bookmarks, &heir->bookmarks, heir->topics[i]);
    }
}

const char *subscription_group(const struct subscription *subscription)
{
    return subscription->spec.group;
}

bool subscription_is_ready(const struct subscription *subscription)
{
    return subscription->state != SUBSCRIPTION_STARTING || subscription->is_excused;
}

bool subscription_is_placed(const struct subscription *subscription)
{
    return subscription_is_ready(subscription) ||
           feed_has_nothing(feed_of(subscription->feeds.next));
}

bool subscription_is_broadcast(const struct subscription *subscription)
{
    return subscription->spec.is_broadcast;
}

bool subscription_is_stopping(const struct subscription *subscription)
{
    return subscription->must_stop;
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
    free(spec->partitions);
    bookmarks_free(&spec->bookmarks);
    free(spec->group);
    free(spec->plain.type_from);
    free(spec->plain.id_from);
    free(spec->retry_topic);
    free(spec->dead_letter_topic);
    properties_free(&spec->properties);
    source_free(&spec->source);
    *spec = (struct subscription_spec){0};
}

void subscription_free(struct subscription *subscription)
{
    CHECK(subscription_is_stopped(subscription));
    LIST_EACH (link, &subscription->feeds) {
        feed_free(feed_of(link));
    }
    retry_topics_free(&subscription->retry_topics);
    subscription_spec_free(&subscription->spec);
    free((void *)subscription->gather.jobs);
    bookmarks_free(&subscription->bookmarks);
    tally_free(&subscription->tally);
    buffer_free(&subscription->event_scratch);
    free(subscription);
}
