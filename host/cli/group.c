/* The commands that steer a running group. Their work is done in lua/neap/commands/group. */
#include "cli/command.h"
#include "tools/command.h"

static int group_run(struct invocation *invocation, const char *module)
{
    static const char *const names[] = {"group", "record", "more"};
    for (size_t i = 0; i < invocation->operand_count && i < COUNT_OF(names); i++) {
        properties_set(&invocation->arguments, names[i], invocation->operands[i]);
    }
    return lua_command_run(&invocation->settings, module, &invocation->arguments);
}

static int pause_main(struct invocation *invocation)
{
    return group_run(invocation, "neap.commands.group.pause");
}

static int resume_main(struct invocation *invocation)
{
    return group_run(invocation, "neap.commands.group.resume");
}

static int skip_main(struct invocation *invocation)
{
    return group_run(invocation, "neap.commands.group.skip");
}

static int retry_main(struct invocation *invocation)
{
    return group_run(invocation, "neap.commands.group.retry");
}

static int offsets_main(struct invocation *invocation)
{
    return group_run(invocation, "neap.commands.group.offsets");
}

const struct command command_pause = {
    .name = "pause",
    .id = COMMAND_PAUSE,
    .operand = "GROUP",
    .summary = "Stop a group's handlers on every host",
    .example = "neap pause billing-workers --app billing",
    .run = pause_main,
};

const struct command command_resume = {
    .name = "resume",
    .id = COMMAND_RESUME,
    .operand = "GROUP",
    .summary = "Let a paused group go on",
    .example = "neap resume billing-workers --app billing",
    .run = resume_main,
};

const struct command command_skip = {
    .name = "skip",
    .id = COMMAND_SKIP,
    .operand = "GROUP TOPIC/PARTITION/OFFSET",
    .many_operands = true,
    .summary = "Dead-letter one record in place of handling it",
    .example = "neap skip billing-workers invoices/2/1042 --app billing",
    .run = skip_main,
};

const struct command command_retry = {
    .name = "retry",
    .id = COMMAND_RETRY,
    .operand = "GROUP",
    .summary = "Run a group's waiting retries now",
    .example = "neap retry billing-workers --app billing",
    .run = retry_main,
};

const struct command command_offsets = {
    .name = "offsets",
    .id = COMMAND_OFFSETS,
    .operand = "GROUP",
    .summary = "Move a group to a time, or to either end",
    .example = "neap offsets billing-workers --to 2h --dry-run --app billing",
    .run = offsets_main,
};
