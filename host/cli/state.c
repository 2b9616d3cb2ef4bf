/* The commands of neap state. Their work is done in lua/neap/commands/state. */
#include "cli/command.h"
#include "tools/command.h"

static int state_run(struct invocation *invocation, const char *module)
{
    static const char *const names[] = {"group", "key", "more"};
    for (size_t i = 0; i < invocation->operand_count && i < COUNT_OF(names); i++) {
        properties_set(&invocation->arguments, names[i], invocation->operands[i]);
    }
    return lua_command_run(&invocation->settings, module, &invocation->arguments);
}

static int state_get_main(struct invocation *invocation)
{
    return state_run(invocation, "neap.commands.state.get");
}

static int state_list_main(struct invocation *invocation)
{
    return state_run(invocation, "neap.commands.state.list");
}

const struct command command_state_get = {
    .name = "state get",
    .id = COMMAND_STATE_GET,
    .operand = "GROUP KEY",
    .many_operands = true,
    .summary = "Show one key's state and timers",
    .example = "neap state get accounts acct-1042",
    .run = state_get_main,
};

const struct command command_state_list = {
    .name = "state list",
    .id = COMMAND_STATE_LIST,
    .operand = "GROUP",
    .summary = "List the keys that have state or timers",
    .example = "neap state list accounts --limit 20",
    .run = state_list_main,
};
