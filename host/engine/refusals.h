/* The records whose effects were refused for good in a transaction. That was rolled back, so each
 * is read again, and is then dead-lettered in place of being handled. A zeroed table has none. */
#pragma once

#include "base/table.h"
#include "engine/effect.h"

struct refusal {
    struct table_node node;
    enum effect_kind kind; /* Of its dead letter. */
    enum cause cause;
    char *reason;
    char place[];
};

/* Returns false if the job has nowhere else to go, because its dead letter was refused. */
bool refusals_add(struct table *refusals, const struct job *job, enum effect_kind refused,
                  const struct error *err);

/* NULL if there is none. */
const struct refusal *refusals_find(const struct table *refusals, const struct job *job);

/* Its dead letter has been committed. */
void refusals_remove(struct table *refusals, const struct job *job);

void refusals_free(struct table *refusals);
