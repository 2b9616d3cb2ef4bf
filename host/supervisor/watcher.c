/* A look lists the files with `stat`. They are read once the looks have agreed on something new for
 * long enough, and now and then regardless, for the changes that `stat` does not show. */
#include "supervisor/watcher.h"

#include "base/memory.h"
#include "base/units.h"
#include "supervisor/file_events.h"

enum {
    /* How long the files must stay as they are. One whole file that has been saved alone is most
     * likely all there is to come, and is reported early, so that its trial runs meanwhile. */
    SETTLE_MS = 200,
    SETTLE_ONE_SAVE_MS = 80,
    SETTLE_EARLY_MS = 20,
    SETTLE_FORCED_MS = 5,
    UNFINISHED_GRACE_MS = 1500,

    LOOK_INTERVAL_MS = 100,
    LOOK_BEHIND_EVENTS_INTERVAL_MS = 1000,
    READ_INTERVAL_MS = 2000,
    DISTRUST_MS = 10 * 60 * 1000, /* In file events, after a change that came without one. */

    /* An interval is at least this many times its work, so that a large tree costs little. */
    EVENT_REST_FACTOR = 10,
    LOOK_REST_FACTOR = 50,
    READ_REST_FACTOR = 200,

};

struct watcher {
    struct watcher_spec spec;
    const struct script_tree *serving;
    struct file_events *events;
    bool watches_every_folder;
    int64_t distrust_ends_ms;
    struct timer timer;

    struct script_tree seen; /* The last look: as much as was listed, if it failed. */
    int64_t looked_ms;
    int64_t look_took_ns;
    int64_t changed_ms; /* When a look last differed from the one before. */

    /* From the first such look, until the files have come to rest. */
    bool is_settling;
    int64_t settling_since_ms;
    struct script_tree before; /* The look before that one. */
    bool has_read_early;

    int64_t read_due_ms;
    bool forced;
    char *reported; /* The version, or the error, of the last report. */
};

/* ---- Looking ---- */

static void watcher_on_folder(void *data, const char *path)
{
    struct watcher *watcher = data;
    if (watcher->spec.polls) {
        file_events_watch(watcher->events, path);
    }
}

/* True if the files are as the look before found them. */
static bool watcher_look(struct watcher *watcher)
{
    int64_t began_ns = loop_precise_ns(watcher->spec.loop);
    file_events_read(watcher->events); /* First, so that the listing shows all that they tell. */
    struct script_tree tree;
    struct error err; /* If it lasts, watcher_read() reports it. */
    (void)script_tree_scan(&tree, watcher->serving->folders, watcher->serving->folder_count,
                           watcher->spec.excluded,
                           &(struct folder_visitor){watcher_on_folder, watcher}, &err);
    watcher->watches_every_folder = file_events_sweep(watcher->events);
    watcher->look_took_ns = loop_precise_ns(watcher->spec.loop) - began_ns;
    watcher->looked_ms = (began_ns + watcher->look_took_ns) / NS_PER_MS;

    bool same = script_tree_looks_same(&tree, &watcher->seen);
    if (!same && !watcher->is_settling) {
        watcher->is_settling = true;
        watcher->settling_since_ms = watcher->looked_ms;
        watcher->before = watcher->seen;
        watcher->spec.on_settling(watcher->spec.data, true);
    } else {
        script_tree_free(&watcher->seen);
    }
    watcher->seen = tree;
    if (!same) {
        watcher->changed_ms = watcher->looked_ms;
        watcher->has_read_early = false;
    }
    return same;
}

static bool watcher_awaits_a_file(const struct watcher *watcher)
{
    /* This counts from the first change, since a file such as a log is never closed. */
    if (file_events_is_writing(watcher->events) &&
        watcher->looked_ms - watcher->settling_since_ms < UNFINISHED_GRACE_MS) {
        return true;
    }
    if (watcher->looked_ms - watcher->changed_ms >= UNFINISHED_GRACE_MS) {
        return false;
    }
    for (size_t i = 0; i < watcher->serving->file_count; i++) {
        const struct script_file *was = &watcher->serving->files[i];
        const struct script_file *is = script_tree_find(&watcher->seen, was);
        if (is == NULL || (is->info.st_size == 0 && was->info.st_size > 0)) {
            return true;
        }
    }
    return false;
}

static bool watcher_sees_one_save(const struct watcher *watcher)
{
    const struct script_file *file = script_tree_only_change(&watcher->before, &watcher->seen);
    return file && file_events_saved_last(watcher->events, file->path) &&
           !file_events_is_writing(watcher->events);
}

/* ---- Reading ---- */

/* Takes `tree`. `err` is NULL if it was read. */
static void watcher_report(struct watcher *watcher, struct script_tree *tree,
                           const struct error *err)
{
    char version[SCRIPT_VERSION_BYTES + 1] = "";
    if (err == NULL) {
        script_tree_hash(tree, version);
    }
    const char *finding = err ? err->message : version;
    bool forced = watcher->forced;
    if (!forced && strcmp(finding, watcher->reported) == 0) {
        script_tree_free(tree);
        return;
    }
    watcher->forced = false;
    free(watcher->reported);
    watcher->reported = memory_strdup(finding);
    if (err) {
        script_tree_free(tree);
        watcher->spec.on_failure(watcher->spec.data, err);
    } else {
        watcher->spec.on_change(watcher->spec.data, tree, forced);
    }
}

/* Returns false, and reports nothing, if the files changed while they were read, and so may be a
 * mix of two versions. An early read leaves it to the next one to report a failure. */
static bool watcher_read(struct watcher *watcher, bool is_early)
{
    int64_t began_ns = loop_precise_ns(watcher->spec.loop);
    struct script_tree tree;
    struct error err;
    bool ok = script_tree_scan(&tree, watcher->serving->folders, watcher->serving->folder_count,
                               watcher->spec.excluded, NULL, &err) &&
              script_tree_read(&tree, &err);
    bool was_still = script_tree_looks_same(&tree, &watcher->seen);
    if (!watcher_look(watcher) || !was_still || (!ok && is_early)) {
        script_tree_free(&tree);
        return false;
    }
    int64_t rest_ms =
        (loop_precise_ns(watcher->spec.loop) - began_ns) * READ_REST_FACTOR / NS_PER_MS;
    watcher->read_due_ms =
        ((watcher->looked_ms + rest_ms) / READ_INTERVAL_MS + 1) * READ_INTERVAL_MS;
    watcher_report(watcher, &tree, ok ? NULL : &err);
    return true;
}

/* ---- Deciding when ---- */

static void watcher_come_to_rest(struct watcher *watcher)
{
    if (watcher->before.file_count > 0 && !file_events_heard(watcher->events)) {
        watcher->distrust_ends_ms = watcher->looked_ms + DISTRUST_MS;
    }
    watcher->is_settling = false;
    script_tree_free(&watcher->before);
    watcher->spec.on_settling(watcher->spec.data, false);
}

/* Reads the files if they have been still for long enough. Returns when to look again, if they
 * have not come to rest. */
static int64_t watcher_settle(struct watcher *watcher)
{
    if (watcher_awaits_a_file(watcher)) {
        return watcher->looked_ms + LOOK_INTERVAL_MS;
    }
    bool is_one_save = !watcher->forced && watcher_sees_one_save(watcher);
    int64_t settle_ms = watcher->forced ? SETTLE_FORCED_MS
                        : is_one_save   ? SETTLE_ONE_SAVE_MS
                                        : SETTLE_MS;
    int64_t still_ms = watcher->looked_ms - watcher->changed_ms;
    if (still_ms >= settle_ms) {
        if (watcher_read(watcher, false)) {
            watcher_come_to_rest(watcher);
        }
        return watcher->looked_ms + settle_ms;
    }
    if (is_one_save && !watcher->has_read_early) {
        if (still_ms < SETTLE_EARLY_MS) {
            return watcher->changed_ms + SETTLE_EARLY_MS;
        }
        watcher->has_read_early = true;
        (void)watcher_read(watcher, true);
    }
    return watcher->changed_ms + settle_ms;
}

static void watcher_poll_later(struct watcher *watcher)
{
    bool trusts_events =
        watcher->watches_every_folder && watcher->looked_ms >= watcher->distrust_ends_ms;
    int64_t interval_ms = trusts_events ? LOOK_BEHIND_EVENTS_INTERVAL_MS : LOOK_INTERVAL_MS;
    int64_t rest_ms = watcher->look_took_ns * LOOK_REST_FACTOR / NS_PER_MS;
    if (rest_ms > interval_ms) {
        timer_start(&watcher->timer, rest_ms);
    } else {
        timer_start_aligned(&watcher->timer, interval_ms);
    }
}

static void watcher_on_timer(void *data)
{
    struct watcher *watcher = data;
    (void)watcher_look(watcher);
    if (!watcher->is_settling && (watcher->forced || watcher->looked_ms >= watcher->read_due_ms)) {
        (void)watcher_read(watcher, false);
    }
    int64_t due_ms = watcher->is_settling ? watcher_settle(watcher) : 0;
    if (watcher->is_settling) {
        timer_start_at(&watcher->timer, due_ms);
    } else if (watcher->forced) {
        timer_start(&watcher->timer, SETTLE_FORCED_MS);
    } else if (watcher->spec.polls) {
        file_events_forget(watcher->events);
        watcher_poll_later(watcher);
    }
}

static void watcher_on_event(void *data)
{
    struct watcher *watcher = data;
    int64_t due_ms = watcher->looked_ms + watcher->look_took_ns * EVENT_REST_FACTOR / NS_PER_MS;
    if (timer_is_running(&watcher->timer) && due_ms < watcher->timer.due_ms) {
        timer_start_at(&watcher->timer, due_ms);
    }
}

/* ---- Beginning and end ---- */

struct watcher *watcher_new(const struct watcher_spec *spec, const struct script_tree *serving)
{
    struct watcher *watcher = memory_alloc(sizeof *watcher);
    *watcher = (struct watcher){
        .spec = *spec, .serving = serving, .reported = memory_alloc(SCRIPT_VERSION_BYTES + 1)};
    script_tree_hash(serving, watcher->reported);
    timer_init(&watcher->timer, spec->loop, watcher_on_timer, watcher);
    watcher->events = file_events_open(spec->loop, watcher_on_event, watcher);
    if (spec->polls) {
        timer_soon(&watcher->timer);
    }
    return watcher;
}

void watcher_set_serving(struct watcher *watcher, const struct script_tree *serving)
{
    watcher->serving = serving;
}

void watcher_force(struct watcher *watcher)
{
    watcher->forced = true;
    timer_soon(&watcher->timer);
}

void watcher_free(struct watcher *watcher)
{
    timer_stop(&watcher->timer);
    file_events_close(watcher->events);
    script_tree_free(&watcher->seen);
    script_tree_free(&watcher->before);
    free(watcher->reported);
    free(watcher);
}
