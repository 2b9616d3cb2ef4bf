/* Keeps one cause from flooding the log. Past a few lines in a minute, its lines are only counted.
 * Any thread. */
#pragma once

#include "base/recent_errors.h"

/* Lines with one cause that were left out. The texts are those of the first of them. */
struct log_repeats {
    char message[256];
    char detail[512];
    char group[256];
    int64_t count;
};

/* False if the line is to be left out. */
bool log_repeats_admit(const struct error_report *report);

/* Takes the count of a cause whose minute is over or, with `is_last`, of any. False if there is
 * none. */
bool log_repeats_take(struct log_repeats *repeats, bool is_last);
