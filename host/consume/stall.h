/* Notices a partition that has lag but makes no progress, or that one key holds back, and says why.
 */
#pragma once

#include "consume/assigned.h"
#include "engine/batcher.h"

enum { STALL_INTERVAL_MS = 1000 };

/* Records from its commit to the partition's end, or -1 if that is not known. */
int64_t assigned_lag(const struct assigned *assigned);

/* Call it at that interval. */
void stall_measure(struct assigned *assigned);

/* In place of that, while attempts are held back on purpose. */
void stall_excuse(struct assigned *assigned);

/* It has had lag, and no progress, for some seconds. */
bool stall_is_on(const struct assigned *assigned);
void stall_explain(const struct assigned *assigned, const struct batcher *batcher,
                   struct buffer *reason);
