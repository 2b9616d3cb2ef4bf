/* How an attempt ends for one of its events. */
#pragma once

#include "engine/retry.h"
#include "runtime/record.h"

enum disposition {
    DISPOSITION_ACK,
    DISPOSITION_RETRY,
    DISPOSITION_REJECT,
    DISPOSITION_DEAD_LETTER,
    DISPOSITION_COUNT,
};

/* Why an event is given up. lua/neap/disposition.lua numbers the first three likewise. */
enum cause {
    CAUSE_HANDLER, /* The script asked for that. */
    CAUSE_NO_ROUTE,
    CAUSE_BAD_RESULT, /* The handler returned what is no disposition. */
    CAUSE_REJECTED,
    CAUSE_ATTEMPTS,
    CAUSE_REFUSED, /* The broker would not take one of its effects. */
    CAUSE_CRASH,
    CAUSE_SKIPPED,
    CAUSE_COUNT,
};

struct outcome {
    enum disposition disposition;
    enum cause cause;    /* Of DISPOSITION_DEAD_LETTER. */
    struct slice reason; /* Borrowed for the call. May be null. */
    struct retry_request retry;
};

/* It is left to the back-off, as an error is. */
static inline bool outcome_is_failure(const struct outcome *outcome)
{
    return outcome->disposition == DISPOSITION_RETRY &&
           outcome->retry.delay_ms == RETRY_DELAY_BACKOFF;
}

struct origin;

/* Sees each outcome before it is acted on. It must call nothing back. `type` is null if the record
 * cannot be read. */
struct outcome_observer {
    void (*on_outcome)(void *data, const char *group, const struct record *record,
                       struct slice type, const struct outcome *outcome);
    void *data;

    /* These are for `neap try`, whose records are copies. */
    void (*find_origin)(void *data, const struct record *copy, struct origin *origin);
    bool ends_retries; /* An event that would be retried is dropped. */
};
