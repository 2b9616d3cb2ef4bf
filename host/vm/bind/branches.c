/* The module `neap.host.branches`, beneath neap.all. Each branch is a task, with a wait of its own.
 * They belong to their parent's wait, so whatever ends that wait cancels them. */
#include "base/memory.h"
#include "vm/bind/bindings.h"
#include "vm/task.h"

enum { FORK_DEPTH_MAX = 32 };

struct fork {
    struct task *parent;
    int function_ref;
    struct timer start; /* Branches cannot start inside their parent's Lua. */
    bool is_over;
    bool has_error;
    struct error error;
    int unfinished;
    int count;
    struct task *branches[]; /* NULL unless it has started and not ended. */
};

static int fork_push_outcome(lua_State *L, void *data)
{
    const struct fork *fork = data;
    return fork->has_error ? vm_fail(L, &fork->error) : task_push_true(L, NULL);
}

static void fork_cancel_branches(struct fork *fork)
{
    for (int i = 0; i < fork->count; i++) {
        if (fork->branches[i]) {
            task_cancel(fork->branches[i]);
            fork->branches[i] = NULL;
        }
    }
}

/* The parent resumes from a timer, once the branch that called this has been retired. */
static void fork_finish(struct fork *fork, const struct error *err)
{
    fork->is_over = true;
    if (err) {
        fork->has_error = true;
        fork->error = *err;
    }
    fork_cancel_branches(fork);
    task_limit_wait(fork->parent, 0, fork_push_outcome);
}

static void fork_on_branch_ended(struct task *branch, const struct error *err)
{
    struct fork *fork = branch->data;
    for (int i = 0; i < fork->count; i++) {
        if (fork->branches[i] == branch) {
            fork->branches[i] = NULL;
        }
    }
    if (err || !lua_toboolean(branch->thread, 1) || --fork->unfinished == 0) {
        fork_finish(fork, err);
    }
}

static void fork_on_start(void *data)
{
    struct fork *fork = data;
    for (int i = 0; i < fork->count && !fork->is_over; i++) {
        struct error err;
        struct task *branch = task_new(fork->parent->generation, fork->function_ref, 0,
                                       fork_on_branch_ended, fork, &err);
        if (branch == NULL) {
            fork_finish(fork, &err);
            return;
        }
        branch->parent = fork->parent;
        branch->attempt = fork->parent->attempt;
        fork->branches[i] = branch;
        task_run(branch);
    }
}

static void fork_free(void *data)
{
    struct fork *fork = data;
    timer_stop(&fork->start);
    fork_cancel_branches(fork);
    luaL_unref(fork->parent->generation->L, LUA_REGISTRYINDEX, fork->function_ref);
    free(fork);
}

static int module_run(lua_State *L)
{
    int count = luaL_checkint(L, 1);
    luaL_argcheck(L, count > 0, 1, "not a count");
    luaL_checktype(L, 2, LUA_TFUNCTION);
    struct task *task = task_current(L);
    int depth = 0;
    for (const struct task *above = task; above->parent; above = above->parent) {
        depth++;
    }
    if (depth == FORK_DEPTH_MAX) {
        return luaL_error(L, "neap.all is nested more than %d deep; give one call more functions",
                          FORK_DEPTH_MAX);
    }
    lua_settop(L, 2);
    int function_ref = luaL_ref(L, LUA_REGISTRYINDEX);
    struct fork *fork = memory_zeroed(1, sizeof *fork + ((size_t)count * sizeof(struct task *)));
    fork->parent = task;
    fork->function_ref = function_ref;
    fork->count = fork->unfinished = count;
    timer_init(&fork->start, task->generation->runtime->loop, fork_on_start, fork);
    timer_soon(&fork->start);
    task_wait(task, fork_free, fork);
    return 0;
}

int lua_branches_open(lua_State *L)
{
    static const luaL_Reg functions[] = {{"run", module_run}, {NULL, NULL}};
    vm_push_module(L, functions);
    return 1;
}
