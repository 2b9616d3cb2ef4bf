/* Watches over the topics that scheduling relies on. At the start it refuses a schedules topic that
 * would lose data. Later it only names what goes wrong, since stopping would deliver nothing. */
#pragma once

#include <yyjson.h>

#include "produce/publisher.h"

struct topic_check;

/* Runs at most once. The owner should stop; nothing is written to the schedules topic meanwhile. */
typedef void refusal_callback(void *data, const struct error *err);

/* Borrows its arguments, and becomes the gate of `publisher`, which must be new and be freed first.
 */
struct topic_check *topic_check_new(struct loop *loop, struct transport *transport,
                                    const struct settings *settings, struct publisher *publisher);
void topic_check_free(struct topic_check *topic_check);

/* Without this, nothing is refused. */
void topic_check_on_refusal(struct topic_check *topic_check, refusal_callback *refused, void *data);

/* Looks at the schedules topic now, and every few seconds from now on. */
void topic_check_watch(struct topic_check *topic_check);

/* False until the watch has seen enough to let the host start. */
bool topic_check_is_ready(const struct topic_check *topic_check);

/* An array of what is wrong with the schedules topic. */
yyjson_mut_val *topic_check_status(const struct topic_check *topic_check, yyjson_mut_doc *doc);
