/* Each attempt is due one interval after the last was. */
#include "engine/rate.h"

#include <math.h>

#include "engine/keyspace.h"

/* Timers are late by a millisecond or more, so attempts may catch up by this much. */
#define RATE_SLACK_NS INT64_C(10000000)
#define RATE_INTERVAL_NS_MAX 1e18

/* A worker that holds only retries goes on as if it held one partition. */
static double rate_share(const struct engine *engine)
{
    size_t held = 0;
    LIST_EACH (link, &engine->partitions) {
        const struct partition_state *state = CONTAINER_OF(link, struct partition_state, link);
        held += state->ownership && !state->is_for_retries;
    }
    held = held > 0 ? held : 1;
    size_t all = engine->group_partition_count;
    return held < all ? (double)held / (double)all : 1;
}

static int64_t rate_due_ns(const struct engine *engine)
{
    double interval_ns = 1e9 / (engine->spec->rate * rate_share(engine));
    return !engine->has_paced ? 0
                              : engine->paced_ns + (int64_t)fmin(interval_ns, RATE_INTERVAL_NS_MAX);
}

int64_t rate_wait_ms(const struct engine *engine)
{
    return (rate_due_ns(engine) - loop_precise_ns(engine->runtime->loop) + 999999) / 1000000;
}

void rate_on_start(struct engine *engine)
{
    int64_t now_ns = loop_precise_ns(engine->runtime->loop);
    int64_t due_ns = rate_due_ns(engine);
    engine->paced_ns = engine->has_paced && now_ns - due_ns <= RATE_SLACK_NS ? due_ns : now_ns;
    engine->has_paced = true;
}
