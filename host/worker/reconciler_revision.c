/* A revision's life: loading its scripts, answering what they ask for, and stopping them. */
#include "base/memory.h"
#include "worker/reconciler_internal.h"

/* The on_stop hooks have what is left of the drain timeout, and at least this. */
enum { RECONCILER_ON_STOP_MIN_MS = 2000 };

struct declaration *revision_find_declaration(const struct revision *revision, const char *group)
{
    size_t count = 0;
    struct declaration *declarations = generation_declarations(revision->generation, &count);
    for (size_t i = 0; i < count; i++) {
        if (declarations[i].spec.group && strcmp(declarations[i].spec.group, group) == 0) {
            return &declarations[i];
        }
    }
    return NULL;
}

static void revision_on_stop_request(void *data, int status)
{
    struct reconciler *reconciler = ((struct revision *)data)->reconciler;
    reconciler_stop_subscriptions(reconciler); /* No later event should start meanwhile. */
    reconciler->runtime->on_stop_request(reconciler->runtime->data, status);
}

/* Scripts that have been replaced have no say over a subscription that their successors run. */
static void revision_on_unsubscribe(void *data, const char *group)
{
    struct revision *revision = data;
    struct managed_subscription *managed = reconciler_find(revision->reconciler, group);
    struct declaration *unopened = revision_find_declaration(revision, group);
    if (managed && managed->revision == revision) {
        subscription_stop(managed->subscription);
    } else if (unopened) {
        subscription_spec_free(&unopened->spec);
    }
}

/* Now, so that scripts with a connection that cannot be made do not replace working ones. */
static bool revision_connect(struct revision *revision, struct error *err)
{
    const struct runtime *runtime = revision->reconciler->runtime;
    size_t count = 0;
    struct declaration *declarations = generation_declarations(revision->generation, &count);
    for (size_t i = 0; runtime->settings->role != ROLE_SCHEDULER && i < count; i++) {
        struct subscription_spec *spec = &declarations[i].spec;
        if (!source_connect(&spec->source, runtime->connections, err)) {
            error_wrap(err, "the subscription %s", spec->group);
            return false;
        }
    }
    return true;
}

struct revision *revision_new(struct reconciler *reconciler, const struct scripts *scripts,
                              struct error *err)
{
    struct revision *revision = memory_zeroed(1, sizeof *revision);
    revision->reconciler = reconciler;
    struct generation_owner owner = {.on_stop_request = revision_on_stop_request,
                                     .on_unsubscribe = revision_on_unsubscribe,
                                     .data = revision};
    revision->generation = generation_new(reconciler->runtime, owner, scripts, err);
    if (revision->generation == NULL) {
        free(revision);
        return NULL;
    }
    size_t count = 0;
    const struct sink_spec *specs = generation_sinks(revision->generation, &count);
    if (!revision_connect(revision, err) || !sinks_adopt(reconciler->sinks, specs, count, err)) {
        generation_free(revision->generation);
        free(revision);
        return NULL;
    }
    revision->version = memory_strdup(scripts->version ? scripts->version : "");
    return revision;
}

static void revision_on_stopped(void *data)
{
    struct revision *revision = data;
    struct reconciler *reconciler = revision->reconciler;
    if (revision == reconciler->newest) {
        reconciler->newest = NULL;
        reconciler->notifier.wanted = 0;
    }
    generation_free(revision->generation);
    list_remove(&revision->link);
    free(revision->version);
    free(revision);
    timer_soon(&reconciler->review);
}

/* The newest revision gets the notices of every subscription, and so must outlast them all. */
bool revision_is_needed(const struct revision *revision)
{
    const struct reconciler *reconciler = revision->reconciler;
    if (revision == reconciler->newest) {
        return reconciler->closed == NULL || !list_is_empty(&reconciler->subscriptions);
    }
    LIST_EACH (link, &reconciler->subscriptions) {
        if (managed_subscription_of(link)->revision == revision) {
            return true;
        }
    }
    return false;
}

void revision_stop(struct revision *revision)
{
    revision->state = REVISION_STOPPING;
    generation_stop(revision->generation,
                    reconciler_drain_left_ms(revision->reconciler, RECONCILER_ON_STOP_MIN_MS),
                    revision_on_stopped, revision);
}
