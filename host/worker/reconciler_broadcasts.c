/* Broadcasts start first and stop last, since other handlers may wait for their events. */
#include "worker/reconciler_internal.h"

/* Broadcasts drain last, in what is left of the drain timeout, and at least this. */
enum { RECONCILER_BROADCAST_DRAIN_MIN_MS = 1000 };

/* How often to see whether a broadcast that a reload has removed is still needed. */
enum { RECONCILER_LINGER_MS = 100 };

bool reconciler_broadcasts_are_placed(const struct reconciler *reconciler)
{
    size_t count = 0;
    const struct declaration *declarations =
        generation_declarations(reconciler->newest->generation, &count);
    bool will_open =
        !reconciler->is_draining && reconciler->runtime->settings->role != ROLE_SCHEDULER;
    for (size_t i = 0; will_open && i < count; i++) {
        if (declarations[i].spec.is_broadcast) {
            return false; /* No subscription has taken it yet. */
        }
    }
    LIST_EACH (link, &reconciler->subscriptions) {
        const struct subscription *subscription = managed_subscription_of(link)->subscription;
        if (subscription_is_broadcast(subscription) &&
            managed_subscription_of(link)->revision == reconciler->newest &&
            !subscription_is_placed(subscription)) {
            return false;
        }
    }
    return true;
}

static bool reconciler_groups_are_draining(const struct reconciler *reconciler)
{
    LIST_EACH (link, &reconciler->subscriptions) {
        const struct subscription *subscription = managed_subscription_of(link)->subscription;
        if (!subscription_is_broadcast(subscription) && subscription_is_stopping(subscription) &&
            !subscription_is_stopped(subscription)) {
            return true;
        }
    }
    return false;
}

/* Handlers that began in `revision` go on there, even in a subscription that was handed over. */
static bool revision_has_group_handlers(const struct revision *revision)
{
    LIST_EACH (link, &revision->reconciler->subscriptions) {
        const struct subscription *subscription = managed_subscription_of(link)->subscription;
        if (!subscription_is_broadcast(subscription) &&
            generation_is_handling(revision->generation, subscription_group(subscription))) {
            return true;
        }
    }
    return false;
}

void reconciler_tend_broadcasts(struct reconciler *reconciler)
{
    if (list_is_empty(&reconciler->subscriptions)) {
        return;
    }
    bool are_placed = reconciler_broadcasts_are_placed(reconciler);
    bool may_stop =
        (are_placed || reconciler->is_draining) && !reconciler_groups_are_draining(reconciler);
    LIST_EACH (link, &reconciler->subscriptions) {
        struct managed_subscription *managed = managed_subscription_of(link);
        if (!subscription_is_broadcast(managed->subscription)) {
            subscription_hold(managed->subscription,
                              !are_placed && managed->revision == reconciler->newest);
        }
        if (managed->fate != FATE_LINGERING || !may_stop) {
            continue;
        }
        if (!revision_has_group_handlers(managed->revision)) {
            subscription_stop_within(
                managed->subscription,
                reconciler_drain_left_ms(reconciler, RECONCILER_BROADCAST_DRAIN_MIN_MS));
        } else if (!timer_is_running(&reconciler->review)) {
            timer_start(&reconciler->review, RECONCILER_LINGER_MS);
        }
    }
}

void managed_subscription_retire(struct managed_subscription *managed)
{
    if (subscription_is_broadcast(managed->subscription)) {
        managed->fate = FATE_LINGERING;
    } else {
        subscription_stop(managed->subscription);
    }
}
