/* Watches one worker process through its watchdog page: interrupts Lua that runs for too long,
 * kills the worker if that does not help, and says afterwards which record may be to blame for its
 * end. */
#pragma once

#include "runtime/suspects.h"
#include "supervisor/child.h"

struct watchdog;

/* The caller passes `*watchdog_page_fd` to the worker, and closes it. Returns NULL on failure. */
struct watchdog *watchdog_new(struct loop *loop, const struct settings *settings,
                              int *watchdog_page_fd, struct error *err);

/* Borrows `child`. Free the watchdog when that exits. */
void watchdog_start(struct watchdog *watchdog, struct child *child);

/* Call it at each WATCHDOG_PAGE_WAKE_SIGNAL, whichever worker sent that. */
void watchdog_wake(struct watchdog *watchdog);

/* How long the Lua that the worker is running, or ran last, may go on without yielding. */
int64_t watchdog_limit_ms(const struct watchdog *watchdog);

void watchdog_free(struct watchdog *watchdog);

/* How the worker ended, to follow "it" in a sentence. */
const char *watchdog_cause(const struct watchdog *watchdog, const struct child_exit *outcome);

/* If the worker ended in a handler, makes that record a suspect, or gives a suspect that ran alone
 * its verdict. Returns the record's entry, or NULL if there was none. */
const struct suspect *watchdog_blame(const struct watchdog *watchdog,
                                     const struct child_exit *outcome, struct suspects *suspects);
