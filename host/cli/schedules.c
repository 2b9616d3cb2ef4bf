/* The commands of neap schedules. Their work is done in lua/neap/commands/schedules. */
#include "cli/command.h"
#include "tools/command.h"

static int schedules_run(struct invocation *invocation, const char *module)
{
    if (invocation->operand_count > 0) {
        properties_set(&invocation->arguments, "id", invocation->operands[0]);
    }
    return lua_command_run(&invocation->settings, module, &invocation->arguments);
}

static int schedules_list_main(struct invocation *invocation)
{
    return schedules_run(invocation, "neap.commands.schedules.list");
}

static int schedules_show_main(struct invocation *invocation)
{
    return schedules_run(invocation, "neap.commands.schedules.show");
}

static int schedules_cancel_main(struct invocation *invocation)
{
    return schedules_run(invocation, "neap.commands.schedules.cancel");
}

static int schedules_reschedule_main(struct invocation *invocation)
{
    return schedules_run(invocation, "neap.commands.schedules.reschedule");
}

static int schedules_history_main(struct invocation *invocation)
{
    return schedules_run(invocation, "neap.commands.schedules.history");
}

const struct command command_schedules_list = {
    .name = "schedules list",
    .id = COMMAND_SCHEDULES_LIST,
    .summary = "List the pending schedules, soonest first",
    .example = "neap schedules list --topic billing.reminders --limit 20",
    .run = schedules_list_main,
};

const struct command command_schedules_show = {
    .name = "schedules show",
    .id = COMMAND_SCHEDULES_SHOW,
    .operand = "SCHEDULE_ID",
    .summary = "Say whether a schedule is pending, or what became of it",
    .example = "neap schedules show remind-1042",
    .run = schedules_show_main,
};

const struct command command_schedules_cancel = {
    .name = "schedules cancel",
    .id = COMMAND_SCHEDULES_CANCEL,
    .operand = "SCHEDULE_ID",
    .summary = "Cancel a pending schedule",
    .example = "neap schedules cancel remind-1042",
    .run = schedules_cancel_main,
};

const struct command command_schedules_reschedule = {
    .name = "schedules reschedule",
    .id = COMMAND_SCHEDULES_RESCHEDULE,
    .operand = "SCHEDULE_ID",
    .summary = "Give a pending schedule another due time",
    .example = "neap schedules reschedule remind-1042 --delay 24h",
    .run = schedules_reschedule_main,
};

const struct command command_schedules_history = {
    .name = "schedules history",
    .id = COMMAND_SCHEDULES_HISTORY,
    .operand = "SCHEDULE_ID",
    .optional_operands = true,
    .summary = "List what became of schedules",
    .example = "neap schedules history remind-1042",
    .run = schedules_history_main,
};
