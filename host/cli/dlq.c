/* The commands of neap dlq. Their work is done in lua/neap/commands/dlq. */
#include "cli/command.h"
#include "tools/command.h"

static int dlq_run(struct invocation *invocation, const char *module)
{
    properties_set(&invocation->arguments, "topic", invocation->operands[0]);
    return lua_command_run(&invocation->settings, module, &invocation->arguments);
}

static int dlq_list_main(struct invocation *invocation)
{
    return dlq_run(invocation, "neap.commands.dlq.list");
}

static int dlq_show_main(struct invocation *invocation)
{
    return dlq_run(invocation, "neap.commands.dlq.show");
}

static int dlq_replay_main(struct invocation *invocation)
{
    return dlq_run(invocation, "neap.commands.dlq.replay");
}

const struct command command_dlq_list = {
    .name = "dlq list",
    .id = COMMAND_DLQ_LIST,
    .operand = "TOPIC",
    .summary = "List a topic's dead letters, with their reasons",
    .example = "neap dlq list billing-workers.__deadletter --since 2h",
    .run = dlq_list_main,
};

const struct command command_dlq_show = {
    .name = "dlq show",
    .id = COMMAND_DLQ_SHOW,
    .operand = "TOPIC",
    .summary = "Print a dead letter's payload",
    .example = "neap dlq show billing-workers.__deadletter --id inv-1042 > payload.json",
    .run = dlq_show_main,
};

const struct command command_dlq_replay = {
    .name = "dlq replay",
    .id = COMMAND_DLQ_REPLAY,
    .operand = "TOPIC",
    .summary = "Send dead letters back to the group that gave up on them",
    .example = "neap dlq replay billing-workers.__deadletter --dry-run",
    .run = dlq_replay_main,
};
