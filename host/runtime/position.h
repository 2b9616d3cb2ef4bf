#pragma once
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>

/* A place in a partition. Positions are ordered, and there is no distance between two. */
typedef int64_t position_t;

#define POSITION_NONE ((position_t) - 1)
#define POSITION_FIRST ((position_t)0)
#define POSITION_TEXT(position) position_format((position), (char[24]){0})
#define LOG_POSITION(name, position) log_integer((name), (position))

static inline bool position_is_known(position_t position)
{
    return position >= 0;
}
static inline bool position_less(position_t a, position_t b)
{
    return a < b;
}
static inline bool position_equal(position_t a, position_t b)
{
    return a == b;
}
static inline position_t position_min(position_t a, position_t b)
{
    return a < b ? a : b;
}
static inline position_t position_max(position_t a, position_t b)
{
    return a < b ? b : a;
}
static inline position_t position_next(position_t position)
{
    return position + 1;
}
static inline const char *position_format(position_t position, char text[24])
{
    (void)snprintf(text, 24, "%" PRId64, position);
    return text;
}
