/* Turns a command's words, and the environment, into an invocation. */
#pragma once

#include "cli/command.h"

/* `words` follow the command's name, end with NULL, and are borrowed. The invocation must be freed
 * even on failure. */
bool invocation_parse(struct invocation *invocation, const struct command *command,
                      const char *const *words, struct error *err);

void invocation_free(struct invocation *invocation);
