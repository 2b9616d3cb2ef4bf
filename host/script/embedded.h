/* The modules of lua/neap, which the build compiles into the binary as source. */
#pragma once

#include <stddef.h>

struct embedded_module {
    const char *name;
    const char *source;
    size_t size;
};

/* Ends with a NULL name. */
extern const struct embedded_module embedded_modules[];
