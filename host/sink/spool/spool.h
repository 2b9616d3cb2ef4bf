/* Store-and-forward: a writer in front of a sink's channel. It passes writes on while the broker
 * answers, and puts them in a queue on disk while it does not, or while others are there. */
#pragma once

#include "sink/channel.h"
#include "sink/spool/spool_dir.h"

struct spool;

/* Borrows its arguments. Configure it next. */
struct spool *spool_new(const struct runtime *runtime, const char *name, struct channel *channel);

/* Takes `dir`. A different one that is in use stays so, under the new limits, until it is empty:
 * that keeps the order. */
void spool_configure(struct spool *spool, const struct sink_spec *spec, struct spool_dir *dir);

/* Lets its queue go once that is empty, and from then on only passes writes on. */
void spool_retire(struct spool *spool);

/* Every write must be done or abandoned. A replay gets a moment for what it has sent. */
void spool_stop(struct spool *spool);

/* Call it after spool_stop(), once spool_has_dir() is false. */
void spool_free(struct spool *spool);

bool spool_has_dir(const struct spool *spool);
struct writer *spool_writer(struct spool *spool);

/* An object that describes its queue. Only while spool_has_dir() is true. */
yyjson_mut_val *spool_status(const struct spool *spool, yyjson_mut_doc *doc);
