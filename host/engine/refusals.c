/* A table by the record's place. */
#include "engine/refusals.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/memory.h"
#include "engine/job.h"

static char *job_place(const struct job *job)
{
    const struct record *record = &job->received.record;
    return memory_printf("%s/%" PRId32 "/%s/%" PRId64, record->topic, record->partition,
                         POSITION_TEXT(record->offset), record->timestamp_ms);
}

static struct refusal *refusal_of(const struct table *refusals, const struct job *job)
{
    char *place = job_place(job);
    struct table_node *node = table_find(refusals, slice_of(place));
    free(place);
    return node ? CONTAINER_OF(node, struct refusal, node) : NULL;
}

static void refusal_free(struct table *refusals, struct refusal *refusal)
{
    table_remove(refusals, &refusal->node);
    free(refusal->reason);
    free(refusal);
}

const struct refusal *refusals_find(const struct table *refusals, const struct job *job)
{
    return refusal_of(refusals, job);
}

void refusals_remove(struct table *refusals, const struct job *job)
{
    struct refusal *refusal = refusal_of(refusals, job);
    if (refusal) {
        refusal_free(refusals, refusal);
    }
}

bool refusals_add(struct table *refusals, const struct job *job, enum effect_kind refused,
                  const struct error *err)
{
    bool was_letter = job->state == JOB_DEAD_LETTERING;
    bool needs_reference = refused == EFFECT_DEAD_LETTER && err->code == ERROR_TOO_LARGE;
    char *place = job_place(job);
    struct refusal *refusal = memory_zeroed(1, sizeof *refusal + strlen(place));
    refusal->kind = needs_reference ? EFFECT_REFERENCE : EFFECT_DEAD_LETTER;
    refusal->cause = was_letter ? job->cause : CAUSE_REFUSED;
    refusal->reason = !was_letter   ? effect_explain_refusal(refused, job, err)
                      : job->reason ? memory_strdup(job->reason)
                                    : NULL;
    refusals_remove(refusals, job);
    table_insert(refusals, &refusal->node, slice_copy(slice_of(place), &(char *){refusal->place}));
    free(place);
    return !was_letter || needs_reference;
}

void refusals_free(struct table *refusals)
{
    for (struct table_node *node = table_next(refusals, NULL); node;) {
        struct refusal *refusal = CONTAINER_OF(node, struct refusal, node);
        node = table_next(refusals, node);
        refusal_free(refusals, refusal);
    }
    table_free(refusals);
}
