/* Finds what a misspelt name was meant to be.
 *
 *     struct spelling spelling = {.word = name};
 *     for (...) spelling_consider(&spelling, known);
 */
#pragma once

#include "base/slice.h"

struct spelling {
    struct slice word;
    struct slice best; /* The nearest candidate so far; null while none is near enough. */
    size_t distance;
};

/* Borrows `candidate`. Of equally near ones, the first is kept. */
void spelling_consider(struct spelling *spelling, struct slice candidate);
