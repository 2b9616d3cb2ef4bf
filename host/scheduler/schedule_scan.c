/* Each id of a round is one allocation. Topics and types repeat, so each is held once. */
#include "scheduler/schedule_scan.h"

#include "base/memory.h"
#include "base/table.h"
#include "format/cloudevents/cloudevent.h"
#include "scheduler/schedule_table.h"

struct word {
    struct table_node node;
    char text[];
};

struct scan_item {
    struct table_node node;
    struct position version;
    int64_t due_ms;
    const struct word *topic;
    const struct word *type;
    int32_t attempt;
    bool is_pending;
    bool is_wanted;
    bool is_retry;
    char key[]; /* The partition and then the id, since each partition has its own versions. */
};

struct schedule_scan {
    struct schedule_scan_filter filter;
    struct table words;
    struct table items;
    struct scan_item **kept; /* The soonest is last. */
    size_t kept_count;
    struct scan_item *taken; /* May be NULL. */
    struct buffer key;
    struct buffer schedule_scratch;
    struct buffer event_scratch;
};

static const struct word *schedule_scan_word(struct schedule_scan *scan, struct slice text)
{
    struct table_node *node = table_find(&scan->words, text);
    if (node) {
        return CONTAINER_OF(node, struct word, node);
    }
    struct word *word = memory_alloc(sizeof *word + text.size);
    char *at = word->text;
    table_insert(&scan->words, &word->node, slice_copy(text, &at));
    return word;
}

static struct slice word_text(const struct word *word)
{
    return word ? word->node.key : SLICE_NULL;
}

static int32_t item_partition(const struct scan_item *item)
{
    int32_t partition = 0;
    memcpy(&partition, item->key, sizeof partition);
    return partition;
}

/* A new item has no version. */
static struct scan_item *schedule_scan_item(struct schedule_scan *scan, const struct record *record)
{
    char text[SCHEDULE_TABLE_ID_BYTES];
    scan->key.size = 0;
    buffer_append(&scan->key,
                  (struct slice){(const char *)&record->partition, sizeof record->partition});
    buffer_append(&scan->key, schedule_table_id(record, text));
    struct slice key = buffer_slice(&scan->key);
    struct table_node *node = table_find(&scan->items, key);
    if (node) {
        return CONTAINER_OF(node, struct scan_item, node);
    }
    struct scan_item *item = memory_alloc(sizeof *item + key.size);
    *item = (struct scan_item){.version = POSITION_NONE};
    char *at = item->key;
    table_insert(&scan->items, &item->node, slice_copy(key, &at));
    return item;
}

static void schedule_scan_describe(struct schedule_scan *scan, struct scan_item *item,
                                   const struct record *put)
{
    const struct schedule_scan_filter *filter = &scan->filter;
    struct schedule schedule;
    struct cloudevent event;
    struct error err;
    item->topic = item->type = NULL;
    if (!schedule_read(&schedule, put, &scan->schedule_scratch, &err)) {
        item->due_ms = SCHEDULE_SCAN_DUE_UNREADABLE;
        item->is_wanted = filter->topic.data == NULL;
        return;
    }
    struct slice topic = slice_of(schedule.record.topic);
    item->is_wanted = schedule.due_ms < filter->due_before_ms &&
                      (filter->topic.data == NULL ||
                       slice_equal(topic_path_shorten(topic, filter->namespace), filter->topic));
    if (item->is_wanted && filter->keep_max > 0) {
        item->due_ms = schedule.due_ms;
        item->attempt = schedule.attempt;
        item->is_retry = schedule.kind == SCHEDULE_RETRY;
        item->topic = schedule_scan_word(scan, topic);
        if (cloudevent_read(&event, &schedule.record, &scan->event_scratch, &err)) {
            item->type = schedule_scan_word(scan, event.type);
        }
    }
}

enum verdict schedule_scan_read(struct schedule_scan *scan, const struct record *record)
{
    if (record->key.data == NULL && record->value.data == NULL) {
        return VERDICT_NO_CHANGE;
    }
    struct scan_item *item = schedule_scan_item(scan, record);
    struct held held = {item->version, PHASE_UNKNOWN};
    if (position_is_known(item->version)) {
        held.phase = item->is_pending ? PHASE_PENDING : PHASE_FINISHED;
    }
    struct sighting sighting = {
        .offset = record->offset,
        .version = record->key.data ? schedule_version(record) : record->offset,
        .has_value = record->value.data != NULL,
    };
    enum verdict verdict = rules_read(&held, sighting);
    item->version = held.version;
    item->is_pending = held.phase == PHASE_PENDING;
    if (verdict == VERDICT_PUT) {
        schedule_scan_describe(scan, item, record);
    }
    return verdict;
}

static int item_compare_latest_first(const void *left, const void *right)
{
    const struct scan_item *a = *(struct scan_item *const *)left;
    const struct scan_item *b = *(struct scan_item *const *)right;
    if (a->due_ms != b->due_ms) {
        return a->due_ms > b->due_ms ? -1 : 1;
    }
    if (!position_equal(a->version, b->version)) {
        return position_less(b->version, a->version) ? -1 : 1;
    }
    return item_partition(b) - item_partition(a);
}

static void schedule_scan_keep_soonest(struct schedule_scan *scan)
{
    size_t max = scan->filter.keep_max;
    size_t excess = scan->kept_count > max ? scan->kept_count - max : 0;
    qsort((void *)scan->kept, scan->kept_count, sizeof(struct scan_item *),
          item_compare_latest_first);
    for (size_t i = 0; i < excess; i++) {
        free(scan->kept[i]);
    }
    scan->kept_count -= excess;
    memmove((void *)scan->kept, (void *)(scan->kept + excess),
            scan->kept_count * sizeof(struct scan_item *));
}

size_t schedule_scan_end_round(struct schedule_scan *scan)
{
    size_t room = scan->kept_count + scan->items.count + 1;
    scan->kept =
        (struct scan_item **)memory_resize((void *)scan->kept, room * sizeof(struct scan_item *));
    size_t count = 0;
    for (struct table_node *node = table_next(&scan->items, NULL); node;) {
        struct scan_item *item = CONTAINER_OF(node, struct scan_item, node);
        node = table_next(&scan->items, node);
        bool counts = item->is_pending && item->is_wanted;
        count += counts;
        if (counts && scan->filter.keep_max > 0) {
            scan->kept[scan->kept_count++] = item;
        } else {
            free(item);
        }
    }
    table_free(&scan->items);
    scan->items = (struct table){0};
    schedule_scan_keep_soonest(scan);
    return count;
}

bool schedule_scan_take(struct schedule_scan *scan, struct schedule_scan_row *row)
{
    if (scan->kept_count == 0) {
        return false;
    }
    free(scan->taken);
    const struct scan_item *item = scan->taken = scan->kept[--scan->kept_count];
    *row = (struct schedule_scan_row){
        .id = {item->key + sizeof row->partition, item->node.key.size - sizeof row->partition},
        .topic = word_text(item->topic),
        .type = word_text(item->type),
        .kind = item->is_retry ? SCHEDULE_RETRY : SCHEDULE_DELAYED,
        .attempt = item->attempt,
        .partition = item_partition(item),
        .version = item->version,
        .due_ms = item->due_ms,
    };
    return true;
}

struct schedule_scan *schedule_scan_new(const struct schedule_scan_filter *filter)
{
    struct schedule_scan *scan = memory_alloc(sizeof *scan);
    *scan = (struct schedule_scan){.filter = *filter};
    if (filter->topic.data) {
        scan->filter.topic = word_text(schedule_scan_word(scan, filter->topic));
    }
    return scan;
}

void schedule_scan_free(struct schedule_scan *scan)
{
    scan->filter.keep_max = 0;
    schedule_scan_end_round(scan);
    for (struct table_node *node = table_next(&scan->words, NULL); node;) {
        struct word *word = CONTAINER_OF(node, struct word, node);
        node = table_next(&scan->words, node);
        free(word);
    }
    table_free(&scan->words);
    free((void *)scan->kept);
    free(scan->taken);
    buffer_free(&scan->key);
    buffer_free(&scan->schedule_scratch);
    buffer_free(&scan->event_scratch);
    free(scan);
}
