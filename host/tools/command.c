/* Gives a command that is written in Lua a loop, a connection and a VM, until it ends or is
 * interrupted. */
#include <signal.h>
#include <stdio.h>

#include "base/exit_status.h"
#include "transport/kafka/kafka.h"
#include "vm/generation.h"
#include "worker/worker.h"

static const int stop_signals[] = {SIGINT, SIGTERM};

struct command_run {
    struct runtime runtime;
    struct notifier notifier; /* It wants nothing. */
    struct generation *generation;
    uv_signal_t signals[COUNT_OF(stop_signals)];
    struct timer end;
    bool is_ending;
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
    transport_close(command->runtime.transport, command_on_transport_closed, command);
}

static void command_on_end(void *data)
{
    struct command_run *command = data;
    if (command->generation) {
        generation_end_command(command->generation, command_on_ended, command);
    } else {
        command_on_ended(command);
    }
}

static void command_on_done(void *data, int status)
{
    struct command_run *command = data;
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
        command_on_done(command, status);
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
    if (!command->is_ending) {
        generation_interrupt_command(command->generation);
    }
}

int worker_run_command(const struct settings *settings, const char *module,
                       const struct properties *arguments)
{
    struct loop *loop = loop_new();
    struct error err;
    struct transport *transport = kafka_open(loop, settings, &err);
    if (transport == NULL) {
        (void)fprintf(stderr, "neap: %s\n", err.message);
        loop_free(loop);
        return 2;
    }
    struct command_run command = {.runtime = {
                                      .loop = loop,
                                      .settings = settings,
                                      .metrics = metrics_new(),
                                      .shared_state = shared_state_new(),
                                      .transport = transport,
                                      .publisher = publisher_new(loop, transport, settings),
                                      .notifier = &command.notifier,
                                  }};
    transport->on_failure = command_on_failure;
    transport->data = &command;
    transport->on_outage = command_on_outage;
    transport->outage_data = &command;
    topic_check_on_refusal(publisher_topic_check(command.runtime.publisher), command_on_refusal,
                           &command);
    timer_init(&command.end, loop, command_on_end, &command);

    char *proto = (char *)properties_get(arguments, "proto");
    struct scripts scripts = {.folders = &(struct script_folder){proto, proto},
                              .folder_count = proto != NULL,
                              .only_schemas = true};
    command.generation =
        generation_new(&command.runtime, (struct generation_owner){0}, &scripts, &err);
    if (command.generation) {
        generation_run_command(command.generation, module, arguments, command_on_done, &command);
    } else {
        command_on_done(&command, exit_with_script_error(&err));
    }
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
