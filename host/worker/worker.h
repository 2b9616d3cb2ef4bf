/* A worker: the scripts, their subscriptions and a scheduler, wired to one loop and transport. */
#pragma once

#include <yyjson.h>

#include "base/loop.h"
#include "consume/subscription.h"
#include "produce/connection.h"
#include "runtime/settings.h"
#include "transport/transport.h"
#include "vm/scripts.h"

struct worker;

/* Loads the scripts and starts consuming. Returns NULL if they do not load.
 *
 * It borrows `host`, which has the loop, the settings, the transport, the connections and the
 * callbacks, and makes the rest of a runtime itself. A failure has been logged by the time that
 * `on_failure` hears of it. After a failure or a refusal, the worker must still be closed. */
struct worker *worker_open(const struct runtime *host, const struct scripts *scripts,
                           struct error *err);

/* Switches to `scripts`, which are borrowed for the call, between two events. If they do not load,
 * the old ones go on. Not once it is closing. */
bool worker_reload(struct worker *worker, const struct scripts *scripts, struct error *err);

/* Drains, which takes at most the drain timeout and about WORKER_CLOSE_SLACK_MS. The worker is
 * freed, then `closed` is called. */
void worker_close(struct worker *worker, void (*closed)(void *data), void *data);

enum { WORKER_CLOSE_SLACK_MS = 10000 };

/* An object with "ready", "versions", "subscriptions", "blocked_topics", "topic_faults",
 * "unrouted", "errors", and perhaps "scheduler", "former_schedules_topic" and "outage". */
yyjson_mut_val *worker_status(const struct worker *worker, yyjson_mut_doc *doc);

struct metrics *worker_metrics(const struct worker *worker);

/* Loads the scripts with no broker, as a worker would. On success, appends one line of JSON that
 * describes them to `report`:
 *
 *     {"subscriptions": [{"group", "topics": [], "routes": [], "ordering", "concurrency",
 *                         "retry", "retry_topic"?, "dead_letter_topic"?, "broadcast"?,
 *                         "partitions"?}],
 *      "interceptors": count, "warnings": []}
 *
 * It runs users' code, which may loop, crash or exit: call it in a process of its own. */
bool worker_check(const struct settings *settings, const struct scripts *scripts,
                  struct buffer *report, struct error *err);
