/* Defines an engine's metrics, and bounds the event types among their labels. */
#include "engine/engine_metrics.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"

const char *const disposition_names[DISPOSITION_COUNT] = {"ack", "retry", "reject", "dead_letter"};

static const char *const cause_names[CAUSE_COUNT] = {
    "handler", "no_route", "bad_result", "rejected", "attempts", "refused", "crash", "skipped"};

/* From 0.1 ms on, the geometric middle of a bucket is within 20% of all that it holds. */
/* clang-format off */
static const double handler_buckets[] = {
    0.00001, 0.000025, 0.00005,
    0.0001, 0.00014, 0.00018, 0.00025, 0.00035, 0.0005, 0.0007,
    0.001,  0.0014,  0.0018,  0.0025,  0.0035,  0.005,  0.007,
    0.01,   0.014,   0.018,   0.025,   0.035,   0.05,   0.07,
    0.1,    0.14,    0.18,    0.25,    0.35,    0.5,    0.7,
    1,      1.4,     1.8,     2.5,     3.5,     5,      7,
    10,     14,      20,      25,      30,      42,     60,
};
/* clang-format on */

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

static const struct metric_spec type_seconds = {
    .name = "neap_event_seconds",
    .help = "How long attempts at single events took, by the event's type.",
    .kind = METRIC_HISTOGRAM,
    .labels = "group,type",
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

static const struct metric_spec causes = {
    .name = "neap_dead_letter_causes_total",
    .help = "Events that were given up on, by their type and the cause.",
    .labels = "group,type,cause",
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

void engine_metrics_init(struct engine_metrics *metrics, struct metrics *registry,
                         const char *group)
{
    struct slice label = slice_of(group);
    *metrics = (struct engine_metrics){
        .registry = registry,
        .group = group,
        .handler_seconds = metrics_series(registry, &handler_seconds, &label),
        .dead_letters = metrics_series(registry, &dead_letters, &label),
        .tombstones = metrics_series(registry, &tombstones, &label),
        .resets = metrics_series(registry, &resets, &label),
        .replacements = metrics_series(registry, &replacements, &label),
    };
}

void engine_metrics_free(struct engine_metrics *metrics)
{
    for (struct table_node *node = table_next(&metrics->types, NULL); node;) {
        struct type_metrics *type = CONTAINER_OF(node, struct type_metrics, node);
        node = table_next(&metrics->types, node);
        free(type->history.reason);
        free(type);
    }
    table_free(&metrics->types);
}

void engine_metrics_batch(struct engine_metrics *metrics, size_t size)
{
    if (metrics->batch_size == NULL) {
        struct slice label = slice_of(metrics->group);
        metrics->batch_size = metrics_series(metrics->registry, &batch_size, &label);
    }
    series_observe(metrics->batch_size, (double)size);
}

void engine_metrics_dead_letter(struct engine_metrics *metrics, struct type_metrics *type,
                                enum cause cause)
{
    if (type->dead_letters[cause] == NULL) {
        struct slice labels[] = {slice_of(metrics->group), type->node.key,
                                 slice_of(cause_names[cause])};
        type->dead_letters[cause] = metrics_series(metrics->registry, &causes, labels);
    }
    series_add(type->dead_letters[cause], 1);
    series_add(metrics->dead_letters, 1);
}

struct series *engine_metrics_type_seconds(struct engine_metrics *metrics,
                                           struct type_metrics *type)
{
    struct slice labels[] = {slice_of(metrics->group), type->node.key};
    type->seconds = metrics_series(metrics->registry, &type_seconds, labels);
    return type->seconds;
}

static struct type_metrics *engine_metrics_find(const struct engine_metrics *metrics,
                                                struct slice type)
{
    struct table_node *node = table_find(&metrics->types, type);
    return node ? CONTAINER_OF(node, struct type_metrics, node) : NULL;
}

static struct type_metrics *engine_metrics_add(struct engine_metrics *metrics, struct slice type)
{
    struct type_metrics *added = memory_zeroed(1, sizeof *added + type.size);
    for (size_t i = 0; i < DISPOSITION_COUNT; i++) {
        struct slice labels[] = {slice_of(metrics->group), type, slice_of(disposition_names[i])};
        added->events[i] = metrics_series(metrics->registry, &events, labels);
    }
    table_insert(&metrics->types, &added->node, slice_copy(type, &(char *){(char *)(added + 1)}));
    return added;
}

static struct type_metrics *engine_metrics_meet(struct engine_metrics *metrics, struct slice type)
{
    if (metrics->types.count < EVENT_TYPES_MAX) {
        return engine_metrics_add(metrics, type);
    }
    if (metrics->other_types == NULL) {
        LOG(LOG_WARN,
            "a subscription has met too many event types, and new ones are counted as "
            "\"" METRIC_OTHER "\" in neap_events_total",
            log_text("group", metrics->group), log_integer("limit", EVENT_TYPES_MAX));
        struct type_metrics *other = engine_metrics_find(metrics, SLICE(METRIC_OTHER));
        metrics->other_types = other ? other : engine_metrics_add(metrics, SLICE(METRIC_OTHER));
    }
    return metrics->other_types;
}

struct type_metrics *engine_metrics_type(struct engine_metrics *metrics, struct slice type)
{
    if (metrics->last_type == NULL || !slice_equal(metrics->last_type->node.key, type)) {
        type = text_prefix(type, METRIC_LABEL_BYTES_MAX);
        struct type_metrics *found = engine_metrics_find(metrics, type);
        metrics->last_type = found ? found : engine_metrics_meet(metrics, type);
    }
    return metrics->last_type;
}
