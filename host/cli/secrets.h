/* The secrets in a command's words and environment, other than reading Kafka's properties. */
#pragma once

#include "cli/command.h"

/* Copies the NEAP_CREDENTIAL_ variables into the settings, and reads the admin token's file. */
bool secrets_read(struct invocation *invocation, struct error *err);

/* Overwrites every secret in the words and the environment, where other processes could read it,
 * and removes its variable, so that no child inherits it. The invocation has its own copies. */
void secrets_erase(const struct invocation *invocation);
