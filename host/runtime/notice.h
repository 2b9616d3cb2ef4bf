/* What the host tells interceptors after the fact. Lower modules send notices up through a
 * notifier, and skip the work of making those that nobody wants. */
#pragma once

#include <stdint.h>

#include "base/slice.h"
#include "runtime/position.h"

enum notice_kind {
    NOTICE_SCHEDULED,
    NOTICE_RETRIED,
    NOTICE_RETRY_EXHAUSTED,
    NOTICE_DEAD_LETTERED,
    NOTICE_COMMITTED,
    NOTICE_PARSE_FAILED,
    NOTICE_RECOVERED, /* A pending schedule was found while catching up on a partition. */
    NOTICE_DELIVERED,
    NOTICE_TOMBSTONED,
    NOTICE_DELIVERY_FAILED,
    NOTICE_KIND_COUNT,
};

/* Borrowed for the call. What is not known is null, or 0 for `attempt`. */
struct notice {
    enum notice_kind kind;
    struct slice id;
    struct slice type;
    struct slice schedule_id;
    struct slice error;
    struct slice topic;
    const char *group;
    bool has_position;
    int32_t partition;
    struct position offset;
    int32_t attempt;
};

struct notifier {
    uint32_t wanted; /* One bit for each kind. */

    /* Runs scripts, which may queue writes. It calls nothing else back before it returns. */
    void (*notify)(struct notifier *notifier, const struct notice *notice);
};

static inline bool notifier_wants(const struct notifier *notifier, enum notice_kind kind)
{
    return (notifier->wanted >> kind & 1U) != 0;
}
