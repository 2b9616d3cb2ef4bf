/* A window slides over the front of the queue. Its writes never time out, so the reader has no
 * cause to send one twice, and a record leaves the queue only when all before it have. */
#include "publish/backlog.h"

#include "base/memory.h"
#include "codec/failure.h"
#include "publish/topics.h"

#define PARKING_SUFFIX ".__deadletter"

enum {
    WINDOW_RECORDS = 8192,
    WINDOW_BYTES = 8 * 1024 * 1024,
    FLOWING_MS = 1000, /* New records are kept waiting only this long after the last answer. */
};

static const struct metric_spec replayed_metric = {
    .name = "neap_store_forward_replayed_total",
    .help = "Records from a sink's queue that its broker acknowledged.",
    .labels = "sink",
};

static const struct metric_spec parked_metric = {
    .name = "neap_store_forward_parked_total",
    .help = "Records from a sink's queue that could never be accepted, and became dead letters.",
    .labels = "sink",
};

struct entry {
    struct backlog *backlog;
    struct list link;
    uint64_t number;
    size_t bytes;
    struct write *write; /* NULL once it is acknowledged. */
    enum {
        ENTRY_SENT,
        ENTRY_PARKING,
        ENTRY_UNPARKED, /* Its dead letter was refused, and waits to be sent again. */
    } state;
};

struct backlog {
    const struct sinks_context *context;
    const char *name;
    char *topic; /* The sink's. Each record has its own, unless it is damaged. */
    struct channel *channel;
    struct timer *wake;
    int64_t retry_ms;
    int64_t try_at_ms;
    int64_t flowing_until_ms;

    bool is_reader;
    struct list window;
    size_t window_count;
    size_t window_bytes;
    uint64_t last_read;
    struct buffer memory;

    /* Records that have left the window, and not yet the queue. */
    uint64_t last_done;
    size_t done_count;
    size_t removing_count; /* Of those. */

    struct error parking_failure;
    struct series *replayed;
    struct series *parked;
};

static struct entry *backlog_first(const struct backlog *backlog)
{
    return list_is_empty(&backlog->window) ? NULL
                                           : CONTAINER_OF(backlog->window.next, struct entry, link);
}

static int64_t backlog_now_ms(const struct backlog *backlog)
{
    return loop_now_ms(backlog->context->loop);
}

static void entry_free(struct entry *entry)
{
    entry->backlog->window_count--;
    entry->backlog->window_bytes -= entry->bytes;
    list_remove(&entry->link);
    free(entry);
}

static void entry_set_write(struct entry *entry, const struct record *record)
{
    entry->write = write_new(record);
    entry->write->data = entry;
}

/* ---- Parking ---- */

/* Free the result. */
static char *parking_topic_for(const char *topic)
{
    int stem_max = TOPIC_NAME_BYTES_MAX - (int)strlen(PARKING_SUFFIX);
    return memory_printf("%.*s" PARKING_SUFFIX, stem_max, topic);
}

static void entry_on_parked(struct write *write, const struct error *err)
{
    struct entry *entry = write->data;
    struct backlog *backlog = entry->backlog;
    timer_soon(backlog->wake);
    if (err == NULL) {
        entry->write = NULL;
        series_add(backlog->parked, 1);
        return;
    }
    entry_set_write(entry, &write->send.record);
    entry->state = ENTRY_UNPARKED;
    backlog->parking_failure = *err;
    backlog->try_at_ms = backlog_now_ms(backlog) + backlog->retry_ms;
    LOG(LOG_ERROR, "the queue is held until its dead letter is accepted",
        log_text("sink", backlog->name), log_text("cause", err->message));
}

static void entry_send_letter(struct entry *entry)
{
    entry->state = ENTRY_PARKING;
    publisher_send(entry->backlog->context->publisher, entry->write, entry_on_parked);
}

/* On the host's own cluster, since the sink's may let it write to that one topic alone. */
static void entry_park(struct entry *entry, const struct record *record, const struct error *cause)
{
    const struct backlog *backlog = entry->backlog;
    struct publisher *publisher = backlog->context->publisher;
    char *topic = parking_topic_for(record->topic);
    struct topic_spec spec = publisher_topic_spec(publisher, TOPIC_FOR_FAILURES, topic);
    publisher_declare(publisher, &spec);
    properties_free(&spec.config);
    LOG(LOG_WARN, "parking a queued record that can never be accepted",
        log_text("sink", backlog->name), log_text("topic", topic),
        log_text("cause", cause->message));

    struct origin origin = {slice_of(record->topic), record->partition, OFFSET_NONE,
                            record->timestamp_ms};
    struct dead_letter letter = {.origin = &origin,
                                 .group = backlog->name,
                                 .attempt = 1,
                                 .reason = slice_of(cause->message)};
    struct buffer headers = {0};
    failure_write_dead_letter(&headers, record, &letter);
    entry_set_write(entry, &(struct record){.topic = topic,
                                            .partition = PARTITION_ANY,
                                            .key = record->key,
                                            .value = record->value,
                                            .headers = buffer_slice(&headers)});
    entry_send_letter(entry);
    buffer_free(&headers);
    free(topic);
}

/* ---- The window ---- */

static void entry_on_written(struct write *write, const struct error *err)
{
    struct entry *entry = write->data;
    struct backlog *backlog = entry->backlog;
    if (err) { /* The write is patient, so this is for good: see `impatient`. */
        entry_park(entry, &write->send.record, err);
        return;
    }
    entry->write = NULL;
    series_add(backlog->replayed, 1);
    timer_soon(backlog->wake);
}

static void backlog_on_removed(void *data, const struct error *err)
{
    struct backlog *backlog = data;
    if (err) {
        LOG(LOG_ERROR, "cannot remove replayed records, so they will be repeated",
            log_text("sink", backlog->name), log_text("cause", err->message));
        backlog_abandon(backlog);
        backlog->done_count = backlog->removing_count;
        backlog->try_at_ms = backlog_now_ms(backlog) + backlog->retry_ms;
    }
    backlog->done_count -= backlog->removing_count;
    backlog->removing_count = 0;
    timer_soon(backlog->wake);
}

static void backlog_remove_done(struct backlog *backlog, struct queue *queue)
{
    while (!list_is_empty(&backlog->window) && backlog_first(backlog)->write == NULL) {
        struct entry *entry = CONTAINER_OF(list_shift(&backlog->window), struct entry, link);
        backlog->last_done = entry->number;
        backlog->done_count++;
        backlog->flowing_until_ms = backlog_now_ms(backlog) + FLOWING_MS;
        entry_free(entry);
    }
    if (backlog->done_count > 0 && backlog->removing_count == 0) {
        backlog->removing_count = backlog->done_count;
        queue_remove(queue, backlog->last_done, backlog_on_removed, backlog);
    }
}

static bool backlog_send_next(struct backlog *backlog, struct queue *queue)
{
    struct record record;
    uint64_t number = queue_read(queue, backlog->last_read, &record, &backlog->memory);
    if (number == 0) {
        return false;
    }
    struct entry *entry = memory_alloc(sizeof *entry);
    *entry = (struct entry){.backlog = backlog, .number = number, .bytes = record_size(&record)};
    list_append(&backlog->window, &entry->link);
    backlog->window_count++;
    backlog->window_bytes += entry->bytes;
    backlog->last_read = number;
    if (record.topic == NULL) {
        static const struct error damage = {ERROR_INVALID, "it was damaged in the queue on disk"};
        record.topic = backlog->topic;
        entry_park(entry, &record, &damage);
        return true;
    }
    entry_set_write(entry, &record);
    entry->write->carrier = channel_carrier(backlog->channel);
    entry->write->needs_ack = true;
    publisher_send(backlog->context->publisher, entry->write, entry_on_written);
    return true;
}

static void backlog_send(struct backlog *backlog, const struct depot *depot)
{
    if (backlog_now_ms(backlog) < backlog->try_at_ms) {
        return;
    }
    struct entry *first = backlog_first(backlog);
    if (first && first->state == ENTRY_UNPARKED) {
        entry_send_letter(first);
    }
    if (channel_outage(backlog->channel) && !channel_is_refused(backlog->channel)) {
        backlog->try_at_ms = backlog_now_ms(backlog) + backlog->retry_ms;
        return;
    }
    /* A stray that landed after the replay would put an old record behind newer ones. Its flag goes
     * up before its append, so the records that are counted before looking are safe to send. */
    uint64_t count = queue_level(depot->queue).count;
    if (depot_has_flag(depot, DEPOT_STRAYS)) {
        return;
    }
    while (backlog->window_count + backlog->done_count < count &&
           backlog->window_count < WINDOW_RECORDS && backlog->window_bytes < WINDOW_BYTES &&
           backlog_send_next(backlog, depot->queue)) {
        if (loop_turn_is_over(backlog->context->loop)) {
            timer_soon(backlog->wake);
            break;
        }
    }
}

void backlog_step(struct backlog *backlog, struct depot *depot, bool may_send)
{
    if (!backlog->is_reader) {
        if (!may_send || queue_level(depot->queue).count == 0 || !queue_claim(depot->queue)) {
            return;
        }
        backlog->is_reader = true;
        backlog->last_read = 0;
    }
    backlog_remove_done(backlog, depot->queue);
    if (may_send) {
        backlog_send(backlog, depot);
    }

    /* Under steady load the queue would never be empty, unless appends paused for its last part. */
    struct queue_level level = queue_level(depot->queue);
    bool is_busy = backlog->window_count + backlog->done_count > 0;
    bool is_needed = may_send && (level.count > 0 || depot_has_flag(depot, DEPOT_APPENDING));
    depot_set_flag(depot, DEPOT_CLOSING,
                   is_needed && backlog_now_ms(backlog) < backlog->flowing_until_ms &&
                       level.count <= 2ULL * WINDOW_RECORDS && level.bytes <= 2ULL * WINDOW_BYTES);
    if (!is_busy && !is_needed) {
        queue_resign(depot->queue);
        backlog->is_reader = false;
        buffer_free(&backlog->memory);
        if (level.count == 0) {
            LOG(LOG_INFO, "the sink's queue has been replayed", log_text("sink", backlog->name));
        }
    }
}

void backlog_abandon(struct backlog *backlog)
{
    LIST_EACH (link, &backlog->window) {
        struct entry *entry = CONTAINER_OF(link, struct entry, link);
        if (entry->write) {
            write_abandon(entry->write);
        }
        entry_free(entry);
    }
    backlog->last_read = 0;
}

bool backlog_is_idle(const struct backlog *backlog)
{
    return !backlog->is_reader;
}

const char *backlog_obstacle(const struct backlog *backlog)
{
    const struct entry *first = backlog_first(backlog);
    if (first == NULL || first->write == NULL || first->state == ENTRY_SENT) {
        return NULL;
    }
    return first->state == ENTRY_PARKING ? write_obstacle(first->write)
                                         : backlog->parking_failure.message;
}

void backlog_hurry(struct backlog *backlog)
{
    backlog->try_at_ms = 0;
}

void backlog_configure(struct backlog *backlog, const struct sink_spec *spec)
{
    free(backlog->topic);
    backlog->topic = memory_strdup(spec->topic);
    backlog->retry_ms = spec->forward.retry_ms;
    char *parking_topic = parking_topic_for(spec->topic);
    publisher_review_retention(backlog->context->publisher, parking_topic);
    free(parking_topic);
    backlog_hurry(backlog);
}

struct backlog *backlog_new(const struct sinks_context *context, const char *name,
                            struct channel *channel, struct timer *wake)
{
    struct slice label = slice_of(name);
    struct backlog *backlog = memory_alloc(sizeof *backlog);
    *backlog = (struct backlog){
        .context = context,
        .name = name,
        .channel = channel,
        .wake = wake,
        .replayed = metrics_series(context->metrics, &replayed_metric, &label),
        .parked = metrics_series(context->metrics, &parked_metric, &label),
    };
    list_init(&backlog->window);
    return backlog;
}

void backlog_free(struct backlog *backlog)
{
    CHECK(backlog_is_idle(backlog));
    free(backlog->topic);
    free(backlog);
}
