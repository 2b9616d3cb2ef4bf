/* Exponential back-off with jitter, and the limit on attempts. */
#include "engine/retry.h"

#include <math.h>

#include "base/check.h"

static int64_t retry_backoff_ms(const struct retry_policy *policy, int32_t attempt, double chance)
{
    if (policy->min_ms == 0) {
        return 0; /* The growth below may be infinite. */
    }
    double max_ms = (double)policy->max_ms;
    double delay_ms = fmin((double)policy->min_ms * pow(policy->factor, attempt - 1), max_ms);
    return (int64_t)ceil(fmin(delay_ms * (1 + policy->jitter * (2 * chance - 1)), max_ms));
}

struct retry_action retry_decide(const struct retry_policy *policy, int32_t attempt,
                                 struct retry_request request, double chance)
{
    CHECK(attempt >= 1);
    if (request.counts && policy->max_attempts > 0 && attempt >= policy->max_attempts) {
        return (struct retry_action){.kind = RETRY_GIVE_UP, .attempt = attempt};
    }
    return (struct retry_action){
        .kind = RETRY_LATER,
        .attempt = request.counts && attempt < INT32_MAX ? attempt + 1 : attempt,
        .delay_ms = request.delay_ms == RETRY_DELAY_BACKOFF
                        ? retry_backoff_ms(policy, attempt, chance)
                        : request.delay_ms,
    };
}
