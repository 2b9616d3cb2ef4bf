/* The first process of a host: it snapshots and checks the scripts, then keeps workers running. */
#pragma once

#include "base/listener.h"
#include "base/loop.h"
#include "runtime/settings.h"
#include "supervisor/trial.h"

struct supervisor_spec {
    const struct settings *settings;
    const char *const *folders;
    size_t folder_count;
    const struct listener *admin; /* NULL for no admin server. */
    const char *admin_token;      /* May be NULL. */
    struct trial_observer observer;
};

/* Runs `loop` until a signal or a script stops the host. Returns the exit status, having said why
 * if it is a failure. */
int supervisor_run(struct loop *loop, const struct supervisor_spec *spec);
