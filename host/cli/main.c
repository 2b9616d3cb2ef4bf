/* Finds the command, reads its options, and runs it. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/descriptors.h"
#include "base/exit_status.h"
#include "base/memory.h"
#include "base/spelling.h"
#include "cli/help.h"
#include "cli/invocation.h"
#include "cli/secrets.h"
#include "cli/version.h"
#include "worker/control.h"
#include "worker/process.h"

static const struct command *const commands[] = {
    &command_run,
    &command_dev,
    &command_check,
    &command_init,
    &command_test,
    &command_try,
    &command_publish,
    &command_tail,
    &command_lag,
    &command_pause,
    &command_resume,
    &command_skip,
    &command_retry,
    &command_offsets,
    &command_dlq_list,
    &command_dlq_show,
    &command_dlq_replay,
    &command_schedules_list,
    &command_schedules_show,
    &command_schedules_cancel,
    &command_schedules_reschedule,
    &command_schedules_history,
    &command_state_get,
    &command_state_list,
    &command_health,
};

static bool is_help_flag(const char *word)
{
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

static struct slice command_first_word(const struct command *command)
{
    return (struct slice){command->name, strcspn(command->name, " ")};
}

/* Fills `family` with the sub-commands of `name`, and counts them. */
static size_t command_find_family(const char *name, const struct command **family)
{
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        struct slice word = command_first_word(commands[i]);
        if (slice_equal(word, slice_of(name)) && word.data[word.size] == ' ') {
            family[count++] = commands[i];
        }
    }
    return count;
}

/* `word` may be NULL. */
static const struct command *command_find_in(const struct command *const *family, size_t count,
                                             const char *word, struct error *err)
{
    struct slice name = command_first_word(family[0]);
    struct buffer choices = {0};
    const struct command *found = NULL;
    for (size_t i = 0; i < count; i++) {
        const char *own = family[i]->name + name.size + 1;
        found = word && strcmp(word, own) == 0 ? family[i] : found;
        buffer_printf(&choices, "%s%s", i > 0 ? ", " : "", own);
    }
    if (found == NULL) {
        error_set(err, ERROR_INVALID, "%.*s must be followed by one of: %s; as in: %s",
                  SLICE_ARGS(name), buffer_string(&choices), family[0]->example);
    }
    buffer_free(&choices);
    return found;
}

static const struct command *command_find(const char *name, struct error *err)
{
    struct spelling spelling = {.word = slice_of(name)};
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(name, commands[i]->name) == 0) {
            return commands[i];
        }
        spelling_consider(&spelling, command_first_word(commands[i]));
    }
    if (name[0] == '-') {
        error_set(err, ERROR_INVALID, "a command must come before any option; see neap --help");
    } else if (spelling.best.data) {
        error_set(err, ERROR_INVALID, "unknown command \"%s\" (did you mean \"%.*s\"?)", name,
                  SLICE_ARGS(spelling.best));
    } else {
        error_set(err, ERROR_INVALID, "unknown command \"%s\"; see neap --help", name);
    }
    return NULL;
}

static int command_start(const char *name, const char *const *words)
{
    const struct command *family[COUNT_OF(commands)];
    size_t count = command_find_family(name, family);
    if (count > 0 && *words && is_help_flag(*words)) {
        help_print_overview(stdout, family, count);
        return EXIT_SUCCESS;
    }
    struct error err;
    const struct command *command =
        count > 0 ? command_find_in(family, count, *words++, &err) : command_find(name, &err);
    if (command == NULL) {
        return exit_with_error(&err);
    }
    struct invocation invocation;
    int status = EXIT_SUCCESS;
    if (!invocation_parse(&invocation, command, words, &err)) {
        status = exit_with_error(&err);
    } else if (invocation.help) {
        help_print_command(stdout, command);
    } else {
        secrets_erase(&invocation);
        log_configure(invocation.settings.log_level, invocation.settings.log_format, -1);
        status = command->run(&invocation);
    }
    invocation_free(&invocation);
    return status;
}

/* Were one of these closed, the next socket would take its number and be sent our logs. */
static void open_standard_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0 && errno == EBADF) {
            CHECK(open("/dev/null", O_RDWR) == fd);
        }
    }
}

int main(int argc, char **argv)
{
    open_standard_streams();
    descriptors_raise_limit();
    (void)signal(SIGPIPE, SIG_IGN);
    if (argc < 2) {
        help_print_overview(stderr, commands, COUNT_OF(commands));
        return EXIT_USAGE;
    }
    const char *name = argv[1];
    if (strcmp(name, CONTROL_WORKER_COMMAND) == 0) {
        memory_tune();
        return process_run_worker();
    }
    if (strcmp(name, CONTROL_CHECK_COMMAND) == 0) {
        return process_run_check();
    }
    if (strcmp(name, "--version") == 0) {
        version_print();
        return EXIT_SUCCESS;
    }
    if (strcmp(name, "help") == 0 && argc > 2) {
        const char *const words[] = {argv[3], "--help", NULL};
        return command_start(argv[2], argv[3] ? words : words + 1);
    }
    if (strcmp(name, "help") == 0 || is_help_flag(name)) {
        help_print_overview(stdout, commands, COUNT_OF(commands));
        return EXIT_SUCCESS;
    }
    return command_start(name, (const char *const *)argv + 2);
}
