/* A group holds every keyspace that its attempts touched, and any other whose offsets have moved.
 */
#include "engine/attempt_group.h"

#include <stdlib.h>

#include "base/memory.h"
#include "engine/changes.h"
#include "engine/checkpoint.h"
#include "engine/refusals.h"

/* One group is written while the next waits, both in memory. */
enum { GROUP_BYTES_MAX = 6 * 1024 * 1024 };

static struct job *job_at(const struct list *link)
{
    return CONTAINER_OF(link, struct job, link);
}

/* ---- Gathering ---- */

static struct attempt_group *group_after(const struct list *groups, const struct list *link)
{
    return link->next == groups ? NULL : CONTAINER_OF(link->next, struct attempt_group, link);
}

struct attempt_group *attempt_groups_first(const struct list *groups)
{
    return group_after(groups, groups);
}

static struct attempt_group *groups_gathering(struct list *groups)
{
    struct attempt_group *group = CONTAINER_OF(groups->prev, struct attempt_group, link);
    if (list_is_empty(groups) || group->is_sealed || group->bytes >= GROUP_BYTES_MAX) {
        group = memory_zeroed(1, sizeof *group);
        list_init(&group->effects);
        list_init(&group->jobs);
        list_append(groups, &group->link);
    }
    return group;
}

static void group_free(struct attempt_group *group)
{
    effects_free(&group->effects);
    for (struct list *link; (link = list_shift(&group->jobs));) {
        job_at(link)->abandon = NULL;
    }
    list_remove(&group->link);
    free(group->offsets);
    free((void *)group->sources);
    free(group);
}

void attempt_groups_drop(struct list *groups)
{
    for (struct list *link; (link = list_shift(groups));) {
        group_free(CONTAINER_OF(link, struct attempt_group, link));
    }
}

void attempt_groups_add(struct list *groups, uint64_t number, struct job *const *jobs, size_t count,
                        struct list *effects)
{
    struct attempt_group *group = groups_gathering(groups);
    for (struct list *link; (link = list_shift(effects));) {
        struct effect *effect = effect_of(link);
        effect->group = group;
        effect->attempt_number = number;
        group->bytes += effect->bytes;
        list_append(&group->effects, link);
        /* Only a record's last value in a transaction can ever be seen. */
        const struct change *previous = effect->hook ? change_previous(change_of(effect)) : NULL;
        if (previous && previous->effect->group == group &&
            previous->effect->kind == EFFECT_STATE) {
            group->bytes -= previous->effect->bytes;
            effect_free(previous->effect);
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (jobs[i]) {
            CHECK(jobs[i]->state > JOB_RUNNING);
            jobs[i]->attempt_number = number;
            list_append(&group->jobs, &jobs[i]->link);
            group->bytes += jobs[i]->entry.bytes;
            /* Reading further ahead would only take memory. */
            if (group->bytes >= GROUP_BYTES_MAX) {
                consumer_hold(jobs[i]->owner->consumer, true);
            }
        }
    }
}

/* ---- Sealing ---- */

static bool keyspace_has_news(const struct keyspace *keyspace)
{
    bool has_news = keyspace->is_committing;
    LIST_EACH (link, &keyspace->sources) {
        const struct partition_state *source = keyspace_source_of(link);
        has_news =
            has_news || (position_is_known(source->stored) && source->phase != PARTITION_DRAINED &&
                         !position_equal(source->stored, source->checkpointed));
    }
    return has_news && keyspace->is_started;
}

static void group_add_keyspace(struct attempt_group *group, struct keyspace *keyspace,
                               bool has_full_successor)
{
    keyspace->is_committing = true;
    keyspace->committing_from = keyspace->log.read;
    LIST_EACH (link, &keyspace->sources) {
        struct partition_state *source = keyspace_source_of(link);
        struct transaction_offset offset = {source->partition,
                                            checkpoint_add(&group->effects, source)};
        consumer_hold(source->consumer, has_full_successor);
        if (position_is_known(offset.offset)) {
            checkpoint_add_origin(&group->effects, keyspace);
            source->checkpointed = offset.offset;
            group->sources[group->source_count] = source;
            group->offsets[group->source_count++] = offset;
        }
    }
}

struct attempt_group *attempt_groups_seal(struct list *groups, struct engine *engine)
{
    groups_gathering(groups);
    struct attempt_group *group = attempt_groups_first(groups);
    if (group->is_sealed) {
        return group;
    }
    LIST_EACH (link, &group->jobs) {
        job_at(link)->entry.is_finished = true;
        job_at(link)->owner->keyspace->is_committing = true;
    }
    LIST_EACH (link, &group->effects) {
        if (effect_of(link)->hook) {
            change_of(effect_of(link))->keyspace->is_committing = true;
        }
    }
    const struct attempt_group *next = group_after(groups, &group->link);
    group->sources = (struct partition_state **)memory_zeroed(engine->partition_count + 1,
                                                              sizeof *group->sources);
    group->offsets = memory_zeroed(engine->partition_count + 1, sizeof *group->offsets);
    LIST_EACH (link, &engine->keyspaces) {
        if (keyspace_has_news(keyspace_of(link))) {
            group_add_keyspace(group, keyspace_of(link), next && next->bytes >= GROUP_BYTES_MAX);
        }
    }
    if (group->source_count == 0) {
        CHECK(list_is_empty(&group->jobs) && list_is_empty(&group->effects));
        group_free(group);
        return NULL;
    }
    group->is_sealed = true;
    return group;
}

/* ---- Finishing ---- */

void attempt_group_finish(struct attempt_group *group, struct engine *engine)
{
    for (struct list *link; (link = list_shift(&group->effects));) {
        effect_report(effect_of(link));
        effect_free(effect_of(link));
    }
    LIST_EACH (link, &engine->keyspaces) {
        struct keyspace *keyspace = keyspace_of(link);
        if (keyspace->is_committing && state_partition_is_sound(&keyspace->log)) {
            state_partition_advance(&keyspace->log, keyspace->committing_from);
        }
        keyspace->is_committing = false;
    }
    for (struct list *link; (link = list_shift(&group->jobs));) {
        struct job *job = job_at(link);
        if (job->exclusion == EXCLUDED_REFUSED) {
            refusals_remove(&engine->refusals, job);
        }
        job->abandon = NULL;
        partition_state_settle(job->owner, job);
    }
    for (size_t i = 0; i < group->source_count; i++) {
        partition_state_on_transaction(group->sources[i], group->offsets[i].offset);
    }
    group_free(group);
}
