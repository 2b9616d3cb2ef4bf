/* Keeps metrics by name and their series by labels, within bounds. */
#include "base/metrics.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"

/* ---- Series ---- */

/* Without `values`, each is METRIC_OTHER. The result is valid until the next call. */
static struct slice metric_format_labels(struct metric *metric, const struct slice *values)
{
    metric->scratch.size = 0;
    for (const char *names = metric->spec.labels; *names;) {
        struct slice name = {names, strcspn(names, ",")};
        struct slice value = values ? *values++ : SLICE(METRIC_OTHER);
        metric_label_write(&metric->scratch, name, text_prefix(value, METRIC_LABEL_BYTES_MAX));
        names += name.size + (names[name.size] == ',');
    }
    return buffer_slice(&metric->scratch);
}

static struct series *metric_add_series(struct metric *metric, struct slice labels)
{
    size_t count = metric_value_count(metric);
    struct series *series = memory_zeroed(1, sizeof *series + count * sizeof(double) + labels.size);
    series->metric = metric;
    series->worker = -1;
    series->is_fresh = true;
    labels = slice_copy(labels, &(char *){(char *)(series->values + count)});
    table_insert(&metric->series_by_labels, &series->node, labels);
    list_append(&metric->series, &series->link);
    return series;
}

struct series *metric_series_labelled(struct metric *metric, struct slice labels)
{
    struct table_node *node = table_find(&metric->series_by_labels, labels);
    if (node == NULL && metric->series_by_labels.count >= metric->spec.series_max) {
        if (!metric->has_overflowed) {
            metric->has_overflowed = true;
            LOG(LOG_WARN,
                "a metric has too many sets of labels, and new ones are recorded as \"" METRIC_OTHER
                "\"; keep ids and other unbounded values out of labels",
                log_text("metric", metric->spec.name),
                log_integer("limit", (int64_t)metric->spec.series_max));
        }
        labels = metric_format_labels(metric, NULL);
        node = table_find(&metric->series_by_labels, labels);
    }
    return node ? CONTAINER_OF(node, struct series, node) : metric_add_series(metric, labels);
}

struct series *metric_series(struct metric *metric, const struct slice *values)
{
    return metric_series_labelled(metric, metric_format_labels(metric, values));
}

/* ---- Metrics ---- */

static char *spec_shape(const struct metric_spec *spec)
{
    struct buffer shape = {0};
    bool has_labels = spec->labels && *spec->labels;
    buffer_printf(&shape, "a %s with %s%s", metric_kind_names[spec->kind],
                  has_labels ? "the labels " : "no labels", has_labels ? spec->labels : "");
    for (size_t i = 0; i < spec->bucket_count; i++) {
        buffer_append(&shape, i == 0 ? SLICE(" and the buckets ") : SLICE(","));
        metric_number_write(&shape, spec->buckets[i]);
    }
    buffer_string(&shape);
    return shape.data;
}

static struct metric *metrics_add(struct metrics *metrics, const struct metric_spec *spec)
{
    struct metric *metric = memory_alloc(sizeof *metric + spec->bucket_count * sizeof(double));
    *metric = (struct metric){.spec = *spec, .shape = spec_shape(spec), .is_fresh = true};
    double *buckets = (double *)(metric + 1);
    for (size_t i = 0; i < spec->bucket_count; i++) {
        buckets[i] = spec->buckets[i];
    }
    metric->spec.buckets = buckets;
    metric->spec.name = memory_strdup(spec->name);
    metric->spec.help = memory_strdup(spec->help);
    metric->spec.labels = memory_strdup(spec->labels ? spec->labels : "");
    metric->spec.series_max = spec->series_max > 0 ? spec->series_max : METRIC_SERIES_MAX;
    metric->label_count = metric->spec.labels[0] != '\0';
    for (const char *at = metric->spec.labels; *at; at++) {
        metric->label_count += *at == ',';
    }
    list_init(&metric->series);
    table_insert(&metrics->by_name, &metric->node, slice_of(metric->spec.name));
    list_append(&metrics->all, &metric->link);
    metrics->scripted_count += spec->loaded_ns != 0;
    return metric;
}

static void metrics_remove(struct metrics *metrics, struct metric *metric)
{
    metrics->scripted_count -= metric->spec.loaded_ns != 0;
    table_remove(&metrics->by_name, &metric->node);
    list_remove(&metric->link);
    LIST_EACH (link, &metric->series) {
        free(CONTAINER_OF(link, struct series, link));
    }
    table_free(&metric->series_by_labels);
    buffer_free(&metric->scratch);
    free((void *)metric->spec.name);
    free((void *)metric->spec.help);
    free((void *)metric->spec.labels);
    free(metric->shape);
    free(metric);
}

struct metric *metrics_find(const struct metrics *metrics, struct slice name)
{
    struct table_node *node = table_find(&metrics->by_name, name);
    return node ? CONTAINER_OF(node, struct metric, node) : NULL;
}

/* A histogram's lines have its name with a suffix. */
static bool spec_takes_name(const struct metric_spec *spec, const char *name)
{
    if (!slice_starts_with(slice_of(name), slice_of(spec->name))) {
        return false;
    }
    const char *suffix = name + strlen(spec->name);
    return *suffix == '\0' || (spec->kind == METRIC_HISTOGRAM &&
                               (strcmp(suffix, "_bucket") == 0 || strcmp(suffix, "_sum") == 0 ||
                                strcmp(suffix, "_count") == 0));
}

static bool metric_gives_way(const struct metric *metric, const struct metric_spec *spec)
{
    return metric->spec.loaded_ns != 0 && metric->spec.loaded_ns < spec->loaded_ns;
}

static bool metrics_make_way(struct metrics *metrics, const struct metric_spec *spec,
                             struct error *err)
{
    struct metric *stalest = NULL;
    LIST_EACH (link, &metrics->all) {
        struct metric *metric = CONTAINER_OF(link, struct metric, link);
        const char *name = metric->spec.name;
        if (!spec_takes_name(&metric->spec, spec->name) && !spec_takes_name(spec, name)) {
            stalest = metric_gives_way(metric, stalest ? &stalest->spec : spec) ? metric : stalest;
        } else if (metric_gives_way(metric, spec)) {
            metrics_remove(metrics, metric);
        } else if (strcmp(name, spec->name) == 0) {
            return FAIL(err, ERROR_INVALID,
                        "%s is already %s; define it in one place, or choose another name", name,
                        metric->shape);
        } else {
            return FAIL(err, ERROR_INVALID,
                        "%s clashes with %s, since a histogram also takes its name with _bucket, "
                        "_sum and _count; choose another name",
                        spec->name, name);
        }
    }
    if (spec->loaded_ns != 0 && metrics->scripted_count == METRICS_MAX) {
        if (stalest == NULL) {
            return FAIL(err, ERROR_TOO_LARGE,
                        "scripts can have %d metrics; put what varies in a label, not in the name",
                        METRICS_MAX);
        }
        metrics_remove(metrics, stalest);
    }
    return true;
}

static bool metric_matches(const struct metric *metric, const struct metric_spec *spec)
{
    const struct metric_spec *own = &metric->spec;
    bool is_same = own->kind == spec->kind && own->bucket_count == spec->bucket_count &&
                   slice_equal(slice_of(own->labels), slice_of(spec->labels));
    for (size_t i = 0; is_same && i < own->bucket_count; i++) {
        is_same = own->buckets[i] == spec->buckets[i];
    }
    return is_same;
}

struct metric *metrics_define(struct metrics *metrics, const struct metric_spec *spec,
                              struct error *err)
{
    struct metric *metric = metrics_find(metrics, slice_of(spec->name));
    if (metric == NULL || !metric_matches(metric, spec)) {
        return metrics_make_way(metrics, spec, err) ? metrics_add(metrics, spec) : NULL;
    }
    if (metric_gives_way(metric, spec)) {
        metric->is_fresh = true;
        metric->spec.loaded_ns = spec->loaded_ns;
        free((void *)metric->spec.help);
        metric->spec.help = memory_strdup(spec->help);
    }
    return metric;
}

struct series *metrics_series(struct metrics *metrics, const struct metric_spec *spec,
                              const struct slice *values)
{
    struct error err;
    struct metric *metric = metrics_define(metrics, spec, &err);
    CHECK(metric != NULL && spec->loaded_ns == 0);
    return metric_series(metric, values);
}

/* ---- The registry ---- */

struct metrics *metrics_new(void)
{
    struct metrics *metrics = memory_zeroed(1, sizeof *metrics);
    list_init(&metrics->all);
    return metrics;
}

void metrics_free(struct metrics *metrics)
{
    LIST_EACH (link, &metrics->all) {
        metrics_remove(metrics, CONTAINER_OF(link, struct metric, link));
    }
    table_free(&metrics->by_name);
    free(metrics);
}
