/* Levels are read from the status when the page is asked for. So they cost a worker nothing more,
 * always agree with /status, and leave the page with the partition or worker that they describe. */
#include "supervisor/metrics_page.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#define GAUGE(id, label_names, text)       \
    static const struct metric_spec id = { \
        .name = "neap_" #id, .help = (text), .kind = METRIC_GAUGE, .labels = (label_names)}
#define COUNTER(id, label_names, text)     \
    static const struct metric_spec id = { \
        .name = "neap_" #id "_total", .help = (text), .labels = (label_names)}

GAUGE(build_info, "version", "Always 1, with the version of neap.");
GAUGE(ready, "", "1 when /readyz succeeds.");
GAUGE(scripts_info, "version", "Always 1, with the version of the scripts that serve.");
GAUGE(scripts_error, "", "1 while the scripts on disk are refused, and older ones serve.");
GAUGE(scripts_probation, "", "1 while reloaded scripts may still be rolled back.");
COUNTER(rollbacks, "", "Reloads that were undone, as the scripts failed their probation.");
COUNTER(reloads, "result", "Reloads of the scripts.");
COUNTER(dropped_lines, "stream", "Lines of output that were dropped, as nobody was reading them.");
COUNTER(worker_restarts, "worker", "Times that the worker's process was replaced.");
GAUGE(lua_memory_bytes, "worker", "What the worker's Lua VMs hold, garbage included.");
GAUGE(broker_reachable, "worker", "0 while the worker can reach no broker.");
GAUGE(in_flight, "group", "Handlers that have begun and not ended.");
GAUGE(lag, "group,topic,partition", "Records between the committed offset and the end.");
GAUGE(partition_stalled, "group,topic,partition", "1 while there is lag but no progress.");
GAUGE(partition_hot_key_events, "group,topic,partition",
      "Events of one key that fill the partition's window, so that other keys wait. Otherwise 0.");
GAUGE(subscription_error, "group", "1 while /status has an error for the subscription.");
GAUGE(breaker_open, "group", "1 while the breaker lets only probes run in some worker.");
GAUGE(paused, "group", "1 while an operator has the group paused.");
GAUGE(unrouted_schedules, "group,type", "Pending delayed events whose route a reload has removed.");
GAUGE(waiting_events, "group,topic,partition",
      "Events that wait for an ordered retry, or behind one.");
GAUGE(state_keys, "group", "Keys that have state.");
GAUGE(timers, "group", "Timers that are set.");
GAUGE(unhandled_timers, "group", "Timers that are due, and wait for a handler.");
GAUGE(state_restoring_partitions, "group", "Partitions of the state log that are being restored.");
GAUGE(state_restore_lag, "group", "Offsets of the state log that are left to restore.");
GAUGE(blocked_writes, "topic", "Writes that wait for a failing topic.");
GAUGE(sink_pending, "sink", "Records that a sink's broker has yet to acknowledge.");
GAUGE(sink_certified, "sink,worker", "1 while a sink's broker is trusted to hold delayed events.");
GAUGE(sink_broker_clock_ahead_seconds, "sink,worker,bound",
      "How far the clock of a sink's broker is ahead of the worker's: at least, and at most.");
GAUGE(store_forward_queued_records, "sink", "Records in a sink's queue.");
GAUGE(store_forward_queued_bytes, "sink", "What those records count towards max_bytes.");
GAUGE(store_forward_max_bytes, "sink", "The limit of a sink's queue.");
GAUGE(topic_fault, "topic,fault", "1 while something is wrong with the schedules topic.");
GAUGE(schedules_pending, "", "Delayed events and retries that wait in this host's partitions.");

#define EACH_IN(item, object, name)                                                      \
    for (yyjson_mut_arr_iter item##s = yyjson_mut_arr_iter_with(member((object), name)); \
         ((item) = yyjson_mut_arr_iter_next(&item##s));)

enum { DIGITS_BYTES = 24 };

static yyjson_mut_val *member(yyjson_mut_val *object, const char *name)
{
    return yyjson_mut_obj_get(object, name);
}

static double number(yyjson_mut_val *object, const char *name)
{
    return yyjson_mut_get_num(member(object, name));
}

static struct slice text(yyjson_mut_val *object, const char *name)
{
    yyjson_mut_val *value = member(object, name);
    return (struct slice){yyjson_mut_get_str(value), yyjson_mut_get_len(value)};
}

static struct slice digits(yyjson_mut_val *object, const char *name, char space[DIGITS_BYTES])
{
    (void)snprintf(space, DIGITS_BYTES, "%" PRId64, yyjson_mut_get_sint(member(object, name)));
    return slice_of(space);
}

/* For a metric with at most one label. */
static void add(struct metrics *levels, const struct metric_spec *spec, struct slice label,
                double amount)
{
    series_add(metrics_series(levels, spec, &label), amount);
}

/* For a level that several workers may tell of at once, as in a rebalance: the worst counts. */
static void raise_to(struct series *series, double level)
{
    if (level > series->values[0]) {
        series_set(series, level);
    }
}

/* `reader` is a subscription or the scheduler, and has partitions in its member `list`. */
static void read_partitions(struct metrics *levels, yyjson_mut_val *reader, const char *list)
{
    yyjson_mut_val *partition = NULL;
    EACH_IN (partition, reader, list) {
        char space[DIGITS_BYTES];
        const struct slice labels[] = {text(reader, "group"), text(partition, "topic"),
                                       digits(partition, "partition", space)};
        if (member(partition, "lag")) {
            raise_to(metrics_series(levels, &lag, labels), number(partition, "lag"));
        }
        if (member(partition, "waiting")) {
            raise_to(metrics_series(levels, &waiting_events, labels), number(partition, "waiting"));
        }
        raise_to(metrics_series(levels, &partition_hot_key_events, labels),
                 number(member(partition, "hot_key"), "events"));
        raise_to(metrics_series(levels, &partition_stalled, labels),
                 text(partition, "stalled").data != NULL);
    }
}

static void read_subscription(struct metrics *levels, yyjson_mut_val *subscription)
{
    add(levels, &in_flight, text(subscription, "group"), number(subscription, "in_flight"));
    read_partitions(levels, subscription, "partitions");
    struct slice group = text(subscription, "group");
    raise_to(metrics_series(levels, &subscription_error, &group),
             text(subscription, "error").data != NULL);
    raise_to(metrics_series(levels, &breaker_open, &group),
             slice_equal(text(member(subscription, "breaker"), "state"), SLICE("open")));
    raise_to(metrics_series(levels, &paused, &group),
             yyjson_mut_is_true(member(subscription, "paused")));
    yyjson_mut_val *log = NULL;
    EACH_IN (log, subscription, "state_log") {
        add(levels, &state_keys, group, number(log, "keys"));
        add(levels, &timers, group, number(log, "timers"));
        add(levels, &unhandled_timers, group, number(log, "unhandled_timers"));
        add(levels, &state_restoring_partitions, group,
            yyjson_mut_is_true(member(log, "restoring")));
        add(levels, &state_restore_lag, group, fmax(number(log, "end") - number(log, "offset"), 0));
    }
}

/* Every worker tells of the one queue that they share. */
static void read_sink(struct metrics *levels, yyjson_mut_val *sink)
{
    struct slice name = text(sink, "name");
    yyjson_mut_val *queue = member(sink, "queue");
    if (queue) {
        raise_to(metrics_series(levels, &store_forward_queued_records, &name),
                 number(queue, "records"));
        raise_to(metrics_series(levels, &store_forward_queued_bytes, &name),
                 number(queue, "bytes"));
        raise_to(metrics_series(levels, &store_forward_max_bytes, &name),
                 number(queue, "max_bytes"));
    }
}

static void read_certificate(struct metrics *levels, yyjson_mut_val *sink, struct slice worker)
{
    yyjson_mut_val *delay = member(sink, "delay");
    struct slice labels[] = {text(sink, "name"), worker, SLICE("min")};
    if (delay) {
        series_set(metrics_series(levels, &sink_certified, labels),
                   yyjson_mut_is_true(member(delay, "certified")));
    }
    if (member(delay, "clock_ahead_ms_min")) {
        series_set(metrics_series(levels, &sink_broker_clock_ahead_seconds, labels),
                   number(delay, "clock_ahead_ms_min") / 1000);
        labels[2] = SLICE("max");
        series_set(metrics_series(levels, &sink_broker_clock_ahead_seconds, labels),
                   number(delay, "clock_ahead_ms_max") / 1000);
    }
}

static void read_worker(struct metrics *levels, yyjson_mut_val *worker)
{
    char space[DIGITS_BYTES];
    struct slice index = digits(worker, "index", space);
    add(levels, &worker_restarts, index, number(worker, "restarts"));
    if (member(worker, "lua_memory_bytes") == NULL) {
        return; /* It has no process, or one that has yet to speak. */
    }
    add(levels, &lua_memory_bytes, index, number(worker, "lua_memory_bytes"));
    add(levels, &broker_reachable, index, text(worker, "outage").data == NULL);
    if (member(worker, "scheduler")) {
        read_partitions(levels, member(worker, "scheduler"), "stalled");
    }
    yyjson_mut_val *item = NULL;
    EACH_IN (item, worker, "subscriptions") {
        read_subscription(levels, item);
    }
    EACH_IN (item, worker, "sinks") {
        read_sink(levels, item);
        read_certificate(levels, item, index);
    }
    EACH_IN (item, worker, "unrouted") {
        const struct slice labels[] = {text(item, "group"), text(item, "type")};
        series_add(metrics_series(levels, &unrouted_schedules, labels), number(item, "events"));
    }
    EACH_IN (item, worker, "topic_faults") {
        const struct slice labels[] = {text(item, "topic"), text(item, "fault")};
        raise_to(metrics_series(levels, &topic_fault, labels), 1);
    }
    EACH_IN (item, worker, "sinks") {
        add(levels, &sink_pending, text(item, "name"), number(item, "pending"));
    }
    EACH_IN (item, worker, "blocked_topics") {
        add(levels, &blocked_writes, text(item, "topic"), number(item, "writes"));
    }
}

/* A sum that lacks a scheduler's share would pass for the whole, so it is left out. */
static void read_schedules(struct metrics *levels, yyjson_mut_val *status)
{
    double pending = 0;
    yyjson_mut_val *worker = NULL;
    EACH_IN (worker, status, "workers") {
        if (!yyjson_mut_is_true(member(member(worker, "scheduler"), "ready")) ||
            member(worker, "outage")) {
            return;
        }
        pending += number(member(worker, "scheduler"), "pending");
    }
    if (yyjson_mut_arr_size(member(status, "workers")) > 0) {
        add(levels, &schedules_pending, SLICE_NULL, pending);
    }
}

void metrics_page_write(struct buffer *page, yyjson_mut_val *status, const struct metrics *totals,
                        const struct properties *common)
{
    struct metrics *levels = metrics_new();
    yyjson_mut_val *scripts = member(status, "scripts");
    add(levels, &build_info, text(status, "version"), 1);
    add(levels, &ready, SLICE_NULL, yyjson_mut_is_true(member(status, "ready")));
    add(levels, &scripts_info, text(scripts, "version"), 1);
    add(levels, &scripts_error, SLICE_NULL, text(scripts, "error").data != NULL);
    add(levels, &scripts_probation, SLICE_NULL, yyjson_mut_is_true(member(scripts, "probation")));
    add(levels, &rollbacks, SLICE_NULL, number(scripts, "rollbacks"));
    add(levels, &reloads, SLICE("ok"), number(scripts, "reloads"));
    add(levels, &reloads, SLICE("failed"), number(scripts, "refusals"));
    yyjson_mut_val *dropped = member(status, "dropped_lines");
    add(levels, &dropped_lines, SLICE("stdout"), number(dropped, "stdout"));
    add(levels, &dropped_lines, SLICE("stderr"), number(dropped, "stderr"));
    yyjson_mut_val *worker = NULL;
    EACH_IN (worker, status, "workers") {
        read_worker(levels, worker);
    }
    read_schedules(levels, status);
    metrics_write(levels, common, page);
    metrics_free(levels);
    if (totals) {
        metrics_write(totals, common, page);
    }
}
