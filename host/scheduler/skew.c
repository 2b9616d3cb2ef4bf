/* The broker stamps a write at some moment between its sending and its acknowledgement, which
 * bounds the skew from both sides. The estimate moves only as far as those bounds force it to, so a
 * slow write is never taken for a wrong clock. */
#include "scheduler/skew.h"

#include "base/log.h"
#include "base/units.h"

enum { TOLERATED_MS = 1000, WARN_EVERY_MS = 10 * 60 * 1000 };

static const struct metric_spec ahead_metric = {
    .name = "neap_clock_ahead_seconds",
    .help = "How far this host's clock was ahead of the broker's, at the last delivery.",
    .kind = METRIC_GAUGE,
};

static const struct metric_spec margin_metric = {
    .name = "neap_clock_margin_seconds",
    .help = "How long after their due times schedules fire.",
    .kind = METRIC_GAUGE,
};

void skew_init(struct skew *skew, const struct runtime *runtime)
{
    *skew = (struct skew){.runtime = runtime};
    series_set(metrics_series(runtime->metrics, &margin_metric, NULL),
               (double)runtime->settings->clock_margin_ms / 1000);
}

void skew_observe(struct skew *skew, const struct transport_write *write, int64_t sent_ms)
{
    if (write->appended_ms == 0) {
        return;
    }
    const struct runtime *runtime = skew->runtime;
    int64_t most_ms = loop_wall_ms(runtime->loop) - write->appended_ms;
    int64_t now_ms = loop_precise_ns(runtime->loop) / NS_PER_MS;
    int64_t least_ms = most_ms - (now_ms - sent_ms);
    if (skew->ahead_ms < least_ms) {
        skew->ahead_ms = least_ms;
    } else if (skew->ahead_ms > most_ms) {
        skew->ahead_ms = most_ms;
    }
    if (skew->series == NULL) {
        skew->series = metrics_series(runtime->metrics, &ahead_metric, NULL);
    }
    series_set(skew->series, (double)skew->ahead_ms / 1000);

    int64_t margin_ms = runtime->settings->clock_margin_ms;
    if (least_ms - TOLERATED_MS > margin_ms && now_ms >= skew->quiet_until_ms) {
        skew->quiet_until_ms = now_ms + WARN_EVERY_MS;
        LOG(LOG_WARN,
            "this host's clock is ahead of the broker's, so schedules may fire early; "
            "synchronise the clocks, or raise --clock-margin",
            log_integer("ahead_ms", skew->ahead_ms), log_integer("margin_ms", margin_ms));
    }
}
