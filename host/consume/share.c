/* Chooses the partitions of a feed that joins no group: all of them for a broadcast, or this
 * worker's part of those that the script lists. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/memory.h"
#include "consume/internal.h"
#include "transport/placement.h"

/* The sorted list is dealt out in turn, so one number has one worker in every topic. */
static bool share_includes(const struct subscription *subscription, size_t place)
{
    const struct settings *settings = subscription->context->settings;
    return settings->workers <= 1 || (int64_t)place % settings->workers == settings->worker_index;
}

/* ---- Topics ---- */

/* The first of the listed partitions that the topic is known to lack, or PARTITION_ANY. */
static int32_t share_first_missing(const struct topic_search *search)
{
    const struct subscription_spec *spec = &search->feed->subscription->spec;
    for (size_t i = 0; search->partitions > 0 && i < spec->partition_count; i++) {
        if (spec->partitions[i] >= search->partitions) {
            return spec->partitions[i];
        }
    }
    return PARTITION_ANY;
}

static bool share_explain_missing(const struct topic_search *search, struct error *err)
{
    int32_t missing = share_first_missing(search);
    if (missing != PARTITION_ANY) {
        error_set(err, ERROR_MISSING,
                  "partition %" PRId32 " of %s does not exist, for the topic has 0 to %" PRId32
                  "; add partitions to it, or correct the subscription's `partitions`",
                  missing, search->topic, search->partitions - 1);
    }
    return missing != PARTITION_ANY;
}

bool share_has_fault(const struct feed *feed, struct error *err)
{
    for (size_t i = 0; i < feed->search_count; i++) {
        if (share_explain_missing(&feed->searches[i], err)) {
            return true;
        }
    }
    return false;
}

bool share_review_topic(struct topic_search *search, const struct topic_info *info)
{
    const struct subscription_spec *spec = &search->feed->subscription->spec;
    bool is_replaced = topic_ids_conflict(&search->id, &info->id);
    if (!is_replaced && info->partitions <= search->partitions) {
        return false; /* A broker that lags may tell of fewer. */
    }
    bool was_short = search->partitions == 0 || share_first_missing(search) != PARTITION_ANY;
    search->id = info->id;
    search->partitions = info->partitions;
    struct error err;
    bool is_short = share_explain_missing(search, &err);
    if (is_short) {
        LOG(LOG_ERROR, err.message, log_text("group", spec->group),
            log_text("topic", search->topic));
    }
    return spec->is_broadcast || was_short || is_short;
}

/* ---- Positions ---- */

/* Only what was there when the broadcast began is passed over. A later partition, or a later topic
 * of the same name, is read from its start. */
static const struct bookmark *share_bookmark(const struct topic_search *search)
{
    struct bookmark **bookmarks = &search->feed->subscription->bookmarks;
    struct bookmark *bookmark = bookmarks_find(*bookmarks, search->topic);
    if (bookmark == NULL) {
        bookmark = bookmarks_add(bookmarks, search->topic);
        bookmark_extend(bookmark, search->was_missing ? 0 : search->partitions, OFFSET_NONE);
    } else if (topic_ids_conflict(&bookmark->id, &search->id)) {
        feed_report_replaced(search->feed, search->topic, &bookmark->id, &search->id);
        bookmark->count = 0;
    }
    bookmark->id = search->id;
    bookmark_extend(bookmark, search->partitions, 0);
    return bookmark;
}

struct position *share_positions(const struct feed *feed, size_t *count)
{
    const struct subscription_spec *spec = &feed->subscription->spec;
    size_t capacity = 1;
    for (size_t i = 0; i < feed->search_count; i++) {
        capacity += (size_t)feed->searches[i].partitions;
    }
    struct position *positions = memory_zeroed(capacity, sizeof *positions);
    *count = 0;
    for (size_t i = 0; i < feed->search_count; i++) {
        const struct topic_search *search = &feed->searches[i];
        if (spec->is_broadcast && search->partitions > 0) {
            const int64_t *offsets = share_bookmark(search)->offsets;
            for (int32_t index = 0; index < search->partitions; index++) {
                positions[(*count)++] = (struct position){search->topic, index, offsets[index]};
            }
        }
        for (size_t place = 0; place < spec->partition_count; place++) {
            int32_t index = spec->partitions[place];
            if (index < search->partitions && share_includes(feed->subscription, place)) {
                positions[(*count)++] = (struct position){search->topic, index, OFFSET_NONE};
            }
        }
    }
    return positions;
}

void share_remember(const struct claim *claim)
{
    struct bookmark *bookmark =
        bookmarks_find(claim->subscription->bookmarks, claim->partition->topic);
    if (bookmark && claim->stored != OFFSET_NONE) {
        CHECK(claim->partition->index < bookmark->count);
        bookmark->offsets[claim->partition->index] = claim->stored;
    }
}

/* ---- Locks ----
 *
 * A reload can move a listed partition between two workers, and no group makes the one wait while
 * the other drains. So each holds a lock on a byte for each of its partitions, in a file that the
 * host's workers share. The kernel frees those of a worker that dies. */

void share_unlock(struct feed *feed)
{
    if (feed->lock_fd >= 0) {
        (void)close(feed->lock_fd);
        feed->lock_fd = -1;
    }
}

bool share_lock(struct feed *feed, struct error *err)
{
    const struct subscription_spec *spec = &feed->subscription->spec;
    const struct settings *settings = feed->subscription->context->settings;
    if (spec->is_broadcast || settings->workers <= 1 || feed->lock_fd >= 0) {
        return true;
    }
    char *path = memory_printf("%s/../partitions.lock", settings->state_dir);
    feed->lock_fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    bool ok = feed->lock_fd >= 0;
    int64_t group_start = (int64_t)placement_of_key(slice_of(spec->group), INT32_MAX) << 31;
    for (size_t place = 0; ok && place < spec->partition_count; place++) {
        struct flock lock = {
            .l_type = F_WRLCK, .l_start = group_start + spec->partitions[place], .l_len = 1};
        ok = !share_includes(feed->subscription, place) ||
             fcntl(feed->lock_fd, F_OFD_SETLK, &lock) == 0;
    }
    if (!ok) {
        error_set(err, errno == EAGAIN ? ERROR_UNAVAILABLE : ERROR_FAILED, "cannot lock %s: %s",
                  path, strerror(errno));
        share_unlock(feed);
    }
    free(path);
    return ok;
}
