/* The modules of lua/neap, which the build compiles into the binary as bytecode. */
#pragma once

#include <stddef.h>

struct embedded_module {
    const char *name;
    const char *bytecode;
    size_t size;
};

/* Ends with a NULL name. */
extern const struct embedded_module embedded_modules[];

struct embedded_file {
    const char *path;
    const char *contents;
    size_t size;
};

/* For `neap init`: all of lua/, with its type stubs, and scripts/starter. A NULL path ends each. */
extern const struct embedded_file embedded_sources[];
extern const struct embedded_file embedded_starter[];

/* For the admin server: host/supervisor/dashboard, by URL path. A NULL path ends it. */
extern const struct embedded_file embedded_dashboard[];
