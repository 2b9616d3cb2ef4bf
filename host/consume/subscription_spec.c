/* Compares and frees the specs of subscriptions. */
#include "consume/subscription_spec.h"

bool subscription_spec_has_topic(const struct subscription_spec *spec, const char *topic)
{
    for (size_t i = 0; i < spec->topic_count; i++) {
        if (strcmp(spec->topics[i], topic) == 0) {
            return true;
        }
    }
    return false;
}

bool subscription_spec_reads_the_same(const struct subscription_spec *a,
                                      const struct subscription_spec *b)
{
    bool is_same =
        a->source.connection == b->source.connection && a->topic_count == b->topic_count &&
        properties_equal(&a->properties, &b->properties) && a->is_broadcast == b->is_broadcast &&
        a->partition_count == b->partition_count &&
        a->engine.is_transactional == b->engine.is_transactional &&
        a->engine.has_state == b->engine.has_state &&
        /* Timers and records must never overlap, as they may while lanes are sorted anew. */
        (!a->engine.has_state || a->engine.ordering == b->engine.ordering);
    for (size_t i = 0; is_same && i < a->partition_count; i++) {
        is_same = a->partitions[i] == b->partitions[i];
    }
    for (size_t i = 0; is_same && i < a->topic_count; i++) {
        is_same = subscription_spec_has_topic(b, a->topics[i]);
    }
    return is_same;
}

/* The scripts declare topics for the host's cluster alone. */
struct topic_spec subscription_spec_topic(const struct subscription_spec *spec,
                                          const struct runtime *runtime, enum topic_purpose purpose,
                                          const char *name)
{
    return publisher_topic_spec(source_is_remote(&spec->source) ? spec->source.connection->publisher
                                                                : runtime->publisher,
                                purpose, name);
}

void subscription_spec_free(struct subscription_spec *spec)
{
    for (size_t i = 0; i < spec->topic_count; i++) {
        free(spec->topics[i]);
    }
    free((void *)spec->topics);
    free(spec->partitions);
    saved_positions_free(&spec->saved);
    predecessor_free(&spec->predecessor);
    free(spec->group);
    engine_spec_free(&spec->engine);
    properties_free(&spec->properties);
    source_free(&spec->source);
    *spec = (struct subscription_spec){0};
}
