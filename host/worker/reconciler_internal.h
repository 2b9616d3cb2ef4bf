/* What the reconciler's files share. */
#pragma once

#include "worker/reconciler.h"

/* One loading of the scripts. */
struct revision {
    struct list link;
    struct reconciler *reconciler;
    struct generation *generation;
    char *version;
    enum { REVISION_STARTING, REVISION_STARTED, REVISION_STOPPING } state;
};

/* A subscription, and the revision whose handlers it runs. */
struct managed_subscription {
    struct list link;
    struct subscription *subscription;
    struct revision *revision;
    enum {
        FATE_STAYING,
        FATE_RESTARTING, /* It is stopping, and the newest revision will go on from there. */
        FATE_LINGERING,  /* A broadcast that is to stop, once no handler can be waiting for it. */
    } fate;
};

struct reconciler {
    const struct runtime *runtime;
    struct application *application;
    struct sinks *sinks; /* NULL once they are closing. */
    struct notifier notifier;

    struct list revisions;     /* The newest first. */
    struct revision *newest;   /* NULL before the first load, and once it has stopped. */
    struct list subscriptions; /* At most one for each group. */
    struct timer review;
    struct timer patience; /* Runs while a reloaded revision has not started. */

    bool has_been_ready;
    bool is_draining;
    int64_t drain_by_ms;
    void (*closed)(void *data);
    void *closed_data;
};

static inline struct revision *revision_of(const struct list *link)
{
    return CONTAINER_OF(link, struct revision, link);
}

static inline struct managed_subscription *managed_subscription_of(const struct list *link)
{
    return CONTAINER_OF(link, struct managed_subscription, link);
}

/* ---- reconciler.c ---- */

struct managed_subscription *reconciler_find(const struct reconciler *reconciler,
                                             const char *group);
void reconciler_stop_subscriptions(struct reconciler *reconciler);

/* What is left of the drain timeout, and at least `min_ms`. */
int64_t reconciler_drain_left_ms(const struct reconciler *reconciler, int64_t min_ms);

/* ---- reconciler_revision.c ---- */

/* Loads the scripts, and gets them their connections and sinks. The caller lists the result. */
struct revision *revision_new(struct reconciler *reconciler, const struct scripts *scripts,
                              struct error *err);

/* NULL also once a subscription has taken it. */
struct declaration *revision_find_declaration(const struct revision *revision, const char *group);

bool revision_is_needed(const struct revision *revision);

/* Runs its on_stop hooks. It is then freed, and the reconciler is reviewed. */
void revision_stop(struct revision *revision);

/* ---- reconciler_broadcasts.c ---- */

/* Whether each of the newest revision's broadcasts is open and placed. */
bool reconciler_broadcasts_are_placed(const struct reconciler *reconciler);

/* Holds the groups until then, and stops the lingering broadcasts that nothing can need. */
void reconciler_tend_broadcasts(struct reconciler *reconciler);

/* Stops a group, or leaves a broadcast to linger. Follow it with reconciler_tend_broadcasts(). */
void managed_subscription_retire(struct managed_subscription *managed);
