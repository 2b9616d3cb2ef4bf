/* Builds error messages. */
#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_set(struct error *err, enum error_code code, const char *format, ...)
{
    struct error made = {.code = code}; /* The arguments may point into `err`. */
    va_list args;
    va_start(args, format);
    (void)vsnprintf(made.message, sizeof made.message, format, args);
    va_end(args);
    *err = made;
}

void error_wrap(struct error *err, const char *format, ...)
{
    char attempt[ERROR_MESSAGE_BYTES];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(attempt, sizeof attempt, format, args);
    va_end(args);
    error_set(err, err->code, "%s: %s", attempt, err->message);
}
