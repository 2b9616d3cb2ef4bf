/* Last words. They are plain text in either log format, because a person has to act on them. */
#include "base/exit_status.h"

#include <stdio.h>

static int exit_report(const char *prefix, const struct error *err)
{
    (void)fprintf(stderr, "%s%s\n", prefix, err->message);
    return error_is_permanent(err) ? EXIT_USAGE : EXIT_FAILURE;
}

int exit_with_error(const struct error *err)
{
    return exit_report("neap: ", err);
}

int exit_with_script_error(const struct error *err)
{
    return exit_report("", err);
}
