/* neap run: scripts against a cluster. */
#include "base/exit_status.h"
#include "cli/command.h"
#include "supervisor/supervisor.h"

static int run_main(struct invocation *invocation)
{
    struct settings *settings = &invocation->settings;
    settings->needs_durable_queues = true;
    struct error err;
    if (settings->brokers == NULL) {
        error_set(&err, ERROR_INVALID,
                  "run needs a cluster: give --brokers HOST:PORT or set NEAP_BROKERS. To try the "
                  "scripts without one, use: neap dev %s",
                  invocation->operands[0]);
        return exit_with_error(&err);
    }
    struct listener admin = {.fd = -1};
    if (settings->admin && !listener_open(&admin, settings->admin, &err)) {
        error_wrap(&err, "%s", properties_get(&invocation->given, "admin"));
        return exit_with_error(&err);
    }
    const struct supervisor_spec spec = {
        .settings = settings,
        .folders = invocation->operands,
        .folder_count = invocation->operand_count,
        .admin = settings->admin ? &admin : NULL,
        .admin_token = invocation->admin_token,
    };
    struct loop *loop = loop_new();
    int status = supervisor_run(loop, &spec);
    loop_free(loop);
    listener_close(&admin);
    return status;
}

const struct command command_run = {
    .name = "run",
    .id = COMMAND_RUN,
    .operand = "DIR",
    .many_operands = true,
    .summary = "Run folders of scripts against Kafka or Pulsar",
    .example = "neap run scripts/billing --brokers kafka:9092",
    .run = run_main,
};
