/* Writes version 0.0.4 of Prometheus's text format. */
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/metrics.h"
#include "base/text.h"

const char *const metric_kind_names[] = {"counter", "gauge", "histogram", NULL};

bool metric_name_check(struct slice name, struct error *err)
{
    bool is_legal = name.size > 0 && name.size <= METRIC_LABEL_BYTES_MAX &&
                    !slice_starts_with(name, SLICE("__"));
    for (size_t i = 0; is_legal && i < name.size; i++) {
        char c = name.data[i];
        is_legal = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' ||
                   (i > 0 && c >= '0' && c <= '9');
    }
    return is_legal || FAIL(err, ERROR_INVALID,
                            "use up to %d letters, digits and underscores, and begin with neither "
                            "a digit nor __",
                            METRIC_LABEL_BYTES_MAX);
}

static void write_text(struct buffer *out, struct slice text)
{
    if (text_is_utf8(text)) {
        buffer_append(out, text);
    } else {
        text_append_clean(out, text);
    }
}

/* The format has no escape for other control characters, and some readers stop at a NUL. */
static void write_escaped(struct buffer *out, struct slice text, bool is_quoted)
{
    size_t start = 0;
    for (size_t i = 0; i < text.size; i++) {
        char c = text.data[i];
        if ((unsigned char)c >= ' ' && c != '\\' && !(is_quoted && c == '"')) {
            continue;
        }
        write_text(out, (struct slice){text.data + start, i - start});
        start = i + 1;
        if (c == '\n' || c == '\\' || c == '"') {
            buffer_printf(out, "\\%c", c == '\n' ? 'n' : c);
        } else {
            buffer_append(out, SLICE("\xef\xbf\xbd"));
        }
    }
    if (start < text.size) {
        write_text(out, (struct slice){text.data + start, text.size - start});
    }
}

void metric_label_write(struct buffer *labels, struct slice name, struct slice value)
{
    if (labels->size > 0) {
        buffer_append_byte(labels, ',');
    }
    buffer_append(labels, name);
    buffer_append(labels, SLICE("=\""));
    write_escaped(labels, value, true);
    buffer_append_byte(labels, '"');
}

void metric_number_write(struct buffer *out, double number)
{
    if (isinf(number)) {
        buffer_append(out, number > 0 ? SLICE("+Inf") : SLICE("-Inf"));
        return;
    }
    size_t start = out->size;
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        out->size = start;
        buffer_printf(out, "%.*g", digits, number);
        if (strtod(buffer_string(out) + start, NULL) == number) {
            break;
        }
    }
}

static void write_sample(struct buffer *page, const char *name, const char *suffix,
                         const struct buffer *labels, double value)
{
    buffer_printf(page, "%s%s", name, suffix);
    if (labels->size > 0) {
        buffer_printf(page, "{%.*s}", SLICE_ARGS(buffer_slice(labels)));
    }
    buffer_append_byte(page, ' ');
    metric_number_write(page, value);
    buffer_append_byte(page, '\n');
}

static void write_histogram(struct buffer *page, const struct series *series, struct buffer *labels)
{
    const struct metric_spec *spec = &series->metric->spec;
    size_t own_bytes = labels->size;
    double count = 0;
    for (size_t i = 0; i <= spec->bucket_count; i++) {
        count += series->values[1 + i];
        buffer_printf(labels, "%sle=\"", own_bytes > 0 ? "," : "");
        metric_number_write(labels, i < spec->bucket_count ? spec->buckets[i] : (double)INFINITY);
        buffer_append_byte(labels, '"');
        write_sample(page, spec->name, "_bucket", labels, count);
        labels->size = own_bytes;
    }
    write_sample(page, spec->name, "_sum", labels, series->values[0]);
    write_sample(page, spec->name, "_count", labels, count);
}

static void write_metric(struct buffer *page, const struct metric *metric,
                         const struct properties *common)
{
    const struct metric_spec *spec = &metric->spec;
    buffer_printf(page, "# HELP %s ", spec->name);
    write_escaped(page, slice_of(spec->help), false);
    buffer_printf(page, "\n# TYPE %s %s\n", spec->name, metric_kind_names[spec->kind]);

    struct buffer labels = {0};
    LIST_EACH (link, &metric->series) {
        const struct series *series = CONTAINER_OF(link, struct series, link);
        labels.size = 0;
        buffer_append(&labels, series->node.key);
        for (size_t i = 0; i < common->count; i++) {
            metric_label_write(&labels, slice_of(common->items[i].name),
                               slice_of(common->items[i].value));
        }
        if (spec->kind == METRIC_HISTOGRAM) {
            write_histogram(page, series, &labels);
        } else {
            write_sample(page, spec->name, "", &labels, series->values[0]);
        }
    }
    buffer_free(&labels);
}

void metrics_write(const struct metrics *metrics, const struct properties *common,
                   struct buffer *page)
{
    LIST_EACH (link, &metrics->all) {
        const struct metric *metric = CONTAINER_OF(link, struct metric, link);
        if (!list_is_empty(&metric->series)) {
            write_metric(page, metric, common);
        }
    }
}
