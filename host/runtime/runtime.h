/* What the parts of one worker share. Whoever makes it fills in what its users need: loading
 * scripts takes only the loop, the settings, the metrics and the shared state. Its users borrow it,
 * with all that it points to, until they are freed. */
#pragma once

#include "base/loop.h"
#include "base/metrics.h"
#include "runtime/notice.h"
#include "runtime/settings.h"

/* How reloaded scripts are judged: see engine/probation.h. */
enum probation_kind {
    PROBATION_NONE,
    PROBATION_RELOADED,

    /* The scripts have come back, by a rollback or because an edit was reverted. */
    PROBATION_RESTORED, /* Their own probation had not ended. */
    PROBATION_PROVEN,   /* It had, and so they are not judged again. */
};

static inline bool probation_kind_judges(enum probation_kind kind)
{
    return kind == PROBATION_RELOADED || kind == PROBATION_RESTORED;
}

struct runtime {
    struct loop *loop;
    const struct settings *settings;
    struct metrics *metrics;
    struct notifier *notifier;

    struct transport *transport; /* To the host's own cluster. */
    struct publisher *publisher; /* On that transport. It takes emits and schedules. */
    struct schedule_writer *schedule_writer;
    struct connections *connections;
    struct control_topic *control;
    struct sinks *sinks;
    struct shared_state *shared_state;

    /* NULL outside `neap test`. */
    const struct outcome_observer *observer;
    const struct stubs *stubs;

    /* A part cannot go on. It must still be closed. */
    void (*on_failure)(void *data, const struct error *err);

    /* The schedules topic would lose data, or is another application's. If this is NULL, nothing is
     * refused. */
    void (*on_refusal)(void *data, const struct error *err);

    /* The scripts on probation do worse than those before them. It must not act at once. */
    void (*on_regression)(void *data, const struct error *finding);

    /* A script has called neap.stop(): the whole host should drain, and exit with `status`. */
    void (*on_stop_request)(void *data, int status);
    void *data;
};

static inline void runtime_fail(const struct runtime *runtime, const struct error *err)
{
    runtime->on_failure(runtime->data, err);
}
