/* Runs one of the commands that are written in Lua, as a task, and is the module
 * `neap.host.command`. */
#include <stdio.h>
#include <unistd.h>

#include "vm/bind/bindings.h"
#include "vm/task.h"

struct command_call {
    const char *module;
    const struct properties *arguments;
    int function_ref;
};

static int command_prepare(lua_State *L)
{
    struct command_call *invocation = lua_touserdata(L, 1);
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
    struct command_call invocation = {.module = module, .arguments = arguments};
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

void generation_interrupt_command(struct generation *generation)
{
    generation->is_interrupted = true;
    if (generation->on_interrupt != INTERRUPT_IS_NOTED) {
        generation->command_done(generation->command_data,
                                 generation->on_interrupt == INTERRUPT_SUCCEEDS ? 0 : 1);
    }
}

struct task *command_task(lua_State *L)
{
    struct task *task = task_current(L);
    if (task->generation->command_done == NULL) {
        luaL_error(L, "only neap's own commands may call this");
    }
    return task;
}

static int command_on_interrupt(lua_State *L)
{
    static const char *const choices[] = {
        [INTERRUPT_FAILS] = "fail",
        [INTERRUPT_SUCCEEDS] = "succeed",
        [INTERRUPT_IS_NOTED] = "note",
        NULL,
    };
    command_task(L)->generation->on_interrupt = luaL_checkoption(L, 1, NULL, choices);
    return 0;
}

static int command_is_interrupted(lua_State *L)
{
    lua_pushboolean(L, vm_generation(L)->is_interrupted);
    return 1;
}

static int command_has_terminal(lua_State *L)
{
    lua_pushboolean(L, isatty(STDERR_FILENO));
    return 1;
}

static int command_parse_time(lua_State *L)
{
    struct timestamp time;
    struct error err;
    if (!timestamp_parse(vm_check_slice(L, 1), &time, &err)) {
        return vm_fail(L, &err);
    }
    lua_pushnumber(L, (lua_Number)timestamp_ceil_ms(time));
    return 1;
}

int lua_command_open(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"on_interrupt", command_on_interrupt},
        {"is_interrupted", command_is_interrupted},
        {"has_terminal", command_has_terminal},
        {"parse_time", command_parse_time},
        {NULL, NULL},
    };
    vm_push_module(L, functions);
    return 1;
}
