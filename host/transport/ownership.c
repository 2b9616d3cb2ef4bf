/* The consumer's callbacks only take note. ownership_on_review() lets go of what has drained. */
#include "transport/ownership.h"

#include "base/units.h"

static void ownership_drain(struct ownership *ownership, struct partition *partition,
                            int64_t patience_ms)
{
    partition->is_revoked = partition->is_revoked || ownership->needs_restart;
    if (!partition->is_drained) {
        ownership->ops->drain(ownership, partition, patience_ms);
    }
}

static void ownership_drain_all(struct ownership *ownership, int64_t patience_ms)
{
    LIST_EACH (link, &ownership->partitions) {
        ownership_drain(ownership, partition_of(link), patience_ms);
    }
    ownership_review_soon(ownership);
}

static bool ownership_is_leaving(const struct ownership *ownership)
{
    return ownership->is_stopping || ownership->needs_restart;
}

static void ownership_on_assign(void *data, struct partition **partitions, size_t count)
{
    struct ownership *ownership = data;
    ownership->has_joined = !ownership->needs_restart;
    for (size_t i = 0; i < count; i++) {
        partitions[i]->is_revoked = partitions[i]->is_drained = false;
        list_append(&ownership->partitions, &partitions[i]->link);
    }
    ownership->ops->on_assign(ownership, partitions, count);
    if (ownership_is_leaving(ownership)) {
        ownership_drain_all(ownership, DURATION_MS_MAX);
    }
    ownership_review_soon(ownership);
}

static void ownership_on_revoke(void *data, struct partition **partitions, size_t count,
                                int64_t patience_ms)
{
    struct ownership *ownership = data;
    if (ownership->ops->on_revoke) {
        ownership->ops->on_revoke(ownership, count, patience_ms);
    }
    ownership->owes_release = true;
    for (size_t i = 0; i < count; i++) {
        partitions[i]->is_revoked = true;
        ownership_drain(ownership, partitions[i], patience_ms);
    }
    ownership_review_soon(ownership);
}

static void ownership_on_needs_restart(void *data, int64_t patience_ms)
{
    ownership_restart(data, patience_ms);
}

/* Releases every partition, or else the revoked ones. False, changing nothing, while one drains. */
static bool ownership_release(struct ownership *ownership, bool releases_all)
{
    LIST_EACH (link, &ownership->partitions) {
        if ((releases_all || partition_of(link)->is_revoked) && !partition_of(link)->is_drained) {
            return false;
        }
    }
    LIST_EACH (link, &ownership->partitions) {
        if (releases_all || partition_of(link)->is_revoked) {
            list_remove(link);
            if (ownership->ops->release) {
                ownership->ops->release(ownership, partition_of(link));
            }
        }
    }
    ownership->owes_release = false;
    return true;
}

static void ownership_on_review(void *data);

static void ownership_on_closed(void *data)
{
    struct ownership *ownership = data;
    ownership->consumer = NULL;
    ownership->is_closing = false;
    timer_stop(&ownership->review);
    ownership_on_review(ownership);
}

static void ownership_on_review(void *data)
{
    struct ownership *ownership = data;
    if (ownership->is_closing) {
        return;
    }
    if (ownership->consumer == NULL) {
        if (ownership->is_stopping) {
            ownership->has_stopped = true;
        } else if (ownership->needs_restart && !ownership->is_suspended) {
            ownership->needs_restart = false;
            ownership->ops->rejoin(ownership);
        }
    } else if (ownership_is_leaving(ownership) && ownership_release(ownership, true)) {
        ownership->is_closing = true; /* This answers a revoke too. */
        consumer_close(ownership->consumer, ownership_on_closed, ownership);
    } else if (ownership->owes_release && !ownership->needs_restart &&
               ownership_release(ownership, false)) {
        consumer_release(ownership->consumer);
    }
    ownership->ops->on_change(ownership);
}

void ownership_init(struct ownership *ownership, struct loop *loop, const struct ownership_ops *ops)
{
    *ownership = (struct ownership){.ops = ops};
    list_init(&ownership->partitions);
    timer_init(&ownership->review, loop, ownership_on_review, ownership);
}

bool ownership_consume(struct ownership *ownership, struct transport *transport,
                       const struct consumer_spec *spec, struct error *err)
{
    CHECK(ownership->consumer == NULL && !ownership->is_stopping);
    ownership->needs_restart = false;
    ownership->callbacks = *spec->callbacks;
    ownership->callbacks.on_assign = ownership_on_assign;
    ownership->callbacks.on_revoke = ownership_on_revoke;
    ownership->callbacks.on_needs_restart = ownership_on_needs_restart;
    struct consumer_spec own = *spec;
    own.callbacks = &ownership->callbacks;
    own.data = ownership;
    ownership->consumer = transport_consume(transport, &own, err);
    if (ownership->consumer && ownership->is_suspended) {
        ownership->needs_restart = true;
        ownership_review_soon(ownership);
    }
    return ownership->consumer != NULL;
}

void ownership_join_empty(struct ownership *ownership)
{
    ownership_on_assign(ownership, NULL, 0);
}

void ownership_drained(struct ownership *ownership, struct partition *partition)
{
    partition->is_drained = true;
    ownership_review_soon(ownership);
}

void ownership_drop(struct ownership *ownership, struct partition *partition)
{
    list_remove(&partition->link);
    consumer_drop(ownership->consumer, partition);
    ownership_review_soon(ownership);
}

void ownership_review_soon(struct ownership *ownership)
{
    if (!ownership->has_stopped) {
        timer_soon(&ownership->review);
    }
}

void ownership_restart(struct ownership *ownership, int64_t patience_ms)
{
    ownership->needs_restart = true;
    ownership->has_joined = false;
    ownership_drain_all(ownership, patience_ms);
}

void ownership_suspend(struct ownership *ownership, bool is_suspended)
{
    if (ownership->is_suspended == is_suspended) {
        return;
    }
    ownership->is_suspended = is_suspended;
    if (is_suspended && ownership->consumer) {
        ownership_restart(ownership, DURATION_MS_MAX);
    }
    ownership_review_soon(ownership);
}

void ownership_stop(struct ownership *ownership, int64_t patience_ms)
{
    ownership->is_stopping = true;
    ownership_drain_all(ownership, patience_ms);
}
