/* Moves a spool's line to the disk, and decides what a full queue or a failing disk means. */
#include "sink/spool/spool_internal.h"

enum { DISK_PAUSE_MS = 1000, FULL_PAUSE_MS = 100 };

static void spool_block(struct spool *spool, const struct error *why)
{
    if (spool->blockage.message[0] == '\0' || spool->blockage.code != why->code) {
        LOG(LOG_ERROR, "writes are held until the sink's queue accepts them",
            log_text("sink", spool->name), log_text("cause", why->message));
    }
    spool->blockage = *why;
}

static void spool_block_as_full(struct spool *spool)
{
    struct error full;
    error_set(&full, ERROR_TOO_LARGE,
              "the store-and-forward queue in %s is full; bring the sink's cluster back, or raise "
              "max_bytes",
              spool->dir->folder);
    spool_block(spool, &full);
}

static void item_drop(struct spool_item *item)
{
    struct spool *spool = item->spool;
    if (!spool->is_dropping) {
        LOG(LOG_ERROR, "dropping records that the sink's queue has no room for",
            log_text("sink", spool->name), log_text("path", spool->dir->folder));
    }
    spool->is_dropping = true;
    series_add(spool->dropped, 1);
    item_finish(item, POSITION_NONE, NULL);
}

static void item_on_appended(void *data, const struct error *err)
{
    struct spool_item *item = data;
    struct spool *spool = item->spool;
    bool is_to_blame = list_is_empty(&spool->bounced); /* The others fail along with it. */
    bool was_alone = spool->is_wary && item->link.next == &spool->appending;
    timer_soon(&spool->step);
    item->is_appending = false;
    spool->appending_bytes -= item->bytes;
    spool->is_wary = err != NULL;
    if (err == NULL) {
        series_add(spool->buffered, 1);
        item_finish(item, POSITION_NONE, NULL);
        return;
    }
    if (is_to_blame && err->code != ERROR_TOO_LARGE) {
        spool_block(spool, err);
        spool->append_at_ms = spool_now_ms(spool) + DISK_PAUSE_MS;
    } else if (is_to_blame && !spool->spec.drops_when_full) {
        spool_block_as_full(spool);
        spool->append_at_ms = spool_now_ms(spool) + FULL_PAUSE_MS;
    } else if (is_to_blame && was_alone) {
        item_drop(item);
        return;
    }
    item_move(item, &spool->bounced);
}

void spool_requeue_bounced(struct spool *spool)
{
    struct list *front = spool->waiting.next;
    LIST_EACH (link, &spool->bounced) {
        if (item_of(link)->given) {
            item_move(item_of(link), front);
        } else {
            item_free(item_of(link));
        }
    }
}

static void spool_note_storing(struct spool *spool)
{
    if (!spool->is_storing) {
        spool->is_storing = true;
        LOG(LOG_WARN, "storing a sink's records until its broker has caught up",
            log_text("sink", spool->name), log_text("path", spool->dir->folder));
    }
}

/* Moves the first of the line on, if it can. */
static bool spool_store_one(struct spool *spool)
{
    struct spool_dir *dir = spool->dir;
    struct spool_item *item = item_of(list_shift(&spool->waiting));
    const struct record *record = &item->given->send.record;
    item->bytes = queue_record_bytes(record);
    struct queue_level level = queue_level(dir->queue);
    uint64_t max_bytes = spool->spec.max_bytes;
    if (!spool->spec.drops_when_full && level.count == 0 && list_is_empty(&spool->appending) &&
        max_bytes < item->bytes) {
        max_bytes = item->bytes; /* Or it would wait for room for ever. */
    }
    if (level.bytes + spool->appending_bytes + item->bytes <= max_bytes) {
        spool_dir_set_flag(dir, SPOOL_DIR_APPENDING, true);
        list_append(&spool->appending, &item->link);
        item->is_appending = true;
        spool->appending_bytes += item->bytes;
        queue_append(dir->queue, record, max_bytes, item_on_appended, item);
        return true;
    }
    /* The level may count some of our appends already, so it is judged only when there are none. */
    bool is_full = list_is_empty(&spool->appending);
    if (is_full && spool->spec.drops_when_full) {
        item_drop(item);
        return true;
    }
    list_append(spool->waiting.next, &item->link);
    if (is_full) {
        spool_block_as_full(spool);
    }
    return false;
}

void spool_store(struct spool *spool)
{
    if (spool->dir->failure.message[0]) {
        spool_block(spool, &spool->dir->failure);
    }
    if (spool->dir->queue == NULL || spool_now_ms(spool) < spool->append_at_ms) {
        return;
    }
    spool_note_storing(spool);
    while (!list_is_empty(&spool->waiting) &&
           (!spool->is_wary || list_is_empty(&spool->appending)) && spool_store_one(spool)) {
        if (loop_turn_is_over(spool->runtime->loop)) {
            timer_soon(&spool->step);
            break;
        }
    }
}
