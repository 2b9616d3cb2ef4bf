/* Runs one of the commands that are written in Lua, as a task. */
#include <stdio.h>

#include "script/bindings.h"
#include "script/task.h"

struct invocation {
    const char *module;
    const struct properties *arguments;
    int function_ref;
};

static int command_prepare(lua_State *L)
{
    struct invocation *invocation = lua_touserdata(L, 1);
    vm_push_from_module(L, "neap.commands", "prepare");
    lua_pushstring(L, invocation->module);
    lua_newtable(L);
    for (size_t i = 0; i < invocation->arguments->count; i++) {
        const struct property *argument = &invocation->arguments->items[i];
        vm_set_slice(L, argument->name, slice_of(argument->value));
    }
    lua_call(L, 2, 1);
    invocation->function_ref = luaL_ref(L, LUA_REGISTRYINDEX);
    return 0;
}

static void command_fail(struct generation *generation, const struct error *err)
{
    (void)fprintf(stderr, "neap: %s\n", err->message);
    generation->command_done(generation->command_data, 1);
}

static void command_on_ended(struct task *task, const struct error *err)
{
    struct generation *generation = task->generation;
    if (err) {
        command_fail(generation, err);
    } else {
        generation->command_done(generation->command_data, (int)lua_tointeger(task->thread, 1));
    }
}

void generation_run_command(struct generation *generation, const char *module,
                            const struct properties *arguments,
                            void (*done)(void *data, int status), void *data)
{
    generation->command_done = done;
    generation->command_data = data;
    struct invocation invocation = {.module = module, .arguments = arguments};
    struct error err;
    struct task *task = NULL;
    if (vm_call(generation, command_prepare, &invocation, &err)) {
        task = task_new(generation, invocation.function_ref, 0, command_on_ended, NULL, &err);
    }
    if (task) {
        task_run(task);
    } else {
        command_fail(generation, &err);
    }
}

void generation_end_command(struct generation *generation, void (*ended)(void *data), void *data)
{
    task_free_all(generation);
    lua_reader_close(generation, ended, data);
}

bool generation_is_reading(const struct generation *generation)
{
    return generation->reader != NULL;
}
