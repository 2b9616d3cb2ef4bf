/* Defines a subscription's metrics, and bounds the event types among their labels. */
#include "consume/tally.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"

const char *const disposition_names[DISPOSITION_COUNT] = {"ack", "retry", "reject", "dead_letter"};

static const double handler_buckets[] = {0.00001, 0.0001, 0.00025, 0.001, 0.0025, 0.005,
                                         0.01,    0.025,  0.05,    0.1,   0.25,   0.5,
                                         1,       2.5,    5,       10,    30,     60};

static const struct metric_spec events = {
    .name = "neap_events_total",
    .help = "Attempts at events, by how each ended.",
    .labels = "group,type,disposition",
};

static const struct metric_spec handler_seconds = {
    .name = "neap_handler_seconds",
    .help = "How long attempts took, with their interceptors and waits.",
    .kind = METRIC_HISTOGRAM,
    .labels = "group",
    .buckets = handler_buckets,
    .bucket_count = COUNT_OF(handler_buckets),
};

static const double batch_buckets[] = {1, 10, 100, 500, 1000, 2500, 5000, 10000, 50000};

static const struct metric_spec batch_size = {
    .name = "neap_batch_size",
    .help = "How many records each batch had.",
    .kind = METRIC_HISTOGRAM,
    .labels = "group",
    .buckets = batch_buckets,
    .bucket_count = COUNT_OF(batch_buckets),
};

static const struct metric_spec dead_letters = {
    .name = "neap_dead_letters_total",
    .help = "Events that were given up on, for any reason.",
    .labels = "group",
};

static const struct metric_spec tombstones = {
    .name = "neap_tombstones_total",
    .help = "Records with a null value that the group is done with, with or without a handler.",
    .labels = "group",
};

static const struct metric_spec resets = {
    .name = "neap_offset_resets_total",
    .help = "Times that the group's position was no longer in the log.",
    .labels = "group",
};

static const struct metric_spec replacements = {
    .name = "neap_topics_replaced_total",
    .help = "Times that a worker found one of the group's topics deleted and made again.",
    .labels = "group",
};

void tally_init(struct tally *tally, struct metrics *metrics, const char *group)
{
    struct slice label = slice_of(group);
    *tally = (struct tally){
        .metrics = metrics,
        .group = group,
        .handler_seconds = metrics_series(metrics, &handler_seconds, &label),
        .dead_letters = metrics_series(metrics, &dead_letters, &label),
        .tombstones = metrics_series(metrics, &tombstones, &label),
        .resets = metrics_series(metrics, &resets, &label),
        .replacements = metrics_series(metrics, &replacements, &label),
    };
}

void tally_free(struct tally *tally)
{
    for (struct table_node *node = table_next(&tally->types, NULL); node;) {
        struct type_tally *type = CONTAINER_OF(node, struct type_tally, node);
        node = table_next(&tally->types, node);
        free(type);
    }
    table_free(&tally->types);
}

void tally_batch(struct tally *tally, size_t size)
{
    if (tally->batch_size == NULL) {
        struct slice label = slice_of(tally->group);
        tally->batch_size = metrics_series(tally->metrics, &batch_size, &label);
    }
    series_observe(tally->batch_size, (double)size);
}

static struct type_tally *tally_find(const struct tally *tally, struct slice type)
{
    struct table_node *node = table_find(&tally->types, type);
    return node ? CONTAINER_OF(node, struct type_tally, node) : NULL;
}

static struct type_tally *tally_add(struct tally *tally, struct slice type)
{
    struct type_tally *added = memory_alloc(sizeof *added + type.size);
    for (size_t i = 0; i < DISPOSITION_COUNT; i++) {
        struct slice labels[] = {slice_of(tally->group), type, slice_of(disposition_names[i])};
        added->events[i] = metrics_series(tally->metrics, &events, labels);
    }
    table_insert(&tally->types, &added->node, slice_copy(type, &(char *){(char *)(added + 1)}));
    return added;
}

static struct type_tally *tally_meet(struct tally *tally, struct slice type)
{
    if (tally->types.count < TALLY_TYPES_MAX) {
        return tally_add(tally, type);
    }
    if (tally->other_types == NULL) {
        LOG(LOG_WARN,
            "a subscription has met too many event types, and new ones are counted as "
            "\"" METRIC_OTHER "\" in neap_events_total",
            log_text("group", tally->group), log_integer("limit", TALLY_TYPES_MAX));
        struct type_tally *other = tally_find(tally, SLICE(METRIC_OTHER));
        tally->other_types = other ? other : tally_add(tally, SLICE(METRIC_OTHER));
    }
    return tally->other_types;
}

struct type_tally *tally_type(struct tally *tally, struct slice type)
{
    if (tally->last_type == NULL || !slice_equal(tally->last_type->node.key, type)) {
        type = text_prefix(type, METRIC_LABEL_BYTES_MAX);
        struct type_tally *found = tally_find(tally, type);
        tally->last_type = found ? found : tally_meet(tally, type);
    }
    return tally->last_type;
}
