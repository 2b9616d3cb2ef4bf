/* Carries out what operators ask of one subscription through the control topic, and replies there.
 * docs/applications.md lists the records, and lua/neap/commands/group/ writes them. */
#pragma once

#include "engine/engine.h"
#include "produce/control_topic.h"

struct operator_link {
    bool is_paused; /* The engine may also be, until that is known. */

    /* The rest is private. */
    struct engine *engine;
    bool (*leave)(void *data, bool must_leave);
    void *data;
    struct control_watcher watcher;
    struct timer review;
    struct properties replies; /* By the key of the command, while that stands. */
};

/* Borrows `engine`, and sets its pause and its skips from now on. `leave` has the subscription
 * leave its group or come back, and returns whether it is out. */
void operator_link_init(struct operator_link *link, struct engine *engine,
                        bool (*leave)(void *data, bool must_leave), void *data);

void operator_link_free(struct operator_link *link);
