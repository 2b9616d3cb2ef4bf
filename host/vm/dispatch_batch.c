/* Hands batches to lua/neap/batch.lua, and their outcomes back. */
#include "base/memory.h"
#include "consume/batch.h"
#include "vm/bind/bindings.h"
#include "vm/task.h"

static void dispatch_fail_batch(struct attempt *attempt, const struct error *err)
{
    size_t size = batch_size(attempt->batch);
    LOG(LOG_ERROR, "handler failed", log_text("error", err->message),
        log_text("group", attempt->group), log_integer("batch_size", (int64_t)size));
    struct outcome *outcomes = memory_alloc(size * sizeof *outcomes);
    for (size_t i = 0; i < size; i++) {
        outcomes[i] = (struct outcome){
            .disposition = DISPOSITION_RETRY,
            .reason = slice_of(err->message),
            .retry = {RETRY_DELAY_BACKOFF, true},
        };
    }
    batch_finish(attempt->batch, outcomes);
    free(outcomes);
}

/* Lua returns a table with a list of four for each event that does not ack, or nothing to have the
 * batch split. The table stays on the stack, and so keeps the reasons alive. */
static void dispatch_on_batch_handled(struct task *task, const struct error *err)
{
    struct attempt *attempt = task->data;
    lua_State *L = task->thread;
    if (err) {
        dispatch_fail_batch(attempt, err);
        return;
    }
    if (!lua_istable(L, 1)) {
        batch_split(attempt->batch);
        return;
    }
    size_t size = batch_size(attempt->batch);
    struct outcome *outcomes = memory_zeroed(size, sizeof *outcomes);
    for (size_t i = 0; i < size; i++) {
        lua_settop(L, 1);
        lua_rawgeti(L, 1, (int)i + 1);
        if (lua_istable(L, 2)) {
            for (int field = 1; field <= 4; field++) {
                lua_rawgeti(L, 2, field);
            }
            outcomes[i] = dispatch_read_outcome(L, 3);
        }
    }
    batch_finish(attempt->batch, outcomes);
    free(outcomes);
}

void dispatch_start_batch(struct handler *handler, struct attempt *attempt)
{
    struct declaration *declaration = CONTAINER_OF(handler, struct declaration, handler);
    struct error err;
    struct task *task = task_new(declaration->generation, declaration->dispatch_ref,
                                 declaration->timeout_ms, dispatch_on_batch_handled, attempt, &err);
    if (task == NULL) {
        dispatch_fail_batch(attempt, &err);
        return;
    }
    attempt->task = task;
    task->attempt = attempt;
    task->input = attempt;
    task_run(task);
}

static struct batch *dispatch_starting_batch(lua_State *L)
{
    const struct task *task = task_current(L);
    if (task->ended != dispatch_on_batch_handled || task->input == NULL) {
        luaL_error(L, "there is no batch to take");
    }
    return task->attempt->batch;
}

int dispatch_batch_size(lua_State *L)
{
    lua_pushinteger(L, (lua_Integer)batch_size(dispatch_starting_batch(L)));
    return 1;
}

/* Returns a list of the events, with false for each record that is none. */
int dispatch_take_batch(lua_State *L)
{
    struct batch *batch = dispatch_starting_batch(L);
    lua_createtable(L, (int)batch_size(batch), 0);
    for (size_t i = 0; i < batch_size(batch); i++) {
        struct cloudevent event;
        const struct attempt *attempt = batch_read(batch, i, &event);
        if (attempt) {
            lua_event_push(L, &event, attempt);
        } else {
            lua_pushboolean(L, false);
        }
        lua_rawseti(L, -2, (int)i + 1);
    }
    return 1;
}

int dispatch_exclude(lua_State *L)
{
    struct batch *batch = dispatch_starting_batch(L);
    size_t index = (size_t)luaL_checkinteger(L, 1) - 1;
    luaL_argcheck(L, index < batch_size(batch), 1, "no such event");
    batch_exclude(batch, index, vm_check_slice(L, 2));
    return 0;
}
