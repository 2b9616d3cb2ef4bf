/* A window slides over the front of the queue. Its writes never time out, so the reader has no
 * cause to send one twice, and a record leaves the queue only when all before it have. */
#include "sink/spool/spool_replay.h"

#include "base/memory.h"
#include "format/failure.h"
#include "produce/topics.h"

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

struct replay_entry {
    struct spool_replay *replay;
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

struct spool_replay {
    const struct runtime *runtime;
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

static struct replay_entry *spool_replay_first(const struct spool_replay *replay)
{
    return list_is_empty(&replay->window)
               ? NULL
               : CONTAINER_OF(replay->window.next, struct replay_entry, link);
}

static int64_t spool_replay_now_ms(const struct spool_replay *replay)
{
    return loop_now_ms(replay->runtime->loop);
}

static void entry_free(struct replay_entry *entry)
{
    entry->replay->window_count--;
    entry->replay->window_bytes -= entry->bytes;
    list_remove(&entry->link);
    free(entry);
}

static void entry_set_write(struct replay_entry *entry, const struct record *record)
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
    struct replay_entry *entry = write->data;
    struct spool_replay *replay = entry->replay;
    timer_soon(replay->wake);
    if (err == NULL) {
        entry->write = NULL;
        series_add(replay->parked, 1);
        return;
    }
    entry_set_write(entry, &write->send.record);
    entry->state = ENTRY_UNPARKED;
    replay->parking_failure = *err;
    replay->try_at_ms = spool_replay_now_ms(replay) + replay->retry_ms;
    LOG(LOG_ERROR, "the queue is held until its dead letter is accepted",
        log_text("sink", replay->name), log_text("cause", err->message));
}

static void entry_send_letter(struct replay_entry *entry)
{
    entry->state = ENTRY_PARKING;
    publisher_send(entry->replay->runtime->publisher, entry->write, entry_on_parked);
}

/* On the host's own cluster, since the sink's may let it write to that one topic alone. */
static void entry_park(struct replay_entry *entry, const struct record *record,
                       const struct error *cause)
{
    const struct spool_replay *replay = entry->replay;
    struct publisher *publisher = replay->runtime->publisher;
    char *topic = parking_topic_for(record->topic);
    struct topic_spec spec = publisher_topic_spec(publisher, TOPIC_FOR_FAILURES, topic);
    publisher_declare(publisher, &spec);
    properties_free(&spec.config);
    LOG(LOG_WARN, "parking a queued record that can never be accepted",
        log_text("sink", replay->name), log_text("topic", topic),
        log_text("cause", cause->message));

    struct origin origin = {slice_of(record->topic), record->partition, POSITION_NONE,
                            record->timestamp_ms};
    struct dead_letter letter = {
        .origin = &origin, .group = replay->name, .attempt = 1, .reason = slice_of(cause->message)};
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
    struct replay_entry *entry = write->data;
    struct spool_replay *replay = entry->replay;
    if (err) { /* The write is patient, so this is for good: see `impatient`. */
        entry_park(entry, &write->send.record, err);
        return;
    }
    entry->write = NULL;
    series_add(replay->replayed, 1);
    timer_soon(replay->wake);
}

static void spool_replay_on_removed(void *data, const struct error *err)
{
    struct spool_replay *replay = data;
    if (err) {
        LOG(LOG_ERROR, "cannot remove replayed records, so they will be repeated",
            log_text("sink", replay->name), log_text("cause", err->message));
        spool_replay_abandon(replay);
        replay->done_count = replay->removing_count;
        replay->try_at_ms = spool_replay_now_ms(replay) + replay->retry_ms;
    }
    replay->done_count -= replay->removing_count;
    replay->removing_count = 0;
    timer_soon(replay->wake);
}

static void spool_replay_remove_done(struct spool_replay *replay, struct queue *queue)
{
    while (!list_is_empty(&replay->window) && spool_replay_first(replay)->write == NULL) {
        struct replay_entry *entry =
            CONTAINER_OF(list_shift(&replay->window), struct replay_entry, link);
        replay->last_done = entry->number;
        replay->done_count++;
        replay->flowing_until_ms = spool_replay_now_ms(replay) + FLOWING_MS;
        entry_free(entry);
    }
    if (replay->done_count > 0 && replay->removing_count == 0) {
        replay->removing_count = replay->done_count;
        queue_remove(queue, replay->last_done, spool_replay_on_removed, replay);
    }
}

static bool spool_replay_send_next(struct spool_replay *replay, struct queue *queue)
{
    struct record record;
    uint64_t number = queue_read(queue, replay->last_read, &record, &replay->memory);
    if (number == 0) {
        return false;
    }
    struct replay_entry *entry = memory_alloc(sizeof *entry);
    *entry =
        (struct replay_entry){.replay = replay, .number = number, .bytes = record_size(&record)};
    list_append(&replay->window, &entry->link);
    replay->window_count++;
    replay->window_bytes += entry->bytes;
    replay->last_read = number;
    if (record.topic == NULL) {
        static const struct error damage = {ERROR_INVALID, "it was damaged in the queue on disk"};
        record.topic = replay->topic;
        entry_park(entry, &record, &damage);
        return true;
    }
    entry_set_write(entry, &record);
    entry->write->writer = channel_writer(replay->channel);
    entry->write->needs_ack = true;
    publisher_send(replay->runtime->publisher, entry->write, entry_on_written);
    return true;
}

static void spool_replay_send(struct spool_replay *replay, const struct spool_dir *dir)
{
    if (spool_replay_now_ms(replay) < replay->try_at_ms) {
        return;
    }
    struct replay_entry *first = spool_replay_first(replay);
    if (first && first->state == ENTRY_UNPARKED) {
        entry_send_letter(first);
    }
    if (channel_outage(replay->channel) && !channel_is_refused(replay->channel)) {
        replay->try_at_ms = spool_replay_now_ms(replay) + replay->retry_ms;
        return;
    }
    /* A stray that landed after the replay would put an old record behind newer ones. Its flag goes
     * up before its append, so the records that are counted before looking are safe to send. */
    uint64_t count = queue_level(dir->queue).count;
    if (spool_dir_has_flag(dir, SPOOL_DIR_STRAYS)) {
        return;
    }
    while (replay->window_count + replay->done_count < count &&
           replay->window_count < WINDOW_RECORDS && replay->window_bytes < WINDOW_BYTES &&
           spool_replay_send_next(replay, dir->queue)) {
        if (loop_turn_is_over(replay->runtime->loop)) {
            timer_soon(replay->wake);
            break;
        }
    }
}

void spool_replay_step(struct spool_replay *replay, struct spool_dir *dir, bool may_send)
{
    if (!replay->is_reader) {
        if (!may_send || spool_dir_level(dir).count == 0 || !queue_claim(dir->queue)) {
            return;
        }
        replay->is_reader = true;
        replay->last_read = 0;
    }
    spool_replay_remove_done(replay, dir->queue);
    if (may_send) {
        spool_replay_send(replay, dir);
    }

    /* Under steady load the queue would never be empty, unless appends paused for its last part. */
    struct queue_level level = queue_level(dir->queue);
    bool is_busy = replay->window_count + replay->done_count > 0;
    bool is_needed = may_send && (level.count > 0 || spool_dir_has_flag(dir, SPOOL_DIR_APPENDING));
    spool_dir_set_flag(dir, SPOOL_DIR_CLOSING,
                       is_needed && spool_replay_now_ms(replay) < replay->flowing_until_ms &&
                           level.count <= 2ULL * WINDOW_RECORDS &&
                           level.bytes <= 2ULL * WINDOW_BYTES);
    if (!is_busy && !is_needed) {
        queue_resign(dir->queue);
        replay->is_reader = false;
        buffer_free(&replay->memory);
        if (level.count == 0) {
            LOG(LOG_INFO, "the sink's queue has been replayed", log_text("sink", replay->name));
        }
    }
}

void spool_replay_abandon(struct spool_replay *replay)
{
    LIST_EACH (link, &replay->window) {
        struct replay_entry *entry = CONTAINER_OF(link, struct replay_entry, link);
        if (entry->write) {
            write_abandon(entry->write);
        }
        entry_free(entry);
    }
    replay->last_read = 0;
}

bool spool_replay_is_idle(const struct spool_replay *replay)
{
    return !replay->is_reader;
}

const char *spool_replay_blocked_reason(const struct spool_replay *replay)
{
    const struct replay_entry *first = spool_replay_first(replay);
    if (first == NULL || first->write == NULL || first->state == ENTRY_SENT) {
        return NULL;
    }
    return first->state == ENTRY_PARKING ? write_blocked_reason(first->write)
                                         : replay->parking_failure.message;
}

void spool_replay_hurry(struct spool_replay *replay)
{
    replay->try_at_ms = 0;
}

void spool_replay_configure(struct spool_replay *replay, const struct sink_spec *spec)
{
    free(replay->topic);
    replay->topic = memory_strdup(spec->topic);
    replay->retry_ms = spec->forward.retry_ms;
    char *parking_topic = parking_topic_for(spec->topic);
    publisher_review_retention(replay->runtime->publisher, parking_topic);
    free(parking_topic);
    spool_replay_hurry(replay);
}

struct spool_replay *spool_replay_new(const struct runtime *runtime, const char *name,
                                      struct channel *channel, struct timer *wake)
{
    struct slice label = slice_of(name);
    struct spool_replay *replay = memory_alloc(sizeof *replay);
    *replay = (struct spool_replay){
        .runtime = runtime,
        .name = name,
        .channel = channel,
        .wake = wake,
        .replayed = metrics_series(runtime->metrics, &replayed_metric, &label),
        .parked = metrics_series(runtime->metrics, &parked_metric, &label),
    };
    list_init(&replay->window);
    return replay;
}

void spool_replay_free(struct spool_replay *replay)
{
    CHECK(spool_replay_is_idle(replay));
    free(replay->topic);
    free(replay);
}
