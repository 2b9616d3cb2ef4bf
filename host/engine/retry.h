/* Decides whether and when a failed attempt is followed by another. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct retry_policy {
    int32_t max_attempts; /* 0 for no limit. */
    int64_t min_ms;
    int64_t max_ms;
    double factor;
    double jitter; /* The share of a back-off by which it may be longer or shorter. */
};

enum { RETRY_DELAY_BACKOFF = -1 };

/* What the handler asked for. */
struct retry_request {
    int64_t delay_ms; /* Or RETRY_DELAY_BACKOFF. */
    bool counts;      /* If false, the next attempt has the same number. */
};

struct retry_action {
    enum { RETRY_LATER, RETRY_GIVE_UP } kind;
    int32_t attempt;
    int64_t delay_ms;
};

/* `attempt` is the one that failed, from 1. `chance` is random, in [0, 1). */
struct retry_action retry_decide(const struct retry_policy *policy, int32_t attempt,
                                 struct retry_request request, double chance);
