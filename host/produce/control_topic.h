/* A control topic: a small compacted topic of JSON objects by key, for what must outlast consumer
 * offsets. This is a copy of it, which is brought up to date on request. docs/applications.md lists
 * the records.
 *
 * If the topic cannot be had, the copy holds only what this process sets. */
#pragma once

#include "base/loop.h"
#include "produce/publisher.h"

struct control_topic;

/* A request to bring the copy up to date. */
struct control_sync {
    struct list link;
    void (*done)(void *data);
    void *data;
};

/* Copies `spec`, and borrows the rest. Asks nothing until the first sync. */
struct control_topic *control_topic_new(struct loop *loop, struct transport *transport,
                                        struct publisher *publisher, const struct topic_spec *spec);

/* No sync may be waiting. What is not yet written may be lost. `stopped` never runs in this call.
 */
void control_topic_stop(struct control_topic *topic, void (*stopped)(void *data), void *data);

/* Once it has stopped, or if it has never been synced. */
void control_topic_free(struct control_topic *topic);

/* Calls `done` once all that was set has been written, and the topic has then been read to its end.
 * It waits out an outage. `done` never runs inside this call. `sync` must not be waiting. */
void control_topic_sync(struct control_topic *topic, struct control_sync *sync,
                        void (*done)(void *data), void *data);

/* Its callback will not run. Harmless for one that is zeroed or done. */
void control_sync_cancel(struct control_sync *sync);

/* While it has a watcher, the copy follows the topic, within a second or two. */
struct control_watcher {
    struct list link;
    struct timer *on_change; /* Gets timer_soon() after each sync, whoever asked for it. */
};

void control_topic_watch(struct control_topic *topic, struct control_watcher *watcher,
                         struct timer *on_change);

/* Every watcher must have stopped before the topic is freed. */
void control_watcher_stop(struct control_watcher *watcher);

/* The first sync has ended. */
bool control_topic_is_synced(const struct control_topic *topic);

/* The calls below are for after the first sync. */

/* Why the topic cannot be used, or NULL. */
const struct error *control_topic_fault(const struct control_topic *topic);

/* False if what is set is known not to reach the topic. */
bool control_topic_is_writable(const struct control_topic *topic);

/* `members` is JSON for the inside of an object, and may be empty. NULL removes the key. The copy
 * shows the change after the next sync. */
void control_topic_set(struct control_topic *topic, const char *key, const char *members);

/* Likewise, with a value that was read from a control topic. */
void control_topic_copy(struct control_topic *topic, const char *key, yyjson_val *value);

/* NULL if there is none. Valid until the loop next runs, or something is set. */
yyjson_val *control_topic_get(const struct control_topic *topic, const char *key);

/* Of the keys that begin with `prefix`, the one that was first written after `key`, or the very
 * first if that is NULL. NULL after the last. */
const char *control_topic_next(const struct control_topic *topic, const char *prefix,
                               const char *key);
