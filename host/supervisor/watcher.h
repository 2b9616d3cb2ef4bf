/* Tells when the script folders have changed and come to rest. File events make it look at once,
 * and it polls as well, because bind mounts and network file systems may send none. */
#pragma once

#include "base/loop.h"
#include "supervisor/script_tree.h"

struct watcher;

struct watcher_spec {
    struct loop *loop;
    const char *excluded; /* As for script_tree_scan(). Borrowed. */
    bool polls;           /* If not, it looks only after watcher_force(). */

    /* The folders differ from the last call, or the look was `forced`. `tree` has been read, and
     * the callee owns what is in it. */
    void (*on_change)(void *data, struct script_tree *tree, bool forced);

    /* Likewise, for folders that cannot be read. */
    void (*on_failure)(void *data, const struct error *err);

    /* The folders have begun to change, or have come to rest and hold what was last reported. A
     * change may be reported in between, but must not serve yet, since more may be on its way. */
    void (*on_settling)(void *data, bool is_settling);
    void *data;
};

/* Watches the folders that `serving` was read from. See watcher_set_serving(). */
struct watcher *watcher_new(const struct watcher_spec *spec, const struct script_tree *serving);

/* Borrows the tree that workers run. A file of it that is found empty or missing is given time to
 * come back, since some editors save in two steps. */
void watcher_set_serving(struct watcher *watcher, const struct script_tree *serving);

/* Has the files read soon, and reported even if they are unchanged. */
void watcher_force(struct watcher *watcher);

/* Not from its callbacks. */
void watcher_free(struct watcher *watcher);
