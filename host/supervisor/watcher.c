/* A look lists the files with `stat`. They are read when two looks in a row agree on something new,
 * and now and then regardless, for the changes that `stat` does not show. */
#include "supervisor/watcher.h"

#include "base/memory.h"

enum {
    LOOK_INTERVAL_MS = 100,
    LOOK_FORCED_INTERVAL_MS = 5,
    READ_INTERVAL_MS = 2000,
    MISSING_GRACE_MS = 1500,

    /* An interval is at least this many times its work, so that a large tree costs little. */
    LOOK_REST_FACTOR = 50,
    READ_REST_FACTOR = 200,
};

struct watcher {
    struct watcher_spec spec;
    const struct script_tree *serving;
    struct timer timer;
    struct script_tree seen; /* The last look: as much as was listed, if it failed. */
    int64_t changed_ms;      /* When a look last differed from the one before. */
    int64_t read_due_ms;
    bool forced;
    char *reported; /* The version, or the error, of the last report. */
};

static int64_t watcher_rest_ms(const struct watcher *watcher, int64_t began_ns, int64_t factor,
                               int64_t min_ms)
{
    int64_t rest_ms = (loop_precise_ns(watcher->spec.loop) - began_ns) * factor / 1000000;
    return rest_ms > min_ms ? rest_ms : min_ms;
}

static bool watcher_scan(const struct watcher *watcher, struct script_tree *tree, struct error *err)
{
    return script_tree_scan(tree, watcher->serving->folders, watcher->serving->folder_count,
                            watcher->spec.excluded, err);
}

/* True if the files are as the look before found them. */
static bool watcher_look(struct watcher *watcher)
{
    struct script_tree tree;
    struct error err;
    (void)watcher_scan(watcher, &tree, &err); /* If it lasts, watcher_read() reports it. */
    bool same = script_tree_looks_same(&tree, &watcher->seen);
    script_tree_free(&watcher->seen);
    watcher->seen = tree;
    if (!same) {
        watcher->changed_ms = loop_now_ms(watcher->spec.loop);
        watcher->read_due_ms = watcher->changed_ms;
    }
    return same;
}

static bool watcher_awaits_a_file(const struct watcher *watcher)
{
    if (loop_now_ms(watcher->spec.loop) - watcher->changed_ms >= MISSING_GRACE_MS) {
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

static void watcher_read(struct watcher *watcher)
{
    int64_t began_ns = loop_precise_ns(watcher->spec.loop);
    struct script_tree tree;
    struct error err;
    bool ok = watcher_scan(watcher, &tree, &err) && script_tree_read(&tree, &err);

    /* Files that changed while they were read may be a mix of two versions. */
    if (!script_tree_looks_same(&tree, &watcher->seen) || !watcher_look(watcher)) {
        script_tree_free(&tree);
        return;
    }
    watcher->read_due_ms = loop_now_ms(watcher->spec.loop) +
                           watcher_rest_ms(watcher, began_ns, READ_REST_FACTOR, READ_INTERVAL_MS);
    watcher_report(watcher, &tree, ok ? NULL : &err);
}

static void watcher_on_timer(void *data)
{
    struct watcher *watcher = data;
    int64_t began_ns = loop_precise_ns(watcher->spec.loop);
    bool is_still = watcher_look(watcher);
    int64_t rest_ms = watcher_rest_ms(watcher, began_ns, LOOK_REST_FACTOR, LOOK_INTERVAL_MS);
    if (!is_still) {
        rest_ms = watcher->forced ? LOOK_FORCED_INTERVAL_MS : LOOK_INTERVAL_MS;
    } else if ((watcher->forced || loop_now_ms(watcher->spec.loop) >= watcher->read_due_ms) &&
               !watcher_awaits_a_file(watcher)) {
        watcher_read(watcher);
    }
    if (watcher->spec.polls || watcher->forced) {
        timer_start(&watcher->timer, rest_ms);
    }
}

struct watcher *watcher_new(const struct watcher_spec *spec, const struct script_tree *serving)
{
    struct watcher *watcher = memory_alloc(sizeof *watcher);
    *watcher = (struct watcher){
        .spec = *spec, .serving = serving, .reported = memory_alloc(SCRIPT_VERSION_BYTES + 1)};
    script_tree_hash(serving, watcher->reported);
    timer_init(&watcher->timer, spec->loop, watcher_on_timer, watcher);
    watcher->changed_ms = loop_now_ms(spec->loop);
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
    script_tree_free(&watcher->seen);
    free(watcher->reported);
    free(watcher);
}
