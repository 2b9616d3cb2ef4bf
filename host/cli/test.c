/* neap test: runs a folder's specs against a snapshot of its scripts, with no broker. */
#include <stdio.h>
#include <unistd.h>

#include "base/exit_status.h"
#include "cli/command.h"
#include "supervisor/snapshot.h"
#include "tools/specs.h"

/* Open for as long as the specs run. An exit handler takes no argument. */
static struct state_dir test_dir;

/* Scripts share this process, and one that exits with 0 must not look like a passing run. */
static void test_on_exit(void)
{
    if (test_dir.path) {
        state_dir_close(&test_dir);
        (void)fflush(stdout);
        (void)fputs("neap: a script ended the process before the specs had run; use neap.stop\n",
                    stderr);
        _exit(EXIT_FAILURE);
    }
}

static int test_main(struct invocation *invocation)
{
    struct error err;
    struct scripts scripts = {0};
    int status = EXIT_FAILURE;
    CHECK(atexit(test_on_exit) == 0);
    if (state_dir_open_temporary(&test_dir, NULL, &err) &&
        snapshot_take(&scripts, invocation->operands, 1, &test_dir, &err)) {
        struct settings settings = invocation->settings;
        settings.state_dir = test_dir.path;
        status = specs_run(&settings, &scripts);
    } else {
        status = exit_with_error(&err);
    }
    scripts_free(&scripts);
    state_dir_close(&test_dir);
    return status;
}

const struct command command_test = {
    .name = "test",
    .id = COMMAND_TEST,
    .operand = "DIR",
    .summary = "Run a folder's *_spec.lua files, with no broker",
    .example = "neap test scripts/billing",
    .run = test_main,
};
