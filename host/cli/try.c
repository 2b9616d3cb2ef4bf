/* neap try: scripts on real records, with no effect. Each version first has a trial, which tells
 * its topics. The rest is done in lua/neap/commands/try. */
#include "base/exit_status.h"
#include "base/log.h"
#include "cli/command.h"
#include "supervisor/snapshot.h"
#include "supervisor/trial.h"
#include "tools/command.h"
#include "tools/testing.h"

struct try_trial {
    struct loop *loop;
    struct properties *arguments;
    const char *name; /* Of the argument that takes its report. */
    int status;
};

static void try_on_trial_done(void *data, yyjson_val *report, const struct error *err)
{
    struct try_trial *trial = data;
    if (err) {
        trial->status = exit_with_script_error(err);
    } else {
        char *text = yyjson_val_write(report, 0, NULL);
        properties_set(trial->arguments, trial->name, text);
        free(text);
    }
    loop_stop(trial->loop);
}

/* Returns an exit status. Two versions may have the same contents, so each has a folder of its own.
 */
static int try_prepare(struct try_trial trial, struct settings *settings,
                       const char *const *folders, size_t count, struct state_dir *dir,
                       struct scripts *scripts)
{
    struct error err;
    if (!state_dir_open_temporary(dir, NULL, &err) ||
        !snapshot_take(scripts, folders, count, dir, &err)) {
        return exit_with_error(&err);
    }
    settings->state_dir = dir->path;
    trial.loop = loop_new();
    if (trial_start(trial.loop, settings, scripts, CHILD_OUTPUT_DISCARDED, try_on_trial_done,
                    &trial, &err)) {
        loop_run(trial.loop);
    } else {
        trial.status = exit_with_error(&err);
    }
    loop_free(trial.loop);
    return trial.status;
}

static int try_main(struct invocation *invocation)
{
    struct properties *arguments = &invocation->arguments;
    struct state_dir dirs[2] = {0};
    struct scripts scripts[2] = {0};
    struct testing testing = {
        .settings = invocation->settings, .scripts = scripts, .scripts_count = 1};
    testing.settings.is_offline = true;
    testing.settings.role = ROLE_HANDLERS; /* A delayed event is shown, and never delivered. */

    int status =
        try_prepare((struct try_trial){.arguments = arguments, .name = "report"}, &testing.settings,
                    invocation->operands, invocation->operand_count, &dirs[0], &scripts[0]);
    const char *against = properties_get(arguments, "against");
    if (status == EXIT_SUCCESS && against) {
        status = try_prepare((struct try_trial){.arguments = arguments, .name = "old report"},
                             &testing.settings, &against, 1, &dirs[1],
                             &scripts[testing.scripts_count++]);
    }
    if (status == EXIT_SUCCESS) {
        struct settings unlimited = invocation->settings; /* The command holds every record. */
        unlimited.script_memory_bytes = 0;
        unlimited.script_stall_ms = 0;
        /* Its workers would tell of partitions and dead letters, as though those were real. */
        log_configure(log_is_on(LOG_DEBUG) ? LOG_DEBUG : LOG_ERROR, unlimited.log_format, -1);
        log_fold_repeats();
        status = lua_command_run_testing(&unlimited, "neap.commands.try", arguments, &testing);
    }
    testing_free_buffers(&testing);
    for (size_t i = 0; i < COUNT_OF(dirs); i++) {
        scripts_free(&scripts[i]);
        state_dir_close(&dirs[i]);
    }
    return status;
}

const struct command command_try = {
    .name = "try",
    .id = COMMAND_TRY,
    .operand = "DIR",
    .many_operands = true,
    .summary = "Run scripts on real records, and change nothing",
    .example = "neap try scripts/billing --from 1h --against deployed/billing",
    .run = try_main,
};
