/* Starts, replaces, reloads and stops the worker processes. */
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/output.h"
#include "base/recent_errors.h"
#include "runtime/memberships.h"
#include "supervisor/pool_internal.h"
#include "worker/worker.h"

enum {
    RESTART_DELAY_MIN_MS = 100,
    RESTART_DELAY_MAX_MS = 10000,
    PROBATION_DEATHS_MAX = 2, /* One may be chance. */
    HEALTHY_LIFE_MS = 30000,  /* A worker that lasts this long resets the back-off. */
};

static void pool_finish_if_empty(struct pool *pool)
{
    for (size_t i = 0; i < pool->count; i++) {
        if (pool->slots[i].child) {
            return;
        }
    }
    timer_stop(&pool->drain_deadline);
    timer_soon(&pool->stopped_timer);
}

static void pool_share_suspects(struct pool *pool)
{
    for (size_t i = 0; i < pool->count; i++) {
        if (pool->slots[i].child) {
            control_send_suspects(child_control(pool->slots[i].child), &pool->suspects);
        }
    }
}

static void slot_set_status(struct slot *slot, yyjson_val *status)
{
    yyjson_mut_doc_free(slot->status);
    slot->status = NULL;
    slot->asked = false;
    if (status) {
        slot->status = yyjson_mut_doc_new(NULL);
        yyjson_mut_doc_set_root(slot->status, yyjson_val_mut_copy(slot->status, status));
    }
    slot->pool->callbacks->on_change(slot->pool->data);
}

static void pool_end_outage_if_over(struct pool *pool)
{
    for (size_t i = 0; i < pool->count; i++) {
        if (pool->slots[i].cut_off) {
            return;
        }
    }
    if (pool->outage.problem[0] != '\0') {
        pool->outage = (struct outage){0};
        pool->callbacks->on_outage(pool->data, NULL);
    }
}

static void slot_on_outage(struct slot *slot, yyjson_val *body)
{
    struct pool *pool = slot->pool;
    slot->cut_off = yyjson_is_obj(body);
    if (!slot->cut_off) {
        pool_end_outage_if_over(pool);
        return;
    }
    struct outage outage;
    outage_from_json(&outage, body);
    if (outage_is_news(&outage, &pool->outage)) {
        pool->outage = outage;
        pool->callbacks->on_outage(pool->data, &outage);
    }
}

static void slot_on_message(void *data, enum control_type type, yyjson_val *body)
{
    struct slot *slot = data;
    struct pool *pool = slot->pool;
    slot->heard_ms = loop_now_ms(pool->loop);
    if (type == CONTROL_STATUS) {
        slot->has_run = true;
        slot->owes_probation = false;
        slot_set_status(slot, body);
    } else if (type == CONTROL_METRICS) {
        metrics_apply_changes(pool->metrics, body, slot->index);
    } else if (type == CONTROL_STOP_REQUEST) {
        pool->callbacks->on_stop_request(pool->data, yyjson_get_int(body));
    } else if (type == CONTROL_RELOADED) {
        slot->reloads_pending--;
        if (yyjson_is_str(body)) {
            pool->callbacks->on_reload_refusal(pool->data, slot->index, yyjson_get_str(body));
        }
        pool->callbacks->on_change(pool->data);
    } else if (type == CONTROL_REGRESSION && !pool->stopping) {
        pool->callbacks->on_regression(pool->data, yyjson_get_str(yyjson_obj_get(body, "version")),
                                       yyjson_get_str(yyjson_obj_get(body, "finding")));
    } else if (type == CONTROL_OUTAGE) {
        slot_on_outage(slot, body);
    } else if (type == CONTROL_REFUSAL) {
        struct error err;
        error_set(&err, ERROR_INVALID, "%s", yyjson_get_str(body));
        slot->refused = true;
        if (slot->is_replacement) {
            LOG(LOG_ERROR, "worker cannot start", log_integer("index", slot->index),
                log_text("error", err.message));
        } else {
            pool->callbacks->on_refusal(pool->data, &err);
        }
    }
}

static void slot_replace_later(struct slot *slot, const char *cause)
{
    if (loop_now_ms(slot->pool->loop) - slot->spawned_ms >= HEALTHY_LIFE_MS) {
        slot->restart_delay_ms = RESTART_DELAY_MIN_MS;
    }
    LOG(LOG_ERROR, "worker ended; replacing it", log_integer("index", slot->index),
        log_text("cause", cause), log_integer("delay_ms", slot->restart_delay_ms));
    timer_start(&slot->spawn_timer, slot->restart_delay_ms);
    slot->restart_delay_ms *= 2;
    if (slot->restart_delay_ms > RESTART_DELAY_MAX_MS) {
        slot->restart_delay_ms = RESTART_DELAY_MAX_MS;
    }
}

/* A signal to the whole process group can reach a worker before it has set up its own handling,
 * and so before it has any work to lose. */
static bool exit_is_clean(const struct child_exit *outcome)
{
    return outcome->signal == 0 ? outcome->status == 0
                                : outcome->signal == SIGINT || outcome->signal == SIGTERM;
}

static bool slot_is_on_probation(const struct slot *slot)
{
    return slot->owes_probation || slot->reloads_pending > 0 ||
           yyjson_mut_is_true(
               yyjson_mut_obj_get(yyjson_mut_doc_get_root(slot->status), "probation"));
}

bool pool_is_on_probation(const struct pool *pool)
{
    for (size_t i = 0; i < pool->count; i++) {
        if (slot_is_on_probation(&pool->slots[i])) {
            return true;
        }
    }
    return false;
}

/* The scripts are blamed before the event is. `suspect` is NULL if no handler was running. */
static bool slot_rolls_back_for(struct slot *slot, const struct suspect *suspect, const char *cause)
{
    struct pool *pool = slot->pool;
    struct error finding;
    if (!slot->owes_probation) {
        return false;
    }
    if (suspect && suspect->verdict) {
        error_set(&finding, ERROR_INVALID, "a handler of %s ends its worker: %s",
                  suspect->place.group, suspect->verdict);
    } else if (suspect == NULL && ++slot->probation_deaths >= PROBATION_DEATHS_MAX) {
        error_set(&finding, ERROR_INVALID, "a worker keeps ending outside its handlers: it %s",
                  cause);
    } else {
        return false;
    }
    return pool->callbacks->on_regression(pool->data, pool->scripts->version, finding.message);
}

static void slot_blame(struct slot *slot, const struct child_exit *outcome)
{
    const struct suspect *suspect = watchdog_blame(slot->watchdog, outcome, &slot->pool->suspects);
    if (slot_rolls_back_for(slot, suspect, watchdog_cause(slot->watchdog, outcome)) ||
        suspect == NULL) {
        return;
    }
    const struct place *place = &suspect->place;
    LOG(LOG_WARN,
        suspect->verdict ? "an event ended a worker alone, and will be dead-lettered"
                         : "a worker ended during an event, which will be run alone",
        log_text("group", place->group), log_text("topic", place->topic),
        log_integer("partition", place->partition), LOG_POSITION("offset", place->offset));
    /* Each such death is a step towards a dead letter, unless the kernel or an operator caused it.
     */
    if (suspect->verdict || outcome->signal != SIGKILL) {
        slot->restart_delay_ms = RESTART_DELAY_MIN_MS;
    }
    pool_share_suspects(slot->pool);
}

static void slot_on_exit(void *data, const struct child_exit *outcome)
{
    struct slot *slot = data;
    struct pool *pool = slot->pool;
    slot->owes_probation =
        slot_is_on_probation(slot) && probation_kind_judges(pool->scripts->probation);
    slot->reloads_pending = 0;
    recent_errors_adopt(yyjson_mut_obj_get(yyjson_mut_doc_get_root(slot->status), "errors"),
                        slot->index);
    slot->child = NULL;
    metrics_forget_worker(pool->metrics, slot->index);
    slot->cut_off = false;
    slot_set_status(slot, NULL);
    const char *cause = watchdog_cause(slot->watchdog, outcome);
    if (!pool->stopping) {
        slot_blame(slot, outcome);
        slot_replace_later(slot, cause);
    } else if (!exit_is_clean(outcome)) {
        pool->clean = false;
        LOG(slot->refused ? LOG_DEBUG : LOG_ERROR, "worker did not stop cleanly",
            log_integer("index", slot->index), log_text("cause", cause));
    }
    watchdog_free(slot->watchdog);
    if (pool->stopping) {
        pool_finish_if_empty(pool);
    }
}

static void slot_spawn(struct slot *slot, const struct control_start *start, struct error *err)
{
    struct pool *pool = slot->pool;
    if (slot->memberships_fd < 0) {
        slot->memberships_fd = memberships_new(err);
    }
    if (slot->memberships_fd < 0) {
        return;
    }
    struct child_spec spec = {
        .command = CONTROL_WORKER_COMMAND,
        .start = start,
        .output = CHILD_OUTPUT_SHARED,
        .memberships_fd = slot->memberships_fd,
        .on_message = slot_on_message,
        .on_exit = slot_on_exit,
        .data = slot,
    };
    slot->watchdog = watchdog_new(pool->loop, pool->settings, &spec.watchdog_page_fd, err);
    if (slot->watchdog == NULL) {
        return;
    }
    slot->child = child_spawn(pool->loop, &spec, err);
    close(spec.watchdog_page_fd);
    if (slot->child == NULL) {
        watchdog_free(slot->watchdog);
        return;
    }
    watchdog_start(slot->watchdog, slot->child);
    control_send_suspects(child_control(slot->child), &pool->suspects);
}

static void slot_on_spawn_timer(void *data)
{
    struct slot *slot = data;
    struct pool *pool = slot->pool;
    slot->is_replacement = slot->has_run;
    struct control_start start = {slot->index, *pool->settings, *pool->scripts,
                                  slot->is_replacement, output_id()};
    start.scripts.probation = slot->owes_probation ? PROBATION_RELOADED : PROBATION_NONE;
    start.settings.state_dir =
        memory_printf("%s/worker-%d", pool->settings->state_dir, slot->index);
    struct error err;
    (void)folder_make(start.settings.state_dir, &err); /* Whatever needs it tries again. */
    slot_spawn(slot, &start, &err);
    free(start.settings.state_dir);

    slot->spawned_ms = loop_now_ms(pool->loop);
    slot->heard_ms = slot->spawned_ms;
    if (slot->child) {
        slot->spawns++;
        slot->refused = false;
        LOG(LOG_DEBUG, "worker started", log_integer("index", slot->index),
            log_integer("pid", child_pid(slot->child)));
    } else {
        slot_replace_later(slot, err.message);
    }
}

static void pool_on_drain_deadline(void *data)
{
    LOG(LOG_ERROR, "workers overran the drain timeout; killing them");
    pool_kill(data);
}

static void pool_on_stopped_timer(void *data)
{
    struct pool *pool = data;
    pool->callbacks->on_stopped(pool->data, pool->clean);
}

static void pool_on_wake(void *data, int number)
{
    (void)number;
    struct pool *pool = data;
    for (size_t i = 0; i < pool->count; i++) {
        if (pool->slots[i].child) {
            watchdog_wake(pool->slots[i].watchdog);
        }
    }
}

struct pool *pool_open(struct loop *loop, const struct settings *settings,
                       const struct scripts *scripts, const struct pool_callbacks *callbacks,
                       void *data)
{
    size_t count = (size_t)settings->workers;
    struct pool *pool = memory_zeroed(1, sizeof *pool + count * sizeof pool->slots[0]);
    pool->loop = loop;
    pool->settings = settings;
    pool->scripts = scripts;
    pool->callbacks = callbacks;
    pool->data = data;
    pool->clean = true;
    pool->metrics = metrics_new();
    pool->count = count;
    pool->wake = signal_watch_open(loop, WATCHDOG_PAGE_WAKE_SIGNAL, pool_on_wake, pool);
    timer_init(&pool->drain_deadline, loop, pool_on_drain_deadline, pool);
    timer_init(&pool->stopped_timer, loop, pool_on_stopped_timer, pool);
    for (size_t i = 0; i < count; i++) {
        struct slot *slot = &pool->slots[i];
        *slot = (struct slot){.pool = pool, .index = (int)i, .memberships_fd = -1};
        slot->restart_delay_ms = RESTART_DELAY_MIN_MS;
        timer_init(&slot->spawn_timer, loop, slot_on_spawn_timer, slot);
        timer_soon(&slot->spawn_timer);
    }
    return pool;
}

void pool_reload(struct pool *pool, const struct scripts *scripts)
{
    pool->scripts = scripts;
    for (size_t i = 0; i < pool->count; i++) {
        struct slot *slot = &pool->slots[i];
        slot->owes_probation = slot->owes_probation && probation_kind_judges(scripts->probation);
        slot->probation_deaths = 0;
        if (slot->child) {
            slot->reloads_pending++;
            control_send_reload(child_control(slot->child), scripts);
        } else if (!pool->stopping) {
            timer_soon(&slot->spawn_timer); /* These scripts may be the cure. */
        }
    }
    suspects_clear(&pool->suspects); /* They have done nothing to these scripts. */
    pool_share_suspects(pool);
}

static bool slot_uses_version(const struct slot *slot, const char *version)
{
    yyjson_mut_arr_iter versions = yyjson_mut_arr_iter_with(
        yyjson_mut_obj_get(yyjson_mut_doc_get_root(slot->status), "versions"));
    for (yyjson_mut_val *used; (used = yyjson_mut_arr_iter_next(&versions));) {
        if (yyjson_mut_equals_str(used, version)) {
            return true;
        }
    }
    return false;
}

bool pool_may_use_version(const struct pool *pool, const char *version)
{
    for (size_t i = 0; i < pool->count; i++) {
        /* One that has not caught up may yet load any that were sent to it. */
        const struct slot *slot = &pool->slots[i];
        bool is_behind = slot->status == NULL || slot->reloads_pending > 0;
        if (slot->child && (is_behind || slot_uses_version(slot, version))) {
            return true;
        }
    }
    return strcmp(version, pool->scripts->version) == 0;
}

void pool_stop(struct pool *pool)
{
    CHECK(!pool->stopping);
    pool->stopping = true;
    for (size_t i = 0; i < pool->count; i++) {
        timer_stop(&pool->slots[i].spawn_timer);
        if (pool->slots[i].child) {
            control_send(child_control(pool->slots[i].child), CONTROL_STOP, NULL);
        }
    }
    timer_start(&pool->drain_deadline, pool->settings->drain_timeout_ms + WORKER_CLOSE_SLACK_MS);
    pool_finish_if_empty(pool);
}

void pool_kill(struct pool *pool)
{
    CHECK(pool->stopping);
    for (size_t i = 0; i < pool->count; i++) {
        if (pool->slots[i].child) {
            child_kill(pool->slots[i].child);
        }
    }
}

void pool_free(struct pool *pool)
{
    for (size_t i = 0; i < pool->count; i++) {
        CHECK(pool->slots[i].child == NULL && pool->slots[i].status == NULL);
        if (pool->slots[i].memberships_fd >= 0) {
            close(pool->slots[i].memberships_fd);
        }
    }
    suspects_clear(&pool->suspects);
    signal_watch_close(pool->wake);
    metrics_free(pool->metrics);
    free(pool);
}
