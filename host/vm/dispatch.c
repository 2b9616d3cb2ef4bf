/* Hands attempts and notices to Lua, and outcomes back. */
#include "vm/bind/bindings.h"
#include "vm/task.h"

enum {
    NOTICE_TIMEOUT_MS = 60000,
    NOTICES_RUNNING_MAX = 10000,
};

/* ---- Attempts ---- */

static void dispatch_fail(struct attempt *attempt, const struct error *err)
{
    LOG(LOG_ERROR, "handler failed", log_text("error", err->message),
        log_slice("topic", attempt->origin.topic),
        log_integer("partition", attempt->origin.partition),
        log_integer("offset", attempt->origin.offset));
    attempt_finish(attempt, &(struct outcome){
                                .disposition = DISPOSITION_RETRY,
                                .reason = slice_of(err->message),
                                .retry = {RETRY_DELAY_BACKOFF, true},
                            });
}

struct outcome dispatch_read_outcome(lua_State *L, int index)
{
    int is_number = 0;
    lua_Integer disposition = lua_tointegerx(L, index, &is_number);
    CHECK(is_number && disposition >= 0 && disposition < DISPOSITION_COUNT);
    struct outcome outcome = {.disposition = (enum disposition)disposition};
    if (outcome.disposition != DISPOSITION_ACK) {
        outcome.reason = vm_to_slice(L, index + 1);
        outcome.retry.delay_ms =
            lua_isnumber(L, index + 2) ? lua_tointeger(L, index + 2) : RETRY_DELAY_BACKOFF;
        outcome.retry.counts = !lua_toboolean(L, index + 3);
    }
    return outcome;
}

static void dispatch_on_handled(struct task *task, const struct error *err)
{
    if (err) {
        dispatch_fail(task->data, err);
        return;
    }
    struct outcome outcome = dispatch_read_outcome(task->thread, 1);
    attempt_finish(task->data, &outcome);
}

static void dispatch_start(struct handler *handler, struct attempt *attempt,
                           const struct cloudevent *event)
{
    struct declaration *declaration = CONTAINER_OF(handler, struct declaration, handler);
    struct error err;
    int function_ref =
        attempt->is_tombstone ? declaration->tombstone_ref : declaration->dispatch_ref;
    struct task *task = task_new(declaration->generation, function_ref, declaration->timeout_ms,
                                 dispatch_on_handled, attempt, &err);
    if (task == NULL) {
        dispatch_fail(attempt, &err);
        return;
    }
    attempt->task = task;
    task->attempt = attempt;
    task->input = event;
    task_run(task);
}

static void dispatch_cancel(struct attempt *attempt)
{
    task_cancel(attempt->task);
}

const struct handler dispatch_handler = {
    .start = dispatch_start,
    .start_batch = dispatch_start_batch,
    .cancel = dispatch_cancel,
};

bool dispatch_is_attempt(const struct task *task)
{
    return task->attempt != NULL;
}

struct attempt *dispatch_attempt(lua_State *L)
{
    struct task *task = task_root(task_current(L));
    if (!dispatch_is_attempt(task)) {
        luaL_error(L, "this call needs a handler");
    }
    return task->data;
}

int dispatch_take_event(lua_State *L)
{
    const struct task *task = task_current(L);
    const struct cloudevent *event = task->ended == dispatch_on_handled ? task->input : NULL;
    if (event == NULL) {
        return luaL_error(L, "there is no event to take");
    }
    lua_event_push(L, event, task->data);
    vm_push_slice(L, event->type);
    return 2;
}

/* ---- Notices ---- */

static void dispatch_on_noticed(struct task *task, const struct error *err)
{
    task->generation->notices_running--;
    if (err) {
        LOG(LOG_ERROR, "interceptor failed", log_text("error", err->message));
    }
}

uint32_t generation_notices_wanted(const struct generation *generation)
{
    return generation->notices_wanted;
}

void generation_notify(struct generation *generation, const struct notice *notice)
{
    struct error err;
    struct task *task = NULL;
    if (generation->notices_running < NOTICES_RUNNING_MAX) {
        task = task_new(generation, generation->notify_ref, NOTICE_TIMEOUT_MS, dispatch_on_noticed,
                        NULL, &err);
    } else {
        error_set(&err, ERROR_TOO_LARGE, "%d interceptors are waiting already",
                  NOTICES_RUNNING_MAX);
    }
    if (task == NULL) {
        LOG(LOG_WARN, "notice dropped", log_text("cause", err.message));
        return;
    }
    generation->notices_running++;
    task->input = notice;
    task_run(task);
}

int dispatch_take_notice(lua_State *L)
{
    struct task *task = task_current(L);
    const struct notice *notice = task->ended == dispatch_on_noticed ? task->input : NULL;
    if (notice == NULL) {
        return luaL_error(L, "there is no notice to take");
    }
    lua_pushinteger(L, notice->kind + 1);
    lua_createtable(L, 0, 8);
    vm_set_slice(L, "id", notice->id);
    vm_set_slice(L, "type", notice->type);
    vm_set_slice(L, "schedule_id", notice->schedule_id);
    vm_set_slice(L, "error", notice->error);
    vm_set_slice(L, "topic", notice->topic);
    vm_set_slice(L, "group", slice_of(notice->group));
    if (notice->has_position) {
        vm_set_number(L, "partition", notice->partition);
        vm_set_number(L, "offset", (double)notice->offset);
    }
    if (notice->attempt > 0) {
        vm_set_number(L, "attempt", notice->attempt);
    }
    return 2;
}
