/* Finds a feed's topics, joins its group, and passes what the consumer says on to the claims. */
#include "base/memory.h"
#include "base/units.h"
#include "consume/first_start.h"
#include "consume/internal.h"
#include "consume/retry_trimmer.h"
#include "produce/topics.h"

enum { FEED_WATCH_MS = 2000, FEED_LOCK_AGAIN_MS = 50 };

/* With no group to do so, it chooses its partitions and watches for new ones. */
static bool feed_has_share(const struct feed *feed)
{
    const struct subscription_spec *spec = &feed->subscription->spec;
    return !feed->is_for_retries && (spec->is_broadcast || spec->partition_count > 0);
}

static char *const *feed_topics(const struct feed *feed)
{
    const struct subscription *subscription = feed->subscription;
    return feed->is_for_retries ? subscription->retry_topics.names : subscription->spec.topics;
}

bool feed_topic_is_former(const struct feed *feed, const char *topic)
{
    return feed->is_for_retries &&
           !slice_equal(slice_of(topic), slice_of(feed->subscription->spec.retry_topic));
}

static void feed_log(const struct feed *feed, enum log_level level, const char *message,
                     size_t count)
{
    const struct subscription_spec *spec = &feed->subscription->spec;
    LOG(level, message, log_text("group", spec->group), log_integer("count", (int64_t)count),
        log_text("retry_topic", feed->is_for_retries ? feed_topics(feed)[0] : NULL),
        log_text("brokers", spec->source.spec.brokers));
}

static void feed_on_assign(void *data, struct partition **partitions, size_t count)
{
    struct feed *feed = data;
    for (size_t i = 0; i < count; i++) {
        struct claim *claim = claim_new(feed, partitions[i]);
        claim->is_revoked = feed->needs_restart;
        if (feed->subscription->state == SUBSCRIPTION_DRAINING || feed->needs_restart) {
            claim_drain(claim, DURATION_MS_MAX);
        }
    }
    if (count > 0) {
        feed_log(feed, feed->is_for_retries ? LOG_DEBUG : LOG_INFO, "partitions assigned", count);
    }
    feed->state = feed->needs_restart ? FEED_JOINING : FEED_JOINED;
    subscription_review_soon(feed->subscription);
}

static void feed_on_revoke(void *data, struct partition **partitions, size_t count,
                           int64_t patience_ms)
{
    struct feed *feed = data;
    if (patience_ms > 0) {
        feed_log(feed, feed->is_for_retries ? LOG_DEBUG : LOG_INFO, "partitions revoked", count);
    } else {
        feed_log(feed, LOG_WARN, "partitions lost; the group moved on without this worker", count);
    }
    feed->is_revoking = true;
    for (size_t i = 0; i < count; i++) {
        struct claim *claim = partitions[i]->data;
        claim->is_revoked = true;
        claim_drain(claim, patience_ms);
    }
    subscription_review_soon(feed->subscription);
}

static void feed_on_record(void *data, struct partition *partition, const struct record *record)
{
    struct feed *feed = data;
    /* A former retry topic may have been given to another group. In the present one, a retry that
     * names another is from before this group was renamed. */
    if (feed_topic_is_former(feed, record->topic) &&
        failure_is_for_another(record, feed->subscription->spec.group)) {
        claim_on_end(partition->data, record->offset + 1);
        return;
    }
    claim_on_record(partition->data, record);
    if (feed->subscription->spec.batch.size > 0) {
        gather_on_record(partition->data, record);
        return;
    }
    subscription_pump(feed->subscription);
    claim_check_pressure(partition->data); /* Last, as the record may be settled by now. */
}

static void feed_on_end(void *data, struct partition *partition, int64_t end_offset)
{
    (void)data;
    claim_on_end(partition->data, end_offset);
}

static void feed_on_reset(void *data, struct partition *partition, int64_t lost_offset,
                          int64_t offset)
{
    (void)data;
    claim_on_reset(partition->data, lost_offset, offset);
}

static void feed_on_committed(void *data, struct partition *partition)
{
    (void)data;
    claim_on_committed(partition->data);
}

void feed_report_replaced(struct feed *feed, const char *topic, const struct topic_id *old_id,
                          const struct topic_id *new_id)
{
    series_add(feed->subscription->tally.replacements, 1);
    LOG(LOG_ERROR,
        "topic replaced: it was deleted and made again; what was not handled in the old one is "
        "gone, and the new one is read from its start",
        log_text("group", feed->subscription->spec.group), log_text("topic", topic),
        log_text("old_id", old_id->text), log_text("new_id", new_id->text));
}

static void feed_on_replaced(void *data, const char *topic, const struct topic_id *old_id,
                             const struct topic_id *new_id)
{
    struct feed *feed = data;
    properties_set(&feed->replaced, topic, old_id->text);
    feed_report_replaced(feed, topic, old_id, new_id);
}

static void feed_on_needs_restart(void *data, int64_t patience_ms)
{
    struct feed *feed = data;
    feed->needs_restart = true;
    feed->is_revoking = true;
    feed->state = FEED_JOINING;
    LIST_EACH (link, &feed->subscription->claims) {
        struct claim *claim = claim_of(link);
        if (claim->feed == feed) {
            claim->is_revoked = true;
            claim_drain(claim, patience_ms);
        }
    }
    subscription_review_soon(feed->subscription);
}

static void feed_find_start(void *data, const char *topic, int32_t partition, int64_t *offset)
{
    const struct feed *feed = data;
    if (feed->subscription->state >= SUBSCRIPTION_DRAINING) {
        *offset = OFFSET_NONE; /* It has stopped asking, so it must commit no start. */
    }
    for (size_t i = 0; i < feed->search_count; i++) {
        const struct first_start *start = feed->searches[i].first_start;
        if (start && first_start_is_known(start) && strcmp(feed->searches[i].topic, topic) == 0) {
            *offset = first_start_offset(start, partition);
            return;
        }
    }
}

static void feed_consume(struct feed *feed, const struct position *positions, size_t count)
{
    static const struct consumer_callbacks callbacks = {
        .on_assign = feed_on_assign,
        .on_revoke = feed_on_revoke,
        .on_record = feed_on_record,
        .on_end = feed_on_end,
        .on_reset = feed_on_reset,
        .on_committed = feed_on_committed,
        .find_start = feed_find_start,
        .on_replaced = feed_on_replaced,
        .on_needs_restart = feed_on_needs_restart,
    };
    const struct subscription_context *context = feed->subscription->context;
    const struct subscription_spec *spec = &feed->subscription->spec;
    char *group = memory_printf("%s%s", spec->group, feed->is_for_retries ? RETRY_SUFFIX : "");
    struct properties properties = {0};
    properties_set_all(&properties, &spec->properties);
    if (feed->is_for_retries) {
        retry_topics_configure(&feed->subscription->retry_topics, &properties);
    }
    struct consumer_spec consumer_spec = {
        .group = spec->is_broadcast ? NULL : group,
        .topics = (const char *const *)feed_topics(feed),
        .topic_count = feed->search_count,
        .start = START_COMMITTED,
        .is_new_from_end = spec->start_at_end && !feed->is_for_retries,
        .replaced = &feed->replaced,
        .positions = positions,
        .position_count = count,
        .properties = &properties,
        .callbacks = &callbacks,
        .data = feed,
    };
    struct error err;
    feed->consumed_count = feed->search_count;
    feed->consumer =
        transport_consume(feed->subscription->connection->transport, &consumer_spec, &err);
    if (feed->consumer == NULL) {
        error_wrap(&err, "group %s", group);
        context->on_failure(context->data, &err);
    }
    properties_free(&properties);
    free(group);
}

static void feed_take_share(void *data)
{
    struct feed *feed = data;
    const struct subscription_context *context = feed->subscription->context;
    struct error err;
    if (!share_lock(feed, &err)) {
        if (err.code == ERROR_UNAVAILABLE) {
            timer_start(&feed->lock_again, FEED_LOCK_AGAIN_MS);
        } else {
            context->on_failure(context->data, &err);
        }
        return;
    }
    size_t count = 0;
    struct position *positions = share_positions(feed, &count);
    if (count > 0) {
        feed_consume(feed, positions, count);
    } else {
        feed_on_assign(feed, NULL, 0);
    }
    free(positions);
}

static void feed_join(struct feed *feed)
{
    feed->state = FEED_JOINING;
    if (feed_has_share(feed)) {
        feed_take_share(feed);
    } else {
        feed_consume(feed, NULL, 0);
    }
}

/* When its share changes, the feed drains, and a new consumer goes on from there. */
static void feed_watch_topic(struct topic_search *search, const struct topic_info *info)
{
    struct feed *feed = search->feed;
    if (share_review_topic(search, info) &&
        (feed->state == FEED_JOINING || feed->state == FEED_JOINED)) {
        feed_on_needs_restart(feed, DURATION_MS_MAX);
    }
    if (!info->is_imitation) {
        lookup_repeat(search->lookup, FEED_WATCH_MS);
    }
}

static bool feed_is_answered(const struct feed *feed)
{
    for (size_t i = 0; i < feed->search_count; i++) {
        if (!feed->searches[i].is_answered) {
            return false;
        }
    }
    return !feed->is_for_retries || feed->subscription->retry_topics.are_searched;
}

/* A group that begins at the earliest record need not wait to have that noted. */
static bool feed_knows_starts(const struct feed *feed)
{
    for (size_t i = 0; feed->subscription->spec.start_at_end && i < feed->search_count; i++) {
        const struct first_start *start = feed->searches[i].first_start;
        if (start && !first_start_is_known(start)) {
            return false;
        }
    }
    return true;
}

void feed_review_topics(struct feed *feed)
{
    if (feed->state == FEED_FINDING_TOPICS && feed->has_topic && feed_is_answered(feed) &&
        feed_knows_starts(feed)) {
        feed_join(feed);
    } else if (feed->consumer && feed->state != FEED_CLOSING &&
               feed->consumed_count < feed->search_count && feed_is_answered(feed)) {
        feed_on_needs_restart(feed, DURATION_MS_MAX);
    }
    subscription_review_soon(feed->subscription);
}

static void feed_on_start_known(void *data)
{
    feed_review_topics(data);
}

static void feed_look_up_start(struct topic_search *search, const struct topic_info *info)
{
    const struct subscription *subscription = search->feed->subscription;
    const struct subscription_spec *spec = &subscription->spec;
    if (search->first_start || search->feed->is_for_retries || spec->is_broadcast ||
        subscription->context->control == NULL || (info && info->is_imitation)) {
        return;
    }
    search->first_start = first_start_new(&(struct first_start_spec){
        .loop = subscription->context->loop,
        .control = subscription->context->control,
        .transport = subscription->connection->transport,
        .brokers = spec->source.spec.brokers,
        .group = spec->group,
        .topic = search->topic,
        .info = info,
        .is_latest = spec->start_at_end,
        .on_known = feed_on_start_known,
        .data = search->feed,
    });
}

/* A topic that is missing does not keep the others waiting. The consumer notices when it comes. */
static void feed_on_topic(void *data, const struct topic_info *info, const struct error *err)
{
    struct topic_search *search = data;
    struct feed *feed = search->feed;
    search->is_answered = search->is_answered || info || err->code != ERROR_UNAVAILABLE;
    feed->has_topic = feed->has_topic || info;
    search->was_missing = search->was_missing || (!info && err->code == ERROR_MISSING);
    if (info && feed_has_share(feed)) {
        feed_watch_topic(search, info);
    }
    if (info || search->was_missing) {
        feed_look_up_start(search, info);
    }
    feed_review_topics(feed);
}

void feed_search(struct feed *feed)
{
    struct subscription *subscription = feed->subscription;
    const struct subscription_context *context = subscription->context;
    feed_stop_searching(feed);
    feed->search_count =
        feed->is_for_retries ? subscription->retry_topics.count : subscription->spec.topic_count;
    feed->searches = memory_zeroed(feed->search_count, sizeof *feed->searches);
    for (size_t i = 0; i < feed->search_count; i++) {
        struct topic_search *search = &feed->searches[i];
        struct topic_spec spec = subscription_topic_spec(
            subscription, feed->is_for_retries ? TOPIC_FOR_FAILURES : TOPIC_FOR_EVENTS,
            feed_topics(feed)[i]);
        if (feed_topic_is_former(feed, spec.name)) {
            spec.mode = TOPIC_FIND;        /* A former one is never made again. */
        } else if (feed->is_for_retries) { /* The publisher reviews its retention. */
            publisher_declare(subscription->connection->publisher, &spec);
        }
        search->feed = feed;
        search->topic = memory_strdup(spec.name);
        search->meter = progress_meter_new(feed, spec.name);
        search->trimmer = feed->is_for_retries ? retry_trimmer_new(feed, search->topic) : NULL;
        search->lookup = lookup_new(context->loop, subscription->connection->transport, &spec,
                                    feed_on_topic, search);
        properties_free(&spec.config);
    }
}

struct feed *feed_open(struct subscription *subscription, bool is_for_retries)
{
    struct feed *feed = memory_zeroed(1, sizeof *feed);
    feed->subscription = subscription;
    feed->is_for_retries = is_for_retries;
    feed->lock_fd = -1;
    timer_init(&feed->lock_again, subscription->context->loop, feed_take_share, feed);
    list_append(&subscription->feeds, &feed->link);
    feed_search(feed);
    return feed;
}

bool feed_has_nothing(const struct feed *feed)
{
    return feed->state == FEED_FINDING_TOPICS && !feed->has_topic && feed_is_answered(feed);
}

bool feed_is_ready(const struct feed *feed)
{
    bool is_optional = feed->subscription->spec.retry_topic == NULL || feed_has_nothing(feed);
    return feed->state == FEED_JOINED || (feed->is_for_retries && is_optional);
}

void feed_release_if_drained(struct feed *feed)
{
    if (!feed->is_revoking) {
        return;
    }
    struct list *claims = &feed->subscription->claims;
    LIST_EACH (link, claims) {
        const struct claim *claim = claim_of(link);
        if (claim->feed == feed && claim->is_revoked && claim->state != CLAIM_DRAINED) {
            return;
        }
    }
    LIST_EACH (link, claims) {
        if (claim_of(link)->feed == feed && claim_of(link)->is_revoked) {
            claim_free(claim_of(link));
        }
    }
    feed->is_revoking = false;
    if (feed->needs_restart) {
        feed_close(feed);
    } else {
        consumer_release(feed->consumer);
    }
}

void feed_stop_searching(struct feed *feed)
{
    for (size_t i = 0; i < feed->search_count; i++) {
        lookup_free(feed->searches[i].lookup);
        progress_meter_free(feed->searches[i].meter);
        first_start_free(feed->searches[i].first_start);
        retry_trimmer_free(feed->searches[i].trimmer);
        free(feed->searches[i].topic);
    }
    timer_stop(&feed->lock_again);
    free(feed->searches);
    feed->searches = NULL;
    feed->search_count = 0;
}

static void feed_on_closed(void *data)
{
    struct feed *feed = data;
    feed->state = FEED_CLOSED;
    feed->consumer = NULL;
    if (feed->needs_restart && !feed->subscription->must_stop) {
        feed->needs_restart = false;
        feed_join(feed);
    } else {
        share_unlock(feed);
    }
    subscription_review_soon(feed->subscription);
}

void feed_close(struct feed *feed)
{
    if (feed->state == FEED_CLOSING) {
        return; /* Its consumer was spoiled. */
    }
    feed->state = FEED_CLOSING;
    feed->is_revoking = false; /* Closing answers that. */
    timer_stop(&feed->lock_again);
    if (feed->consumer) {
        consumer_close(feed->consumer, feed_on_closed, feed);
    } else {
        feed_on_closed(feed);
    }
}

void feed_free(struct feed *feed)
{
    CHECK(feed->state == FEED_CLOSED);
    list_remove(&feed->link);
    properties_free(&feed->replaced);
    free(feed);
}
