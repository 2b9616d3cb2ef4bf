/* What delayed events need to know of a sink's topic: its identity, and whether its broker may be
 * trusted to hold them back. That trust is a certificate, which is renewed every few seconds and
 * lapses by itself. */
#pragma once

#include "sink/sink.h"

struct sink_target;

/* Borrows its arguments. `writer` carries the sink's records with no queue on disk. */
struct sink_target *sink_target_new(const struct runtime *runtime, const char *name,
                                    struct writer *writer);
void sink_target_free(struct sink_target *target);

/* Copies `spec`, which is NULL for a sink that is no longer declared. */
void sink_target_configure(struct sink_target *target, const struct sink_spec *spec);

struct writer *sink_target_writer(const struct sink_target *target);

/* Returns false while the id is being looked up, and then calls timer_soon() on `wake`. Nothing
 * waits for a cluster that is away: the id is then the last that was seen, or unknown. */
bool sink_target_find_id(struct sink_target *target, const char *topic, struct timer *wake,
                         struct topic_id *id);

/* If the sink has that mode and the topic is certified for a record that is due then, returns the
 * record's `deliver_at_ms` and sets the topic's id. Otherwise 0. It does no I/O. */
int64_t sink_target_certify(const struct sink_target *target, enum delay_mode mode,
                            const char *topic, int64_t due_ms, struct topic_id *id);

/* Counts a record that the broker has taken with a `deliver_at_ms`. */
void sink_target_count(struct sink_target *target);

/* NULL unless the sink asks for a certificate. */
yyjson_mut_val *sink_target_status(const struct sink_target *target, yyjson_mut_doc *doc);
