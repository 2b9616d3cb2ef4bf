/* An effect is something that an attempt has decided, and that must be durable before its job is
 * settled. Each is made at the end of a list, which owns it until the committer does. */
#pragma once

#include "engine/job.h"

/* Of a change to the state log: see changes.h. */
struct effect_hook {
    void (*on_durable)(struct effect_hook *hook);
    void (*on_free)(struct effect_hook *hook);
};

struct effect {
    struct list link;
    enum effect_kind {
        EFFECT_EMIT,   /* An event, a schedule or a cancel from the script. */
        EFFECT_STATE,  /* State or a timer from the script. */
        EFFECT_CHANGE, /* Any other record of the state log, but for a retry. */
        EFFECT_RETRY,
        EFFECT_DEAD_LETTER,
        EFFECT_REFERENCE, /* In place of a dead letter that is too large for its topic. */
    } kind;
    struct engine *engine;
    struct job *job;               /* NULL for an emit that belongs to every job that acks. */
    struct shared_effects *shared; /* The committer's, for such an emit. */
    struct write *write;           /* NULL once it is done. */
    size_t bytes;
    struct effect_hook *hook;    /* May be NULL. */
    struct attempt_group *group; /* These two are the transaction's. */
    uint64_t attempt_number;
};

static inline struct effect *effect_of(const struct list *link)
{
    return CONTAINER_OF(link, struct effect, link);
}

/* Takes `write`. */
struct effect *effects_add(struct list *effects, struct engine *engine, struct job *job,
                           enum effect_kind kind, struct write *write);

/* These two put the job in the state that waits for the effect. With no dead-letter topic there is
 * no effect, and the event is dropped. */
void effects_add_retry(struct list *effects, struct job *job, const char *topic,
                       struct retry_action action);
void effects_add_dead_letter(struct list *effects, struct job *job, enum effect_kind kind);

/* Logs, counts and sends the notices for an effect that has become durable. */
void effect_report(const struct effect *effect);

/* The reason for the dead letter of a job whose effect was refused for good. Free the result. */
char *effect_explain_refusal(enum effect_kind kind, const struct job *job, const struct error *err);

/* These abandon the writes that are not done, which may still land if they have been sent. */
void effect_free(struct effect *effect);
void effects_free(struct list *effects);
