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

struct outcome {
    enum disposition disposition;
    struct slice reason; /* Borrowed for the call. May be null. */
    struct retry_request retry;
};

/* Sees each outcome before it is acted on. It must call nothing back. */
struct outcome_observer {
    void (*on_outcome)(void *data, const char *group, const struct record *record,
                       const struct outcome *outcome);
    void *data;
};
