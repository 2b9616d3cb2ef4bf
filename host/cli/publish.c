/* neap publish: one event. Its work is done in lua/neap/commands/publish.lua. */
#include "cli/command.h"
#include "tools/command.h"

static int publish_main(struct invocation *invocation)
{
    properties_set(&invocation->arguments, "topic", invocation->operands[0]);
    return lua_command_run(&invocation->settings, "neap.commands.publish", &invocation->arguments);
}

const struct command command_publish = {
    .name = "publish",
    .id = COMMAND_PUBLISH,
    .operand = "TOPIC",
    .summary = "Publish one event, now or later",
    .example = "neap publish orders --type order.placed --data '{\"id\": 7}'",
    .run = publish_main,
};
