/* neap lag: how far groups are behind. Its work is done in lua/neap/commands/lag.lua. */
#include <stdio.h>

#include "cli/command.h"
#include "tools/command.h"

static int lag_main(struct invocation *invocation)
{
    for (size_t i = 0; i < invocation->operand_count; i++) {
        char name[32];
        (void)snprintf(name, sizeof name, "group %zu", i + 1);
        properties_set(&invocation->arguments, name, invocation->operands[i]);
    }
    return lua_command_run(&invocation->settings, "neap.commands.lag", &invocation->arguments);
}

const struct command command_lag = {
    .name = "lag",
    .id = COMMAND_LAG,
    .operand = "GROUP",
    .many_operands = true,
    .optional_operands = true,
    .summary = "Show how far consumer groups are behind",
    .example = "neap lag billing-workers --max 100000",
    .run = lag_main,
};
