/* Sees to it that a topic of failures keeps them. Where one of neap's topics only inherits a
 * retention from the brokers, which nobody chose for it, that is lifted. Whatever else would
 * delete failures is logged. */
#pragma once

#include "transport/transport.h"

struct retention_review;

/* Borrows the first three arguments. `info` is what was found for `spec`. If it is
 * NULL, the review looks for the topic itself, and leaves a missing one missing. */
struct retention_review *retention_review_new(struct loop *loop, struct transport *transport,
                                              const struct topic_spec *spec,
                                              const struct topic_info *info);

/* `review` may be NULL. */
void retention_review_free(struct retention_review *review);
