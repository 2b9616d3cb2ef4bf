/* Lays out help from the commands and the option table. */
#include "cli/help.h"

#include "base/buffer.h"
#include "cli/options.h"

enum { HELP_COLUMN = 36 };

static void help_flush(FILE *out, struct buffer *text)
{
    (void)fputs(buffer_string(text), out);
    buffer_free(text);
}

void help_print_overview(FILE *out, const struct command *const *commands, size_t count)
{
    struct buffer text = {0};
    buffer_printf(&text, "neap runs Lua handlers on events from Kafka and Pulsar.\n\n"
                         "Usage: neap COMMAND [OPTION...]\n\nCommands:\n");
    int width = 0;
    for (size_t i = 0; i < count; i++) {
        int length = (int)strlen(commands[i]->name);
        width = length > width ? length : width;
    }
    for (size_t i = 0; i < count; i++) {
        buffer_printf(&text, "  %-*s  %s\n", width, commands[i]->name, commands[i]->summary);
    }
    buffer_printf(&text, "\nneap COMMAND --help lists a command's options; neap --version prints "
                         "the version.\n");
    help_flush(out, &text);
}

static void help_append_option(struct buffer *text, const struct option *option)
{
    size_t start = text->size;
    if (option->letter) {
        buffer_printf(text, "  -%c, ", option->letter);
    } else {
        buffer_printf(text, "      ");
    }
    buffer_printf(text, "--%s %s", option->name, option->value_name ? option->value_name : "");
    int padding = HELP_COLUMN - (int)(text->size - start);
    if (padding < 1) {
        buffer_append_byte(text, '\n');
        padding = HELP_COLUMN;
    }
    buffer_printf(text, "%*s%s", padding, "", option->help);
    if (option->fallback) {
        buffer_printf(text, " (default: %s)", option->fallback);
    }
    buffer_printf(text, "%s\n", option->required ? " (required)" : "");
}

void help_print_command(FILE *out, const struct command *command)
{
    struct buffer text = {0};
    buffer_printf(&text, "%s.\n\nUsage: neap %s", command->summary, command->name);
    if (command->operand) {
        buffer_printf(&text, command->optional_operands ? " [%s%s]" : " %s%s", command->operand,
                      command->many_operands && !strchr(command->operand, ' ') ? "..." : "");
    }
    buffer_printf(&text, " [OPTION...]\n       %s\n", command->example);
    bool has_options = false;
    for (const struct option *option = options; option->name; option++) {
        if (option->commands & command->id) {
            buffer_append(&text, has_options ? SLICE("") : SLICE("\nOptions:\n"));
            has_options = true;
            help_append_option(&text, option);
        }
    }
    if (has_options) {
        buffer_printf(
            &text,
            "\nEach option has a variable, such as NEAP_LOG_LEVEL for --log-level; the flag "
            "wins.\nNEAP_KAFKA_SASL_PASSWORD sets the property sasl.password, and so on; add "
            "_FILE to read it from a file.\n");
    }
    help_flush(out, &text);
}
