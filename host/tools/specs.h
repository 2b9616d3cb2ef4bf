/* Runs a folder's specs under busted, in a VM from which they can load its scripts as testbeds. */
#pragma once

#include "runtime/settings.h"
#include "vm/scripts.h"

/* `scripts` is a snapshot of one folder. The specs run where they are, and that folder becomes the
 * working directory. Returns the exit status. */
int specs_run(const struct settings *settings, const struct scripts *scripts);
