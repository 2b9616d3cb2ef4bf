/* The default schedules topic, as seen by an application that used it before it took a name.
 *
 * What was pending there stays there. The application runs a second scheduler for it, and sends it
 * cancels and replacements too, until it has drained. Those tombstones reach only what was written
 * before the name was taken, since the topic may have other users whose ids are the same. */
#pragma once

#include "produce/control_topic.h"
#include "scheduler/scheduler.h"

struct former_topic;

/* Borrows its arguments: `control` is the application's own. It asks nothing yet. */
struct former_topic *former_topic_new(const struct runtime *host, struct control_topic *control,
                                      const struct properties *groups);

/* For the first start under the name, before any group is joined: finds whether the application
 * used the default topic, and if so sets that in `control`. Then calls `decided`. */
void former_topic_decide(struct former_topic *former, void (*decided)(void *data), void *data);

/* Takes the topic on, if `control` says that it has yet to drain. */
void former_topic_start(struct former_topic *former);

/* The topic's name from then until it has drained, and otherwise NULL. */
const char *former_topic_in_use(const struct former_topic *former);

/* `stopped` never runs inside this call. */
void former_topic_stop(struct former_topic *former, void (*stopped)(void *data), void *data);

/* Once it has stopped, or if it was never asked to decide or start. */
void former_topic_free(struct former_topic *former);
