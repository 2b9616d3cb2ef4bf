/* How the program ends when it cannot do what it was asked. */
#pragma once

#include <stdlib.h>

#include "base/error.h"

enum { EXIT_USAGE = 2 }; /* Bad usage, settings or scripts: running it again cannot help. */

/* Prints the error on standard error, and returns the exit status that it calls for. */
int exit_with_error(const struct error *err);

/* The same without the program's name in front, so that editors recognise "file:line:". */
int exit_with_script_error(const struct error *err);
