/* What went wrong: a code to branch on, and a sentence for people. The caller owns the struct. */
#pragma once

#include <stdbool.h>

#include "base/check.h"

enum error_code {
    ERROR_FAILED,      /* Nothing more specific is known. */
    ERROR_INVALID,     /* The input is wrong, and trying again cannot help. */
    ERROR_TOO_LARGE,   /* Likewise, for its size. */
    ERROR_MISSING,     /* The topic, partition or file does not exist. */
    ERROR_DENIED,      /* The broker refuses us. */
    ERROR_UNAVAILABLE, /* There was no answer; there may be one later. */
};

enum { ERROR_MESSAGE_BYTES = 1024 };

struct error {
    enum error_code code;
    char message[ERROR_MESSAGE_BYTES]; /* Cut short if need be. */
};

void error_set(struct error *err, enum error_code code, const char *format, ...) PRINTF_LIKE(3, 4);

/* Sets the error and yields false, for `return FAIL(err, ERROR_INVALID, "...")`. */
#define FAIL(err, code, ...) (error_set((err), (code), __VA_ARGS__), false)

/* Puts what was being attempted before the message: "loading a.lua: cause". */
void error_wrap(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);

/* True when the same input would always fail again. */
static inline bool error_is_permanent(const struct error *err)
{
    return err->code == ERROR_INVALID || err->code == ERROR_TOO_LARGE;
}
