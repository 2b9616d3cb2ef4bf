/* Watches over the topics that scheduling relies on. At the start it refuses a schedules topic that
 * would lose data. Later it only names what goes wrong, since stopping would deliver nothing. */
#pragma once

#include <yyjson.h>

#include "base/loop.h"
#include "base/settings.h"
#include "transport/transport.h"

struct topology;

/* Runs at most once. The owner should stop; nothing is written to the schedules topic meanwhile. */
typedef void refusal_callback(void *data, const struct error *err);

/* Borrows its arguments. */
struct topology *topology_new(struct loop *loop, struct transport *transport,
                              const struct settings *settings);
void topology_free(struct topology *topology);

/* Without this, nothing is refused. */
void topology_on_refusal(struct topology *topology, refusal_callback *refused, void *data);

/* Looks at the schedules topic now, and every few seconds from now on. */
void topology_watch(struct topology *topology);

/* False until the watch has seen enough to let the host start. */
bool topology_is_ready(const struct topology *topology);

/* Takes in what a lookup found about any topic. Returns why it must not be written to, or NULL. */
const struct error *topology_review(struct topology *topology, const char *topic,
                                    const struct topic_info *info);

/* An array of what is wrong with the schedules topic. */
yyjson_mut_val *topology_status(const struct topology *topology, yyjson_mut_doc *doc);
