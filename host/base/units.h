/* Quantities as people type them. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/slice.h"

#define NS_PER_MS INT64_C(1000000)

/* A century: far enough for any use, and near enough that sums of durations cannot overflow. */
#define DURATION_MS_MAX (INT64_C(36525) * 24 * 60 * 60 * 1000)

/* Reads "250ms", "1.5s", "2h30m", "7d" or "0", rounding up to a millisecond. */
bool duration_parse(struct slice text, int64_t *duration_ms, struct error *err);

/* Reads "512MiB", "1.5GiB", "64KiB", "100MB" or a number of bytes. */
bool size_parse(struct slice text, int64_t *bytes, struct error *err);
