/* Gets records into topics, in order, and holds them while a topic cannot take them.
 *
 * The publisher has no limit of its own: each caller bounds the writes it has outstanding. */
#pragma once

#include <yyjson.h>

#include "base/list.h"
#include "base/loop.h"
#include "produce/declared_topics.h"
#include "produce/write.h"
#include "runtime/settings.h"
#include "transport/transport.h"

struct publisher;

struct topic_gate {
    /* Takes in what a lookup found. Returns why the topic must never be written to, or NULL. */
    const struct error *(*review)(struct topic_gate *gate, const char *topic,
                                  const struct topic_info *info);
};

/* Frees a write, sent or not, whose callback then never runs. If the transport has it already, it
 * may still land. */
void write_abandon(struct write *write);

/* Why a sent write is not getting through, or NULL when nothing is known to be wrong. */
const char *write_blocked_reason(const struct write *write);

/* True when that is the broker's word on its topic, and not a want of answers. */
bool write_is_refused(const struct write *write);

/* Borrows its arguments. */
struct publisher *publisher_new(struct loop *loop, struct transport *transport,
                                const struct settings *settings);

/* One for another transport to the same cluster. It routes and creates each topic as `model`, which
 * it borrows, does when it first writes there. */
struct publisher *publisher_new_like(struct publisher *model, struct transport *transport);

/* Every write must be done or abandoned. Call it before closing the transport. */
void publisher_free(struct publisher *publisher);

/* Has each topic judged before it is written to. Borrows `gate`. */
void publisher_set_gate(struct publisher *publisher, struct topic_gate *gate);

/* Gives `writer`, which it borrows, the writes to `topic` that have no writer of their own. */
void publisher_route(struct publisher *publisher, const char *topic, struct writer *writer);

/* Takes the topics that the scripts declare, in place of any earlier ones. Copies them. */
void publisher_adopt(struct publisher *publisher, const struct declared_topic *topics,
                     size_t count);
const struct declared_topics *publisher_declared_topics(const struct publisher *publisher);

/* As topic_spec_for(), unless the scripts declare the topic. Free the result's `config`. */
struct topic_spec publisher_topic_spec(const struct publisher *publisher,
                                       enum topic_purpose purpose, const char *name);

/* Says that `spec->name` is one of our own topics, to be created as `spec` says, and starts on that
 * now. Copies `spec`. The scripts' topics are known without this, and so are those with neap's own
 * names. Others are left to a broker that makes topics on first use. */
void publisher_declare(struct publisher *publisher, const struct topic_spec *spec);

/* The same, unless it is known already how to create the topic. Cheap enough for every write. */
void publisher_own(struct publisher *publisher, enum topic_purpose purpose, const char *topic);

/* For a topic of failures that is declared only when it is needed: if it exists already, sees to it
 * that it keeps what it has. */
void publisher_review_retention(struct publisher *publisher, const char *topic);

/* Says that another publisher creates `topic`, so this one must only wait for it. */
void publisher_expect(struct publisher *publisher, const char *topic);

/* Takes `write`. `done` runs once, and never inside this call. */
void publisher_send(struct publisher *publisher, struct write *write, write_callback *done);

/* Likewise, but straight to its topic: for a writer that has done its part. */
void publisher_send_direct(struct publisher *publisher, struct write *write, write_callback *done);

/* An array of the topics that are holding writes back, with the reasons. */
yyjson_mut_val *publisher_status(const struct publisher *publisher, yyjson_mut_doc *doc);
