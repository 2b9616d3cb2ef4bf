/* Gives a command that is written in Lua a loop, a connection and a VM, until it ends or is
 * interrupted. It is also the module `neap.host.command`. */
#include "tools/command.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/exit_status.h"
#include "scheduler/schedule_writer.h"
#include "scheduler/topic_check.h"
#include "tools/command_bindings.h"
#include "tools/testing.h"
#include "transport/driver.h"

static const int stop_signals[] = {SIGINT, SIGTERM};

struct command_run {
    struct runtime runtime;
    struct notifier notifier; /* It wants nothing. */
    struct generation *generation;
    struct command_state state;
    const char *module;
    const struct properties *arguments;
    int function_ref;
    enum { INTERRUPT_FAILS, INTERRUPT_SUCCEEDS, INTERRUPT_IS_NOTED } on_interrupt;
    bool is_interrupted;
    uv_signal_t signals[COUNT_OF(stop_signals)];
    struct timer end;
    bool is_ending;
    struct topic_check *topic_check;
    int status;
};

static void command_on_transport_closed(void *data)
{
    struct command_run *command = data;
    loop_stop(command->runtime.loop);
}

static void command_on_ended(void *data)
{
    struct command_run *command = data;
    if (command->generation) {
        generation_free(command->generation);
    }
    shared_state_free(command->runtime.shared_state);
    metrics_free(command->runtime.metrics);
    publisher_free(command->runtime.publisher);
    schedule_writer_free(command->runtime.schedule_writer);
    topic_check_free(command->topic_check);
    transport_close(command->runtime.transport, command_on_transport_closed, command);
}

static void command_on_end(void *data)
{
    struct command_run *command = data;
    if (command->generation) {
        task_free_all(command->generation);
    }
    lua_reader_close(command->state.reader, command_on_ended, command);
}

static void command_finish(struct command_run *command, int status)
{
    if (!command->is_ending) {
        command->is_ending = true;
        command->status = status;
        timer_soon(&command->end);
    }
}

static void command_fail(struct command_run *command, const struct error *err, int status)
{
    if (!command->is_ending) {
        (void)fprintf(stderr, "neap: %s\n", err->message);
        command_finish(command, status);
    }
}

static void command_on_failure(void *data, const struct error *err)
{
    command_fail(data, err, EXIT_FAILURE);
}

static void command_on_refusal(void *data, const struct error *err)
{
    command_fail(data, err, EXIT_USAGE);
}

/* Somebody is waiting, so a command sits out only a cluster that may simply be down. */
static void command_on_outage(void *data, const struct outage *outage)
{
    struct command_run *command = data;
    if (outage == NULL) {
        outage_log_end(command->runtime.settings->brokers);
    } else if (outage->kind == OUTAGE_SILENCE) {
        outage_log(outage);
    } else {
        struct error err;
        outage_to_error(outage, &err);
        command_on_failure(command, &err);
    }
}

static void command_on_signal(uv_signal_t *signal, int number)
{
    (void)number;
    struct command_run *command = signal->data;
    command->is_interrupted = true;
    if (command->on_interrupt != INTERRUPT_IS_NOTED) {
        command_finish(command, command->on_interrupt == INTERRUPT_SUCCEEDS ? 0 : EXIT_FAILURE);
    }
}

/* ---- The module ---- */

static struct command_run *command_of(lua_State *L)
{
    return CONTAINER_OF(command_state(vm_generation(L)), struct command_run, state);
}

static int command_on_interrupt(lua_State *L)
{
    static const char *const choices[] = {
        [INTERRUPT_FAILS] = "fail",
        [INTERRUPT_SUCCEEDS] = "succeed",
        [INTERRUPT_IS_NOTED] = "note",
        NULL,
    };
    command_of(L)->on_interrupt = luaL_checkoption(L, 1, NULL, choices);
    return 0;
}

static int command_is_interrupted(lua_State *L)
{
    lua_pushboolean(L, command_of(L)->is_interrupted);
    return 1;
}

static int command_has_terminal(lua_State *L)
{
    lua_pushboolean(L, isatty(lua_toboolean(L, 1) ? STDOUT_FILENO : STDERR_FILENO));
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

static int command_open(lua_State *L)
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

/* ---- The run ---- */

static int command_prepare(lua_State *L)
{
    struct command_run *command = lua_touserdata(L, 1);
    vm_push_from_module(L, "neap.commands", "prepare");
    lua_pushstring(L, command->module);
    lua_newtable(L);
    for (size_t i = 0; i < command->arguments->count; i++) {
        const struct property *argument = &command->arguments->items[i];
        vm_set_slice(L, argument->name, slice_of(argument->value));
    }
    lua_call(L, 2, 1);
    command->function_ref = luaL_ref(L, LUA_REGISTRYINDEX);
    return 0;
}

static void command_on_returned(struct task *task, const struct error *err)
{
    if (err) {
        command_on_failure(task->data, err);
    } else {
        command_finish(task->data, (int)lua_tointeger(task->thread, 1));
    }
}

static void command_start(struct command_run *command)
{
    static const luaL_Reg modules[] = {
        {"neap.host.admin", lua_admin_open},
        {"neap.host.command", command_open},
        {"neap.host.reader", lua_reader_open},
        {"neap.host.replay", lua_replay_open},
        {"neap.host.schedules", lua_schedules_open},
        {"neap.host.testing", lua_testing_open},
        {NULL, NULL},
    };
    char *proto = (char *)properties_get(command->arguments, "proto");
    struct scripts scripts = {.folders = &(struct script_folder){proto, proto},
                              .folder_count = proto != NULL,
                              .only_schemas = true};
    if (command->state.testing) {
        scripts = command->state.testing->scripts[0];
        scripts.only_schemas = true;
    }
    struct error err;
    command->generation = generation_new(
        &command->runtime, (struct generation_owner){.modules = modules}, &scripts, &err);
    if (command->generation == NULL) {
        command_finish(command, exit_with_script_error(&err));
        return;
    }
    struct task *task = NULL;
    if (vm_call(command->generation, command_prepare, command, &err)) {
        task = task_new(command->generation, command->function_ref, 0, command_on_returned, command,
                        &err);
    }
    if (task) {
        task_run(task);
    } else {
        command_on_failure(command, &err);
    }
}

int lua_command_run(const struct settings *settings, const char *module,
                    const struct properties *arguments)
{
    return lua_command_run_testing(settings, module, arguments, NULL);
}

int lua_command_run_testing(const struct settings *settings, const char *module,
                            const struct properties *arguments, struct testing *testing)
{
    struct loop *loop = loop_new();
    struct error err;
    struct transport *transport = driver_open(loop, settings, &err);
    if (transport == NULL) {
        (void)fprintf(stderr, "neap: %s\n", err.message);
        loop_free(loop);
        return 2;
    }
    struct command_run command = {
        .runtime =
            {
                .loop = loop,
                .settings = settings,
                .metrics = metrics_new(),
                .shared_state = shared_state_new(),
                .transport = transport,
                .publisher = publisher_new(loop, transport, settings),
                .notifier = &command.notifier,
                .data = &command.state,
            },
        .state = {.testing = testing},
        .module = module,
        .arguments = arguments,
    };
    transport->on_failure = command_on_failure;
    transport->data = &command;
    transport->on_outage = command_on_outage;
    transport->outage_data = &command;
    struct publisher *publisher = command.runtime.publisher;
    command.topic_check = topic_check_new(loop, transport, settings, publisher);
    command.runtime.schedule_writer = schedule_writer_new(loop, transport, settings, publisher);
    topic_check_on_refusal(command.topic_check, command_on_refusal, &command);
    timer_init(&command.end, loop, command_on_end, &command);
    command_start(&command);
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        uv_signal_init(loop_uv(loop), &command.signals[i]);
        command.signals[i].data = &command;
        uv_signal_start(&command.signals[i], command_on_signal, stop_signals[i]);
    }
    loop_run(loop);
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        uv_close((uv_handle_t *)&command.signals[i], NULL);
    }
    loop_free(loop);
    return command.status;
}
